"""Finds the special methods that Python would call, so that the user's ones run converted."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import Any

from congeal.jit.staging.origins import is_users
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import class_attribute


def special(value: Any, name: str) -> Any:
    """What to call for the special method `name` of `value`."""
    session, method = current(), getattr(type(value), name)
    if session.is_idle:
        return MethodType(method, value)
    if isinstance(method, FunctionType):
        session.guards.read_class_attribute(type(value), name)
        return session.callee(MethodType(method, value))
    return session.callee(getattr(value, name))


def users_special(value: Any, name: str) -> Any:
    """As `special`, or None unless it is the user who has written that method."""
    return special(value, name) if is_users(class_attribute(type(value), name)) else None
