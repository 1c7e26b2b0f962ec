"""The methods that `dataclass` writes. They have no source to convert, and call the user's code."""

from __future__ import annotations

import dataclasses
import inspect
from types import FunctionType
from typing import Any

from congeal.jit.staging import access, logic
from congeal.jit.staging.session import current

_COMPARISONS = {"__eq__": "Eq", "__lt__": "Lt", "__le__": "LtE", "__gt__": "Gt", "__ge__": "GtE"}


def is_generated(function: FunctionType) -> bool:
    """Whether `dataclass` or `namedtuple` wrote the method."""
    return function.__code__.co_filename == "<string>" and function.__name__.startswith("__")


def call_generated(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """Do what a generated method does."""
    name, record = function.__name__, args[0]
    cls = next((c for c in type(record).__mro__ if vars(c).get(name) is function), None)
    if cls is not None and dataclasses.is_dataclass(cls):
        if name == "__init__":
            return _initialise(cls, inspect.signature(function).bind(*args, **kwargs).arguments)
        if name in _COMPARISONS and type(args[1]) is type(record):
            names = [field.name for field in dataclasses.fields(cls) if field.compare]
            left, right = (tuple(access.get_attribute(x, word) for word in names) for x in args)
            return logic.compare(left, _COMPARISONS[name], right)
    current().guards.expose(*args[name == "__init__" :])
    return function(*args, **kwargs)


def _initialise(cls: Any, given: dict[str, Any]) -> None:
    session, record = current(), next(iter(given.values()))
    stored, passed_on = dataclasses.fields(cls), []
    store = access.store if cls.__dataclass_params__.frozen else access.set_attribute
    parameters = inspect.signature(cls.__init__).parameters
    for field in cls.__dataclass_fields__.values():
        value = given.get(field.name, field.default)
        if field.name not in given and field.default_factory is not dataclasses.MISSING:
            value = session.callee(field.default_factory)()
        if field in stored and value is not dataclasses.MISSING:
            store(record, field.name, value)
        elif field.name in parameters:  # an InitVar
            passed_on.append(value)
    if hasattr(cls, "__post_init__"):
        session.callee(access.get_attribute(record, "__post_init__"))(*passed_on)


def replace(record: Any, /, **changes: Any) -> Any:
    """`dataclasses.replace`."""
    for field in dataclasses.fields(record):
        if field.init and field.name not in changes:
            changes[field.name] = access.get_attribute(record, field.name)
        elif not field.init and field.name in changes:
            return dataclasses.replace(record, **changes)  # raises
    return current().callee(type(record))(**changes)
