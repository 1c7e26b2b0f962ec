"""Finds the special methods that Python would call, so that the user's ones run converted."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import Any

from congeal.jit.staging.origins import is_users
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import class_attribute
from congeal.jit.staging.values import Choice


def special(value: Any, name: str) -> Any:
    """What to call for the special method `name` of `value`."""
    if type(value) is Choice:
        return lambda *args: value.each(lambda alternative: special(alternative, name)(*args))
    session, method = current(), getattr(type(value), name)
    if session.is_idle:
        return MethodType(method, value)
    if isinstance(method, FunctionType):
        special_member(value, name)
        return session.callee(MethodType(method, value))
    return session.callee(getattr(value, name))


def special_member(value: Any, name: str) -> Any:
    """What the class of `value` has under `name`, or UNBOUND; either is guarded."""
    return current().guards.read_class_of(value, name)


def users_special(value: Any, name: str) -> Any:
    """As `special`, or None unless it is the user who has written that method."""
    return special(value, name) if is_users(special_member(value, name)) else None


def by_users_methods(left: Any, name: str, right: Any, reflected: str) -> Any:
    """The result of an operator if the user has written a method for it; else NotImplemented."""
    attempts = [(left, name, right), (right, reflected, left)]
    if not any(is_users(special_member(owner, word)) for owner, word, _ in attempts):
        return NotImplemented
    if type(right) is not type(left) and isinstance(right, type(left)):
        inherited = class_attribute(type(right), reflected) is class_attribute(
            type(left), reflected
        )
        attempts = attempts if inherited and reflected.startswith("__r") else attempts[::-1]
    elif type(right) is type(left) and reflected.startswith("__r"):
        attempts.pop()
    for owner, word, other in attempts:
        method = users_special(owner, word)
        # The `+` and `*` of a sequence come only after the other operand has declined.
        is_last = isinstance(owner, (list, tuple, str)) and word in ("__add__", "__mul__")
        method = method or (not is_last and getattr(owner, word, None))
        if method and (result := method(other)) is not NotImplemented:
            return result
    return NotImplemented
