"""Calls of converted functions. Recursion is inlined until a tensor decides how deep it goes."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from congeal.jit.convert.base import RUNTIME
from congeal.jit.staging.carrying import Carrier
from congeal.jit.staging.failures import bookkeeping
from congeal.jit.staging.forms import Form, Varying, leaf_dtype
from congeal.jit.staging.paths import clock
from congeal.jit.staging.results import Results, forget_arguments, shares_new
from congeal.jit.staging.session import Session, current
from congeal.jit.staging.signals import NEVER, Exit, Jump, Retrace
from congeal.jit.staging.transport import flatten_fully
from congeal.jit.staging.values import Choice, has_run, is_symbolic
from congeal.runtime import prims
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Block
from congeal.runtime.tensor import Tensor

_MOST_INLINED = 6  # nested calls under tensor control that differ only in their numbers
_MOST_REPEATED = 100  # nested calls that differ in nothing that the trace knows


@dataclass(eq=False)
class _Call:
    function: FunctionType
    arguments: Any
    depth: int
    rejoined: int
    recursion: _Recursion | None = None


def _outline(value: Any, numbers: bool) -> Any:
    """What of an argument a staged function cannot vary; with `numbers`, all that is static."""
    if has_run(value):
        return list
    if isinstance(value, list) and not numbers:
        return list
    if isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [(key, _outline(item, numbers)) for key, item in items]
    if isinstance(value, Tensor):
        return [size for size in value.sizes if type(size) is int] if numbers else None
    if is_symbolic(value) or value is None or isinstance(value, (int, float)):
        return repr(value) if numbers and not is_symbolic(value) else None
    return value if isinstance(value, str) else id(value)


def _is_same_function(a: FunctionType, b: FunctionType) -> bool:
    cells = zip(a.__code__.co_freevars, a.__closure__ or (), b.__closure__ or (), strict=False)
    return a.__code__ is b.__code__ and all(x is y or name == RUNTIME for name, x, y in cells)


def _never_returns() -> StagingError:
    return StagingError("no path through this recursion returns", "give it a base case")


def _require_progress(call: _Call, callers: list[_Call]) -> None:
    """A recursion that only a `raise` under a tensor test ends would be inlined for ever."""
    exact = _outline(call.arguments, True)
    repeats = {
        c.rejoined
        for c in callers
        if _is_same_function(c.function, call.function) and _outline(c.arguments, True) == exact
    }
    if len(repeats) == _MOST_REPEATED:
        raise _never_returns()


def call_converted(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """Call a converted function, as a region that can call itself if that is needed."""
    session = current()
    call = _Call(
        function, (args, tuple(kwargs.items())), len(session.paths.levels), session.paths.rejoined
    )
    if len(session.calls) > _MOST_REPEATED:
        _require_progress(call, session.calls[-_MOST_REPEATED:])
    callers = [
        c for c in session.calls if c.depth < call.depth and _is_same_function(c.function, function)
    ]
    if callers and not inspect.isgeneratorfunction(function):
        alike = [
            c for c in callers if _outline(c.arguments, False) == _outline(call.arguments, False)
        ]
        if staged := next((c.recursion for c in alike if c.recursion), None):
            return staged.recur(call.arguments)
        exact = _outline(call.arguments, True)
        is_known = function.__code__ in session.lessons.recursive
        if len(alike) >= _MOST_INLINED and not is_known:
            session.lessons.recursive.add(function.__code__)  # so inlining was wasted
            raise Retrace
        if (alike and is_known) or any(_outline(c.arguments, True) == exact for c in alike):
            call.recursion = _Recursion(session, function, call.arguments)
    session.calls.append(call)
    try:
        result = call.recursion.stage() if call.recursion else function(*args, **kwargs)
        return session.operands.note(result)
    finally:
        session.calls.remove(call)


class _Recursion:
    """Widens the forms of the arguments and of the result until every inner call fits them."""

    def __init__(self, session: Session, function: FunctionType, arguments: Any) -> None:
        self.session, self.function, self.arguments = session, function, arguments
        self.results = Results(session.aliases)
        self.carrier = Carrier(session, arguments, self.results)
        self.params = self.wider = self.carrier.join(self.carrier.snapshot(arguments))
        self.result: Form | None = None
        self.is_settled = False

    def stage(self) -> Any:
        session, carrier = self.session, self.carrier
        while not self.is_settled:
            if self.result is not None and self.params is not self.wider:
                forget_arguments(self.result, self.wider)
            self.is_settled, self.has_new_slots, self.params = True, False, self.wider
            leaves = self.result.leaves() if self.result else []
            shapes = [
                tuple(None if type(n) is Varying else n for n in leaf.shape) for leaf in leaves
            ]
            self.region = prims.Function(
                Block(), list(zip(map(leaf_dtype, leaves), shapes, strict=True))
            )
            after = self._trace_body()
            if self.has_new_slots:
                self.wider, self.result, self.is_settled = (
                    carrier.join(carrier.snapshot(self.arguments)),
                    None,
                    False,
                )
            elif after is not None:
                previous, self.result = self.result, carrier.join(self.result, after)
                self.is_settled &= (
                    previous is not None
                    and carrier.is_settled(previous, self.result)
                    and shares_new(previous) == shares_new(self.result)
                )
            elif self.wider is self.params:
                raise _never_returns()
        assert after is not None and self.result is not None
        with bookkeeping():
            with session.inside(body := self.region.body):
                body.results = flatten_fully(after, self.result)
            inputs = flatten_fully(snapshot := carrier.snapshot(self.arguments), self.params)
            outputs = session.emit(prims.call, *inputs, regions=[body], function=self.region)
        return self._finish(outputs, snapshot)

    def _trace_body(self) -> Form | None:
        session, carrier, since = self.session, self.carrier, next(clock)
        # A write to an argument that is a copy would be lost to the caller, so it counts as seen.
        args, named = carrier.open(self.params, self.region.body, within=session.aliases)
        kwargs = dict(named)
        current = session.settle(session.attempt(lambda: self.function(*args, **kwargs), self))
        for exit in (current, *session.paths.waiting(since)):
            if exit.target is not NEVER:
                exit.target, exit.value = carrier, Exit(exit.target, exit.value)
        end = session.paths.gather(carrier.depth, current, carrier)
        self.has_new_slots |= carrier.find_slots()
        after = carrier.snapshot(end.value) if end else None
        if after is not None:
            self.results.trace_back(after, carrier.is_old)
        carrier.close()
        return after

    def recur(self, arguments: Any) -> Any:
        """The inner call. Until it fits, its path is dropped, and the body is traced again."""
        carrier = self.carrier
        self.has_new_slots |= carrier.find_slots()
        if not self.has_new_slots:
            snapshot = carrier.snapshot(arguments)
            wider = carrier.join(self.wider, snapshot)
            if not carrier.is_settled(self.wider, wider):
                self.wider = wider
            elif self.wider is self.params and self.result is not None:
                with bookkeeping():
                    inputs = flatten_fully(snapshot, self.params)
                    outputs = self.session.emit(prims.recur, *inputs, function=self.region)
                return self._finish(outputs, snapshot)
        self.is_settled = False
        raise Jump(NEVER)

    def _finish(self, outputs: Any, arguments: Form) -> Any:
        def leave(exit: Exit) -> Any:
            return exit.value if exit.target is self else exit.take()

        assert self.result is not None
        exit = self.carrier.load(self.results.of_call(self.result, arguments), outputs)
        return exit.each(leave) if type(exit) is Choice else leave(exit)
