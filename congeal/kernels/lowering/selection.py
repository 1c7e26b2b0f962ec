"""Rules for primitives that read or find elements by position."""

from __future__ import annotations

from congeal.kernels import expressions as ex
from congeal.kernels.layouts import Lazy
from congeal.kernels.loops import Loops, Store
from congeal.kernels.lowering.context import Lowering, is_scalar, lowers
from congeal.kernels.lowering.reductions import reduce
from congeal.kernels.lowering.runs import regular_copy
from congeal.kernels.plan import Assign
from congeal.runtime import prims
from congeal.runtime.dtypes import int64
from congeal.runtime.positions import lies_below
from congeal.runtime.preconditions import index_and_size
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.sizes import Size, product


@lowers(prims.wrap_index)
def checked_positions(lower: Lowering, index: Lazy, size: Size) -> Lazy:
    """Raise for a position that is out of range, and count the negative ones from the end."""
    if 0 in index.shape:
        return index
    source = index_and_size(lower.op)[0]
    if lies_below(source, size):
        return index if index.size == product(lower.op.output.shape) else lower.reusable(index)
    index = index if is_scalar(index.shape) else lower.stored(index)
    position, length = index.expr, ex.index(size)
    inside = ex.both(
        ex.apply("less_equal", ex.index(-size), position), ex.apply("less", position, length)
    )
    all_inside = reduce(lower, Lazy(index.shape, inside), range(len(index.shape)), "minimum")
    lower.check(
        all_inside.expr,
        lambda resolve, arrays: prims.wrap_index.reference(arrays[0], resolve(size)),
        arguments=(index,),
        sizes=(size,),
    )
    return Lazy(index.shape, wrapped(position, size))


def wrapped(position: ex.Expr, size: Size) -> ex.Expr:
    """A negative position counts from the end."""
    is_negative = ex.apply("less", position, ex.constant(0, int64))
    return ex.apply("where", is_negative, ex.apply("add", position, ex.index(size)), position)


def picked(x: Lazy, positions: Lazy, axis: int) -> Lazy:
    """`take` from a view, at positions that are known to be in range."""
    rank, count = len(x.shape), len(positions.shape)
    shape = replace_at(x.shape, axis, *positions.shape)
    rest = x.placed(shape, replace_at(range(rank), axis, *[None] * count))
    spread = positions.placed(shape, replace_at([None] * rank, axis, *range(count)))
    shift = ex.apply("multiply", spread.expr, ex.index(x.strides[axis]))
    return Lazy(shape, ex.load(x.buffer, rest.expr.args[0], shift))


@lowers(prims.take)
def _take(lower: Lowering, x: Lazy, index: Lazy, axis: int) -> Lazy:
    is_along_memory = x.expr.axes and x.preferred_order()[-1] == axis
    copy = regular_copy(lower, x, lower.op.inputs[1], axis) if is_along_memory else None
    return copy or gathered(lower, x, index, axis)


def gathered(lower: Lowering, x: Lazy, index: Lazy, axis: int) -> Lazy:
    """The rule for `take` that looks up each position."""
    positions = lower.positions(index, x.shape[axis])
    if not x.expr.axes:
        return Lazy(lower.op.output.shape, x.expr)
    return picked(lower.stored(x), positions, axis)


@lowers(prims.nonzero)
def _nonzero(lower: Lowering, mask: Lazy) -> Lazy:
    (symbol,) = lower.op.output.defined_symbols()
    mask = lower.reusable(mask)
    ones = mask.cast(int64)
    lower.steps.append(Assign(symbol, reduce(lower, ones, [0], "add").expr))
    # Every position is written to the next free place, which only a hit then keeps.
    out = lower.buffer(int64, symbol.size + 1)
    hits_before = ex.apply(
        "subtract", ex.make("scan", int64, ones.expr, attr=("add", 0)), ones.expr
    )
    store = Store(out, ex.index(0), ex.along(0), per_row=False, shift=hits_before)
    lower.launch(Loops((), (store,), mask.shape, ordered=1))
    return Lazy.over(out, (symbol.size,))
