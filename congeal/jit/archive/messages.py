"""JSON for exceptions, text with holes, and plain constants.

What cannot be encoded is a TypeError; JSON that cannot be decoded is a ValueError.
"""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any

import numpy as np

from congeal.jit.archive.classes import defines, imported_class
from congeal.jit.archive.validation import (
    MAX_NESTING,
    entries,
    expect,
    format_spec,
    look_up,
    within,
)
from congeal.runtime.messages import Failure, Field, Template

# A group cannot be made without members, so it counts as a plain Exception.
_BUILTIN_ERRORS = {
    name: item
    for name, item in vars(builtins).items()
    if isinstance(item, type) and issubclass(item, Exception) and item is not ExceptionGroup
}
_RUN_BY_RAISING = "__new__", "__del__", "__setattr__", "args", "add_note", "__cause__", "__notes__"
_CONTAINERS: dict[str, type] = {"tuple": tuple, "list": list}


def encode_error_type(error: type[BaseException]) -> dict[str, str]:
    """Where to find an exception class, and the built-in one to fall back on."""
    if not issubclass(error, Exception):
        raise TypeError(f"{error.__name__} is not a subclass of Exception")
    base = next(c for c in error.__mro__ if _BUILTIN_ERRORS.get(c.__name__) is c)
    return {"module": error.__module__, "name": error.__qualname__, "base": base.__name__}


def decode_error_type(item: Any) -> type[Exception]:
    """The class if it is imported and raising it runs none of its code; else a stand-in."""
    module, name, base_name = (expect(x, str) for x in entries(item, "module", "name", "base"))
    base = look_up(_BUILTIN_ERRORS, base_name, "built-in exception")
    found = imported_class(module, name)
    if found and base in found.__mro__ and not defines(found, _RUN_BY_RAISING):
        return found
    return _stand_in(module, name, base_name)


@functools.lru_cache(maxsize=1024)
def _stand_in(module: str, name: str, base: str) -> type[Exception]:
    names = {"__module__": module, "__qualname__": name}
    return type(name.rpartition(".")[2], (_BUILTIN_ERRORS[base],), names)


def encode_template(template: Template) -> list[Any]:
    """A list of strings and fields."""
    return [part if isinstance(part, str) else part._asdict() for part in template.parts]


def decode_template(item: Any, count: int | None = None) -> Template:
    """The inverse of `encode_template`. With `count`, that many values will fill the holes."""
    return Template(tuple(p if type(p) is str else _field(p, count) for p in expect(item, list)))


def _field(item: Any, count: int | None) -> Field:
    kinds = (int, bool, str, str, bool)
    field = Field(*map(expect, entries(item, *Field._fields), kinds))
    if field.position < 0 or (count is not None and field.position >= count):
        raise ValueError(f"a message has a hole for the value {field.position}, which it lacks")
    if field.conversion not in ("", "s", "r"):
        raise ValueError("a message has an unknown conversion")
    format_spec(field.spec)
    return field


def encode_failure(failure: Failure) -> dict[str, Any]:
    """The exception's class and arguments."""

    def argument(arg: Any) -> Any:
        if isinstance(arg, Template):
            return {"template": encode_template(arg)}
        return {"field": arg._asdict()} if isinstance(arg, Field) else encode_constant(arg)

    return {"type": encode_error_type(failure.type), "args": list(map(argument, failure.args))}


def decode_failure(item: Any, count: int | None = None) -> Failure:
    """The inverse of `encode_failure`. With `count`, that many values will fill the holes."""

    def argument(arg: Any) -> Any:
        match arg:
            case {"template": template}:
                return decode_template(template, count)
            case {"field": field}:
                return _field(field, count)
        return decode_constant(arg)

    error, args = entries(item, "type", "args")
    return Failure(decode_error_type(error), tuple(map(argument, expect(args, list))))


def encode_constant(value: Any) -> Any:
    """None, a bool, a number, a string, bytes, or tuples, lists and dicts of those."""
    kind = type(value)
    if isinstance(value, np.generic):
        return encode_constant(value.item())
    if kind is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is dict:
        return {"dict": [list(map(encode_constant, pair)) for pair in value.items()]}
    if kind in _CONTAINERS.values():
        return {kind.__name__: list(map(encode_constant, value))}
    raise TypeError(f"a {kind.__name__} is not a plain constant")


def decode_constant(item: Any, depth: int = 0) -> Any:
    """The inverse of `encode_constant`."""
    within(depth, MAX_NESTING, "the nesting of a constant")
    if item is None or type(item) in (bool, int, float, str):
        return item
    if len(expect(item, dict)) != 1:
        raise ValueError("a constant must have one tag")
    ((tag, content),) = item.items()
    if tag == "float":
        return float(expect(content, str))
    if tag == "bytes":
        return bytes.fromhex(expect(content, str))
    if tag != "dict":
        container = look_up(_CONTAINERS, tag, "kind of constant")
        return container(decode_constant(part, depth + 1) for part in expect(content, list))
    pairs = [decode_constant({"list": pair}, depth) for pair in expect(content, list)]
    try:
        return dict(pairs)
    except TypeError as error:
        raise ValueError(f"a dict has a bad key: {error}") from None
