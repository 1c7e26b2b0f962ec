"""The rule for `matmul`, and the sum of products over some depth axes that `conv2d` shares."""

from __future__ import annotations

from contextlib import suppress

from congeal.kernels import expressions as ex
from congeal.kernels.layouts import Lazy, NotStrided, estimate, is_below, regroup
from congeal.kernels.loops import Factor, Product, Store, merged_sizes
from congeal.kernels.lowering.context import Lowering, lowers
from congeal.kernels.lowering.reductions import reduce
from congeal.kernels.lowering.windows import unrolled
from congeal.runtime import prims
from congeal.runtime.dtypes import FLOATS, accumulator
from congeal.runtime.sizes import Size, Sizes, product

_FAR = 128  # a left side that steps this far along the depth, for this many columns, is copied
_SHALLOW, _NARROW, _WIDE = 6, 4, 32  # so few terms, for so few or many columns, make one formula
_LONG_DOT = 8  # vectors, which repay the combining of their lanes
_FEW_ROWS = 8  # up to here, packing the right side for one use costs more than it saves
_MANY_ROWS = 768  # beyond this, too many blocks of rows would each pack the same panel


def _is_steady(lower: Lowering, x: Lazy) -> bool:
    return all(
        b.storage == "constant" or (b.storage == "input" and b.position in lower.steady)
        for b in x.expr.buffers
    )


def _factor(x: Lazy, split: int, depth: Sizes) -> Factor:
    inner = regroup(x.shape[split:], x.strides[split:], depth)
    return Factor(x.buffer, x.offset, x.strides[:split], inner)


def _packed(lower: Lowering, right: Lazy, split: int, panel: int) -> Lazy:
    """`right` copied so that each panel is contiguous; its column axis now counts panels."""
    rank, columns = len(right.shape), right.shape[split - 1]
    panels = lower.blocks_in(columns, panel)
    after = tuple(panels * panel - columns if axis == split - 1 else 0 for axis in range(rank))
    padded = right.padded((0,) * rank, after, ex.constant(0, right.expr.dtype))
    cut = padded.reshaped((*right.shape[: split - 1], panels, panel, *right.shape[split:]))
    packed = lower.copied(cut.transposed([*range(split), *range(split + 1, rank + 1), split]))
    return packed.placed(packed.shape[:-1], range(rank))


def _packs_as_it_goes(lower: Lowering, right: Lazy, split: int, rows: Size) -> bool:
    """Whether the product should copy each piece of `right` itself, just before it uses it."""
    if not right.is_view or len(right.shape) != split + 1 or _is_steady(lower, right):
        return False
    is_invariant = lower.repeats and right.buffer.home is not lower.steps
    is_tall = isinstance(rows, int) and rows > _MANY_ROWS
    return 1 in right.strides[-2:] and not (is_invariant or is_tall)


def contract(lower: Lowering, left: Lazy, right: Lazy, split: int) -> Lazy:
    """Sum `left * right` over the axes from `split` on. Sizes of 1 broadcast.

    The axis before those holds the columns, and has size 1 in `left`, which is a view.
    """
    shape = tuple(b if a == 1 else a for a, b in zip(left.shape, right.shape, strict=True))
    outer, dtype = shape[:split], left.expr.dtype
    if 0 in shape:
        return Lazy(outer, ex.constant(0, dtype))
    kept = [axis for axis, size in enumerate(shape) if axis < split or size != 1]
    if split < len(kept) < len(shape):
        left, right = (x.placed(tuple(x.shape[a] for a in kept), kept) for x in (left, right))
        return contract(lower, left, right, split)
    rows = product(a for a, b in zip(outer[:-1], right.shape, strict=False) if b == 1)
    is_skinny = isinstance(rows, int) and rows <= _FEW_ROWS
    column_stride: Size = right.strides[split - 1] if right.is_view else 0
    are_dots = rows == 1 and right.is_view and right.strides[-1] == 1 and column_stride != 1
    panel = lower.target.panel_width(dtype, outer[-1]) if dtype in FLOATS else 0
    # A tile of a few columns would leave most of its lanes idle.
    is_long = left.strides[-1] == 1 and not is_below(product(shape[split:]), _LONG_DOT * panel)
    if is_long and outer[-1] != 1 and is_below(outer[-1], panel // 2) and not is_skinny:
        right, are_dots = lower.dense(right), True
    if dtype not in FLOATS or outer[-1] == 1 or are_dots or product(shape[split:]) == 1:
        terms = ex.apply("multiply", left.expr, lower.reusable(right).expr)
        return reduce(lower, Lazy(shape, terms), range(split, len(shape)), "add")
    is_shallow = is_below(product(shape[split:]), _SHALLOW + 1) and column_stride == 1
    if is_shallow and (is_below(outer[-1], _NARROW + 1) or not is_below(outer[-1], _WIDE)):
        terms = ex.apply("multiply", left.expr, right.expr)
        if sums := unrolled(Lazy(shape, terms), len(shape) - split, "add"):
            return lower.copied(sums)
    is_direct = column_stride == 1 and is_skinny
    is_copied = not is_direct and _packs_as_it_goes(lower, right, split, rows)
    across = column_stride if is_copied else None
    is_packed = _is_steady(lower, right) or not (is_direct or is_copied)
    if is_packed:
        right = _packed(lower, right, split, panel)
    else:
        steps = tuple(panel if axis == split - 1 else 1 for axis in range(len(shape)))
        right = right.sliced((0,) * len(shape), right.shape, steps)
    depth = merged_sizes(shape[split:], [left.strides[split:], right.strides[split:]])
    out = lower.empty(dtype, outer)
    store = Store(out.buffer, out.expr.args[0], ex.make("accumulated", dtype))
    factors = _factor(left, split, depth), _factor(right, split, depth)
    lower.launch(Product(outer, (store,), depth, *factors, panel, is_packed, across))
    return out


@lowers(prims.matmul)
def _matmul(lower: Lowering, a: Lazy, b: Lazy) -> Lazy:
    shape, dtype = lower.op.output.shape, a.expr.dtype
    a, b = lower.stored(a.cast(accumulator(dtype))), b.cast(accumulator(dtype))
    if min(estimate(a.strides[-1]), estimate(b.shape[-1])) >= _FAR and a.shape[-2] != 1:
        a = lower.copied(a)
    if product(b.shape[:-2]) == 1:
        with suppress(NotStrided):  # one tall matrix has simpler indices than a batch
            a, b = a.reshaped((product(a.shape[:-1]), a.shape[-1])), b.reshaped(b.shape[-2:])
    rank = max(len(a.shape), len(b.shape))
    a, b = (x.stretched((1,) * (rank - len(x.shape)) + x.shape) for x in (a, b))
    left = a.placed((*a.shape[:-1], 1, a.shape[-1]), [*range(rank - 1), None, rank - 1])
    right = b.placed(
        (*b.shape[:-2], 1, b.shape[-1], b.shape[-2]), [*range(rank - 2), None, rank - 1, rank - 2]
    )
    return lower.reshaped(contract(lower, left, right, rank), shape).cast(dtype)
