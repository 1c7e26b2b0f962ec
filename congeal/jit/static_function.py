"""`StaticFunction`: finds or builds the program for each call."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType, TracebackType
from typing import Any

from congeal.jit.binding import Binder
from congeal.jit.concrete import ConcreteProgram, ProgramCache
from congeal.jit.convert import Unconvertible, converted_source
from congeal.jit.spec import InputSpec, map_nested, match_specs, with_examples
from congeal.jit.staging.checks import Miss
from congeal.jit.staging.inlined import Inlined
from congeal.jit.staging.origins import is_library
from congeal.jit.staging.signals import RAISED_AT
from congeal.jit.tracing import Request, trace, trace_lock
from congeal.runtime.errors import PACKAGE_FOLDER
from congeal.runtime.ir import ALL_ON, Program, Switches
from congeal.runtime.modes import in_static_mode
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor


class switch:
    """Whether compiled functions compile; `enable_to_static` sets it."""

    enabled = True


class StaticFunction(Inlined):
    """A function that runs as compiled programs. Make one with `to_static`."""

    def __init__(
        self,
        function: Callable[..., Any],
        input_spec: Sequence[Any] | None = None,
        backend: str = "native",
        switches: Switches = ALL_ON,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._input_spec, self._backend = function, input_spec, backend
        self._switches, self._binder = switches, Binder(function)
        self._count = self._binder.plain_count
        self._cache = ProgramCache()
        self._is_rolled_back = False
        self._owner: Any = None  # the class attribute that this is the bound form of
        self.__call__ = self._dispatch

    def _dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.tracer is not None or self._is_rolled_back or not switch.enabled:
            if in_static_mode() and switch.enabled and not self._is_rolled_back:
                raise RuntimeError(
                    f"`{self._binder.name}` is compiled by `to_static`, so it cannot be called in "
                    "static mode; call `disable_static()` first, or call its `dygraph_function`"
                )
            function = (
                self._function if state.tracer is None else state.tracer.callee(self._function)
            )
            return function(*args, **kwargs)
        is_plain = not kwargs and len(args) == self._count
        if not is_plain:
            args = self._binder.bind(args, kwargs)
        recent = self._cache._recent
        if recent:
            entry = recent[0]._entry
            result = entry.call(*args)
            if type(result) is not Miss:
                if is_plain:
                    self.__call__ = entry.direct(self._dispatch)
                return result
        try:
            return self._search(args)
        except Exception as error:
            hide_own_frames(error)
            raise

    def _search(self, arguments: tuple[Any, ...]) -> Any:
        self.__call__ = self._dispatch
        for program in self._cache._recent[1:]:
            if type(result := program._entry.call(*arguments)) is not Miss:
                self._cache._use(program)
                return result
        for _ in range(3):  # another thread's trace may have disturbed what the guards read
            program = self._program_for(arguments, {}, is_call=True)
            if type(result := program._entry.call(*arguments)) is not Miss:
                return result
        raise RuntimeError(
            f"`{result.label}` changes each time that `{self._binder.name}` reads it; "
            "read it outside the compiled function and pass it in"
        )

    def _program_for(
        self, arguments: Sequence[Any], specs: dict[int, InputSpec], is_call: bool
    ) -> ConcreteProgram:
        request = self._request(
            self._function, arguments, specs, self._input_spec if is_call else None
        )
        signature = _signature(arguments, specs)
        with trace_lock:
            self.__call__, reasons = self._dispatch, list[Any]()
            for program in self._cache._recent:
                miss = program._entry.check(*arguments)
                is_exact = program._signature == signature and not program._takes_numbers
                if miss is None and (is_call or is_exact):
                    self._cache._use(program)
                    return program
                reasons += [program._why_not(miss)] if miss else []
            request.number_inputs = asked = self._cache._changing_numbers() if is_call else set()
            traced = trace_for_user(request)
            traced.program.switches = self._switches
            program = ConcreteProgram(
                traced, self._function, signature, self._backend, request.arguments
            )
            self._cache._add(program, traced, asked, reasons)
            return program

    def _request(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        specs: dict[int, InputSpec],
        input_spec: Sequence[Any] | None,
    ) -> Request:
        binder, sizes = self._binder, dict[str, Any]()
        named = {
            parameter.name: x for parameter, x in zip(binder.parameters, arguments, strict=True)
        }
        for (name, value), spec in zip(
            named.items(), binder.spread_specs(input_spec or ()), strict=False
        ):
            match_specs(spec, value, name, specs, sizes)

        def invoke(call: Callable[..., Any], *values: Any) -> Any:
            args, kwargs = binder.unbind(values)
            guards = state.tracer.guards  # type: ignore[union-attr]
            label = "self" if isinstance(function, MethodType) else binder.name
            return call(
                guards.admit(function, guards.checks.constant(function), label, stable=True)
            )(*args, **kwargs)

        def run_eagerly(*values: Any) -> Any:
            args, kwargs = binder.unbind(values)
            return function(*args, **kwargs)

        return Request(invoke, run_eagerly, binder.name, named, specs)

    def _inlined(self) -> Callable[..., Any]:
        return self._function

    def get_concrete_program(self, /, *args: Any, **kwargs: Any) -> ConcreteProgram:
        """The program for these specs or values. Nothing is run."""
        specs: dict[int, InputSpec] = {}
        arguments = with_examples(
            self._binder.bind_specs(self._input_spec or (), args, kwargs), specs
        )
        self._request(self._function, arguments, specs, self._input_spec)
        return self._program_for(arguments, specs, is_call=False)

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The latest program; if there is none yet, the one for `input_spec`."""
        if self._cache._recent:
            return self._cache._recent[0]
        if self._input_spec is None:
            raise ValueError(
                f"`{self._binder.name}` has no program yet: call it, or give it an input_spec"
            )
        return self.get_concrete_program()

    @property
    def program_cache(self) -> ProgramCache:
        """The programs so far."""
        return self._cache

    @property
    def inputs(self) -> list[Tensor]:
        """The tensor arguments of the latest program, as a flat list."""
        return list(self.concrete_program._flat_inputs)

    @property
    def outputs(self) -> list[Tensor]:
        """The tensor results of the latest program, as a flat list."""
        return list(self.concrete_program.outputs)

    @property
    def main_program(self) -> Program:
        """The latest program."""
        return self.concrete_program.main_program

    @property
    def dygraph_function(self) -> Callable[..., Any]:
        """The original function."""
        return self._function

    @property
    def code(self) -> str:
        """The rewritten source; for a function that is not converted, the reason."""
        function = getattr(self._function, "__func__", self._function)
        try:
            if not isinstance(function, FunctionType) or is_library(inspect.unwrap(function)):
                raise Unconvertible("it needs no rewriting")
            return converted_source(inspect.unwrap(function) if is_library(function) else function)
        except Unconvertible as reason:
            return f"# `{self._binder.name}` is not converted, because {reason}."

    def rollback(self) -> Callable[..., Any]:
        """Go back to the original function, and return it."""
        self._is_rolled_back, self.__call__ = True, self._dispatch
        instance = getattr(self._function, "__self__", None)
        for name, value in list(getattr(instance, "__dict__", {}).items()):
            if value is self and name.isidentifier():
                delattr(instance, name)
        return self._function

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        """Each instance has its own bound function and cache, which it keeps in its `__dict__`."""
        if instance is None or not isinstance(self._function, FunctionType):
            return self
        store, key = getattr(instance, "__dict__", None), f"compiled {self._function.__qualname__}"
        if type(store) is not dict:
            store, key = vars(self).setdefault("_bound", {}), id(instance)  # type: ignore[assignment]
        bound = store.get(key)
        if bound is None or bound._owner is not self or bound._function.__self__ is not instance:
            bound = store[key] = StaticFunction(
                MethodType(self._function, instance),
                self._input_spec,
                self._backend,
                self._switches,
            )
            bound._owner = self
        return bound

    def __reduce__(self) -> Any:
        """A copy has the same function and spec, and an empty cache."""
        if self._owner is not None:
            return type(None), ()  # `__get__` makes it again
        found = sys.modules.get(getattr(self, "__module__", ""))
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        if found is self:
            return self.__qualname__  # type: ignore[attr-defined]
        return StaticFunction, (self._function, self._input_spec, self._backend, self._switches)

    def __repr__(self) -> str:
        return f"<StaticFunction {getattr(self, '__qualname__', self._binder.name)}>"


def _signature(arguments: Sequence[Any], specs: dict[int, InputSpec]) -> list[InputSpec]:
    found: list[InputSpec] = []

    def note(leaf: Any) -> Any:
        if id(leaf) in specs or isinstance(leaf, Tensor):
            found.append(specs.get(id(leaf)) or InputSpec(list(leaf.shape), leaf.dtype))
        return leaf

    map_nested(note, tuple(arguments))
    return found


def trace_for_user(request: Request) -> Any:
    """`trace`, whose errors show only the user's frames."""
    try:
        return trace(request)
    except Exception as error:
        vars(error).pop(RAISED_AT, None)
        hide_own_frames(error)
        raise


def hide_own_frames(error: BaseException) -> None:
    """Take congeal's frames out of a traceback, unless CONGEAL_TRACEBACK is `full`."""
    if os.environ.get("CONGEAL_TRACEBACK") != "full":
        error.__traceback__ = _users_frames(error.__traceback__)


def _users_frames(entry: TracebackType | None) -> TracebackType | None:
    entries: list[TracebackType] = []
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            # A construct that takes an exception up again adds its frame once more.
            if entries and entries[-1].tb_frame is entry.tb_frame:
                entries.pop()
            entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept
