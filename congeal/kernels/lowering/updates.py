"""Rules for primitives that change part of a tensor, in place when nothing else refers to it.

Whether anything does is a reference count's answer at run time, so the rules are right whatever
they guess; the guesses only decide whether the count is 1.
"""

from __future__ import annotations

from collections.abc import Sequence

from congeal.kernels import expressions as ex
from congeal.kernels.layouts import Lazy, is_below, pitched_strides
from congeal.kernels.loops import Loops, Store
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering, lowers
from congeal.kernels.lowering.selection import picked
from congeal.kernels.lowering.windows import sliding
from congeal.kernels.plan import Reserve, Share
from congeal.runtime import prims
from congeal.runtime.dtypes import accumulator
from congeal.runtime.positions import has_distinct_rows
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.sizes import Size, Sizes, Symbol, product

IN_PLACE = (prims.concat, prims.update_slice, prims.scatter)
_MANY_ROWS, _FEW_COLUMNS = 256, 8


def can_take_over(x: Lazy, axis: int = 0) -> bool:
    """Whether `x` is a row-major view of memory that the program owns."""
    return x.pitch(axis) is not None and x.buffer.storage in ("temporary", "shared")


def free_from_readers(lower: Lowering, x: Lazy) -> None:
    """Copy out the parts of `x` that are needed later, which would keep all of it alive."""
    if not lower.repeats or not x.is_view:
        return
    readers = [v for v in lower.needed_later() if x.buffer in lower.values[v].expr.buffers]
    if not any(
        lower.values[reader].expr is x.expr and reader.shape == x.shape for reader in readers
    ):
        for reader in readers:
            lower.values[reader] = lower.copied(lower.values[reader])


def _taken_over(
    lower: Lowering, x: Lazy, axis: int, length: Size, others: Sequence[Lazy]
) -> tuple[Lazy, list[Lazy]]:
    """A writable view that starts with `x` and is `length` long on `axis`; and the other inputs."""
    apart = [lower.copied(y) if x.buffer in y.expr.buffers else y for y in others]
    free_from_readers(lower, x)
    shape, pitch = replace_at(x.shape, axis, length), x.pitch(axis)
    assert pitch is not None
    buffer, new_pitch = lower.buffer(x.buffer.dtype, product(shape), "shared"), Symbol()
    used, needed = product(x.shape[axis:]), product(shape[axis:])
    lower.steps.append(Share(buffer, x.buffer, x.offset))
    lower.steps.append(Reserve(buffer, product(shape[:axis]), pitch, used, needed, new_pitch))
    return Lazy.over(buffer, shape, pitched_strides(shape, axis, new_pitch.size)), apart


def writable(lower: Lowering, x: Lazy, *others: Lazy) -> tuple[Lazy, list[Lazy]]:
    """A row-major view with the elements of `x` that may be written to; and the other inputs."""
    if x.shape and can_take_over(x):
        return _taken_over(lower, x, 0, x.shape[0], others)
    return lower.copied(x), list(others)


@lowers(prims.update_slice)
def _update_slice(lower: Lowering, x: Lazy, new: Lazy, starts: Sizes, steps: Sizes) -> Lazy:
    lower.require(conditions.in_window(x.shape, starts, new.shape, steps))
    out, (new,) = writable(lower, x, new)
    lower.write(out.sliced(starts, new.shape, steps), new)
    return out


def _side_by_side(lower: Lowering, parts: Sequence[Lazy], shape: Sizes) -> Lazy:
    """One kernel with a store for each column, so that it writes whole rows."""

    def columns(x: Lazy) -> list[ex.Expr]:
        places = range(x.shape[-1])  # type: ignore[arg-type]
        corner, ones = (0,) * (len(shape) - 1), (1,) * len(shape)
        return [x.sliced((*corner, n), (*shape[:-1], 1), ones).expr for n in places]

    out = lower.empty(parts[0].expr.dtype, shape)
    pairs = zip(columns(out), (column for part in parts for column in columns(part)), strict=True)
    stores = tuple(Store(out.buffer, target.args[0], value) for target, value in pairs)
    lower.launch(Loops((*shape[:-1], 1), stores))
    return out


@lowers(prims.concat)
def _concat(lower: Lowering, *parts: Lazy, axis: int) -> Lazy:
    shape, first = lower.op.output.shape, parts[0]
    start = first.shape[axis]
    is_tall, widths = not is_below(product(shape[:-1]), _MANY_ROWS), (x.shape[-1] for x in parts)
    is_narrow = all(is_below(n, _FEW_COLUMNS + 1) for n in (shape[-1], *widths))
    if axis == len(shape) - 1 and is_narrow and is_tall:
        return _side_by_side(lower, parts, shape)
    if lower.repeats and not isinstance(start, int) and can_take_over(first, axis):
        out, rest = _taken_over(lower, first, axis, shape[axis], parts[1:])
    else:
        out, rest, start = lower.empty(first.expr.dtype, shape), list(parts), 0
    for part in rest:
        starts = replace_at((0,) * len(shape), axis, start)
        lower.write(out.sliced(starts, part.shape, (1,) * len(shape)), part)
        start = start + part.shape[axis]
    return out


@lowers(prims.scatter)
def _scatter(lower: Lowering, x: Lazy, index: Lazy, new: Lazy, axis: int, add: bool) -> Lazy:
    positions = lower.positions(index, x.shape[axis])
    if 0 in new.shape:
        return x
    out, (positions, new) = writable(lower, x, positions, new)
    # Threads can share the rows of a `put_along_axis`, which flattens its positions.
    flattening, distinct_axes = lower.op.inputs[1].producer, 0
    if flattening and flattening.primitive is prims.reshape and len(new.shape) == len(x.shape) == 1:
        (source,) = flattening.inputs
        if source.ndim > 1 and has_distinct_rows(source):
            shape, distinct_axes = (source.shape[0], product(source.shape[1:])), 1
            positions, new = (lower.reshaped(y, shape) for y in (positions, new))
    write_at(lower, out, positions, new, axis, add, distinct_axes)
    return out


def write_at(
    lower: Lowering,
    out: Lazy,
    positions: Lazy,
    new: Lazy,
    axis: int,
    add: bool = False,
    distinct_axes: int = 0,
) -> None:
    """Scatter into a writable view, at positions that are known to be in range.

    No two of them are equal unless they agree along their first `distinct_axes` axes.
    """
    along = range(axis + distinct_axes, axis + len(positions.shape))
    order = [other for other in range(len(new.shape)) if other not in along] + list(along)
    at, shift, _ = picked(out, positions, axis).transposed(order).expr.args
    new, split = new.transposed(order), len(order) - len(along)
    store = Store(out.buffer, at, new.expr, per_row=False, shift=shift, adds=add)
    inner = new.shape[split:] or (1,)
    lower.launch(Loops(new.shape[:split], (store,), inner, ordered=len(inner)))


@lowers(prims.fold)
def _fold(lower: Lowering, x: Lazy, stride: Sizes, dilation: Sizes, area: Sizes) -> Lazy:
    batch, count, kernel = x.shape[:-4], x.shape[-4:-2], x.shape[-2:]
    lower.require(conditions.windows_fit(area, kernel, stride, dilation, count))
    wide, rank = accumulator(x.expr.dtype), len(x.shape)
    out = lower.copied(Lazy(batch + area, ex.constant(0, wide)))
    # One offset within the windows at a time: its positions are distinct, so they may be a vector.
    order = [*range(rank - 4), rank - 2, rank - 1, rank - 4, rank - 3]
    at = sliding(out, kernel, stride, dilation, count).transposed(order).expr.args[0]
    store = Store(out.buffer, at, x.cast(wide).transposed(order).expr, per_row=False, adds=True)
    lower.launch(Loops(batch, (store,), kernel + count, ordered=2))
    return out.cast(x.expr.dtype)
