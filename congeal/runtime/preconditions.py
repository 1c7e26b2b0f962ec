"""What an op checks when it runs, apart from its result.

A pass may move an op only if it cannot fail, and may drop it only by leaving its checks behind.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from congeal.runtime import prims
from congeal.runtime.ir import Op, Value
from congeal.runtime.numbers import Number, is_staged, require, scalar_tensor
from congeal.runtime.positions import LAYOUTS, lies_below
from congeal.runtime.primitive import Primitive
from congeal.runtime.sizes import Poly, Size, Sizes, never_negative, product
from congeal.runtime.tensor import wrap


class Condition(NamedTuple):
    """Holds if, in at least one of `cases`, no size is negative."""

    cases: Sequence[Sizes]
    error: type[Exception]
    message: str
    values: tuple[Any, ...]

    def is_proved(self) -> bool:
        return any(all(map(never_negative, case)) for case in self.cases)


def can_fail(op: Op) -> bool:
    """Whether an op without regions might raise, effects aside."""
    if op.primitive in INDEXED:
        return not _index_is_in_range(*index_and_size(op))
    if op.primitive is prims.bind_size:
        source = op.inputs[0].producer
        if source is None or source.primitive not in (prims.size_value, prims.constant):
            return True
        (size,) = source.attrs.values()
        return not never_negative(size)
    return op.primitive in _CONDITIONS and not all(c.is_proved() for c in conditions_of(op))


def emit_checks(op: Op) -> None:
    """Record ops that raise what `op` would, and that read none of its data but indices."""
    if op.primitive in INDEXED:
        index, size = index_and_size(op)
        wrapped = prims.wrap_index(wrap(index), size=size)  # it raises; the check keeps it alive
        inside = prims.reduce_all(wrapped >= 0, axes=tuple(range(index.ndim)))
        require(inside, IndexError, "an index is out of range")
    elif op.primitive is prims.bind_size:
        n = Number(int, wrap(op.inputs[0]))
        require(n >= 0, ValueError, "a size cannot be negative, but it is {}", n)  # type: ignore[operator]
    else:
        for condition in conditions_of(op):
            if not condition.is_proved():
                _require(condition)


def _require(condition: Condition) -> None:
    def all_hold(case: Sizes) -> Any:
        flags = [_staged(size) >= 0 for size in case if not never_negative(size)]
        return all(map(is_staged, flags)) and functools.reduce(operator.and_, flags)

    possible = [flag for flag in map(all_hold, condition.cases) if flag is not False]
    # A plain False would raise now, and the op may be in a branch that is never taken.
    holds = functools.reduce(operator.or_, possible or [Number(bool, scalar_tensor(False, bool))])
    require(holds, condition.error, condition.message, *_staged(condition.values))


def _staged(item: Any) -> Any:
    if isinstance(item, tuple):
        return [_staged(part) for part in item]
    return Number(int, poly=item) if isinstance(item, Poly) else item


INDEXED = frozenset({prims.take, prims.scatter, prims.wrap_index})


def index_and_size(op: Op) -> tuple[Value, Size]:
    """The positions that an op of `INDEXED` is given, and the size that they must fit."""
    if op.primitive is prims.wrap_index:
        return op.inputs[0], op.attrs["size"]
    return op.inputs[1], op.inputs[0].shape[op.attrs["axis"]]


def _index_is_in_range(index: Value, size: Size) -> bool:
    source = index.producer
    if source is None:
        return False
    if source.primitive is prims.constant:
        array = source.attrs["value"]
        return not array.size or never_negative(size - max(int(array.max()) + 1, -int(array.min())))
    if source.primitive in LAYOUTS:
        return _index_is_in_range(source.inputs[0], size)
    return lies_below(index, size)


def conditions_of(op: Op) -> Iterator[Condition]:
    """What an op that can fail, and that takes no positions, needs of its sizes."""
    return _CONDITIONS[op.primitive](op, *op.inputs, **op.attrs)


def _equal(a: Size, b: Size) -> Sizes:
    return () if a == b else (a - b, b - a)


def _not_negative(name: str, sizes: Sizes, known: Sizes = ()) -> Condition:
    """The sizes of a value that exists, `known`, need no proof."""
    case = tuple(size for size in sizes if size not in known)
    return Condition([case], ValueError, name + ": the shape {} has a negative size", (sizes,))


def _assume(op: Op, x: Value, shape: Sizes, operation: str) -> Iterator[Condition]:
    case = tuple(size for a, b in zip(x.shape, shape, strict=True) for size in _equal(a, b))
    message = "{}: expected the shape {}, not {}"
    yield Condition([case], ValueError, message, (operation, shape, x.shape))


def _reshape(op: Op, x: Value, shape: Sizes) -> Iterator[Condition]:
    if shape == x.shape:  # common, as a clone; and products of sizes are slow
        return
    yield _not_negative("reshape", shape, x.shape)
    message = "reshape: cannot turn the shape {} into {}"
    yield Condition(
        [_equal(product(x.shape), product(shape))], ValueError, message, (x.shape, shape)
    )


def _broadcast(op: Op, x: Value, shape: Sizes) -> Iterator[Condition]:
    yield _not_negative("broadcast", shape, x.shape)
    message = "broadcast: the shape {} does not stretch to {}"
    for a, b in zip(x.shape[::-1], shape[::-1], strict=False):
        if a not in (1, b):
            yield Condition([_equal(a, b), _equal(a, 1)], ValueError, message, (x.shape, shape))


def _slice(op: Op, x: Value, starts: Sizes, sizes: Sizes, steps: Sizes) -> Iterator[Condition]:
    yield _not_negative("slice", sizes, op.inputs[-1].shape)
    for length, start, size, step in zip(x.shape, starts, sizes, steps, strict=True):
        if (start, size, step) != (0, length, 1):
            last = start + (size - 1) * step
            low, high = (start, last) if never_negative(step) else (last, start)
            message = "slice: {} to {} is out of range for a size of {}"
            cases = [(low, length - 1 - high), (-size,)]
            yield Condition(cases, IndexError, message, (start, last, length))


def _nonempty(op: Op, x: Value, axes: Sequence[int] = (), axis: int = 0) -> Iterator[Condition]:
    case = tuple(x.shape[i] - 1 for i in op.attrs.get("axes", (axis,)))
    message = "{}: the shape {} is empty along a reduced axis"
    yield Condition([case], ValueError, message, (op.primitive.name.split("_")[-1], x.shape))


def _sliding(
    op: Op, *inputs: Value, stride: Sizes, dilation: Sizes, **_: Any
) -> Iterator[Condition]:
    if op.primitive is prims.fold:
        area, count, kernel = op.attrs["area"], inputs[0].shape[-4:-2], inputs[0].shape[-2:]
        yield _not_negative("fold", area)
    else:
        area, count = inputs[0].shape[-2:], op.attrs["count"]
        kernel = op.attrs.get("kernel") or inputs[1].shape[2:]
        yield _not_negative("windows", count + kernel)
    for size, k, s, d, n in zip(area, kernel, stride, dilation, count, strict=True):
        cases = [(size - (n - 1) * s - (k - 1) * d - 1,), (-n,)]
        yield Condition(cases, ValueError, "windows of {} do not fit an area of {}", (kernel, area))


_CONDITIONS: dict[Primitive, Callable[..., Iterator[Condition]]] = {
    prims.assume: _assume,
    prims.reshape: _reshape,
    prims.broadcast: _broadcast,
    prims.slice: _slice,
    prims.update_slice: lambda op, x, new, **at: _slice(op, x, sizes=new.shape, **at),
    prims.pad: lambda op, x, before, after, fill: iter([_not_negative("pad", before + after)]),
    prims.iota: lambda op, size: iter([_not_negative("arange", (size,))]),
    prims.random: lambda op, key, shape, dtype: iter([_not_negative("random", shape)]),
    **dict.fromkeys([prims.reduce_max, prims.reduce_min, prims.argmax, prims.argmin], _nonempty),
    **dict.fromkeys([prims.windows, prims.fold, prims.conv2d], _sliding),
}
