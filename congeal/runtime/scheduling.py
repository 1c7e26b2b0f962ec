"""Moves a call to Python up in a program, to where its inputs are complete."""

from __future__ import annotations

from congeal.runtime import prims
from congeal.runtime.ir import Block, Op
from congeal.runtime.preconditions import can_fail


def hoist_last_call(block: Block) -> None:
    """Move up the host call that ends `block`, along with the ops that only arrange its inputs.

    It must not block. It stays behind the calls with its label, which keep their order.
    """
    *earlier, call = block.ops
    moved, passed, needed = [call], [], set(call.dependencies())
    while earlier and not _stops(earlier[-1], call):
        if needed.isdisjoint(earlier[-1].outputs):
            passed.append(earlier.pop())
        elif _is_light(earlier[-1]):
            moved.append(earlier.pop())
            needed.update(moved[-1].dependencies())
        else:
            break
    block.ops[:] = [*earlier, *reversed(moved), *reversed(passed)]


def _stops(op: Op, call: Op) -> bool:
    """What follows a check may rely on it, and control flow with an effect may hold either."""
    if op.regions:
        return op.has_effect()
    return op.primitive is prims.check or op.attrs.get("label") == call.attrs["label"]


def _is_light(op: Op) -> bool:
    is_joining = op.primitive in (prims.concat, prims.constant)
    return (is_joining or op.primitive.kind in ("layout", "elementwise")) and not can_fail(op)
