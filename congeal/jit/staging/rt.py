"""Everything that converted code calls; it knows this module as `_cg`."""

from __future__ import annotations

import importlib
from builtins import AssertionError
from collections import deque
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from congeal.jit.convert.expressions import OPERATORS
from congeal.jit.staging import access, lists, subscripts
from congeal.jit.staging.access import Globals, assign, assign_global, bound, free, moved
from congeal.jit.staging.calls import call, run
from congeal.jit.staging.frames import Branches, Frame
from congeal.jit.staging.handlers import Context, Finally, Try, exception
from congeal.jit.staging.logic import and_, choose, compare, not_, or_, truth
from congeal.jit.staging.loops import Loop
from congeal.jit.staging.operators import augment, binary, unary
from congeal.jit.staging.resolving import resolved
from congeal.jit.staging.session import current
from congeal.jit.staging.spreading import spread, spread_keywords, with_keywords, with_spread
from congeal.jit.staging.text import formatted
from congeal.jit.staging.values import (
    UNBOUND,
    Choice,
    has_run,
    join_text,
    list_length,
)
from congeal.runtime.errors import StagingError
from congeal.runtime.numbers import require
from congeal.runtime.tensor import Tensor

__all__ = [
    "AssertionError",
    "Branches",
    "Context",
    "Finally",
    "Frame",
    "Globals",
    "Loop",
    "Try",
    "and_",
    "assign",
    "assign_global",
    "binary",
    "bound",
    "call",
    "choose",
    "compare",
    "exception",
    "formatted",
    "free",
    "join_text",
    "moved",
    "not_",
    "or_",
    "run",
    "spread",
    "spread_keywords",
    "truth",
    "unary",
    "with_keywords",
    "with_spread",
]  # fmt: skip

_SELF_MATCHING = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def _target(proxy: Any) -> Any:
    return object.__getattribute__(proxy, "target")


class on:
    """`on(x).name` and `on(x)[i]` read, write and delete through `access`."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name: str) -> Any:
        return access.get_attribute(_target(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        access.set_attribute(_target(self), name, value)

    def __delattr__(self, name: str) -> None:
        access.delete_attribute(_target(self), name)

    def __getitem__(self, index: Any) -> Any:
        return subscripts.get_item(_target(self), index)

    def __setitem__(self, index: Any, value: Any) -> None:
        subscripts.set_item(_target(self), index, value)

    def __delitem__(self, index: Any) -> None:
        subscripts.set_item(_target(self), index, UNBOUND)


class growing(on):
    """As `on`, for what is about to have `append` or `extend` called on it."""

    def __getattribute__(self, name: str) -> Any:
        return access.get_attribute(_target(self), name, growing=True)


class updating(on):
    """As `on`, for the target of an operator such as `+=`."""

    def __getattribute__(self, name: str) -> Any:
        return _Operand(access.get_attribute(_target(self), name))

    def __getitem__(self, index: Any) -> Any:
        return _Operand(subscripts.get_item(_target(self), index))


class _Operand:
    def __init__(self, value: Any) -> None:
        self.value = value


for _name in OPERATORS.values():
    setattr(
        _Operand, f"__i{_name}__", lambda self, other, name=_name: augment(self.value, name, other)
    )


def new_set(items: list[Any]) -> Any:
    """`{a, b}`."""
    return call(set)(items)


def new_dict(*entries: tuple[Any, ...]) -> dict[Any, Any]:
    """`{key: value, **more}`; an entry is a pair, or has only the mapping."""
    with current().holding({}) as made:
        for entry in entries:
            if len(entry) == 2:
                subscripts.set_item(made, *entry)
            else:
                call(made.update)(entry[0] if hasattr(entry[0], "keys") else {**entry[0]})
    return made


def unpack(value: Any, shape: tuple[Any, ...]) -> Any:
    """`value` as plain nested lists that fit a target; a run may stay in the starred part."""
    if current().is_idle:
        return value
    if type(value) is Choice:
        return value.each(lambda alternative: unpack(alternative, shape))
    if (
        not isinstance(value, Tensor)
        and not hasattr(type(value), "__iter__")
        and not hasattr(type(value), "__getitem__")
    ):
        raise TypeError(f"cannot unpack non-iterable {value.__class__.__name__} object")
    items, is_open = call(list)(value), "*" in shape
    before = shape.index("*") if is_open else len(shape)
    after, length = len(shape) - before - is_open, list_length(items)
    expected = f"expected {'at least ' * is_open}{before + after}"
    require(
        length >= before + after,
        ValueError,
        f"not enough values to unpack ({expected}, got {{}})",
        length,
    )
    require(is_open or length <= before, ValueError, f"too many values to unpack ({expected})")
    if has_run(items):
        middle = lists.get(items, slice(before, -after or None)) if is_open else []
        ends = [lists.get(items, at) for at in (*range(before), *range(-after, 0))]
        items = [*ends[:before], *middle, *ends[before:]]
    for at in (*range(before), *range(-after, 0)):
        if shape[at] is not None:
            items[at] = unpack(items[at], shape[at])
    return items


def with_defaults(function: FunctionType, /, *defaults: Any, **keyword_defaults: Any) -> Any:
    """A new function object for one evaluation of a lambda."""
    made = FunctionType(
        function.__code__, function.__globals__, None, defaults or None, function.__closure__
    )
    made.__kwdefaults__ = keyword_defaults or None
    return made


def nothing_sent(value: Any) -> None:
    """`yield from` has become a loop, which cannot pass a sent value on."""
    if value is not None:
        raise StagingError(
            "a value is sent through `yield from`", "assign the `yield from` to a variable"
        )


def imported(module: Globals, source: str, name: str) -> Any:
    """What `from source import name` has bound."""
    return access.get_attribute(
        importlib.import_module(source, module.namespace.get("__package__")), name
    )


# The parts of `match`


def matched(value: Any) -> bool:
    """A capture pattern always matches."""
    return True


def is_instance(subject: Any, cls: type) -> Any:
    """`isinstance`, which the user's code may have hidden."""
    return call(isinstance)(subject, cls)


def is_mapping(subject: Any) -> Any:
    """Whether a mapping pattern applies."""
    return is_instance(subject, Mapping)


def is_sequence(subject: Any, count: int, is_open: bool) -> Any:
    """Whether a sequence pattern with `count` parts, and a star if `is_open`, applies."""
    if type(subject) is Choice:
        return subject.each(lambda alternative: is_sequence(alternative, count, is_open))
    if not isinstance(subject, (Sequence, deque)) or isinstance(subject, (str, bytes, bytearray)):
        return False
    return call(len)(subject) >= count if is_open else call(len)(subject) == count


def without_keys(subject: Any, *keys: Any) -> Any:
    """What `**rest` captures."""
    return resolved(lambda table: {key: table[key] for key in table if key not in keys})(subject)


def _field_name(cls: Any, position: int | str) -> str | None:
    if isinstance(position, str) or (
        not hasattr(cls, "__match_args__") and issubclass(cls, _SELF_MATCHING)
    ):
        return position if isinstance(position, str) else None
    names = getattr(cls, "__match_args__", ())
    if position >= len(names):
        raise TypeError(f"{cls.__name__}() accepts {len(names)} positional sub-patterns")
    return names[position]


def has_field(subject: Any, cls: type, position: int | str) -> Any:
    """Whether a class pattern can read this part."""
    name = _field_name(cls, position)
    return name is None or call(hasattr)(subject, name)


def field(subject: Any, cls: type, position: int | str) -> Any:
    """The part of `subject` that a class pattern matches next."""
    name = _field_name(cls, position)
    return subject if name is None else access.get_attribute(subject, name)
