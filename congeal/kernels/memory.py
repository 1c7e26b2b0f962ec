"""The memory plan: offsets in the arena, and where everything else is allocated and released."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Iterable
from dataclasses import replace

from congeal.kernels.expressions import Buffer, Operand
from congeal.kernels.loops import Loops
from congeal.kernels.overwriting import reads_in_step
from congeal.kernels.plan import Allocate, Call, If, Launch, Plan, Release, Share, Step, every_step
from congeal.runtime.ir import Switches

ALIGNMENT = 64
_MAX_ARENA_BUFFER = 1 << 28  # a larger one is allocated only if and while it is needed


def plan_memory(plan: Plan, switches: Switches) -> None:
    """Rewrite the plan's steps in place."""
    planner = _Planner(plan, switches)
    planner.block(plan.steps, (), [output.buffer for output in plan.outputs], use_arena=True)
    plan.arena_bytes = planner.arena_bytes


def padded_bytes(buffer: Buffer) -> int:
    """The room that a buffer of static size takes beside others."""
    assert isinstance(buffer.size, int)
    return (buffer.size * buffer.dtype.itemsize // ALIGNMENT + 1) * ALIGNMENT


def _buffers(step: Step) -> dict[Buffer, None]:
    steps = every_step([step])
    return {operand: None for s in steps for operand in s.operands if isinstance(operand, Buffer)}


class _Planner:
    def __init__(self, plan: Plan, switches: Switches) -> None:
        self.switches = switches
        self.handed_on = {s.source for s in every_step(plan.steps) if isinstance(s, Share)}
        self.taken: list[tuple[int, int]] = []  # the ranges of the arena that are in use, in order
        self.arena_bytes = 0

    def block(
        self, steps: list[Step], given: Iterable[Buffer], kept: Collection[Operand], use_arena: bool
    ) -> None:
        """Release the block's own buffers, except those `kept`, and those `given` to it."""
        uses = [_buffers(step) for step in steps]
        last = {buffer: position for position, used in enumerate(uses) for buffer in used}
        live = dict.fromkeys(given)
        planned: list[Step] = [Release(buffer) for buffer in live if buffer not in last]
        for position, step in enumerate(steps):
            older = [buffer for buffer in uses[position] if buffer in live]
            for buffer in uses[position]:
                if buffer.home is steps and buffer not in older and buffer.storage != "derived":
                    live[buffer] = None
                    spent = [
                        b for b in older if b in live and last[b] == position and b not in kept
                    ]
                    if (old := self._overwritten(step, buffer, spent)) is not None:
                        buffer.storage, buffer.position = "arena", old.position
                        del live[old]
                    elif buffer.storage == "temporary" and not (use_arena and self._place(buffer)):
                        planned.append(Allocate(buffer))
            dying = [
                b for b in uses[position] if b in live and last[b] == position and b not in kept
            ]
            if isinstance(step, Share) and step.source in dying:
                step = replace(step, moves=True)
                dying.remove(step.source)
            elif isinstance(step, If):
                # Each branch drops what dies in it, so that an update there can be in place.
                passed = [b for b in dying if b in older and b.storage != "arena"]
                dying = [buffer for buffer in dying if buffer not in passed]
                for branch in step.blocks:
                    self.block(branch, passed, (), use_arena)
            elif isinstance(step, Call):
                dying = [buffer for buffer in dying if buffer not in step.arguments]
                params = [param for param in step.routine.params if isinstance(param, Buffer)]
                for body in step.blocks:  # no arena, since each level needs memory of its own
                    self.block(body, params, step.routine.results, use_arena=False)
            else:
                for body in step.blocks:
                    self.block(body, (), (), use_arena)
            planned.append(step)
            for buffer in dying:
                if buffer.storage != "arena":
                    planned.append(Release(buffer))
                elif self.switches.memory_optimize:
                    del self.taken[bisect.bisect_left(self.taken, (buffer.position, 0))]
        steps[:] = planned

    def _overwritten(self, step: Step, new: Buffer, spent: list[Buffer]) -> Buffer | None:
        """A buffer of the arena that an elementwise step last reads as it makes `new`."""
        kernel = step.kernel if isinstance(step, Launch) else None
        if not (self.switches.enable_inplace and isinstance(kernel, Loops)) or kernel.inner:
            return None
        stores = [store for store in kernel.stores if store.buffer is new]
        if len(stores) != 1 or new.storage != "temporary" or new in self.handed_on:
            return None
        alike = (old for old in spent if old.storage == "arena" and old.size == new.size)
        return next(
            (x for x in alike if x not in kernel.writes and reads_in_step(kernel, x, new)), None
        )

    def _place(self, buffer: Buffer) -> bool:
        """Put a buffer in the first gap of the arena that holds it, if it belongs there."""
        if not isinstance(buffer.size, int) or buffer in self.handed_on:
            return False
        size = padded_bytes(buffer)
        if size > _MAX_ARENA_BUFFER:
            return False
        start = 0
        for low, high in self.taken:
            if start + size <= low:
                break
            start = high
        bisect.insort(self.taken, (start, start + size))
        buffer.storage, buffer.position = "arena", start
        self.arena_bytes = max(self.arena_bytes, start + size)
        return True
