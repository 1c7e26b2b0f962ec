"""Runs a function of the user's as it is, with guards on all that it can name."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from congeal.jit.convert import is_converted
from congeal.jit.convert.source import nested_code
from congeal.jit.staging import purity
from congeal.jit.staging.origins import is_foreign, is_library, is_users
from congeal.jit.staging.resolving import resolved
from congeal.jit.staging.session import Session, current
from congeal.jit.staging.slots import (
    CONTAINERS,
    CellSlot,
    GlobalSlot,
    attribute_slot,
    class_attribute,
)
from congeal.jit.staging.structures import attributes, is_plain_instance
from congeal.jit.staging.values import UNBOUND
from congeal.runtime.errors import Location, StagingError
from congeal.runtime.state import Watched


def call_unconverted(function: FunctionType, reason: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`. What it may read is guarded, and what it may write is logged."""
    survey(function, *args, *kwargs.values())
    try:
        return resolved(function)(*args, **kwargs)
    except StagingError as error:
        if "is not converted, because" not in error.problem:
            error.problem += f"; `{function.__qualname__}` is not converted, because {reason}"
        raise


def survey(function: FunctionType, *arguments: Any) -> None:
    """Prepare for a call of `function` that the trace will not see."""
    if not is_converted(function):
        _Survey(current()).function(function, arguments)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in nested_code(code):
        yield from _names(inner)


class _Survey:
    """Follows every name that a function mentions through every object that it can reach."""

    def __init__(self, session: Session) -> None:
        self.session, self.guards = session, session.guards
        self.seen: set[tuple[int, int]] = set()

    def function(self, function: FunctionType, arguments: tuple[Any, ...]) -> None:
        self.guards.read_function(function)
        names = dict.fromkeys(_names(function.__code__))
        self.guards.read_namespace(function.__globals__)
        slots = [GlobalSlot(function.__globals__, name) for name in names]
        cells = zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
        values = [self._slot(slot) for slot in (*slots, *(CellSlot(*cell) for cell in cells))]
        values += [vars(builtins).get(slot.name) for slot in slots if slot.get() is UNBOUND]
        for value in (*values, *arguments, *(function.__defaults__ or ())):
            self._value(value, function, names)

    def _slot(self, slot: Any) -> Any:
        self.guards.read_slot(slot)
        self.session.paths.touch(slot)
        return slot.get()

    def _value(self, value: Any, function: FunctionType, names: dict[str, None]) -> None:
        if value is UNBOUND or (id(value), id(function)) in self.seen:
            return
        self.seen.add((id(value), id(function)))
        if purity.names_the_world(value):
            code = function.__code__
            raise StagingError(
                f"`{function.__qualname__}` is not converted, and uses "
                f"`{getattr(value, '__name__', value)}`, which would then run only once",
                "let the function be converted, or make that call outside the compiled function",
                Location(code.co_filename, code.co_firstlineno, code.co_name),
            )
        for inner in self._reach(value, names):
            self._value(inner, function, names)

    def _reach(self, value: Any, names: dict[str, None]) -> list[Any]:
        if is_users(value):
            if (id(value), 0) not in self.seen:
                self.seen.add((id(value), 0))
                self.function(value, ())
            return []
        if isinstance(value, CONTAINERS):
            self.session.paths.touch(self.guards.content_slot(value))
        if isinstance(value, (list, tuple, dict)):
            return list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, ModuleType):
            self.guards.read_namespace(vars(value))
            return [
                self._slot(attribute_slot(value, name)) for name in names if name in vars(value)
            ]
        cls = value if isinstance(value, type) else type(value)
        if not (
            isinstance(value, Watched)
            or is_plain_instance(value)
            or (cls is value and not is_foreign(cls) and not is_library(cls))
        ):
            return [value.__func__, value.__self__] if hasattr(value, "__func__") else []
        found = [self._slot(attribute_slot(value, name)) for name in names if cls is not value]
        for name in (*names, "__call__", "__init__"):
            if class_attribute(cls, name) is not UNBOUND and not is_library(cls):
                member = self.guards.read_class_attribute(cls, name)
                found.append(member.fget if isinstance(member, property) else member)
        return found + (
            [] if isinstance(value, (Watched, type)) else list(attributes(value).values())
        )
