"""Finds the outputs that may be written over the inputs that they replace, such as weights."""

from __future__ import annotations

from collections import Counter

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer
from congeal.kernels.loops import Kernel, Nest, Product
from congeal.kernels.plan import Allocate, Assign, Launch, Plan, Release, Share, Step, every_step


def plan_overwrites(plan: Plan, updates: dict[int, int]) -> None:
    """Run after the memory plan. Nothing may fail once an input has changed, so only the kernels
    after the last check qualify, and their memory is allocated before the first of them."""
    start = len(plan.steps)
    while start and _is_safe(plan.steps[start - 1]):
        start -= 1
    tail, steps = plan.steps[start:], list(every_step(plan.steps))
    shares = [step for step in steps if isinstance(step, Share)]
    share_counts = Counter(step.source for step in shares)
    sources = {step.target: step.source for step in shares if step.offset == 0}
    writers = Counter(b for step in steps if isinstance(step, Launch) for b in step.kernel.writes)
    launches = {b: step for step in tail if isinstance(step, Launch) for b in step.kernel.writes}
    allocations = {step.buffer: step for step in tail if isinstance(step, Allocate)}
    last_use = {o: step for step in steps for o in step.operands if isinstance(o, Buffer)}
    inputs = {buffer.position: buffer for buffer in last_use if buffer.storage == "input"}
    first = len(tail)
    for output, position in updates.items():
        new, old = sources.get(plan.outputs[output].buffer), inputs.get(position)
        if new not in allocations or new is None or old is None or old in share_counts:
            continue
        is_whole = writers[new] == share_counts[new] == 1 and new.size == old.size
        launch = launches.get(new)
        if is_whole and launch is last_use[old] and reads_in_step(launch.kernel, old, new):
            allocations[new].over = plan.overwrites[output] = position
            first = min(first, tail.index(last_use[old]))
            del inputs[position]
    late = sorted(tail[first:], key=lambda step: not isinstance(step, Allocate))
    plan.steps[start + first :] = late


def _is_safe(step: Step) -> bool:
    """Whether a step cannot fail, or can be moved to where its failure does no harm."""
    if isinstance(step, Allocate):
        return isinstance(step.buffer.size, int)
    return isinstance(step, (Assign, Launch, Release, Share))


def reads_in_step(kernel: Kernel, old: Buffer, new: Buffer) -> bool:
    """Whether each element of `old` is read only just before the same one of `new` is written."""
    if not isinstance(kernel, Nest) or old.dtype != new.dtype:
        return False
    if isinstance(kernel, Product) and old in (kernel.left.buffer, kernel.right.buffer):
        return False
    store, *others = (store for store in kernel.stores if store.buffer is new)
    reads = {part for part in kernel.parts if part.op == "load" and part.attr is old}
    return store.per_row and not others and reads == {ex.load(old, store.at)}
