"""Turns a tree of ended paths into `if` ops, whose results carry what the paths differ in."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from congeal.jit.staging.forms import Form, Varying, is_visible, leaf_dtype
from congeal.jit.staging.joining import Joiner
from congeal.jit.staging.paths import Arm, Split
from congeal.jit.staging.signals import NEVER, Exit
from congeal.jit.staging.slots import GradSlot, Slot
from congeal.jit.staging.snapshots import Snapshots
from congeal.jit.staging.transport import Rebuilder, as_tensors, flatten, placeholder
from congeal.runtime import prims
from congeal.runtime.ir import Value
from congeal.runtime.numbers import Number, scalar_tensor
from congeal.runtime.tensor import wrap

if TYPE_CHECKING:
    from congeal.jit.staging.session import Session


def snapshot_state(take: Snapshots, value: Any, slots: Collection[Slot]) -> Form:
    """One form for a value and the contents of `slots`, so that what they share stays shared."""
    children = [take(value)]
    for slot in slots:
        # A gradient is only ever reached through its tensor, so a copy will do.
        is_grad = isinstance(slot, GradSlot)
        children.append(
            take.session.snapshots_by_value()(slot.get()) if is_grad else take(slot.get())
        )
        for node in children[-1].nodes() if is_grad else ():
            node.origins = {}
    return Form("tuple", ("state",), tuple, children)


@dataclass(eq=False)
class _Group:
    """The paths that have one target."""

    slots: dict[Any, Slot] = field(default_factory=dict)
    snapshots: dict[Exit, Form] = field(default_factory=dict)
    form: Any = None


class Merge:
    """Merges the paths below one split, each with those that have its target."""

    def __init__(self, session: Session, split: Split, wanted: Any, dead: Collection[Slot]) -> None:
        self.session, self.split, self.wanted = session, split, wanted
        self.dead = {slot.key for slot in dead}
        self.outer = set(session.blocks)
        self.is_old: Callable[[Any], bool] = session.existing(at=split.time)
        self.groups: dict[Any, _Group] = {wanted: _Group()}

    def run(self) -> Exit | Split:
        """What is left: the exit if there is one target, and else a split on which it is."""
        self._find_slots(self.split, {})
        self._take_snapshots(self.split)
        for group in self.groups.values():
            for snapshot in group.snapshots.values():
                group.form = Joiner(self.outer)(group.form, snapshot)
        with self.session.located(self.split.location):
            tag, *values = self._emit(self.split)
            rest, arms = iter(values), []
            for target, group in self.groups.items():
                leaves = [
                    next(rest) or placeholder(leaf_dtype(x), x.shape) for x in group.form.leaves()
                ]
                tensors = as_tensors(group.form, leaves)
                value, *contents = Rebuilder(group.form, tensors, self.split.location).build()
                writes = dict(
                    zip(group.slots, zip(group.slots.values(), contents, strict=True), strict=True)
                )
                arms.append(Arm(writes=writes, end=Exit(target, value)))
            return self._resplit(tag, arms)

    def _find_slots(self, split: Split, written: dict[Any, Slot]) -> None:
        for arm in split.arms:
            slots = written | {
                key: slot for key, (slot, _) in arm.writes.items() if self.is_old(slot.owner)
            }
            if isinstance(arm.end, Split):
                self._find_slots(arm.end, slots)
            elif arm.end is not None and arm.end.target is not NEVER:
                dead = self.dead if arm.end.target == self.wanted else ()
                group = self.groups.setdefault(arm.end.target, _Group())
                group.slots |= {key: slot for key, slot in slots.items() if key not in dead}

    def _take_snapshots(self, split: Split) -> None:
        paths = self.session.paths
        for arm in split.arms:
            end = arm.end
            paths.open(arm, split)
            if isinstance(end, Split):
                self._take_snapshots(end)
            elif end is not None and end.target is not NEVER:
                group = self.groups[end.target]
                by_identity = self.session.lessons.by_identity[self.split.location]
                take = Snapshots(self.is_old, self.outer, by_identity)
                group.snapshots[end] = snapshot_state(take, end.value, group.slots.values())
            paths.close(end)

    def _emit(self, end: Any) -> list[Value | None]:
        """Which target it is, and the leaves of all groups; None for what a path does not give."""
        if isinstance(end, Exit):
            tag, values = None, list[Value | None]()
            for index, group in enumerate(self.groups.values()):
                if end not in group.snapshots:
                    values += [None] * len(group.form.leaves())
                    continue
                values += flatten(group.snapshots[end], group.form)
                tag = scalar_tensor(index, int)._data if len(self.groups) > 1 else None
            return [tag, *values]
        sides = []
        for arm in end.arms:
            with self.session.inside(arm.block):
                sides.append(self._emit(arm.end))
        pairs = list(zip(*sides, strict=True))
        merged = list(dict.fromkeys(pair for pair in pairs if not _passes_through(*pair)))
        for side, arm in enumerate(end.arms):
            with self.session.inside(arm.block):
                arm.block.results = [pair[side] or self._filler(pair[1 - side]) for pair in merged]
        with self.session.located(end.location):
            outputs = self.session.emit(
                prims.if_, end.flag, regions=[arm.block for arm in end.arms]
            )
        results = dict(zip(merged, outputs, strict=True))
        return [results.get(pair) or pair[0] or pair[1] for pair in pairs]

    def _filler(self, like: Value) -> Value:
        blocks = self.session.blocks
        return placeholder(
            like.dtype, [n if is_visible(n, blocks) else Varying() for n in like.shape]
        )

    def _resplit(self, tag: Value | None, arms: list[Arm]) -> Any:
        if tag is None:
            for slot, value in arms[0].writes.values():
                self.session.paths.write(slot, value)
            return arms[0].end
        rest = arms[-1]
        for index in reversed(range(len(arms) - 1)):
            flag = (Number(int, wrap(tag)) == index).tensor._data  # type: ignore[attr-defined]
            rest = Arm(end=Split(flag, (arms[index], rest), self.split.location))
        return rest.end


def _passes_through(a: Value | None, b: Value | None) -> bool:
    given = {value for value in (a, b) if value is not None}
    return len(given) <= 1 and all(value.block.is_open for value in given)
