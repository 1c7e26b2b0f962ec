"""Places that code can write to, so that a write can be logged, undone, merged and replayed."""

from __future__ import annotations

import copy
from collections import deque
from types import MemberDescriptorType, ModuleType
from typing import Any

from congeal.jit.staging.values import UNBOUND, Choice
from congeal.runtime import prims
from congeal.runtime.errors import StagingError
from congeal.runtime.gradients import set_grad
from congeal.runtime.numbers import number_from, scalar_tensor
from congeal.runtime.state import Watched
from congeal.runtime.tensor import versions, wrap

CONTAINERS = (list, dict, set, deque, bytearray)
LAYER_REGISTRIES = ("_parameters", "_sub_layers", "_buffers")


class Slot:
    """One place in `owner`. A missing value is UNBOUND."""

    def __init__(self, owner: Any, name: Any = None) -> None:
        self.owner, self.name = owner, name
        self.key = type(self), id(owner), name

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def is_same(self, a: Any, b: Any) -> bool:
        return a is b

    def commit(self, value: Any) -> None:
        """Write a real value, after a run."""
        self.set(value)

    def __str__(self) -> str:
        return f"`{self.name}`" if self.name else f"a {type(self.owner).__name__}"


class CellSlot(Slot):
    """A variable. Converted code keeps all of its variables in cells."""

    def __init__(self, owner: Any, name: Any = None) -> None:
        super().__init__(owner)
        self.name = name

    def get(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return UNBOUND

    def set(self, value: Any) -> None:
        self.owner.cell_contents = value
        if value is UNBOUND:
            del self.owner.cell_contents


class GlobalSlot(Slot):
    """A variable in a module's namespace."""

    def get(self) -> Any:
        return self.owner.get(self.name, UNBOUND)

    def set(self, value: Any) -> None:
        self.owner[self.name] = value
        if value is UNBOUND:
            del self.owner[self.name]


def class_attribute(cls: type, name: str) -> Any:
    """What the class or its bases hold under `name`, without running a descriptor."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), UNBOUND)


class AttributeSlot(Slot):
    """An attribute that an object holds itself."""

    def _is_in_dict(self) -> bool:
        is_member = type(class_attribute(type(self.owner), self.name)) is MemberDescriptorType
        return not is_member and type(getattr(self.owner, "__dict__", None)) is dict

    def get(self) -> Any:
        if self._is_in_dict() or isinstance(self.owner, type):
            return vars(self.owner).get(self.name, UNBOUND)
        try:
            return object.__getattribute__(self.owner, self.name)
        except AttributeError:
            return UNBOUND

    def set(self, value: Any) -> None:
        if self._is_in_dict():
            GlobalSlot(vars(self.owner), self.name).set(value)
            return
        base: Any = type if isinstance(self.owner, type) else object
        if value is UNBOUND:
            base.__delattr__(self.owner, self.name)
        else:
            base.__setattr__(self.owner, self.name, value)


class MemberSlot(Slot):
    """An attribute of a library object. A write during a trace only hides a Layer's own member."""

    def _member(self) -> Any:
        registries = (vars(self.owner).get(name, ()) for name in LAYER_REGISTRIES)
        return next((members[self.name] for members in registries if self.name in members), UNBOUND)

    def get(self) -> Any:
        own = vars(self.owner)
        return own[self.name] if self.name in own else self._member()

    def set(self, value: Any) -> None:
        vars(self.owner)[self.name] = value
        if value is self._member() and (
            value is UNBOUND or not hasattr(type(self.owner), self.name)
        ):
            del vars(self.owner)[self.name]

    def commit(self, value: Any) -> None:
        if value is not UNBOUND:
            setattr(self.owner, self.name, value)
        elif self.get() is not UNBOUND:
            delattr(self.owner, self.name)


def attribute_slot(owner: Any, name: str) -> Slot:
    """Where `owner` keeps the attribute."""
    if isinstance(owner, ModuleType):
        return GlobalSlot(vars(owner), name)
    return (MemberSlot if isinstance(owner, Watched) else AttributeSlot)(owner, name)


class ContentSlot(Slot):
    """Everything in a list, dict, set, deque or bytearray; the value is a shallow copy."""

    def get(self) -> Any:
        if isinstance(self.owner, dict):
            return dict(self.owner.items())
        return list(self.owner) if isinstance(self.owner, list) else copy.copy(self.owner)

    def set(self, value: Any) -> None:
        if type(value) is Choice:
            raise StagingError(
                f"the contents of {self} depend on a tensor",
                "use a list, or a dict whose keys come in one order",
            )
        self.owner.clear()
        if isinstance(self.owner, dict):
            for key, item in value.items():
                if item is not UNBOUND:
                    self.owner[key] = item
        else:
            (self.owner.update if isinstance(self.owner, set) else self.owner.extend)(value)

    def is_same(self, a: Any, b: Any) -> bool:
        if isinstance(a, dict):
            a, b = [*a, *a.values()], [*b, *b.values()]
        return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


class TailSlot(ContentSlot):
    """What the trace appends to an outside list that it never reads; `owner` stands in for it."""

    def commit(self, value: Any) -> None:
        self.owner.extend(value)


class TensorSlot(Slot):
    """The value of a traced tensor that is no view."""

    def get(self) -> Any:
        snapshot = wrap(self.owner._data)
        snapshot._stop_gradient = self.owner._stop_gradient
        return snapshot

    def set(self, value: Any) -> None:
        self.owner._data, self.owner._stop_gradient = value._data, value._stop_gradient
        self.owner._version = next(versions)

    def is_same(self, a: Any, b: Any) -> bool:
        return a._data is b._data and a._stop_gradient == b._stop_gradient


class GradSlot(Slot):
    """A tensor's gradient: None, or the gradient and whether it is there."""

    def get(self) -> Any:
        grad, present = self.owner._grad, self.owner._grad_present
        return None if grad is None else (grad, present)

    def set(self, value: Any) -> None:
        if type(value) is Choice:
            ((index, (grad, present)),) = [
                x for x in value.alternatives.items() if x[1] is not None
            ]
            present = scalar_tensor((value.tag == index) & _flag(present), bool)
            value = prims.where(present, grad, prims.zeros((), grad.dtype)), present
        elif value is not None and type(value[1]) is Choice:
            value = value[0], scalar_tensor(_flag(value[1]), bool)
        self.owner._grad, self.owner._grad_present = value or (None, None)

    def is_same(self, a: Any, b: Any) -> bool:
        return a is b or (a is not None and b is not None and a[0] is b[0] and a[1] is b[1])

    def commit(self, value: Any) -> None:
        set_grad(self.owner, value[0] if value is not None and _flag(value[1]) else None)


def _flag(present: Any) -> Any:
    if type(present) is not Choice:
        return present is None or number_from(present)
    result: Any = False
    for index, alternative in present.alternatives.items():
        result = result | (present.tag == index) & _flag(alternative)
    return result


class Progress:
    """How often an object whose state cannot be undone, such as an iterator, has been changed."""

    def __init__(self) -> None:
        self.actual = 0
        self.on_this_path: Any = 0


class ProgressSlot(Slot):
    """The count that the current path expects; `name` is the owner's Progress."""

    def get(self) -> Any:
        return self.name.on_this_path

    def set(self, value: Any) -> None:
        self.name.on_this_path = value

    def __str__(self) -> str:
        return f"this {type(self.owner).__name__}"
