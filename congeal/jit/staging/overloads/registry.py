"""The table of stand-ins."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import BuiltinMethodType, MethodDescriptorType
from typing import Any, NamedTuple

from congeal.jit.staging.session import current
from congeal.jit.staging.values import (
    for_each,
)

Function = Callable[..., Any]

_FUNCTIONS: dict[Any, Function | Conditional] = {}
_METHODS: dict[tuple[type, str], Function | Conditional] = {}


class Conditional(NamedTuple):
    """A stand-in for only the calls whose arguments pass a test."""

    applies: Callable[..., bool]
    stand_in: Function


def find(function: Any) -> Function | Conditional | None:
    """The stand-in for a function, or for a method of a built-in type."""
    owner = function.__self__ if isinstance(function, BuiltinMethodType) else None
    for kind in (owner if isinstance(owner, type) else type(owner)).__mro__:
        if owner is not None and (stand_in := _METHODS.get((kind, function.__name__))):
            if isinstance(stand_in, Conditional):
                return Conditional(*(functools.partial(part, owner) for part in stand_in))
            return functools.partial(stand_in, owner)
    if isinstance(function, MethodDescriptorType):
        return lambda owner, *args, **kwargs: call(function.__get__(owner), *args, **kwargs)
    return _FUNCTIONS.get(id(function))


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` as converted code would."""
    return current().callee(function)(*args, **kwargs)


def _register(originals: Any, stand_in: Function | Conditional) -> None:
    for original in originals:
        if isinstance(original, tuple):
            _METHODS[original] = stand_in
        else:
            _FUNCTIONS[id(original)] = stand_in


def overloads(*originals: Any, splits: bool = True) -> Callable[[Function], Function]:
    """Register a stand-in for functions, or (type, name) methods; it sees no choice if `splits`."""

    def register(function: Function) -> Function:
        stand_in = functools.partial(for_each, function) if splits else function
        _register(originals, stand_in)
        return stand_in

    return register


def when(applies: Callable[..., bool], *originals: Any) -> Callable[[Function], Function]:
    """Register a stand-in for the calls whose arguments pass `applies`."""

    def register(function: Function) -> Function:
        _register(originals, Conditional(applies, function))
        return function

    return register


def converted(function: Function) -> Function:
    """A function of the prelude as a stand-in."""
    return lambda *args, **kwargs: call(function, *args, **kwargs)
