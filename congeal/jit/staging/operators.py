"""Arithmetic operators, whose operands may be the user's objects or staged containers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from congeal.jit.staging import lists, sets, subscripts, tables
from congeal.jit.staging.protocols import by_users_methods, special_member, users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import CONTAINERS
from congeal.jit.staging.text import modulo
from congeal.jit.staging.values import (
    UNBOUND,
    Choice,
    as_python,
    for_each,
    has_staged_keys,
    is_staged_set,
)
from congeal.runtime.numbers import convert, is_staged
from congeal.runtime.tensor import Tensor

_ARITHMETIC = (Tensor, int, float, bool)
_SET_OPERATORS = ("or", "and", "sub", "xor")


def binary(left: Any, name: str, right: Any) -> Any:
    """`left + right` and the like; `name` is that of the special method, such as "add"."""
    session, function = current(), getattr(operator, f"__{name}__")
    if session.is_idle or (type(left) in _ARITHMETIC and type(right) in _ARITHMETIC):
        return function(left, right)
    if name == "mod" and type(left) is str:
        return modulo(left, right)
    if Choice in (type(left), type(right)):
        return for_each(binary, left, name, right)
    result = by_users_methods(left, f"__{name}__", right, f"__r{name}__")
    if result is not NotImplemented:
        return result
    for items, count in ((left, right), (right, left)) if name == "mul" else ():
        if isinstance(items, (list, tuple)) and is_staged(count) and count.kind is not float:
            return lists.repeat(items, count)
    if name == "pow" and isinstance(left, int) and is_staged(right) and right.kind is int:
        return session.branch(right < 0, lambda: convert(left, float) ** right, lambda: left**right)
    if name in _SET_OPERATORS and tables.View in (type(left), type(right)):
        return sets.combine(name, sets.collect(left), right)
    if name in _SET_OPERATORS and (is_staged_set(left) or is_staged_set(right)):
        return sets.combine(name, left, right)
    if name == "or" and (has_staged_keys(left) or has_staged_keys(right)):
        with session.holding(tables.duplicate(left)) as united:
            return augment(united, name, right)
    session.check_progress(left)
    session.check_progress(right)
    return as_python(function, left, right)


def unary(name: str, value: Any) -> Any:
    """`-value`, `+value`, `~value` or `abs(value)`."""
    if type(value) is Choice:
        return for_each(unary, name, value)
    method = type(value) not in _ARITHMETIC and users_special(value, f"__{name}__")
    return method() if method else getattr(operator, name)(value)


def augment(value: Any, name: str, other: Any) -> Any:
    """The result of `value += other` and the like, which may change `value` itself."""
    session, in_place = current(), f"__i{name}__"
    if session.is_idle:
        return getattr(operator, in_place)(value, other)
    if type(value) is Choice:
        return value.each(lambda alternative: augment(alternative, name, other))
    if special_member(value, in_place) is UNBOUND:
        return binary(value, name, other)
    if type(other) is Choice:
        return for_each(augment, value, name, other)
    if method := users_special(value, in_place):
        result = method(other)
        return binary(value, name, other) if result is NotImplemented else result
    if name == "add" and hasattr(value, "extend"):
        session.callee(value.extend)(other)
    elif name == "mul" and type(value) is list and is_staged(other):
        subscripts.set_item(value, slice(None), lists.repeat(value, other))
    elif name == "or" and type(value) is dict:
        session.callee(value.update)(other)
    elif isinstance(value, set) and isinstance(other, (set, frozenset)):
        sets.change(name, value, other)
    else:
        if isinstance(value, CONTAINERS):
            lists.touch_contents(value)
        elif isinstance(value, np.ndarray):
            subscripts.change_array(value)
        return getattr(operator, in_place)(value, other)
    return value
