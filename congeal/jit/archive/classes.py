"""The classes of a result's containers.

A file may name a class of the user's. It gets that class only if its module is imported already,
and if an instance can be made and dropped without running any of its code.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
from collections import OrderedDict, namedtuple
from collections.abc import Iterable
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from congeal.jit.archive.validation import MAX_FIELDS, expect, look_up, plain_name, within
from congeal.runtime.tensor import Shape

_BASES = {"list": list, "tuple": tuple, "dict": dict, "object": SimpleNamespace}
_KNOWN: dict[str, type] = {cls.__name__: cls for cls in (*_BASES.values(), OrderedDict, Shape)}


def imported_class(module: str, name: str) -> type | None:
    """The class with this dotted name. No import, property or `__getattr__` runs to find it."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = inspect.getattr_static(found, part, None)
    return found if issubclass(type(found), type) else None


def defines(cls: type, names: Iterable[str]) -> bool:
    """Whether a class that is not built in gives `cls` one of these attributes."""
    own = [vars(base) for base in cls.__mro__ if base.__module__ != "builtins"]
    return any(name in namespace for name in names for namespace in own)


def _field_names(cls: Any) -> Any:
    if inspect.getattr_static(cls, "__dataclass_fields__", None) is not None:
        return [field.name for field in dataclasses.fields(cls)]
    fields = inspect.getattr_static(cls, "_fields", None)
    return list(fields) if tuple in cls.__mro__ and type(fields) is tuple else None


def encode_class(cls: type) -> Any:
    """A built-in's name, or `[module, name, fields]`. Any other class is a TypeError."""
    if _KNOWN.get(cls.__name__) is cls:
        return cls.__name__
    if (fields := _field_names(cls)) is None:
        raise TypeError(f"a {cls.__name__} cannot be saved")
    return [cls.__module__, cls.__name__, fields]


def decode_class(item: Any, kind: str, keys: Any, count: int) -> type:
    """The class for a container of `count` children; if need be, a new one with those fields."""
    _check_keys(kind, keys, count)
    if type(item) is str:
        if not issubclass(cls := look_up(_KNOWN, item, "class"), _BASES[kind]):
            raise ValueError(f"{item} is no kind of {kind}")
        return cls
    module, name, fields = expect(item, list)
    within(len(expect(fields, list)), MAX_FIELDS, "the number of fields")
    if kind != "object" and (kind, len(fields)) != ("tuple", count):
        raise ValueError("a record does not fit its fields")
    names, found = (
        tuple(map(plain_name, fields)),
        imported_class(expect(module, str), plain_name(name)),
    )
    if found and _field_names(found) == fields and _is_inert(found, kind, keys):
        return found
    return _stand_in(kind, name, names)


def _check_keys(kind: str, keys: Any, count: int) -> None:
    if kind in ("list", "tuple"):
        expect(keys, type(None))
        return
    try:
        distinct = set(map(plain_name, keys) if kind == "object" else keys)
    except TypeError:
        raise ValueError(f"the keys of a {kind} cannot be hashed") from None
    if not len(expect(keys, tuple)) == len(distinct) == count:
        raise ValueError(f"a {kind} needs one key for each child")


def _is_inert(cls: type, kind: str, keys: Any) -> bool:
    held = (type(inspect.getattr_static(cls, key, None)) for key in keys or ())
    has_setter = any(hasattr(x, "__set__") and x is not MemberDescriptorType for x in held)
    bases = [base for base in cls.__mro__[:-1] if base.__module__ == "builtins"]
    return bases == [tuple] * (kind == "tuple") and not (has_setter or defines(cls, ["__del__"]))


@functools.lru_cache(maxsize=1024)
def _stand_in(kind: str, name: str, fields: tuple[str, ...]) -> type:
    try:
        if kind == "tuple":
            return namedtuple(name, fields, rename=True)
        return dataclasses.make_dataclass(name, fields)
    except (SyntaxError, TypeError) as error:
        raise ValueError(f"the record {name} cannot be made: {error}") from None
