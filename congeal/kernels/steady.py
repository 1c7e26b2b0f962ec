"""Moves the kernels that depend only on weights and constants to the plan's `prepare` steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer
from congeal.kernels.loops import Loops
from congeal.kernels.plan import Allocate, Launch, Plan, Share, every_block, every_step


def set_aside_steady_work(plan: Plan, steady: Collection[int]) -> None:
    """Run before fusion, while each kernel has one store."""
    steps = list(every_step(plan.steps))
    writers = Counter(b for step in steps if isinstance(step, Launch) for b in step.kernel.writes)
    handed_on = {step.source for step in steps if isinstance(step, Share)}
    positions: dict[Any, int] = {}
    moved, watched = set(), set[int]()

    def is_fixed(operand: Any) -> bool:
        if not isinstance(operand, Buffer):
            return False
        is_weight = operand.storage == "input" and operand.position in steady
        return is_weight or operand.storage in ("constant", "derived")

    for step in steps:
        if not isinstance(step, Launch) or not isinstance(step.kernel, Loops):
            continue
        (out,) = step.kernel.writes
        sources: list[Any] = [operand for operand in step.operands if operand is not out]
        is_own = out.storage == "temporary" and writers[out] == 1 and out not in handed_on
        if not (is_own and sources and all(map(is_fixed, sources))) or _needs_check(step.kernel):
            continue
        # A weight that two products read is packed once.
        key = (step.kernel.signature[0], *((b.storage, b.position) for b in sources))
        out.storage, out.position = "derived", positions.setdefault(key, len(positions))
        if out.position == len(plan.derived):
            plan.derived.append(out)
            plan.prepare += [Allocate(out), Launch(step.kernel.coalesced())]
        watched.update(source.position for source in sources if source.storage == "input")
        moved.add(step)
    plan.watched = sorted(watched)
    for block in every_block(plan.steps):
        block[:] = [step for step in block if step not in moved]


def _needs_check(kernel: Loops) -> bool:
    """Whether it uses computed positions, which are safe only after the plan has checked them."""
    shifts = [expr.args[1] for expr in ex.walk(kernel.exprs) if expr.op == "load"]
    return any(shift is not ex.NO_SHIFT for shift in shifts + [s.shift for s in kernel.stores])
