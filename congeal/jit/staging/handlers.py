"""`try` and `with`. An exception under tensor control is a waiting path, so the IR has no catch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from congeal.jit.staging.aliases import Machinery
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
    exit_for,
    is_path_end,
)
from congeal.jit.staging.values import Choice
from congeal.runtime.errors import StagingError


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
        self.pending = landed and landed.value
        return landed is not None

    def resume(self) -> None:
        if self.interrupt is not None:
            raise self.interrupt
        resume(self.pending)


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
        self.switches_mode = type(manager) is not Choice and is_library(type(manager))

    def catches(self, kind: type) -> bool:
        if type(self.manager) is contextlib.suppress:
            return issubclass(kind, vars(self.manager)["_exceptions"])
        # The generator of a `contextmanager` could be resumed on one of the two paths only.
        return type(self.manager).__module__ != "contextlib"

    def __enter__(self) -> Any:
        entered = special(self.manager, "__enter__")()
        if not self.switches_mode:
            super().__enter__()
        return entered

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if self.switches_mode:
            return bool(self.manager.__exit__(kind, error, traceback))
        if not super().__exit__(kind, error, traceback):
            return False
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
