"""`while` and `for`. A loop runs in Python until a tensor, or its length, makes it a region."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from congeal.jit.convert.base import RUNTIME
from congeal.jit.staging.aliases import Machinery
from congeal.jit.staging.carrying import Carrier
from congeal.jit.staging.cursors import Cursor, iterate
from congeal.jit.staging.failures import bookkeeping
from congeal.jit.staging.faults import exit_for
from congeal.jit.staging.forms import Form
from congeal.jit.staging.frames import Frame
from congeal.jit.staging.handlers import resume
from congeal.jit.staging.logic import truth
from congeal.jit.staging.paths import clock
from congeal.jit.staging.session import current
from congeal.jit.staging.signals import NEVER, Exit, Jump, Raised, is_path_end
from congeal.jit.staging.transport import flatten_fully
from congeal.runtime import prims
from congeal.runtime.errors import StagingError, user_location
from congeal.runtime.ir import Block, Value
from congeal.runtime.numbers import is_staged, scalar_tensor

Steps = Generator[Any, None, Any]

_SHORT_LOOP = 16  # passes that are unrolled without question
_LONG_WHILE = 64  # passes after which a Python `while` with tensor work is staged on trial
_DEEPEST_NEST = 8  # regions that the waiting exits of unrolled passes may leave open
_MOST_UNCERTAIN_PASSES = 2000


class _PastGenerator(NamedTuple):
    """The target of a consumer's exception, which the generator's handlers must not see."""

    loop: Loop
    target: Raised


class Loop(Machinery):
    """Drives one loop statement, whose passes and tests are each the body of a `with`."""

    def __init__(self, frame: Frame, dead: tuple[str, ...], has_else: bool = False) -> None:
        self.session, self.has_else = current(), has_else
        self.dead = [frame.slots[name] for name in dead]
        self.breaks = _Breaks(self)
        self.start, self.depth = next(clock), len(self.session.paths.levels)
        self.source: Any = None
        self.is_inlined = False  # the source is a generator, suspended inside its own regions
        self.ending: Exit | None = None  # of the current path, unless it goes on to another pass
        self.flag: Any = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if error is not None and is_path_end(error):
            self.ending = exit_for(error)
        return is_path_end(error)

    def break_(self) -> Jump:
        return Jump(self.breaks)

    def continue_(self) -> Jump:
        return Jump(self)

    def test(self, condition: Any) -> None:
        self.flag = truth(condition)

    def finish(self) -> None:
        """Go on with the paths that leave the loop, or with its `else` block."""
        if not self.has_else:
            self.session.land(self.ending or Exit(self.breaks), self.breaks, self.dead)
        elif self.ending is not None:
            self.ending.take()

    def repeat(self) -> Iterator[bool]:
        """The steps of a `while`: True for its test, False for its body."""
        return self._drive(lambda: iter([True]), lambda: iter([False]))

    def over(self, items: Any) -> Iterator[Any]:
        """The items of a `for`. A pass that is traced again gets its item again."""
        self.source = iterate(items)
        # The items may belong to a region that making them has left open, which must stay so.
        self.start, self.depth = next(clock), len(self.session.paths.levels)
        if isinstance(self.source, Cursor):
            return self._drive(self._has_next, self._take)
        self.session.advance(self.source)
        return self._consume()

    def _has_next(self) -> Iterator[Any]:
        with self:
            self.flag = self.source.has_next()
        return iter(())

    def _take(self) -> Iterator[Any]:
        with self:
            return iter([self.source.take()])
        return iter(())

    def _end_pass(self) -> bool:
        """Merge the paths that go on to another pass; False if there are none."""
        if self.session.paths.switch(self.ending or Exit(self), self, self.dead):
            self.ending = None
        return self.ending is None

    def _flatten(self) -> None:
        if len(self.session.paths.levels) > self.depth + _DEEPEST_NEST and not self.is_inlined:
            self.session.paths.consolidate(self.start)

    def _drive(self, test: Callable[[], Iterator[Any]], body: Callable[[], Iterator[Any]]) -> Steps:
        def one_pass() -> Steps:
            yield from body()
            if self._end_pass():
                yield from test()

        self.session.loops.append(self)
        try:
            yield from test()
            passes, work = 0, self.session.emitted
            while self.ending is None and self.flag is not False:
                is_endless = self.source is None or self.source.remaining() > _MOST_UNCERTAIN_PASSES
                if is_staged(self.flag) or (is_endless and self.session.paths.waiting(self.start)):
                    return (yield from self._stage(one_pass))
                if self.session.emitted > work and self._is_long(passes):
                    return (yield from self._speculate(one_pass))
                passes, work = passes + 1, self.session.emitted
                yield from one_pass()
                if self.ending is None and not is_staged(self.flag):
                    self._flatten()
        finally:
            self.session.loops.remove(self)

    def _is_long(self, passes: int) -> bool:
        lessons = self.session.lessons
        is_long = (
            passes > _LONG_WHILE if self.source is None else self.source.remaining() >= _SHORT_LOOP
        )
        return is_long and not lessons.unroll_all and user_location() not in lessons.unrolled

    def _speculate(self, one_pass: Callable[[], Steps]) -> Steps:
        self.session.has_speculated = True
        self.session.speculations.append(user_location())
        yield from self._stage(one_pass)
        self.session.speculations.pop()  # after an error it stays, to say which loop to unroll

    def _stage(self, one_pass: Callable[[], Steps]) -> Steps:
        """Trace the remaining passes as one region. An exit other than `break` is carried out."""
        session, paths, first_flag = self.session, self.session.paths, self.flag
        carrier = Carrier(session, dead=self.dead)
        form = carrier.join(carrier.snapshot(None))
        while True:
            block, since = Block(), next(clock)
            carrier.open(form, block)
            self.ending = None
            yield from one_pass()
            current = session.settle(self.ending or Exit(carrier, (self.flag, None)))
            for exit in (current, *paths.waiting(since)):
                if exit.target not in (carrier, NEVER):
                    is_plain_break = exit.target is self.breaks and not self.has_else
                    pending = None if is_plain_break else Exit(exit.target, exit.value)
                    exit.target, exit.value = carrier, (False, pending)
            end = paths.gather(carrier.depth, current, carrier, self.dead)
            flag, pending = end.value if end else (False, None)
            has_new_slots = carrier.find_slots()
            after = carrier.snapshot(pending)
            carrier.close()
            before = carrier.snapshot(None)
            previous, form = form, carrier.join(before if has_new_slots else form, after)
            if not has_new_slots and carrier.is_settled(previous, form):
                break

        def state(flag: Any, snapshot: Form) -> list[Value]:
            return [session.value_of(scalar_tensor(flag, bool)), *flatten_fully(snapshot, form)]

        with bookkeeping():
            with session.inside(block):
                block.results = state(flag, after)
            outputs = session.emit(prims.while_, *state(first_flag, before), regions=[block])
            pending = carrier.load(form, outputs)
        paths.clear(self.dead)
        ending = session.attempt(lambda: resume(pending), self)
        self.ending = None if ending.target is self else ending

    def _consume(self) -> Steps:
        """Run an iterator. A converted generator stages its own loops around this body."""
        session, source, uncertain = self.session, self.source, 0
        is_converted = inspect.isgenerator(source) and RUNTIME in source.gi_code.co_freevars
        session.loops.append(self)
        try:
            while self.ending is None or self.is_inlined:
                ending, self.ending, self.is_inlined = self.ending, None, False
                outer, session.driven = session.driven, self if is_converted else None
                try:
                    with self:
                        try:
                            item = (
                                source.throw(Jump(ending.target, ending.value))
                                if ending
                                else next(source)
                            )
                        except StopIteration:
                            break
                finally:
                    session.driven = outer
                if self.ending is not None:
                    break
                since = next(clock)
                yield item
                self._end_pass()
                if is_converted and len(session.paths.levels) > self.depth:
                    self._pass_by_generator(since)
                elif self.ending is None:
                    self._flatten()
                uncertain += bool(session.paths.waiting(self.start))
                if uncertain > _MOST_UNCERTAIN_PASSES:
                    raise StagingError(
                        "a tensor ends this loop over a very long or endless iterator",
                        "use `while`, or loop over a `range` or a tensor",
                    )
            self._restore_exceptions()
        finally:
            session.loops.remove(self)

    def _pass_by_generator(self, since: int) -> None:
        if self.ending is None:
            self.session.paths.clear(self.dead)
        else:
            self.ending = self.session.settle(self.ending)
        for exit in (*self.session.paths.waiting(since), *filter(None, [self.ending])):
            if type(exit.target) is Raised:
                exit.target = _PastGenerator(self, exit.target)

    def _restore_exceptions(self) -> None:
        for exit in (*self.session.paths.waiting(self.start), *filter(None, [self.ending])):
            if type(exit.target) is _PastGenerator and exit.target.loop is self:
                exit.target = exit.target.target


class _Breaks(Machinery):
    """The target of `break`. As a context manager, it encloses a loop and its `else` block."""

    def __init__(self, loop: Loop) -> None:
        self.session, self.dead = loop.session, loop.dead

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        return is_path_end(error) and bool(
            self.session.paths.switch(exit_for(error, self), self, self.dead)
        )
