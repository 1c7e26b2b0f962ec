"""Moves kernels, such as those that pack weights, to where they run less often.

Both passes come before fusion, while each kernel has one store. They move only kernels of static
size, which rely on no check.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer
from congeal.kernels.loops import Loops
from congeal.kernels.plan import Allocate, Launch, Plan, Share, While, every_block, every_step


def _movable(plan: Plan) -> Iterator[tuple[Launch, Loops, Buffer, list[Buffer]]]:
    """In order, the launches that alone fill a buffer from others; with those buffers."""
    steps = list(every_step(plan.steps))
    writers = Counter(b for step in steps if isinstance(step, Launch) for b in step.kernel.writes)
    handed_on = {step.source for step in steps if isinstance(step, Share)}
    for step in steps:
        if isinstance(step, Launch) and isinstance(step.kernel, Loops):
            (out,) = step.kernel.writes
            others = [operand for operand in step.operands if operand is not out]
            sources = [operand for operand in others if isinstance(operand, Buffer)]
            is_own = out.storage == "temporary" and writers[out] == 1 and out not in handed_on
            if is_own and sources and sources == others and not _needs_check(step.kernel):
                yield step, step.kernel, out, sources


def hoist_from_loops(plan: Plan) -> None:
    """Move out of each loop the kernels that read nothing that it makes."""
    movable = {step: (out, sources) for step, _, out, sources in _movable(plan)}
    for block in reversed(every_block(plan.steps)):
        for loop in [step for step in block if isinstance(step, While)]:
            for step in [step for step in loop.body if step in movable]:
                out, sources = movable[step]
                if all(source.home is not loop.body for source in sources):
                    loop.body.remove(step)
                    block.insert(block.index(loop), step)
                    out.home = block


def set_aside_steady_work(plan: Plan, steady: Collection[int]) -> None:
    """Move what depends only on weights and constants to the plan's `prepare` steps."""
    positions: dict[Any, int] = {}
    moved, watched = set(), set[int]()

    def is_fixed(buffer: Buffer) -> bool:
        is_weight = buffer.storage == "input" and buffer.position in steady
        return is_weight or buffer.storage in ("constant", "derived")

    for step, kernel, out, sources in _movable(plan):
        if not all(map(is_fixed, sources)):
            continue
        # A weight that two products read is packed once.
        key = (kernel.signature[0], *((b.storage, b.position) for b in sources))
        out.storage, out.position = "derived", positions.setdefault(key, len(positions))
        if out.position == len(plan.derived):
            plan.derived.append(out)
            plan.prepare += [Allocate(out), Launch(kernel.coalesced(), step.ops)]
        watched.update(source.position for source in sources if source.storage == "input")
        moved.add(step)
    plan.watched = sorted(watched)
    for block in every_block(plan.steps):
        block[:] = [step for step in block if step not in moved]


def _needs_check(kernel: Loops) -> bool:
    """Whether it uses computed positions, which are safe only after the plan has checked them."""
    shifts = [expr.args[1] for expr in kernel.parts if expr.op == "load"]
    return any(shift is not ex.NO_SHIFT for shift in shifts + [s.shift for s in kernel.stores])
