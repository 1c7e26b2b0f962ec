"""Whose code a function or class is, which decides whether it is converted."""

from __future__ import annotations

import functools
import weakref
from types import FunctionType, MethodType
from typing import Any

from congeal.jit.staging.structures import is_standard
from congeal.runtime.errors import PACKAGE_FOLDER

# Numeric libraries whose results depend only on their arguments, apart from what `purity` lists.
ARRAY_LIBRARIES = ("numpy", "scipy", "ml_dtypes")
_CONVERTED_STANDARD_MODULES = ("contextlib",)

ignored_modules: set[str] = set()
ignored_functions: weakref.WeakSet[Any] = weakref.WeakSet()


def home(thing: Any) -> str:
    """The module that defines a function or class; `functools.wraps` does not mislead it."""
    if isinstance(thing, MethodType):
        return home(thing.__func__)
    if isinstance(thing, FunctionType):
        return str(thing.__globals__.get("__name__", "__main__"))
    return getattr(thing, "__module__", None) or "builtins"


def is_library(thing: Any) -> bool:
    """Whether a function or class is congeal's own."""
    if isinstance(thing, FunctionType):
        return thing.__code__.co_filename.startswith(PACKAGE_FOLDER)
    return home(thing).partition(".")[0] == "congeal"


def extends_library(value: Any) -> bool:
    """Whether `value` is an instance of one of congeal's classes."""
    return any(map(is_library, type(value).__mro__))


def is_foreign(thing: Any) -> bool:
    """Whether a function or class belongs to Python itself or to an array library."""
    module = home(thing)
    if module in _CONVERTED_STANDARD_MODULES or _is_derived_ordering(thing):
        return False
    return module.partition(".")[0] in ARRAY_LIBRARIES or is_standard(module)


def _is_derived_ordering(thing: Any) -> bool:
    """`functools.total_ordering` adds methods that test what the user's own one gives."""
    is_from_functools = type(thing) is FunctionType and thing.__globals__ is vars(functools)
    return is_from_functools and "_from_" in thing.__code__.co_name


def is_users(thing: Any) -> bool:
    """Whether `thing` is a Python function of the user's, or of a package that they use."""
    return isinstance(thing, FunctionType) and not is_library(thing) and not is_foreign(thing)


def is_ignored(function: FunctionType) -> bool:
    """Whether the user has asked for the function to stay as it is."""
    module = home(function)
    inside = (module == name or module.startswith(name + ".") for name in ignored_modules)
    return function in ignored_functions or any(inside)
