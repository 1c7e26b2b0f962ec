"""Tensors as expressions over their positions, on which layout primitives only change indices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer, Expr
from congeal.runtime.sizes import Size, Sizes, Symbol, product, substitute

IndexMap: TypeAlias = Callable[[Size, Sizes], tuple[Size, Iterable[Size]]]


class NotStrided(Exception):
    """No strides describe this reshape, so the elements have to move."""


class BroadcastStep(Symbol):
    """0 if a dynamic axis turns out to be stretched from size 1, and otherwise, as is usual, 1."""

    __slots__ = ()


def estimate(size: Size) -> int:
    """A stand-in for a size, good enough to compare strides and costs."""
    if isinstance(size, int):
        return size
    return abs(substitute(size, lambda s: 1 if isinstance(s, BroadcastStep) else 256)) or 256


def is_broadcast_step(stride: Size) -> bool:
    """Whether a stride is one that is 1 as a rule, and else 0."""
    return isinstance(getattr(stride, "symbol", None), BroadcastStep)


def is_below(size: Size, limit: int) -> bool:
    """Whether a size is static and less than `limit`."""
    return isinstance(size, int) and size < limit


def dense_strides(shape: Sizes, unit: Size = 1) -> Sizes:
    """Row-major strides. An axis of size 1 always has stride 0, so broadcasting changes nothing."""
    strides = []
    for size in reversed(shape):
        strides.append(0 if size == 1 else unit)
        unit = unit * size
    return tuple(reversed(strides))


def regroup(old: Sizes, strides: Sizes, new: Sizes) -> Sizes:
    """Strides for the shape `new` that visit the same elements in the same order."""
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(old, strides, strict=True):
        if runs and runs[-1][1] == stride * size:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size != 1:
            runs.append((size, stride))
    result: list[Size] = []
    taken: Size = 1
    for size in reversed(new):
        result.append(0 if size == 1 or not runs else runs[-1][1] * taken)
        taken = taken * size
        if len(runs) > 1 and taken == runs[-1][0]:
            runs.pop()
            taken = 1
    if len(runs) > 1:
        raise NotStrided
    return tuple(reversed(result))


def reindex(expr: Expr, rank: int, change: IndexMap) -> Expr:
    """`expr` changed by the index map, if it is an index that varies."""
    if expr.op != "index" or not expr.axes:
        return expr
    return ex.index(*change(expr.attr[0], ex.strides_of(expr, rank)))


def memory_order(strides: Sizes) -> list[int]:
    """The axes from the widest stride to the narrowest; those with none stay where they are."""
    moving = [axis for axis, stride in enumerate(strides) if stride != 0]
    ordered = iter(sorted(moving, key=lambda axis: -abs(estimate(strides[axis]))))
    return [next(ordered) if axis in moving else axis for axis in range(len(strides))]


class Lazy(NamedTuple):
    """A tensor whose element at each position is `expr`."""

    shape: Sizes
    expr: Expr

    @classmethod
    def over(cls, buffer: Buffer, shape: Sizes, strides: Sizes | None = None) -> Lazy:
        """A view of a buffer; row-major unless there are `strides`."""
        strides = dense_strides(shape) if strides is None else strides
        return cls(shape, ex.load(buffer, ex.index(0, strides)))

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_view(self) -> bool:
        """Whether it is a buffer, an offset and strides."""
        return self.expr.op == "load" and self.expr.args[1:] == (ex.NO_SHIFT, ex.TRUE)

    @property
    def is_cheap(self) -> bool:
        """Whether computing an element again costs no more than loading it would."""
        expr = self.expr.args[0] if self.expr.op == "cast" else self.expr
        return Lazy((), expr).is_view or (not expr.buffers and expr.depth <= 3)

    @property
    def buffer(self) -> Buffer:
        buffer: Buffer = self.expr.attr
        return buffer

    @property
    def offset(self) -> Size:
        offset: Size = self.expr.args[0].attr[0]
        return offset

    @property
    def strides(self) -> Sizes:
        return ex.strides_of(self.expr.args[0], len(self.shape))

    def pitch(self, axis: int = 0) -> Size | None:
        """For a view that is row-major but for gaps before `axis`, the distance between rows."""
        if not self.is_view:
            return None
        before = [s for n, s in zip(self.shape[:axis], self.strides, strict=False) if n != 1]
        pitch = before[-1] if before else product(self.shape[axis:])
        return pitch if self.strides == pitched_strides(self.shape, axis, pitch) else None

    def preferred_order(self) -> list[int]:
        """The order of axes that reads memory most nearly in sequence."""
        loads = [part.args[0] for part in ex.walk([self.expr]) if part.op == "load"]
        widest = max(loads, key=lambda at: at.axes.bit_count(), default=ex.NO_SHIFT)
        return memory_order(ex.strides_of(widest, len(self.shape)))

    def mapped(self, shape: Sizes, change: IndexMap) -> Lazy:
        """The tensor of `shape` in which each index has gone through `change`."""

        def tidy(offset: Size, strides: Sizes) -> tuple[Size, Iterable[Size]]:
            offset, new = change(offset, strides)
            return offset, [0 if n == 1 else s for n, s in zip(shape, new, strict=True)]

        if not self.expr.axes:
            return Lazy(shape, self.expr)
        (expr,) = ex.rewrite([self.expr], lambda part: reindex(part, len(self.shape), tidy))
        return Lazy(shape, expr)

    def placed(self, shape: Sizes, axes: Sequence[int | None]) -> Lazy:
        """Axis `i` of the result is `axes[i]` of this tensor; it repeats along a None."""
        return self.mapped(shape, lambda at, by: (at, [0 if a is None else by[a] for a in axes]))

    def transposed(self, order: Sequence[int]) -> Lazy:
        if list(order) == sorted(order):
            return self
        return self.placed(tuple(self.shape[axis] for axis in order), order)

    def restored(self, order: Sequence[int]) -> Lazy:
        """The inverse of `transposed`."""
        return self.transposed([order.index(axis) for axis in range(len(order))])

    def stretched(self, shape: Sizes) -> Lazy:
        """Broadcast, where each size is the target's or is known to be 1."""
        if len(shape) == len(self.shape):
            return Lazy(shape, self.expr)
        added = len(shape) - len(self.shape)
        return self.placed(shape, [*[None] * added, *range(len(self.shape))])

    def reshaped(self, shape: Sizes) -> Lazy:
        """Raises NotStrided if some index cannot follow."""
        if shape == self.shape:
            return self
        return self.mapped(shape, lambda at, by: (at, regroup(self.shape, by, shape)))

    def sliced(self, starts: Sizes, sizes: Sizes, steps: Sizes) -> Lazy:
        def change(offset: Size, strides: Sizes) -> tuple[Size, Iterable[Size]]:
            skipped = sum(start * stride for start, stride in zip(starts, strides, strict=True))
            return offset + skipped, [a * b for a, b in zip(strides, steps, strict=True)]

        return self.mapped(sizes, change)

    def padded(self, before: Sizes, after: Sizes, fill: Expr) -> Lazy:
        shape = tuple(a + n + b for a, n, b in zip(before, self.shape, after, strict=True))
        inside = ex.TRUE
        for axis, size in enumerate(self.shape):
            position = ex.index(0) if shape[axis] == 1 else ex.along(axis)
            if before[axis] != 0:
                inside = ex.both(inside, ex.apply("less_equal", ex.index(before[axis]), position))
            if after[axis] != 0:
                inside = ex.both(inside, ex.apply("less", position, ex.index(before[axis] + size)))
        if inside is ex.TRUE:
            return self

        def guard(part: Expr) -> Expr:
            if part.op != "load" or not part.axes:
                return part
            at, shift, condition = part.args
            return ex.load(part.attr, at, shift, ex.both(condition, inside))

        moved = self.sliced(tuple(-low for low in before), shape, (1,) * len(shape))
        (guarded,) = ex.rewrite([moved.expr], guard)
        return Lazy(shape, ex.apply("where", inside, guarded, fill))

    def cast(self, dtype: ex.DType) -> Lazy:
        return Lazy(self.shape, ex.cast(self.expr, dtype))


def pitched_strides(shape: Sizes, axis: int, pitch: Size) -> Sizes:
    """Row-major strides, except that the rows that start at `axis` lie `pitch` apart."""
    return dense_strides(shape[:axis], pitch) + dense_strides(shape[axis:])
