"""Merges kernels that run over the same positions, and drops the stores that nobody then reads.

One rule gives sibling outputs, whole rows (softmax, layer norm) and the epilogues of products:
a load of what the earlier kernel stores at the same position becomes the stored expression.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer, Expr, Operand
from congeal.kernels.layouts import NotStrided, is_below, memory_order, regroup
from congeal.kernels.loops import Loops, Nest, Product
from congeal.kernels.plan import (
    Assign,
    Host,
    Launch,
    Plan,
    Reserve,
    Share,
    Step,
    every_block,
    every_step,
)
from congeal.runtime.sizes import Sizes, product

_REACH = 48  # how many steps back a partner may be; it keeps the pass linear
_MAX_PARTS = 200  # of a merged kernel, beyond which registers and compile time suffer
_MAX_BUFFERS = 24
_MANY_LOADS = 8
_LONG_ROW = 16


def fuse(plan: Plan) -> None:
    """Rewrite the plan's steps in place."""
    for block in every_block(plan.steps):
        fused: list[Step] = []
        for step in block:
            fused.append(step)
            position: int | None = len(fused) - 1
            while position is not None:
                position = _merge_backwards(fused, position)
        block[:] = fused
    _drop_unread_stores(plan)


def written_by(step: Step) -> set[Operand]:
    """What a step changes, so that no reader may pass it."""
    if isinstance(step, Launch):
        return set(step.kernel.writes)
    if isinstance(step, Share):  # a reader of the source that came later would force a copy
        return {step.source, step.target}
    if isinstance(step, Reserve):
        return {step.buffer, step.new_pitch}
    return {step.target} if isinstance(step, Assign) else set()


def is_check(step: Step) -> bool:
    """Whether a step does nothing unless it raises."""
    return isinstance(step, Host) and step.unless is not None


def _merge_backwards(steps: list[Step], position: int) -> int | None:
    """Merge the step at `position` with an earlier one, and return where the result is."""
    late = steps[position]
    if not (isinstance(late, Launch) and isinstance(late.kernel, Loops)) or late.kernel.ordered:
        return None
    buffers = {operand for operand in late.operands if isinstance(operand, Buffer)}
    for start in range(position - 1, max(position - _REACH, 0) - 1, -1):
        early = steps[start]
        if not isinstance(early, (Launch, Assign, Share, Reserve)) and not is_check(early):
            break
        if not isinstance(early, Launch) or buffers.isdisjoint(early.operands):
            continue
        if not isinstance(early.kernel, Nest) or _is_ordered(early.kernel):
            continue
        sides = _split_around(early, steps[start + 1 : position], late)
        merged = sides and _merged(early.kernel, late.kernel)
        if sides and merged:
            launch = Launch(merged, tuple(dict.fromkeys(early.ops + late.ops)))
            steps[start : position + 1] = [*sides[0], launch, *sides[1]]
            return start + len(sides[0])
    return None


def _split_around(
    early: Step, between: list[Step], late: Step
) -> tuple[list[Step], list[Step]] | None:
    """The steps that can go before the merged pair and those that must follow, if that works."""
    before: list[Step] = []
    after: list[Step] = []
    written, touched = written_by(early), set(early.operands)
    needed, changed = set(late.operands), written_by(late)
    for step in between:
        writes = written_by(step)
        if written.isdisjoint(step.operands) and touched.isdisjoint(writes):
            before.append(step)
            continue
        # What follows a check may rely on it, so nothing overtakes one.
        if is_check(step) or writes & needed or not changed.isdisjoint(step.operands):
            return None
        after.append(step)
        written |= writes
        touched.update(step.operands)
    return before, after


def _merged(early: Nest, late: Loops) -> Nest | None:
    if not late.writes.isdisjoint(early.operands):
        return None
    if len(early.parts) + len(late.parts) > _MAX_PARTS:
        return None
    is_sibling = early.writes.isdisjoint(late.operands)
    if is_sibling and (isinstance(early, Product) or bool(_inner(early)) != bool(late.inner)):
        return None
    for first, second in _alignments(early, late):
        stored = {ex.load(store.buffer, store.at): store.value for store in first.stores}
        writes = first.writes
        loads = [part for part in second.parts if part.op == "load" and part.attr in writes]
        if any(load not in stored for load in loads):
            continue
        second = second.rewritten(lambda expr, stored=stored: stored.get(expr, expr))  # type: ignore[misc]
        merged = replace(first, stores=first.stores + second.stores)
        if (axis := _tied_axis(first)) is not None and not _runs_along(second, axis):
            continue
        read = set[Buffer]().union(*(expr.buffers for expr in merged.exprs))
        if len(read) <= _MAX_BUFFERS:
            return merged
    return None


def _is_ordered(kernel: Nest) -> bool:
    return isinstance(kernel, Loops) and kernel.ordered > 0


def _inner(kernel: Nest) -> Sizes:
    return kernel.inner if isinstance(kernel, Loops) else ()


def _tied_axis(kernel: Nest) -> int | None:
    """The axis along which it reads so much that a transpose is best done apart, if any."""
    last, inner = len(kernel.outer) - 1, _inner(kernel)
    if isinstance(kernel, Product):
        return last
    loads = [part.args[0] for part in kernel.parts if part.op == "load"]
    if not inner:
        is_tied = len(loads) > _MANY_LOADS and last >= 0 and _runs_along(kernel, last)
        return last if is_tied else None
    is_long, is_deep = not is_below(inner[-1], _LONG_ROW), not is_below(product(inner), _MANY_LOADS)
    for axis, is_much in (last + len(inner), is_long), (last, is_deep):
        is_along = axis >= 0 and all(_is_adjacent(at, axis) for at in loads)
        if is_much and is_along and _runs_along(kernel, axis):
            return axis
    return None


def _is_adjacent(at: Expr, axis: int) -> bool:
    return not at.axes >> axis & 1 or at.attr[1][axis] == 1


def _runs_along(kernel: Nest, axis: int) -> bool:
    return all(_is_adjacent(store.at, axis) for store in kernel.stores)


def _alignments(early: Nest, late: Loops) -> Iterator[tuple[Nest, Loops]]:
    """The two kernels over the same axes, in each way that their sizes allow."""
    for candidate in _orders(early, late):
        with suppress(NotStrided):
            yield early, _fitted(candidate, early.outer, _inner(early))
    if isinstance(early, Loops):
        with suppress(NotStrided):
            yield _fitted(early, late.outer, late.inner), late


def _orders(early: Nest, late: Loops) -> Iterator[Loops]:
    """`late`; and, if it reads the output of `early` transposed, `late` in the order of that."""
    yield late
    loads: list[Expr] = [e for e in late.parts if e.op == "load"]
    feed = next((load for load in loads if load.attr in early.writes), None)
    if feed is not None and not late.inner:
        order = memory_order(ex.strides_of(feed.args[0], len(late.outer)))
        if order != sorted(order):
            outer = tuple(late.outer[axis] for axis in order)
            yield late.mapped(outer, (), lambda at, by: (at, [by[axis] for axis in order]))


def _fitted(kernel: Loops, outer: Sizes, inner: Sizes) -> Loops:
    if product(kernel.outer) == product(outer):
        if not kernel.inner:
            return replace(kernel.reshaped(outer, ()), inner=inner)
        if inner and product(kernel.inner) == product(inner):
            return kernel.reshaped(outer, inner)
    elif inner and not kernel.inner and product(kernel.outer) == product(outer + inner):
        spread = kernel.mapped(
            outer, inner, lambda at, by: (at, regroup(kernel.outer, by, outer + inner))
        )
        return replace(spread, stores=tuple(replace(s, per_row=False) for s in spread.stores))
    raise NotStrided


def _drop_unread_stores(plan: Plan) -> None:
    """Works backwards, so that a kernel that feeds only dropped ones goes too."""
    needed: set[Operand] = set()
    changed: dict[Step, Step | None] = {}
    for step in reversed(list(every_step(plan.steps))):
        kept: Step | None = step
        if isinstance(step, Launch) and isinstance(step.kernel, Nest):
            stores = tuple(
                store
                for store in step.kernel.stores
                if store.buffer in needed or store.buffer.storage != "temporary"
            )
            is_whole = len(stores) == len(step.kernel.stores)
            kernel = step.kernel if is_whole else replace(step.kernel, stores=stores)
            if isinstance(kernel, Loops):
                kernel = kernel.coalesced()
            kept = changed[step] = Launch(kernel, step.ops) if stores else None
        if kept is not None:
            needed.update(kept.operands)
    for block in every_block(plan.steps):
        block[:] = [new for step in block if (new := changed.get(step, step)) is not None]
