"""The tree of paths through the user's code, of which Python runs one at a time.

A test on a tensor splits the current path. When a path ends (at the end of a branch, or in a jump
or an exception) its writes are undone and it waits as a leaf. Where its target takes it up again,
the leaves with that target merge into one. If there is only one, tracing goes on inside its region,
so `if t: return` simply puts the rest of the function in the other arm, and needs no flag.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from congeal.jit.staging.aliases import Machinery
from congeal.jit.staging.signals import NEVER, Exit
from congeal.jit.staging.slots import Slot
from congeal.jit.staging.values import UNBOUND, Choice
from congeal.runtime import prims
from congeal.runtime.errors import Location, user_location
from congeal.runtime.ir import Block, Value
from congeal.runtime.numbers import Number, is_staged

if TYPE_CHECKING:
    from congeal.jit.staging.session import Session

Writes = dict[Any, tuple[Slot, Any]]
clock = itertools.count()


@dataclass(eq=False)
class Arm:
    """A stretch of one path: its ops, its writes once it is closed, and how it ends."""

    block: Block = field(default_factory=Block)
    writes: Writes = field(default_factory=dict)
    end: Exit | Split | None = None
    # What holds on this path: the truth of a flag, or whether a choice's tag is in a set.
    facts: dict[Value, Any] = field(default_factory=dict)

    def exits(self) -> Iterator[Exit]:
        if isinstance(self.end, Split):
            for arm in self.end.arms:
                yield from arm.exits()
        elif self.end is not None:
            yield self.end

    def leads_to(self, target: Any) -> bool:
        return any(exit.target == target for exit in self.exits())


@dataclass(eq=False)
class Split:
    """A test whose `if` op is made only when its paths merge."""

    flag: Value
    arms: tuple[Arm, Arm]
    location: Location | None
    time: int = field(default_factory=lambda: next(clock))


@dataclass(eq=False)
class Level:
    """An open arm, and the old values of what it has written. A loop's body has no split."""

    arm: Arm
    split: Split | None = None
    undo: Writes = field(default_factory=dict)

    @property
    def other(self) -> Arm:
        return self.split.arms[self.split.arms[0] is self.arm] if self.split else Arm()


class Paths(Machinery):
    """The open levels, outermost first. The other arms of their splits hold the waiting paths."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.levels = [Level(Arm(session.root))]
        self.rejoined = 0  # how many splits have gone because one arm only raises
        self.tag_tests: dict[Value, tuple[Value, frozenset[int], bool]] = {}

    def touch(self, slot: Slot) -> None:
        """Remember what `slot` holds, as it is about to change."""
        undo = self.levels[-1].undo
        if slot.key not in undo:
            undo[slot.key] = slot, slot.get()

    def write(self, slot: Slot, value: Any) -> None:
        self.touch(slot)
        slot.set(value)

    def clear(self, dead: Collection[Slot]) -> None:
        """Empty variables that nothing reads, so that nothing carries them."""
        for slot in dead:
            self.write(slot, UNBOUND)

    def open(self, arm: Arm, split: Split | None = None) -> None:
        """Make `arm` the current path, with the writes that it has made so far."""
        self.session.push(arm.block)
        self.levels.append(Level(arm, split))
        for frame in self.session.frames:  # assignments to variables are not announced
            for slot in frame.slots.values():
                self.touch(slot)
        writes, arm.writes, arm.end = arm.writes, {}, None
        for slot, value in writes.values():
            self.write(slot, value)

    def close(self, end: Exit | Split | None) -> Level:
        """Leave the current arm, and undo its writes."""
        level = self.levels.pop()
        level.arm.end = end
        for key, (slot, old) in level.undo.items():
            if not slot.is_same(old, new := slot.get()):
                level.arm.writes[key] = slot, new
                slot.set(old)
        self.session.pop()
        return level

    def fork(self, flag: Number) -> Split:
        """Split the current path, and go on where `flag` is set."""
        value = self.session.value_of(flag.tensor)
        arms = Arm(facts={value: True}), Arm(facts={value: False})
        if value in self.tag_tests:
            tag, tags, is_inside = self.tag_tests[value]
            arms[0].facts[tag], arms[1].facts[tag] = (tags, is_inside), (tags, not is_inside)
        split = Split(value, arms, user_location())
        self.open(arms[0], split)
        return split

    def turn(self, split: Split, exit: Exit) -> None:
        """End the current path, and go on in the second arm of `split`."""
        depth = next(i for i, level in enumerate(self.levels) if level.split is split)
        self.unwind(depth, exit)
        self.open(split.arms[1], split)

    def unwind(self, depth: int, exit: Exit) -> Any:
        """End the current path and close levels until `depth` are left; return the last split."""
        end: Any = self.session.settle(exit)
        while len(self.levels) > depth:
            end = self.close(end).split
        return end

    def facts(self, number: Number) -> list[Any]:
        """What the open splits say about a flag or a tag."""
        value = number.tensor._data
        return [level.arm.facts[value] for level in self.levels if value in level.arm.facts]

    def possible(self, choice: Choice) -> dict[int, Any]:
        """The alternatives that `choice` can have on the current path."""
        kept = choice.alternatives
        for tags, is_inside in self.facts(choice.tag):
            kept = {tag: value for tag, value in kept.items() if (tag in tags) == is_inside} or kept
        return kept

    def tag_test(self, choice: Choice, test: Callable[[Any], bool]) -> Any:
        """Whether the alternative passes `test`, as a flag from which a split learns that."""
        possible = self.possible(choice)
        tags = [tag for tag, value in possible.items() if test(value)]
        if len(tags) in (0, len(possible)):
            return bool(tags)
        flag: Any = functools.reduce(operator.or_, (choice.tag == tag for tag in tags))
        self.tag_tests[flag.tensor._data] = choice.tag.tensor._data, frozenset(tags), True
        return flag

    def negate(self, flag: Any) -> Any:
        """`not flag`, keeping what a split would learn from it."""
        if not is_staged(flag):
            return not flag
        opposite = flag ^ True
        if flag.tensor._data in self.tag_tests:
            tag, tags, is_inside = self.tag_tests[flag.tensor._data]
            self.tag_tests[opposite.tensor._data] = tag, tags, not is_inside
        return opposite

    def changed(self, depth: int) -> dict[Any, Slot]:
        """The slots that differ from what they held when the level at `depth` was opened."""
        first: Writes = {}
        for level in reversed(self.levels[depth:]):
            first |= level.undo
        return {
            key: slot for key, (slot, old) in first.items() if not slot.is_same(old, slot.get())
        }

    def waiting(self, since: int) -> list[Exit]:
        """The ends of the waiting paths that split off after the time `since`."""
        arms = [level.other for level in self.levels if level.split and level.split.time > since]
        return [exit for arm in arms for exit in arm.exits() if exit.target is not NEVER]

    def switch(self, current: Exit, target: Any, dead: Collection[Slot] = ()) -> Exit | None:
        """End the current path with `current`, and go on with all that go to `target`, as one.

        If none does, nothing changes. `dead` are variables that nothing reads from here on.
        """
        depths = (
            i for i, level in enumerate(self.levels) if level.split and level.other.leads_to(target)
        )
        depth = next(depths, None)
        if depth is not None:
            return self._enter(self.unwind(depth, current), target, dead)
        if current.target != target:
            return None
        self._rejoin_failures()
        return current

    def gather(
        self, depth: int, current: Exit, target: Any, dead: Collection[Slot] = ()
    ) -> Exit | None:
        """Merge all paths inside the level at `depth`, each of which goes to `target` or fails."""
        end = self.unwind(depth + 1, current)
        if isinstance(end, Exit):
            return end if end.target == target else None
        if any(arm.leads_to(target) for arm in end.arms):
            return self.session.merge(end, target, dead)
        self._emit_without_results(end)
        return None

    def consolidate(self, since: int) -> None:
        """Merge the waiting paths by target, so that the regions nest no deeper."""
        depth = next(
            i for i, level in enumerate(self.levels) if level.split and level.split.time > since
        )
        self._enter(self.session.merge(self.unwind(depth, Exit(self)), self, ()), self, ())

    def _enter(self, end: Exit | Split, target: Any, dead: Collection[Slot]) -> Exit:
        while isinstance(end, Split):
            arms = [arm for arm in end.arms if arm.leads_to(target)]
            if len(arms) == 1:
                inner: Any = arms[0].end
                self.open(arms[0], end)
                end = inner
                continue
            end = self.session.merge(end, target, dead)
        self.clear(dead)
        self._rejoin_failures()
        return end

    def _rejoin_failures(self) -> None:
        """After `if t: raise`, go on in the outer block, and not in an arm of that `if`."""
        while True:
            level = self.levels[-1]
            ends = list(level.other.exits())
            fails = ends and all(exit.target is NEVER for exit in ends)
            if not fails or level.arm.block.ops or len(level.arm.facts) > 1:
                return
            self.close(Exit(NEVER))
            self.rejoined += 1
            self._emit_without_results(level.split)
            for slot, value in level.arm.writes.values():
                self.write(slot, value)

    def _emit_without_results(self, split: Any) -> None:
        for arm in split.arms:
            if isinstance(arm.end, Split):
                with self.session.inside(arm.block):
                    self._emit_without_results(arm.end)
        with self.session.located(split.location):
            self.session.emit(prims.if_, split.flag, regions=[arm.block for arm in split.arms])
