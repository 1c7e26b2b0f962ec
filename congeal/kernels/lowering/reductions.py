"""Rules for reductions, scans and sorting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import Lazy, NotStrided, is_below
from congeal.kernels.loops import Loops, Sort, Store
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering, is_scalar, lowers
from congeal.kernels.lowering.windows import pool
from congeal.runtime import prims
from congeal.runtime.dtypes import FLOATS, accumulator, float64, int64
from congeal.runtime.sizes import product

_COMBINERS = {
    prims.reduce_sum: "add",
    prims.reduce_prod: "multiply",
    prims.reduce_max: "maximum",
    prims.reduce_min: "minimum",
    prims.reduce_any: "maximum",
    prims.reduce_all: "minimum",
    prims.cumsum: "add",
    prims.cumprod: "multiply",
}
_LONG_ROW = 1 << 16  # from here on, a few rows are cut into pieces that threads can share
_PIECES = 32
_QUIET_NAN = 0x7FF8 << 48  # its bits, which end in zeros as those of a narrow float do


def _per_row(
    lower: Lowering, x: Lazy, axes: Sequence[int], formula: Callable[[Expr, int], Expr]
) -> Lazy:
    """Store `formula(element, number of outer axes)` for each position of the axes that remain."""
    order = x.preferred_order()
    kept = [axis for axis in order if axis not in axes]
    rows = x.transposed(kept + [axis for axis in order if axis in axes])
    outer, inner = rows.shape[: len(kept)], rows.shape[len(kept) :]
    value = formula(rows.expr, len(kept))
    out = lower.empty(value.dtype, outer)
    lower.launch(Loops(outer, (Store(out.buffer, out.expr.args[0], value),), inner))
    return out.restored([sorted(kept).index(axis) for axis in kept])


def _combined(how: str, element: Expr, outer: int) -> Expr:
    return ex.make("reduce", element.dtype, element, attr=(how, outer))


def reduce(lower: Lowering, x: Lazy, axes: Sequence[int], how: str) -> Lazy:
    """Combine the elements along `axes` with an elementwise primitive."""
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if is_scalar(tuple(x.shape[axis] for axis in axes)):
        return x.reshaped(kept)
    if isinstance(x.size, int) and x.size >= _LONG_ROW and product(kept) in range(1, 4):
        axis = next(a for a in x.preferred_order() if a in axes and x.shape[a] != 1)
        length = int(x.shape[axis])  # type: ignore[arg-type]
        if pieces := next((n for n in range(_PIECES, 1, -1) if length % n == 0), 0):
            split = x.reshaped((*x.shape[:axis], pieces, length // pieces, *x.shape[axis + 1 :]))
            parts = reduce(lower, split, [a + (a >= axis) for a in axes], how)
            return reduce(lower, parts, [sum(a not in axes for a in range(axis))], how)
    is_long = not is_below(x.size, _LONG_ROW) and (isinstance(x.size, int) or not lower.repeats)
    if is_long and not kept and x.expr.dtype in FLOATS and x.expr.buffers:
        with suppress(NotStrided):
            return _in_pieces(lower, x.transposed(x.preferred_order()).reshaped((x.size,)), how)
    return _rows(lower, x, axes, how)


def _rows(lower: Lowering, x: Lazy, axes: Sequence[int], how: str) -> Lazy:
    return _per_row(lower, x, axes, lambda element, outer: _combined(how, element, outer))


def _in_pieces(lower: Lowering, x: Lazy, how: str) -> Lazy:
    """A vector of any length as equal pieces, which are empty if it is short, and a rest."""
    length, size = ex.index(x.size), partial(ex.constant, dtype=int64)
    is_short = ex.apply("less", length, size(_LONG_ROW))
    share = ex.apply("where", is_short, size(0), ex.apply("floor_divide", length, size(_PIECES)))
    each = x.size // _PIECES if isinstance(x.size, int) else lower.size(share)
    pieces = x.sliced((0,), (_PIECES * each,), (1,)).reshaped((_PIECES, each))
    rest = x.sliced((_PIECES * each,), (x.size - _PIECES * each,), (1,))
    parts = (_rows(lower, row, [0], how) for row in (_rows(lower, pieces, [1], how), rest))
    return Lazy((), ex.apply(how, *(part.expr for part in parts)))


def _require_elements(lower: Lowering, x: Lazy, axes: Sequence[int]) -> None:
    lower.require(*(conditions.at_most(1, x.shape[axis]) for axis in axes))


@lowers(*(primitive for primitive in _COMBINERS if primitive.kind == "reduction"))
def _reduction(lower: Lowering, x: Lazy, axes: tuple[int, ...]) -> Lazy:
    primitive, dtype = lower.op.primitive, x.expr.dtype
    if primitive in (prims.reduce_max, prims.reduce_min):
        _require_elements(lower, x, axes)
    source, rank = lower.op.inputs[0].producer, len(x.shape)
    is_pool = source and source.primitive is prims.windows and axes == (rank - 2, rank - 1)
    if is_pool and (pooled := pool(lower, x.cast(accumulator(dtype)), _COMBINERS[primitive])):
        return lower.stored(pooled.cast(dtype))
    return reduce(lower, x.cast(accumulator(dtype)), axes, _COMBINERS[primitive]).cast(dtype)


@lowers(prims.argmax, prims.argmin)
def _position(lower: Lowering, x: Lazy, axis: int) -> Lazy:
    """A lone long row is cut into pieces for the threads; only the best is then searched."""
    _require_elements(lower, x, [axis])
    how = "maximum" if lower.op.primitive is prims.argmax else "minimum"
    x, length = x.cast(accumulator(x.expr.dtype)), x.shape[axis]
    if not isinstance(length, int) or length < _LONG_ROW or x.size != length:
        return _first_extreme(lower, x, axis, how)
    row, step = lower.reusable(x).reshaped((length,)), length // _PIECES
    each = step + length % _PIECES  # they overlap, which does not move the first extreme
    pieces = row.mapped((_PIECES, each), lambda at, by: (at, (by[0] * step, by[0])))
    best = _first_extreme(lower, _rows(lower, pieces, [1], how), 0, how)
    start = lower.size(best.expr) * step
    within = _first_extreme(lower, row.sliced((start,), (each,), (1,)), 0, how)
    return Lazy(lower.op.output.shape, ex.apply("add", within.expr, ex.index(start)))


def _first_extreme(lower: Lowering, x: Lazy, axis: int, how: str) -> Lazy:
    """Finds the extreme, and then the first place that has it: both passes are plain vectors."""

    def first_extreme(element: Expr, outer: int) -> Expr:
        hit = ex.apply("equal", element, _combined(how, element, outer))
        if element.dtype in FLOATS:
            hit = ex.apply("bit_or", hit, ex.apply("not_equal", element, element))
        return ex.cast(ex.first_position(hit, outer, x.shape[axis]), int64)

    return _per_row(lower, x, [axis], first_extreme)


def _last(x: Lazy, axis: int) -> list[int]:
    return [other for other in range(len(x.shape)) if other != axis] + [axis]


@lowers(prims.cumsum, prims.cumprod)
def _scan(lower: Lowering, x: Lazy, axis: int) -> Lazy:
    dtype, order = x.expr.dtype, _last(x, axis)
    out, rows = lower.empty(dtype, x.shape), x.cast(accumulator(dtype)).transposed(order)
    attr = (_COMBINERS[lower.op.primitive], len(order) - 1)
    running = ex.cast(ex.make("scan", rows.expr.dtype, rows.expr, attr=attr), dtype)
    store = Store(out.buffer, out.transposed(order).expr.args[0], running, per_row=False)
    lower.launch(Loops(rows.shape[:-1], (store,), rows.shape[-1:], ordered=1))
    return out


def _sort_key(element: Expr) -> Expr:
    """An int64 that orders as the element does, with one zero, and NaN above infinity."""
    if element.dtype not in FLOATS:
        return ex.cast(element, int64)
    wide, top = ex.cast(element, float64), ex.constant(_QUIET_NAN, int64)
    magnitude = ex.make("bits", int64, ex.apply("abs", wide))
    is_negative = ex.apply("less", wide, ex.constant(0, float64))
    signed = ex.apply("where", is_negative, ex.apply("neg", magnitude), magnitude)
    return ex.apply("where", ex.apply("equal", wide, wide), signed, top)


def _wanted(lower: Lowering, axis: int) -> int | None:
    """How much of the order is read, if its one reader takes a static part, as `topk` does."""
    reader = lower.only_reader(lower.op.output)
    if reader is None or reader.primitive is not prims.slice or reader.attrs["steps"][axis] != 1:
        return None
    end = reader.attrs["starts"][axis] + reader.attrs["sizes"][axis]
    return end if isinstance(end, int) and end > 0 else None


@lowers(prims.argsort)
def _argsort(lower: Lowering, x: Lazy, axis: int, descending: bool) -> Lazy:
    order = _last(x, axis)
    rows = x.transposed(order)
    key = _sort_key(rows.expr)
    keys = lower.copied(Lazy(rows.shape, ex.apply("bit_not", key) if descending else key))
    out, spare = lower.empty(int64, rows.shape), lower.buffer(int64, 2 * rows.size)
    count, wanted = product(rows.shape[:-1]), _wanted(lower, axis)
    lower.launch(Sort(count, rows.shape[-1], keys.buffer, out.buffer, spare, wanted))
    return out.restored(order)
