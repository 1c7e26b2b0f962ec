"""Reading and writing variables and attributes: guarded if outside, logged if written."""

from __future__ import annotations

import functools
import sys
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from congeal.jit.staging import tables
from congeal.jit.staging.aliases import may_be
from congeal.jit.staging.origins import extends_library, is_foreign, is_users
from congeal.jit.staging.protocols import special, users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import (
    CellSlot,
    GlobalSlot,
    Slot,
    attribute_slot,
    class_attribute,
)
from congeal.jit.staging.standard import arithmetic
from congeal.jit.staging.values import (
    UNBOUND,
    Choice,
    Opaque,
    for_each,
    is_optional,
)
from congeal.nn import Layer
from congeal.runtime.errors import StagingError
from congeal.runtime.numbers import Number, is_staged, require
from congeal.runtime.state import Watched
from congeal.runtime.tensor import Tensor

_SELF_CONTAINED = (Number, Opaque, str, bytes, int, float, list, dict, set, np.ndarray, np.generic)


class Globals:
    """The calling function's module, as an object with attributes."""

    def __init__(self) -> None:
        frame = sys._getframe(1)
        self.namespace, self.builtins = frame.f_globals, frame.f_builtins
        current().guards.read_namespace(self.namespace)


def present(value: Any, error: type[Exception], message: str) -> Any:
    """`value`, or the error on the paths that have not set it."""
    if value is UNBOUND:
        raise error(message)
    if not is_optional(value):
        return value
    require(tables.is_set(value), error, "{}", message)
    return tables.without_unbound(value)


def bound(variable: FunctionType) -> Any:
    """The value of a local variable, which Python would call a free one in a generated lambda."""
    slot = _cell(variable)
    message = f"cannot access local variable {slot.name!r} where it is not associated with a value"
    return present(slot.get(), UnboundLocalError, message)


def _read(slot: Slot, growing: bool = False) -> Any:
    guards = current().guards
    if growing and (tail := guards.tail_for(slot)) is not None:
        return tail
    guards.read_slot(slot)
    return slot.get()


def _write(slot: Slot, value: Any) -> None:
    session = current()
    session.guards.before_write(slot)
    session.touch(slot)
    slot.set(value)


def _cell(variable: FunctionType) -> CellSlot:
    return CellSlot(variable.__closure__[0], variable.__code__.co_freevars[0])  # type: ignore[index]


def free(variable: FunctionType, growing: bool = False) -> Any:
    """The value of a variable of an enclosing function."""
    slot = _cell(variable)
    message = (
        f"cannot access free variable {slot.name!r} "
        "where it is not associated with a value in enclosing scope"
    )
    return present(_read(slot, growing), NameError, message)


def moved(value: Any, variable: FunctionType) -> Any:
    """The last read of a variable. A copy keeps the variable's next list apart from this one."""
    session, slot = current(), _cell(variable)
    if type(value) is not list or len(session.paths.levels) == 1 or slot.get() is not value:
        return value
    slot.set(UNBOUND)
    is_seen = session.existing(session.aliases, on_this_path=True)
    slot.set(value)
    group = session.aliases.groups.get(id(value))
    others = [x for x in group.members.values() if may_be(x, value)] if group else []
    return value if any(map(is_seen, [value, *others])) else list(value)


def assign(variable: FunctionType, value: Any) -> Any:
    """`(variable := value)`."""
    _cell(variable).set(value)
    return value


def assign_global(module: Globals, name: str, value: Any) -> Any:
    """`(name := value)` for a global."""
    set_attribute(module, name, value)
    return value


def get_attribute(owner: Any, name: Any, /, *default: Any, growing: bool = False) -> Any:
    """`getattr`."""
    if type(owner) is Globals:
        value = _read(GlobalSlot(owner.namespace, name), growing)
        value = owner.builtins.get(name, UNBOUND) if value is UNBOUND else value
        return present(value, NameError, f"name {name!r} is not defined")
    session = current()
    if session.is_idle:
        return getattr(owner, name, *default)
    if type(owner) is Choice or type(name) is Choice:
        return for_each(get_attribute, owner, name, *default)
    if is_staged(owner) and owner.kind is not float and name in ("bit_length", "bit_count"):
        return functools.partial(getattr(arithmetic, name), owner)
    if is_staged(owner) and name in ("real", "imag"):
        return +owner if name == "real" else getattr(owner.kind(), name)
    if default:
        is_there = has_attribute(owner, name)
        return session.branch(is_there, lambda: get_attribute(owner, name), lambda: default[0])
    if (
        isinstance(owner, _SELF_CONTAINED)
        and not hasattr(owner, "__dict__")
        or isinstance(owner, Opaque)
    ):
        session.check_progress(owner)
        return getattr(owner, name)
    if isinstance(owner, super):
        return _inherited(owner, name)
    if isinstance(owner, type):
        if name == "__dict__":
            session.guards.read_members(owner)
        session.guards.read_class_attribute(owner, name)
        return getattr(owner, name)
    if is_users(class_attribute(type(owner), "__getattribute__")):  # a guard's own read meets it
        return special(owner, "__getattribute__")(name)
    return _instance_attribute(owner, name, growing)


def _instance_attribute(owner: Any, name: str, growing: bool) -> Any:
    session, cls = current(), type(owner)
    member = class_attribute(cls, name)
    is_stored = type(member) is MemberDescriptorType or not hasattr(type(member), "__set__")
    if isinstance(owner, ModuleType):
        getattr(owner, name, None)  # a module may import a part of itself on first use
        session.guards.read_namespace(vars(owner), is_named=True)
    if is_stored and not (isinstance(owner, Tensor) and isinstance(member, FunctionType)):
        value = _read(attribute_slot(owner, name), growing)
        if value is not UNBOUND:
            return present(
                value, AttributeError, f"{cls.__name__!r} object has no attribute {name!r}"
            )
    member = session.guards.read_class_of(owner, name)
    if member is UNBOUND:
        method = users_special(owner, "__getattr__")
        return method(name) if method else getattr(owner, name)
    return _through_descriptor(member, owner, name, lambda: getattr(owner, name))


def _through_descriptor(member: Any, owner: Any, name: str, natively: Any) -> Any:
    session = current()
    if isinstance(member, property) and member.fget and is_users(member.fget):
        return session.callee(member.fget)(owner)
    if isinstance(member, functools.cached_property):
        value = session.callee(member.func)(owner)
        _write(attribute_slot(owner, name), value)
        return value
    if method := users_special(member, "__get__"):
        return method(owner, type(owner))
    is_computed = hasattr(type(member), "__set__") and not isinstance(owner, (Tensor, tuple))
    if is_computed and isinstance(owner, Watched):
        session.guards.watch(owner, fully=True)
    elif is_computed and name != "__class__" and not extends_library(owner):
        return session.guards.read_computed(owner, name)
    return natively()


def _inherited(proxy: Any, name: str) -> Any:
    order = proxy.__self_class__.__mro__
    for base in order[order.index(proxy.__thisclass__) + 1 :]:
        if name in vars(base):
            current().guards.read_class_attribute(base, name)
            if name in ("__setattr__", "__getattribute__") and is_foreign(base):
                return functools.partial(
                    store if name == "__setattr__" else _instance_attribute_of, proxy.__self__
                )
            return _through_descriptor(
                vars(base)[name], proxy.__self__, name, lambda: getattr(proxy, name)
            )
    return getattr(proxy, name)


def _instance_attribute_of(owner: Any, name: str) -> Any:
    return _instance_attribute(owner, name, False)


def has_attribute(owner: Any, name: str, /) -> Any:
    """`hasattr`."""
    if type(owner) is Choice:
        return owner.each(lambda value: has_attribute(value, name))
    if isinstance(owner, ModuleType):
        getattr(owner, name, None)  # it may import a part of itself on first use
    has_own_attributes = hasattr(owner, "__dict__") or hasattr(type(owner), "__slots__")
    if has_own_attributes and not isinstance(owner, (type, Opaque, Number)):
        value = _read(attribute_slot(owner, name))
        if is_optional(value):
            return tables.is_set(value)
    try:
        get_attribute(owner, name)
    except AttributeError:
        return False
    return True


def set_attribute(owner: Any, name: str, value: Any, /) -> None:
    """`setattr`, or `delattr` for UNBOUND."""
    session, is_deletion = current(), value is UNBOUND
    if type(owner) is Globals:
        if is_deletion:
            get_attribute(owner, name)
        return _write(GlobalSlot(owner.namespace, name), value)
    if session.is_idle:
        return delattr(owner, name) if is_deletion else setattr(owner, name, value)
    if type(owner) is Choice:
        return owner.each(lambda alternative: set_attribute(alternative, name, value))
    if method := users_special(owner, "__delattr__" if is_deletion else "__setattr__"):
        return method(name) if is_deletion else method(name, value)
    store(owner, name, value)


def store(owner: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    session, cls = current(), type(owner)
    member, arguments = class_attribute(cls, name), () if value is UNBOUND else (value,)
    if isinstance(member, property):
        setter = member.fset if arguments else member.fdel
        if setter is None:
            return setattr(owner, name, value) if arguments else delattr(owner, name)
        return session.callee(MethodType(setter, owner))(*arguments)
    if method := users_special(member, "__set__" if arguments else "__delete__"):
        return method(owner, *arguments)
    if name == "__class__" and (session.guards.is_outside(owner) or len(session.paths.levels) > 1):
        raise StagingError("a compiled function assigns to `__class__`", "do it outside")
    if name == "__class__":
        return object.__setattr__(owner, name, value)
    if isinstance(owner, Layer) and (isinstance(value, Layer) or "_parameters" not in vars(owner)):
        if id(owner) not in session.created:
            raise StagingError(
                "a sublayer is assigned inside a compiled function", "do it in `__init__`"
            )
        return setattr(owner, name, value)
    if isinstance(owner, type):
        session.guards.read_class_attribute(owner, name)
    elif value is UNBOUND:
        get_attribute(owner, name)
    elif not hasattr(owner, "__dict__") and type(member) is not MemberDescriptorType:
        return setattr(owner, name, value)  # raises
    _write(attribute_slot(owner, name), value)


def delete_attribute(owner: Any, name: str, /) -> None:
    """`delattr`."""
    set_attribute(owner, name, UNBOUND)
