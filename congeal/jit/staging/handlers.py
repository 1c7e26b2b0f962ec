"""`try` and `with`. An exception under tensor control is a waiting path, so the IR has no catch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any, NamedTuple

from congeal.jit.staging.aliases import Machinery
from congeal.jit.staging.faults import exit_for
from congeal.jit.staging.logic import truth
from congeal.jit.staging.origins import is_library
from congeal.jit.staging.paths import clock
from congeal.jit.staging.protocols import special, users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.signals import (
    NEVER,
    RAISED_AT,
    Exit,
    Raised,
    Retrace,
    is_path_end,
)
from congeal.jit.staging.slots import CellSlot
from congeal.jit.staging.values import Choice
from congeal.runtime.errors import StagingError

# A generator has its own blocks among the handlers, and a stack can be unwound on one path only.
_NOT_WATCHING = (contextlib._GeneratorContextManager, contextlib.ExitStack, contextlib.nullcontext)


def resume(pending: Any) -> None:
    """Take up an exit that was carried as a value; None stands for going on."""
    if type(pending) is Choice:
        pending.each(resume)
    elif pending is not None:
        pending.take()


def exception(value: Any) -> Any:
    """What `raise value` raises."""
    if type(value) is not Choice:
        if isinstance(value, BaseException):
            vars(value).pop(RAISED_AT, None)
        return value

    def throw(alternative: Any) -> None:
        raise alternative

    return value.each(throw)


class _Block(Machinery):
    """A block that sees the exceptions of the code inside it."""

    def __init__(self) -> None:
        self.session, self.start = current(), next(clock)

    def catches(self, kind: type) -> bool:
        return True

    def _stop_watching(self) -> bool:
        was_watching = self in self.session.handlers
        if was_watching:
            self.session.handlers.remove(self)
        return was_watching


class _Caught(NamedTuple):
    block: Try
    raised: Raised


class Try(_Block):
    """A `try` with `except` clauses, which run once for each place that raises."""

    def __init__(self, types: Callable[[], list[Any]]) -> None:
        super().__init__()
        self.types, self.current = types, Exit(self)
        self.session.handlers.append(self)

    def catches(self, kind: type) -> bool:
        return any(caught is None or issubclass(kind, caught) for caught in self.types())

    def __enter__(self) -> None:
        pass

    def passed(self, *more: Exit) -> None:
        """The body is over: what has been raised so far goes to the handlers."""
        if self._stop_watching():
            for exit in (*more, *self.session.paths.waiting(self.start)):
                if type(exit.target) is Raised:
                    exit.target = _Caught(self, exit.target)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        is_interrupt = isinstance(error, (KeyboardInterrupt, GeneratorExit, RecursionError))
        if not (is_path_end(error) or (is_interrupt and len(self.session.paths.levels) == 1)):
            self._stop_watching()
            return False
        self.current = exit_for(error, self)
        self.passed(self.current)
        return True

    def caught(self) -> Iterator[BaseException]:
        """Each exception, with its path made the current one."""
        while True:
            targets = (
                exit.target for exit in (self.current, *self.session.paths.waiting(self.start))
            )
            target = next((t for t in targets if type(t) is _Caught and t.block is self), None)
            if target is None:
                return
            error = self.session.land(self.current, target)
            vars(error)[RAISED_AT] = target.raised.location
            yield error

    def finish(self) -> None:
        self.session.land(self.current, self)


class Finally(_Block):
    """Merges all the ways out of a block, so that its cleanup is traced once."""

    pending: Any = None
    interrupt: BaseException | None = None

    def __enter__(self) -> Any:
        self.session.handlers.append(self)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        self._stop_watching()
        if not is_path_end(error):
            self.interrupt = error
            return not isinstance(error, (StagingError, Retrace))
        current = exit_for(error, self)
        for exit in (current, *self.session.paths.waiting(self.start)):
            if exit.target not in (self, NEVER):
                exit.target, exit.value = self, Exit(exit.target, exit.value)
        landed = self.session.paths.switch(current, self)
        self.pending = self.session.pending[self] = landed and landed.value
        return landed is not None

    def resume(self) -> None:
        if self.interrupt is not None:
            raise self.interrupt
        resume(self.session.pending.pop(self))


def _is_exception(pending: Any) -> bool:
    return pending is not None and type(pending.target) is Raised


class Context(Finally):
    """A `with` statement."""

    def __init__(self, manager: Any) -> None:
        super().__init__()
        if type(manager) is Choice:
            if not all(users_special(x, "__exit__") for x in manager.alternatives.values()):
                manager.refuse()
        elif not (hasattr(type(manager), "__enter__") and hasattr(type(manager), "__exit__")):
            raise TypeError(
                f"{type(manager).__name__!r} object does not support the context manager protocol"
            )
        self.manager = manager
        self.session.has_exit_stack |= isinstance(manager, contextlib.ExitStack)
        self.switches_mode = type(manager) is not Choice and is_library(type(manager))

    def catches(self, kind: type) -> bool:
        if type(self.manager) is contextlib.suppress:
            return issubclass(kind, vars(self.manager)["_exceptions"])
        return not isinstance(self.manager, _NOT_WATCHING)

    def __enter__(self) -> Any:
        entered = special(self.manager, "__enter__")()
        if not self.switches_mode:
            super().__enter__()
        return entered

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if self.switches_mode:
            return bool(self.manager.__exit__(kind, error, traceback))
        if is_path_end(error) and self._ends_in_both_ways(error):
            self._finish_generator(error)
            return True
        try:
            return super().__exit__(kind, error, traceback) and self._leave(kind, error, traceback)
        finally:
            self.session.pending.pop(self, None)

    def _ends_in_both_ways(self, error: BaseException | None) -> bool:
        """Whether a `contextmanager` would get an exception on one path, but not on all."""
        if type(self.manager) is not contextlib._GeneratorContextManager:
            return False
        exits = [exit_for(error, self), *self.session.paths.waiting(self.start)]
        return len(exits) > 1 and any(type(exit.target) is Raised for exit in exits)

    def _finish_generator(self, error: BaseException | None) -> None:
        """It can be resumed only once, but its own handlers see the exceptions that wait."""
        session, current, pending = self.session, exit_for(error, self), CellSlot(CellType(None))
        self._stop_watching()
        for exit in (current, *session.paths.waiting(self.start)):
            if exit.target not in (self, NEVER) and type(exit.target) is not Raised:
                exit.target, exit.value = self, Exit(exit.target, exit.value)
        with session.holding(pending.owner):
            try:
                if landed := session.paths.switch(current, self):
                    session.paths.write(pending, landed.value)
                    next(self.manager.gen)
                else:
                    self.manager.gen.throw(error)
            except StopIteration:
                pass
            else:
                raise RuntimeError("generator didn't stop")
        resume(pending.get())

    def _leave(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        leave, pending = special(self.manager, "__exit__"), self.pending
        if self.interrupt is not None:
            return bool(leave(kind, error, traceback))

        def handle(exit: Exit) -> None:
            suppressed = truth(leave(type(exit.value), exit.value, exit.value.__traceback__))
            self.session.branch(suppressed, lambda: None, exit.take)

        def go_on() -> None:
            leave(None, None, None)
            resume(pending)

        if type(pending) is Choice:
            failed = self.session.paths.tag_test(pending, _is_exception)
            self.session.branch(failed, lambda: pending.each(handle), go_on)
        elif _is_exception(pending):
            handle(pending)
        else:
            go_on()
        return True
