"""Forms: what a Python value looks like, as a tree with tensors at its leaves.

A snapshot is the form of one value on one path, and holds its tensors. Joining snapshots gives a
form that all of them fit. `transport` then moves values through that form's leaves.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from congeal.runtime import dtypes
from congeal.runtime.ir import Block
from congeal.runtime.sizes import symbols_in

DIFFERS: Any = object()  # the `same` of a form whose paths do not all hold one object
_BY_VALUE = (str, bytes, complex, int, frozenset, np.generic, np.dtype)


class Varying:
    """A size that differs between paths. Those that are one object are equal on each path."""


@dataclass(eq=False, repr=False)
class Form:
    """One node. `kind` is atom, number, tensor, choice, run, or a kind of `structures.Parts`.

    Attributes:
        key: forms with equal keys merge; others become alternatives of a choice.
        keys: the children's names, for a dict, an object or a choice.
        same: the one object that all paths hold, which therefore needs no leaves.
        origins: by id, the mutable objects that a value of this form may really be.
        payload: in a snapshot, the Value, Number or Run; for a choice, its alternatives' tags.
    """

    kind: str
    key: Any
    meta: Any = None
    children: list[Form] = field(default_factory=list)
    keys: tuple[Any, ...] | None = None
    same: Any = DIFFERS
    origins: dict[int, Any] = field(default_factory=dict)
    payload: Any = None
    shape: tuple[Any, ...] = ()  # of a tensor, whose dtype is `meta`
    wants_gradient: bool = False
    is_outside: bool = False  # on every path, it is one of the objects that outlive the call
    tag: Form | None = None  # of a choice
    element: Form | None = None  # of a run, whose children are the parts of its columns

    def nodes(self, seen: set[int] | None = None) -> Iterator[Form]:
        """Each node once, without those below one that is the same on all paths."""
        seen = set() if seen is None else seen
        if id(self) not in seen:
            seen.add(id(self))
            yield self
            if self.same is DIFFERS:
                for child in [self.tag] * bool(self.tag) + self.children:
                    yield from child.nodes(seen)  # type: ignore[union-attr]

    def leaves(self) -> list[Form]:
        """The tensors and numbers that carry a value of this form."""
        return [n for n in self.nodes() if n.kind in ("tensor", "number") and n.same is DIFFERS]

    def held_objects(self) -> list[Any]:
        """The objects that a value of this form holds as they are."""
        held = [node.same for node in self.nodes() if node.same is not DIFFERS]
        return held + [x for n in self.nodes() if n.element for x in n.element.held_objects()]

    def signature(self) -> list[Any]:
        """Equal for two forms that have the same leaves in the same places."""
        nodes = list(self.nodes())
        index = {id(node): position for position, node in enumerate(nodes)}
        sizes: dict[Any, int] = {}

        def entry(node: Form) -> tuple[Any, ...]:
            if node.same is not DIFFERS:
                return node.key, True
            shape = [
                [sizes.setdefault(n, len(sizes))] if type(n) is Varying else n for n in node.shape
            ]
            children = [index[id(child)] for child in node.children]
            element = node.element and node.element.signature()
            return node.key, node.keys, node.wants_gradient, children, shape, element

        return list(map(entry, nodes))


def number_form(kind: type, payload: Any = None, same: Any = DIFFERS) -> Form:
    """The form of a Python number."""
    return Form("number", ("number", kind), kind, payload=payload, same=same)


def tensor_form(dtype: dtypes.DType, shape: tuple[Any, ...], wants_gradient: bool = False) -> Form:
    """The form of a tensor."""
    return Form(
        "tensor", ("tensor", dtype, len(shape)), dtype, shape=shape, wants_gradient=wants_gradient
    )


def atom(value: Any) -> Form:
    """The form of something that is only ever itself."""
    by_value = isinstance(value, _BY_VALUE)
    return Form("atom", (type(value), value) if by_value else ("is", id(value)), same=value)


def is_visible(size: Any, blocks: Collection[Block]) -> bool:
    """Whether a size is known in `blocks`."""
    return type(size) is not Varying and all(
        s.origin and s.origin.block in blocks for s in symbols_in(size)
    )


def alternatives(form: Form | None) -> dict[Any, Form]:
    """The alternatives of a choice by key; any other form is its only one."""
    if form is None:
        return {}
    return children_by_key(form) if form.kind == "choice" else {(form.key, 0): form}


def children_by_key(form: Form) -> dict[Any, Form]:
    """The children of a dict, object or choice."""
    return dict(zip(form.keys or (), form.children, strict=True))


def leaf_dtype(leaf: Form) -> dtypes.DType:
    """The dtype of the tensor that carries a leaf."""
    return leaf.meta if leaf.kind == "tensor" else dtypes.OF_PYTHON_TYPE[leaf.meta]


def holds_run(form: Form) -> bool:
    """Whether the form is of a list or tuple of staged length."""
    return any(child.kind == "run" for child in form.children)
