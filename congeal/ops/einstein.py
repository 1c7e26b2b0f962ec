"""`einsum`, as a chain of matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from congeal.ops.arguments import fresh, stretched
from congeal.ops.declaration import function
from congeal.ops.diagonals import diagonal_of
from congeal.ops.layout import permuted, shaped
from congeal.runtime import prims
from congeal.runtime.creation import unify
from congeal.runtime.prims.broadcasting import joint_shape
from congeal.runtime.sizes import Size, product
from congeal.runtime.tensor import Tensor

__all__ = ["einsum"]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")

Labels = list[str]


class _Term(NamedTuple):
    tensor: Tensor
    labels: Labels

    def arranged(self, labels: Labels) -> Tensor:
        return permuted(self.tensor, [self.labels.index(label) for label in labels])


def _labels(equation: str, text: str, spread: int) -> Labels:
    """A term's labels, with a digit string for each of the `spread` axes that "..." stands for."""
    match = _TERM.fullmatch(text)
    if match is None:
        raise ValueError(f"einsum: cannot read {text!r} in {equation!r}")
    dots = [str(back) for back in range(spread, 0, -1)] if match[2] else []
    return [*match[1], *dots, *match[3]]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    spreads = [
        x.ndim - len(text.replace(".", "")) for text, x in zip(texts, operands, strict=False)
    ]
    terms = [
        _Term(x, _labels(equation, text, spread))
        for x, text, spread in zip(operands, texts, spreads, strict=False)
    ]
    if len(texts) != len(operands) or any(len(labels) != x.ndim for x, labels in terms):
        shapes = [list(x.sizes) for x in operands]
        raise ValueError(f"einsum: {equation!r} does not fit the shapes {shapes}")
    used = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(i for i in used if i.isalpha() and used.count(i) == 1))
    output = _labels(equation, right, max(spreads))
    if len(set(output)) != len(output) or not set(output) <= set(used):
        raise ValueError(f"einsum: the result of {equation!r} repeats or invents a label")
    return terms, output


def _without_repeats(x: Tensor, labels: Labels) -> _Term:
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second = labels.index(label, first + 1)
            rest = [other for axis, other in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(diagonal_of("einsum", x, 0, first, second), [*rest, label])
    return _Term(x, labels)


def _summed(term: _Term, needed: set[str]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    kept = [label for label in term.labels if label in needed]
    return _Term(prims.reduce_sum(term.tensor, axes=axes), kept) if axes else term


def _contracted(a: _Term, b: _Term, needed: set[str], sizes: dict[str, Size]) -> _Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, *groups: Labels) -> Tensor:
        merged = [product(sizes[label] for label in group) for group in groups]
        x = term.arranged([*batch, *groups[0], *groups[1]])
        return shaped(x, [*(sizes[label] for label in batch), *merged])

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    result, labels = left @ right if inner else left * right, batch + rows + columns
    return _Term(shaped(result, [sizes[label] for label in labels]), labels)


@function
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Sums of products in Einstein's notation, such as "bij,bjk->bik"; sizes of 1 broadcast.

    Operands are multiplied from the left, so their order decides how large the steps are.
    """
    if not operands:
        raise ValueError("einsum: there must be at least one tensor")
    terms, output = _parse(equation, unify(*operands))
    sizes: dict[str, Size] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.sizes, strict=True):
            (sizes[label],) = joint_shape([(sizes.get(label, 1),), (size,)])
    result, *rest = (
        _without_repeats(stretched("einsum", x, [sizes[label] for label in labels]), labels)
        for x, labels in terms
    )
    while rest:
        term = rest.pop(0)
        needed = set(output).union(*(later.labels for later in rest))
        result = _contracted(result, term, needed, sizes)
    return fresh(_summed(result, set(output)).arranged(output), *operands)
