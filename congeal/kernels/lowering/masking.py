"""The rule for `where`, which in a loop may change one position of a carried tensor in place.

`where(arange(n) == i, new, x)` is how tensor code writes `x[i] = new` without an index error.
"""

from __future__ import annotations

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import Lazy, is_below
from congeal.kernels.lowering.context import Lowering, lowers
from congeal.kernels.lowering.elements import elementwise
from congeal.kernels.lowering.selection import picked
from congeal.kernels.lowering.updates import can_take_over, writable, write_at
from congeal.runtime import prims
from congeal.runtime.dtypes import int64
from congeal.runtime.prims.rules import replace_at

_SHORT = 64  # an axis below this length is as quick to write whole


def _only_position(mask: Expr) -> tuple[int, Expr] | None:
    """The axis and the position along it, if the mask compares a counter with a scalar."""
    if mask.op == "equal" and mask.axes.bit_count() == 1:
        axis = mask.axes.bit_length() - 1
        for counter, position in (mask.args, mask.args[::-1]):
            if counter is ex.along(axis) and not position.axes:
                return axis, position
    return None


def _is_spent(lower: Lowering, x: Lazy) -> bool:
    """Whether `x` was carried into this pass, and the op's result replaces it."""
    old, new = lower.op.inputs[2], lower.op.output
    is_carried = lower.repeats and old in new.block.params and new in new.block.results
    return is_carried and old.shape == new.shape and can_take_over(x) and lower.is_last_use(old)


@lowers(prims.where)
def _where(lower: Lowering, mask: Lazy, new: Lazy, x: Lazy) -> Lazy:
    found = _only_position(mask.stretched(x.shape).expr) if _is_spent(lower, x) else None
    if found is None or is_below(x.shape[found[0]], _SHORT):
        return elementwise(lower, mask, new, x)
    (axis, position), new = found, lower.reusable(new).stretched(x.shape)
    length, zero, one = ex.index(x.shape[axis]), ex.constant(0, int64), ex.constant(1, int64)
    is_inside = ex.both(ex.apply("less_equal", zero, position), ex.apply("less", position, length))
    count = 1 if isinstance(x.shape[axis], int) else lower.size(ex.apply("minimum", length, one))
    # A position outside the tensor writes the first element back as it is.
    is_inside = lower.scalar(is_inside)
    positions = Lazy((count,), lower.scalar(ex.apply("where", is_inside, position, zero)))
    out, (new,) = writable(lower, x, new)
    if new.expr.axes >> axis & 1:
        new = picked(lower.stored(new), positions, axis)
    value = ex.apply("where", is_inside, new.expr, picked(out, positions, axis).expr)
    write_at(lower, out, positions, Lazy(replace_at(x.shape, axis, count), value), axis)
    return out
