"""Branches and loops in static mode. What their functions write in place is passed out as well."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from congeal.jit.spec import map_nested
from congeal.runtime import control, prims, views
from congeal.runtime.creation import as_tensor, scalar
from congeal.runtime.dtypes import bool_
from congeal.runtime.errors import StagingError
from congeal.runtime.interchange import truth
from congeal.runtime.ir import Block
from congeal.runtime.numbers import is_staged
from congeal.runtime.tensor import Tensor
from congeal.static.builder import Builder, Content


def flatten(nest: Any) -> tuple[list[Tensor], Any]:
    """The tensors and numbers of a nest, and the nest with `...` for each."""
    leaves: list[Tensor] = []

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, (Tensor, int, float)):
            return leaf
        leaves.append(as_tensor(leaf))
        return ...

    return leaves, map_nested(take, nest)


def _fill(outline: Any, leaves: Sequence[Tensor]) -> Any:
    remaining = iter(leaves)
    return map_nested(lambda leaf: next(remaining) if leaf is ... else leaf, outline)


def _loosely(outline: Any) -> Any:
    """An outline that is equal to another whatever their kinds of sequence."""
    if isinstance(outline, dict):
        return [(key, _loosely(item)) for key, item in outline.items()]
    return list(map(_loosely, outline)) if isinstance(outline, (list, tuple)) else outline


@contextmanager
def _undoing(builder: Builder) -> Iterator[dict[Tensor, Content]]:
    """Undo the block's writes to older tensors, and then give what each of them had become."""
    written: dict[Tensor, Content] = {}
    outer = list(builder.blocks)
    with builder.logging_writes() as log:
        try:
            yield written
        finally:
            for tensor, before in log.items():
                if before.value.block in outer:
                    written[tensor] = Content.of(tensor)
                    before.restore(tensor)


def _write(builder: Builder, target: Tensor, new: Tensor) -> None:
    builder.before_write(target)
    views.store(target, new._data)
    target._stop_gradient = new._stop_gradient


def cond(builder: Builder, test: Any, branches: Sequence[Callable[[], Any]]) -> Any:
    """An `if` op with the two functions as its regions."""
    flag = truth(test) if isinstance(test, Tensor) else test
    if not is_staged(flag):
        return branches[0 if flag else 1]()
    condition = builder.value_of(scalar(flag, bool_))
    regions, outlines, results, writes = [Block(), Block()], [], [], []
    for region, branch in zip(regions, branches, strict=True):
        with _undoing(builder) as written, builder.inside(region):
            leaves, outline = flatten(branch())
            region.results = [builder.value_of(x) for x in leaves]
            results.append([Content.of(x._local()) for x in leaves])
        outlines.append(outline)
        writes.append(written)
    if _loosely(outlines[0]) != _loosely(outlines[1]):
        raise TypeError(f"cond: one branch returns {outlines[0]}, and the other {outlines[1]}")
    targets, count = list(writes[0] | writes[1]), len(results[0])
    for region, contents, written in zip(regions, results, writes, strict=True):
        contents += [written.get(target, Content.of(target)) for target in targets]
        region.results = [content.value for content in contents]
    values = builder.emit(prims.if_, condition, regions=regions)
    outputs = [
        control.traced(value, not (a.stop_gradient and b.stop_gradient))
        for value, a, b in zip(values, *results, strict=True)
    ]
    for target, new in zip(targets, outputs[count:], strict=True):
        _write(builder, target, new)
    return _fill(outlines[0], outputs[:count])


def while_loop(
    builder: Builder, test: Callable[..., Any], body: Callable[..., Any], initial: Sequence[Any]
) -> list[Any]:
    """A `while` op that carries the loop's variables, and the tensors that its body writes to."""
    leaves, outline = flatten(list(initial))
    count = len(leaves)

    def advance(*carried: Tensor) -> list[Tensor]:
        result = body(*_fill(outline, carried))
        new, shape = flatten(result if isinstance(result, (list, tuple)) else [result])
        if _loosely(shape) != _loosely(outline):
            raise TypeError(f"while_loop: the body takes {outline}, but returns {shape}")
        return new

    with _undoing(builder) as found, builder.inside(Block()):  # a trial pass, which is thrown away
        advance(*map(views.clone, leaves))
    targets = list(found)

    def with_targets(function: Callable[..., Any], carried: Sequence[Tensor]) -> Any:
        """Call `function` while the targets hold what the loop carries for them."""
        with _undoing(builder) as written:
            for target, value in zip(targets, carried[count:], strict=True):
                _write(builder, target, value)
            result = function(*map(views.clone, carried[:count]))
        if any(twin in written and twin not in found for twin in builder.twins.values()):
            raise StagingError(
                "the loop's test writes to a weight, or its body makes a layer with state",
                "write in the body, and make layers before the loop",
            )
        return result

    def one_pass(*carried: Tensor) -> list[Tensor]:
        return [views.clone(x) for x in (*advance(*carried), *targets)]

    outputs = control.while_loop(
        lambda *carried: with_targets(lambda *own: test(*_fill(outline, own)), carried),
        lambda *carried: with_targets(one_pass, carried),
        [views.clone(x) for x in (*leaves, *targets)],
    )
    for target, new in zip(targets, outputs[count:], strict=True):
        _write(builder, target, new)
    return _fill(outline, outputs[:count])
