"""Decides what to call for each callee: its conversion, an overload, itself, or the host."""

from __future__ import annotations

import enum
import functools
import gc
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, cast

from congeal.jit.convert import Unconvertible, convert, is_converted
from congeal.jit.staging import logic, overloads, prelude, purity, records, standard
from congeal.jit.staging.caches import CACHE_WRAPPER, call_cached
from congeal.jit.staging.checks import is_constant
from congeal.jit.staging.cursors import Cursor, iterate
from congeal.jit.staging.host import call_on_host, label_of
from congeal.jit.staging.inlined import Inlined
from congeal.jit.staging.lists import touch_contents
from congeal.jit.staging.origins import home, is_foreign, is_ignored, is_library, is_users
from congeal.jit.staging.protocols import special
from congeal.jit.staging.recursion import call_converted
from congeal.jit.staging.resolving import resolved
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import CONTAINERS, class_attribute
from congeal.jit.staging.unconverted import call_unconverted, survey
from congeal.jit.staging.values import (
    Choice,
    Direct,
    for_each,
    has_run,
    has_staged_keys,
    is_staged_set,
    plain_like,
)
from congeal.nn import Layer
from congeal.runtime.errors import StagingError
from congeal.runtime.numbers import is_staged
from congeal.runtime.state import Watched

Function = Callable[..., Any]
_COMPARING_KEY = type(functools.cmp_to_key(max))
_DISPATCHER = cast(Any, functools.singledispatch(len)).__code__
_REWRITTEN = prelude.__name__, standard.__name__
_READING_METHODS = {
    *("keys", "values", "items", "get", "copy", "index", "count", "most_common"),
    *("__contains__", "__getitem__", "__len__"),
}
_READS_ITS_FRAME = (super, globals, locals)


def runtime() -> ModuleType:
    """The module that converted code calls."""
    from congeal.jit.staging import rt

    return rt


def call(function: Any, is_statement: bool = False) -> Function:
    """The callable that does, in this trace, what `function` does eagerly."""
    session = current()
    if type(function) is Choice:
        return function
    if type(function) is Direct:
        return function.function
    if session.is_idle or not callable(function):
        return plain_like(function)
    if isinstance(function, MethodType) and overloads.find(function.__func__):
        return functools.partial(call(function.__func__, is_statement), function.__self__)
    overload = overloads.find(function)
    if not isinstance(overload, overloads.Conditional):
        return overload or _without_overload(function, is_statement)

    def choose(*args: Any, **kwargs: Any) -> Any:
        if overload.applies(*args, **kwargs):
            return overload.stand_in(*args, **kwargs)
        return _without_overload(function, is_statement)(*args, **kwargs)

    return functools.partial(for_each, choose)


def _without_overload(function: Any, is_statement: bool) -> Function:
    if isinstance(function, Inlined):
        return call(function._inlined(), is_statement)
    if isinstance(function, functools.partial):
        target = call(function.func, is_statement)
        return functools.partial(target, *function.args, **function.keywords)
    if isinstance(function, CACHE_WRAPPER):
        return functools.partial(call_cached, function)
    if type(function) is _COMPARING_KEY:  # no attribute gives its function
        inner = next(x for x in gc.get_referents(function) if x is not _COMPARING_KEY)
        return functools.partial(logic.Compared, inner)
    if isinstance(function, type):
        return function if function in _READS_ITS_FRAME else _constructor(function, is_statement)
    if isinstance(function, MethodType):
        inner, owner = function.__func__, function.__self__
        if type(owner) is Choice:  # the methods of its alternatives have merged
            return functools.partial(_call_on_each, inner, owner)
        if isinstance(inner, FunctionType) and is_library(inner):
            return _library_method(function)
        if not is_foreign(inner) or isinstance(inner, functools.partial):
            return functools.partial(call(inner, is_statement), owner)
    elif isinstance(function, FunctionType):
        if function is prelude.are_one:
            return function
        if home(function).startswith(_REWRITTEN) and function not in prelude.UNCONVERTED:
            return function if is_converted(function) else convert(function, runtime())
        if is_library(function):
            return function if is_users(inspect.unwrap(function)) else resolved(function)
        if function.__code__ is _DISPATCHER:
            return functools.partial(_dispatch, function)
        if not is_foreign(function) or is_converted(function):
            return _users_function(function)
    elif not is_foreign(type(function)) and inspect.isfunction(type(function).__call__):
        return special(function, "__call__")
    return function if function in _READS_ITS_FRAME else _foreign(function, is_statement)


def run(function: Any) -> Function:
    """As `call`, where the result is not used."""
    return call(function, is_statement=True)


def _call_on_each(function: Function, owner: Choice, /, *args: Any, **kwargs: Any) -> Any:
    return owner.each(lambda value: call(MethodType(function, value))(*args, **kwargs))


def _dispatch(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that `singledispatch` has made."""

    def on(first: Any) -> Any:
        current().guards.read_class_of(first)
        chosen = current().guards.read_result(function.dispatch, (first.__class__,), {})
        return call(chosen)(first, *args[1:], **kwargs)

    return for_each(on, args[0]) if args else function()


def _users_function(function: FunctionType) -> Function:
    if records.is_generated(function):
        return functools.partial(records.call_generated, function)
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


def _member(cls: Any, value: Any, /, *names: Any, **options: Any) -> Any:
    if is_staged(value):
        return call(prelude.member_of)(list(cls), value)
    return cls(value, *names, **options)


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
        if issubclass(cls, enum.Enum):
            return functools.partial(for_each, _member, cls)
        return _foreign(cls, is_statement)

    def construct(*args: Any, **kwargs: Any) -> Any:
        for name in ("__new__", "__init__"):
            session.guards.read_class_attribute(cls, name)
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
            if is_users(operand) and purity.calls_its_arguments(function):
                survey(operand)
            if isinstance(operand, CONTAINERS):
                session.paths.touch(session.guards.content_slot(operand))
            elif isinstance(operand, Iterator) and not isinstance(operand, Cursor):
                session.advance(iterate(operand))
        if isinstance(owner, CONTAINERS) and function.__name__ not in _READING_METHODS:
            touch_contents(owner)
        return function(*args, **kwargs)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        is_outer = (
            session.guards.is_outside(owner) or purity.is_world(owner) or purity.is_shared(owner)
        )
        if (
            purity.is_query(function)
            and (owner is None or is_outer)
            and is_constant((*args, *kwargs.values()))
        ):
            return session.guards.read_result(function, args, kwargs)
        if purity.is_random_choice(function) and is_outer:
            return call(prelude.item_at)(*args, call(owner.randrange)(call(len)(*args)))
        if owner is None:
            if purity.is_pure_function(function, bool(args or kwargs)):
                return resolved(run_now, function)(*args, **kwargs)
        elif isinstance(owner, CONTAINERS) and (
            has_run(owner) or has_staged_keys(owner) or is_staged_set(owner)
        ):
            return resolved(lambda _, *args, **kwargs: dispatch(*args, **kwargs), function)(
                owner, *args, **kwargs
            )
        elif purity.is_value_method(function):
            return resolved(run_now, function)(*args, **kwargs)
        elif not is_outer:
            is_collection = isinstance(owner, (Mapping, Sequence))
            only_reads = is_collection and function.__name__ in _READING_METHODS
            (session.check_progress if only_reads else session.advance)(owner)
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
