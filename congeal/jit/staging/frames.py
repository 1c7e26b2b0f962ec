"""A running converted function, and `if`."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

from congeal.jit.staging.aliases import Machinery
from congeal.jit.staging.faults import exit_for
from congeal.jit.staging.logic import truth
from congeal.jit.staging.paths import Split, clock
from congeal.jit.staging.session import current
from congeal.jit.staging.signals import Exit, Jump, is_path_end
from congeal.jit.staging.slots import CellSlot
from congeal.runtime.errors import StagingError
from congeal.runtime.numbers import is_staged

_DEEPEST_RECURSION = 48  # inlined calls of one function, each under a further test on a tensor


class Frame(Machinery):
    """The variables of one call, and the target of its `return` statements."""

    def __init__(self, variables: FunctionType) -> None:
        cells = zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True)
        self.slots = {name: CellSlot(cell, name) for name, cell in cells}
        self.session, self.code = current(), variables.__code__
        self.result: Any = None
        self.depth = len(self.session.paths.levels)  # those beyond it are this generator's own
        self.holds_regions, self.start = False, next(clock)

    def __enter__(self) -> Frame:
        if self.depth > _DEEPEST_RECURSION:
            self._refuse_endless_recursion()
        self.session.frames.append(self)
        for slot in self.slots.values() if not self.session.is_idle else ():
            self.session.guards.read_slot(slot)  # a `nonlocal` may be outside the trace
            self.session.paths.touch(slot)
        return self

    def _refuse_endless_recursion(self) -> None:
        depths = {frame.depth for frame in self.session.frames if frame.code is self.code}
        if len(depths) >= _DEEPEST_RECURSION:
            raise StagingError(
                "a tensor ends this recursion, which is a generator or gets new objects each time",
                "return a list in place of yielding, and pass tensors, numbers, lists or tuples",
            )

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        self.session.frames.remove(self)
        landed = is_path_end(error) and self.session.paths.switch(exit_for(error, self), self)
        if landed:
            self.result = landed.value
        return bool(landed)

    def return_(self, value: Any) -> Jump:
        return Jump(self, value)

    def yielding(self, value: Any) -> Any:
        """A generator may yield inside its staged regions only to a loop, which it then inlines."""
        self.holds_regions = len(self.session.paths.levels) > self.depth
        loop = self.session.driven
        if loop is not None and loop.source.gi_frame is sys._getframe(1):
            loop.is_inlined = self.holds_regions
        elif self.holds_regions:
            raise StagingError(
                "this generator yields under tensor control, and no loop consumes it",
                "consume it with `for`, a comprehension, `list`, `sum`, `max`, `any` or the like",
            )
        return value

    def resumed(self, sent: Any) -> Any:
        if not self.holds_regions:
            self.depth = len(self.session.paths.levels)
        return sent


class Branches(Machinery):
    """One `if` statement with its `elif` and `else` parts, each the body of a `with`."""

    def __init__(self, frame: Frame, dead: tuple[str, ...]) -> None:
        self.session, self.frame, self.dead = current(), frame, dead
        self.undecided = True
        self.split: Split | None = None  # whose first arm is running
        self.has_split = False
        self.ending: Exit | None = None

    def test(self, condition: Any) -> bool:
        """Whether to run the body: also when only the run can tell."""
        flag = truth(condition)
        if is_staged(flag):
            self.split, self.has_split = self.session.paths.fork(flag), True
            return True
        self.undecided = not flag
        return flag

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if not (self.has_split and is_path_end(error)):
            return False
        if self.split is not None:
            split, self.split = self.split, None
            self.session.paths.turn(split, exit_for(error, self))
        elif error is not None:
            self.undecided, self.ending = False, exit_for(error)
        return True

    def join(self) -> None:
        """Go on with the paths that reach the end of the statement."""
        if self.has_split:
            dead = [self.frame.slots[name] for name in self.dead]
            self.session.land(self.ending or Exit(self), self, dead)
