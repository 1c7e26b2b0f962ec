"""Decides what to call for each callee: its conversion, an overload, itself, or the host."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from congeal.jit.convert import Unconvertible, convert, is_converted
from congeal.jit.staging import overloads, prelude, purity
from congeal.jit.staging.cursors import Cursor, iterate
from congeal.jit.staging.host import call_on_host, label_of
from congeal.jit.staging.lists import touch_contents
from congeal.jit.staging.origins import home, is_foreign, is_ignored, is_library, is_users
from congeal.jit.staging.protocols import special
from congeal.jit.staging.recursion import call_converted
from congeal.jit.staging.resolving import resolved
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import CONTAINERS, class_attribute
from congeal.jit.staging.unconverted import call_unconverted
from congeal.jit.staging.values import Choice
from congeal.nn import Layer
from congeal.runtime.errors import StagingError
from congeal.runtime.state import Watched

Function = Callable[..., Any]
_CACHE_WRAPPER = type(functools.cache(len))
_READING_METHODS = {"keys", "values", "items", "get", "copy", "index", "count", "most_common"}
_READS_ITS_FRAME = (super, globals, locals, dir)


class Inlined:
    """A callable that a trace looks through, such as a function that is compiled itself."""

    def _inlined(self) -> Function:
        raise NotImplementedError


def runtime() -> ModuleType:
    """The module that converted code calls."""
    from congeal.jit.staging import rt

    return rt


def call(function: Any, is_statement: bool = False) -> Function:
    """The callable that does, in this trace, what `function` does eagerly."""
    session = current()
    if type(function) is Choice:
        return function
    if session.is_idle or not callable(function):
        return function
    if (overload := overloads.find(function)) is not None:
        return overload
    if isinstance(function, Inlined):
        return call(function._inlined(), is_statement)
    if isinstance(function, functools.partial):
        target = call(function.func, is_statement)
        return functools.partial(target, *function.args, **function.keywords)
    if isinstance(function, _CACHE_WRAPPER):
        return call(function.__wrapped__, is_statement)
    if isinstance(function, type):
        return function if function in _READS_ITS_FRAME else _constructor(function, is_statement)
    if isinstance(function, MethodType):
        inner, owner = function.__func__, function.__self__
        if isinstance(inner, FunctionType) and is_library(inner):
            return _library_method(function)
        if not (isinstance(inner, FunctionType) and is_foreign(inner)):
            return functools.partial(call(inner, is_statement), owner)
    elif isinstance(function, FunctionType):
        if home(function) == prelude.__name__ and function not in prelude.UNCONVERTED:
            return function if is_converted(function) else convert(function, runtime())
        if is_library(function):
            return function if is_users(inspect.unwrap(function)) else resolved(function)
        if not is_foreign(function) or is_converted(function):
            return _users_function(function)
    elif not is_foreign(type(function)) and inspect.isfunction(type(function).__call__):
        return special(function, "__call__")
    return function if function in _READS_ITS_FRAME else _foreign(function, is_statement)


def run(function: Any) -> Function:
    """As `call`, where the result is not used."""
    return call(function, is_statement=True)


def _users_function(function: FunctionType) -> Function:
    current().guards.read_function(function)
    try:
        if is_ignored(function):
            raise Unconvertible("it is excluded from conversion")
        converted = function if is_converted(function) else convert(function, runtime())
    except Unconvertible as reason:
        return functools.partial(call_unconverted, function, str(reason))
    return functools.partial(call_converted, converted)


def _library_method(method: MethodType) -> Function:
    owner = method.__self__
    if method.__func__ is Layer.__call__ or isinstance(owner, Cursor):
        return method
    if is_users(inspect.unwrap(method.__func__)):  # under a decorator such as `no_grad`
        return method
    if isinstance(owner, Watched):
        current().guards.watch(owner, fully=True)
    return resolved(method)


def _constructor(cls: type, is_statement: bool) -> Function:
    session = current()
    if is_users(class_attribute(type(cls), "__call__")):
        return special(cls, "__call__")
    if type(cls).__call__ is not type.__call__ or is_foreign(cls):
        if issubclass(cls, (BaseException, slice)) or cls.__name__ in (
            "SimpleNamespace",
            "partial",
        ):
            return cls  # these only keep their arguments
        return _foreign(cls, is_statement)

    def construct(*args: Any, **kwargs: Any) -> Any:
        new: Any = cls.__new__
        if new is object.__new__:
            made: Any = object.__new__(cls)
        else:
            made = (call(new) if is_users(new) else new)(cls, *args, **kwargs)
        session.created[id(made)] = made
        if isinstance(made, cls):
            initialise: Any = type(made).__init__
            if isinstance(initialise, FunctionType):
                special(made, "__init__")(*args, **kwargs)
            elif initialise is not object.__init__:
                initialise(made, *args, **kwargs)
            elif new is object.__new__ and (args or kwargs):
                cls(*args, **kwargs)  # raises
        return made

    return construct


def _foreign(function: Function, is_statement: bool) -> Function:
    """A function of Python's or NumPy's runs now if that is the same as running on each call."""
    session, owner = current(), purity.receiver(function)

    def run_now(*args: Any, **kwargs: Any) -> Any:
        operands = [owner, *args, *kwargs.values()]
        session.guards.expose(*operands)
        for operand in operands:
            session.check_progress(operand)
            if isinstance(operand, CONTAINERS):
                session.paths.touch(session.guards.content_slot(operand))
            elif isinstance(operand, Iterator) and not isinstance(operand, Cursor):
                session.advance(iterate(operand))
        if isinstance(owner, CONTAINERS) and function.__name__ not in _READING_METHODS:
            touch_contents(owner)
        return function(*args, **kwargs)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if owner is None:
            if purity.is_pure_function(function, bool(args or kwargs)):
                return resolved(run_now, function)(*args, **kwargs)
        elif purity.is_value_method(function):
            return resolved(run_now, function)(*args, **kwargs)
        elif not (
            session.guards.is_outside(owner) or purity.is_world(owner) or purity.is_shared(owner)
        ):
            session.advance(owner)
            return resolved(function)(*args, **kwargs)
        kind = purity.host_number_kind(function, args, kwargs)
        if is_statement or kind is not None:
            session.guards.pin(owner)
            return call_on_host(function, args, kwargs, None if is_statement else kind)
        raise StagingError(
            f"{label_of(function)} may give another result on each call, which cannot be staged",
            "call it outside the compiled function and pass the result in",
        )

    return dispatch
