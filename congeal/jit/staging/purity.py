"""What is known about the functions of Python and NumPy, which are never converted."""

from __future__ import annotations

import collections.abc
import contextvars
import datetime
import decimal
import enum
import fractions
import logging
import os
import pathlib
import random
import re
import sys
import weakref
from types import MappingProxyType, ModuleType
from typing import Any

import numpy as np

from congeal.jit.staging.origins import ARRAY_LIBRARIES, home
from congeal.jit.staging.slots import CONTAINERS

_PURE_MODULES = set(
    """builtins abc array base64 binascii bisect cmath collections colorsys copy copyreg dataclasses
    decimal difflib enum fnmatch fractions functools hashlib heapq inspect itertools json keyword
    math numbers operator pathlib pprint re reprlib statistics string struct textwrap types typing
    unicodedata weakref zlib datetime""".split()  # noqa: SIM905
)
_PATH_FUNCTIONS = {"join", "basename", "dirname", "split", "splitext", "normpath"}
_PURE_NAMES = {
    "posixpath": _PATH_FUNCTIONS,
    "ntpath": _PATH_FUNCTIONS,
    "sys": {"exc_info", "exception", "intern", "getsizeof"},
    "logging": {"getLogger"},
    "io": {"StringIO", "BytesIO"},
    "numpy": {"SeedSequence"},
}
_ACT_ON_THE_WORLD = set(
    """open input breakpoint __import__ exit quit help now today utcnow dump load pp pprint save
    savez savez_compressed savetxt loadtxt genfromtxt fromfile tofile memmap seterr
    set_printoptions cwd home rvs stack currentframe""".split()  # noqa: SIM905
)
_INSPECTING_MODULES = {
    "builtins",
    "collections",
    "copy",
    "dataclasses",
    "functools",
    "inspect",
    "types",
    "typing",
    "weakref",
}
_WORLDLY_MODULES = {"random", "time", "logging", "secrets", "uuid", "subprocess", "socket"}
_SEEDED = {"default_rng", "RandomState", "Random", "Generator", "PCG64", "MT19937", "Philox"}
_IMMUTABLE = (
    *(str, bytes, int, float, complex, tuple, frozenset, range, slice, type, np.generic, np.dtype),
    *(re.Pattern, re.Match, enum.Enum, fractions.Fraction, decimal.Decimal, MappingProxyType),
    *(datetime.date, datetime.time, datetime.timedelta, BaseException, collections.abc.MappingView),
)
_ARRAY_WRITES = {"fill", "sort", "put", "resize", "partition", "__setitem__", "setfield"}

# The kind of number that each of these gives, when called with no `size`.
_HOST_NUMBERS = {
    float: """time monotonic perf_counter process_time thread_time random uniform gauss
        normalvariate expovariate betavariate gammavariate triangular rand randn normal
        exponential beta gamma random_sample standard_normal""",
    int: "time_ns monotonic_ns perf_counter_ns randint randrange integers poisson binomial getpid",
}


def receiver(function: Any) -> Any:
    """The object that a method is bound to, or None for a function."""
    owner = getattr(function, "__self__", None)
    return None if isinstance(owner, ModuleType) else owner


def _module(function: Any) -> str:
    owner = getattr(function, "__objclass__", None) or receiver(function)
    if owner is None:
        return home(function if hasattr(function, "__qualname__") else type(function)).lstrip("_")
    return home(owner if isinstance(owner, type) else type(owner)).lstrip("_")


def is_pure_function(function: Any, has_arguments: bool) -> bool:
    """Whether a function or class only computes from its arguments, changing at most those."""
    module, name = _module(function), getattr(function, "__name__", "")
    package = module.partition(".")[0]
    if name in _SEEDED:
        return has_arguments
    if name in _PURE_NAMES.get(package, ()):
        return True
    if package in ARRAY_LIBRARIES:
        is_listed = name in _ACT_ON_THE_WORLD and name != "stack"
        return not is_listed and not {"random", "io"} & set(module.split("."))
    return package in _PURE_MODULES and name not in _ACT_ON_THE_WORLD


def is_value_method(function: Any) -> bool:
    """Whether a method reads only what the guards see, and changes at most a container."""
    owner, name = receiver(function), getattr(function, "__name__", "")
    if isinstance(owner, pathlib.PurePath):
        return hasattr(pathlib.PurePath, name)
    if isinstance(owner, np.ndarray):
        return name not in _ARRAY_WRITES and name not in _ACT_ON_THE_WORLD
    if isinstance(owner, type):
        return is_pure_function(function, True) or home(owner).partition(".")[0] not in (
            "datetime",
            "pathlib",
        )
    return isinstance(owner, (*_IMMUTABLE, *CONTAINERS))


def is_query(function: Any) -> bool:
    """Whether a call only reads a setting, so that the guards can make it again."""
    owner, name = receiver(function), getattr(function, "__name__", "")
    if isinstance(owner, collections.abc.Mapping) and not isinstance(owner, dict):
        return name in ("get", "__getitem__", "__contains__", "__len__")
    if isinstance(owner, logging.Logger):
        return name in ("isEnabledFor", "getEffectiveLevel")
    is_variable = isinstance(owner, contextvars.ContextVar) and name == "get"
    return is_variable or function is os.getenv or isinstance(function, weakref.ref)


def is_random_choice(function: Any) -> bool:
    """Whether this is `choice` of the `random` module, which draws as `randrange` does."""
    return getattr(function, "__func__", None) is random.Random.choice


def calls_its_arguments(function: Any) -> bool:
    """Whether a function that is given one of the user's may call it, and not only inspect it."""
    return _module(function).partition(".")[0] not in _INSPECTING_MODULES


def is_world(owner: Any) -> bool:
    """Whether even an object that the trace got hold of by itself stands for something outside."""
    return home(type(owner)).lstrip("_").partition(".")[0] in (
        "logging",
        "pathlib",
        "os",
        "threading",
    )


def host_number_kind(function: Any, args: Any, kwargs: Any) -> type | None:
    """float or int, for a clock or a random draw that gives one number."""
    module, name = _module(function), getattr(function, "__name__", "")
    if module.startswith("numpy.random"):
        most = 0 if name in ("rand", "randn", "random", "random_sample", "standard_normal") else 2
        most = 1 if name in ("exponential", "poisson") else most
        if (
            len(args) > most
            or "size" in kwargs
            or not all(isinstance(x, (int, float)) for x in args)
        ):
            return None
    elif module == "io":
        return int if name == "write" else None
    elif module not in ("time", "random", "posix"):
        return None
    return next((kind for kind, names in _HOST_NUMBERS.items() if name in names.split()), None)


def names_the_world(value: Any) -> bool:
    """Whether unconverted code that mentions `value` may well act on the world through it."""
    module = (
        value.__name__
        if isinstance(value, ModuleType)
        else _module(value)
        if callable(value)
        else home(type(value))
    )
    if module == "builtins":
        return value in (print, open, input)
    return module.lstrip("_").removeprefix("numpy.").partition(".")[0] in _WORLDLY_MODULES


def is_shared(owner: Any) -> bool:
    """Whether `owner` is the generator behind the functions of `random` or `numpy.random`."""
    modules = [sys.modules.get(name) for name in ("random", "numpy.random")]
    return any(module is not None and module.random.__self__ is owner for module in modules)
