"""Rules for the primitives that the CPU does in sequence. None needs an atomic operation, so the
results are the same from run to run."""

from __future__ import annotations

from dataclasses import dataclass

from congeal.kernels import expressions as ex
from congeal.kernels.cuda import arithmetic
from congeal.kernels.cuda.writer import THREADS, Rendered, Writer, launch_threads
from congeal.kernels.expressions import Buffer, Expr
from congeal.kernels.layouts import Lazy, is_below
from congeal.kernels.loops import Kernel, Loops, Sort, Store
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import RULES, Lowering
from congeal.kernels.lowering.reductions import reduce
from congeal.kernels.lowering.updates import writable
from congeal.kernels.plan import Assign
from congeal.runtime import prims
from congeal.runtime.dtypes import accumulator, int64
from congeal.runtime.sizes import Size, Sizes, product

_FEW_POSITIONS = 33  # fewer than these are written one after another


@dataclass(frozen=True)
class Scatter(Kernel):
    """Writes `new`, of `shape`, to the rows of `out` that `positions` name; `order` sorts those."""

    shape: tuple[Size, Size, Size]  # before the axis, positions, after the axis
    length: Size  # of the axis in `out`
    positions: Buffer
    order: Buffer
    new: Expr
    out: Buffer
    adds: bool

    @property
    def writes(self) -> set[Buffer]:
        return {self.out}


def scatter(lower: Lowering, x: Lazy, index: Lazy, new: Lazy, axis: int, add: bool) -> Lazy:
    """Sorts the positions, so that one thread can do all the writes to an element, in order."""
    if is_below(index.size, _FEW_POSITIONS) or 0 in new.shape:
        return RULES[prims.scatter](lower, x, index, new, axis=axis, add=add)  # type: ignore[return-value]
    positions, count = lower.copied(lower.positions(index, x.shape[axis])), index.size
    order = lower.buffer(int64, count)
    lower.launch(Sort(1, count, positions.buffer, order, lower.buffer(int64, count)))
    shape = product(x.shape[:axis]), count, product(x.shape[axis + 1 :])
    out, (new,) = writable(lower, x, lower.reshaped(new, shape))
    lower.launch(Scatter(shape, x.shape[axis], positions.buffer, order, new.expr, out.buffer, add))
    return out


def render_scatter(kernel: Scatter, writer: Writer) -> Rendered:
    """The thread of the first of some equal positions does the work of them all."""
    site, dtype = writer.thread_position(kernel.shape), kernel.out.dtype
    before, first, after = (site.positions[axis] for axis in range(3))
    positions, order, out = (writer.names[b] for b in (kernel.positions, kernel.order, kernel.out))
    count, width, length = map(writer.size, (*kernel.shape[1:], kernel.length))
    writer.line(f"""
const i64 position = {positions}[{order}[{first}]];
if ({first} > 0 && {positions}[{order}[{first} - 1]] == position) return;
const i64 target = ({before} * {length} + position) * {width} + {after};
{arithmetic.register_type(dtype)} total = {arithmetic.from_memory(f"{out}[target]", dtype)};""")
    with writer.block(
        f"for (i64 i = {first}; i < {count} && {positions}[{order}[i]] == position; ++i)"
    ):
        new = writer.value(kernel.new, site.at({1: f"{order}[i]"}))
        writer.line(
            f"total = {arithmetic.compute('add', dtype, 'total', new) if kernel.adds else new};"
        )
    writer.line(f"{out}[target] = {arithmetic.to_memory('total', dtype)};")
    return Rendered(writer.text(THREADS), launch_threads(), kernel.shape)


def nonzero(lower: Lowering, mask: Lazy) -> Lazy:
    """Each hit goes to the place that a running count gives it, and each miss to a spare one."""
    (symbol,) = lower.op.output.defined_symbols()
    mask = lower.reusable(mask)
    ones = mask.cast(int64)
    lower.steps.append(Assign(symbol, reduce(lower, ones, [0], "add").expr))
    out = lower.buffer(int64, symbol.size + 1)
    hits = ex.make("scan", int64, ones.expr, attr=("add", 0))
    place = ex.apply(
        "where", mask.expr, ex.apply("subtract", hits, ones.expr), ex.index(symbol.size)
    )
    store = Store(out, ex.index(0), ex.along(0), per_row=False, shift=place)
    lower.launch(Loops((), (store,), mask.shape, ordered=1))
    return Lazy.over(out, (symbol.size,))


def fold(lower: Lowering, x: Lazy, stride: Sizes, dilation: Sizes, area: Sizes) -> Lazy:
    """Each element sums, over the offsets within a window, the window that has it there."""
    batch, count, kernel = x.shape[:-4], x.shape[-4:-2], x.shape[-2:]
    lower.require(conditions.windows_fit(area, kernel, stride, dilation, count))
    dtype, rank, shape = x.expr.dtype, len(batch), batch + area + kernel
    x, shift, guard = lower.stored(x), ex.NO_SHIFT, ex.TRUE
    for axis in range(2):
        steps = [0] * len(shape)
        steps[rank + axis], steps[rank + 2 + axis] = 1, -dilation[axis]  # type: ignore[assignment]
        start = ex.index(0, [0 if n == 1 else by for n, by in zip(shape, steps, strict=True)])
        window, step = start, ex.constant(stride[axis], int64)
        if stride[axis] != 1:
            window = ex.apply("floor_divide", start, step)
            guard = ex.both(guard, ex.apply("equal", ex.apply("multiply", window, step), start))
        guard = ex.both(guard, ex.apply("less_equal", ex.index(0), start))
        guard = ex.both(guard, ex.apply("less", window, ex.index(count[axis])))
        shift = ex.apply(
            "add", shift, ex.apply("multiply", window, ex.index(x.strides[rank + axis]))
        )
    at = ex.index(x.offset, (*x.strides[:rank], 0, 0, *x.strides[-2:]))
    terms = Lazy(shape, ex.load(x.buffer, at, shift, guard)).cast(accumulator(dtype))
    return reduce(lower, terms, [rank + 2, rank + 3], "add").cast(dtype)
