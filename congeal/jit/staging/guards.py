"""Records what a trace reads from outside itself, as checks that say whether its program still holds.

Objects with an identity are guarded by it. Tensors, containers, dataclasses and arguments are
fetched again on each call, so that another of the same form needs no new program.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from congeal.jit.convert import is_converted
from congeal.jit.staging.aliases import Machinery
from congeal.jit.staging.checks import PLAIN, Checks, fingerprint, same_items
from congeal.jit.staging.inputs import Inputs
from congeal.jit.staging.origins import is_foreign, is_library, is_users
from congeal.jit.staging.signals import Retrace
from congeal.jit.staging.slots import (
    AttributeSlot,
    CellSlot,
    ContentSlot,
    GlobalSlot,
    MemberSlot,
    Slot,
    TailSlot,
    attribute_slot,
    class_attribute,
)
from congeal.jit.staging.structures import attributes, is_plain_instance
from congeal.jit.staging.values import UNBOUND, holds_symbolic
from congeal.nn import Layer
from congeal.nn.parameter import Parameter
from congeal.runtime.creation import to_variable
from congeal.runtime.errors import Location, StagingError, user_location
from congeal.runtime.ir import Value
from congeal.runtime.state import Watched
from congeal.runtime.tensor import Tensor

if TYPE_CHECKING:
    from congeal.jit.staging.session import Session

_BY_VALUE = (*PLAIN, np.generic, np.dtype, range, frozenset, MethodType, BuiltinFunctionType)
_OPERATORS = [
    f"__{side}{name}__"
    for side in ("", "r")
    for name in "add sub mul truediv matmul pow and or lt gt".split()
]  # noqa: SIM905
_CALL_ATTRIBUTES = frozenset({"forward", "_forward_pre_hooks", "_forward_post_hooks"})
_LONG = 32  # a container of more plain values than this is compared as a whole


@dataclass(eq=False)
class Source:
    """An outside object: how the checks reach it, and what the user calls it."""

    value: Any
    expression: str
    label: str
    is_pinned: bool = False  # the checks make sure that it is this very object
    is_argument: bool = False


class Guards(Machinery):
    """The outside of one trace."""

    def __init__(self, session: Session) -> None:
        self.session, self.checks = session, Checks()
        self.outside: dict[int, Source] = {}
        self.inputs = Inputs(self)
        self.capture, self.read_grad, self.host_input = (
            self.inputs.capture,
            self.inputs.read_grad,
            self.inputs.host_input,
        )
        self.numbers: dict[str, Any] = {}  # by label, those that the program has as constants
        self.tails: dict[int, Source] = {}  # by the id of a stand-in, the list that it grows
        self.unread_writes: dict[Any, Slot] = {}
        self.write_locations: dict[Any, Location | None] = {}
        self.compares_identity = False
        self._done: set[Any] = set()
        self._stand_ins: dict[int, Any] = {}
        self._installed: list[tuple[Slot, Any]] = []
        self._watched: dict[int, tuple[Watched, Any, list[Any]]] = {}
        self._stored: dict[int, set[str]] = {}

    def is_outside(self, item: Any) -> bool:
        """Whether the object exists before the call."""
        if isinstance(item, Tensor) and type(item._data) is not Value:
            return True
        return id(item) in self.outside or (
            isinstance(item, Watched) and id(item) not in self.session.created
        )

    def _once(self, *key: Any) -> bool:
        is_new = key not in self._done and not self.session.is_idle
        if is_new:
            self._done.add(key)
        return is_new

    def has_read(self, name: str) -> bool:
        """Whether converted code has read an attribute of this name on a library object."""
        return any(key[0] is MemberSlot and key[2] == name for key in self._done)

    def known(self, value: Any, label: str = "") -> Source:
        """The source of an outside object; a constant one if no check has led to it."""
        if id(value) not in self.outside:
            label = (
                label or getattr(value, "name", None) and str(value.name) or type(value).__name__
            )
            self.outside[id(value)] = Source(value, self.checks.constant(value), label, True)
        return self.outside[id(value)]

    def pin(self, value: Any) -> None:
        """The program needs this very object."""
        source = self.outside.get(id(value))
        if source is not None and not source.is_pinned:
            source.is_pinned = True
            self.checks.require(
                f"{source.expression} is {self.checks.constant(value)}", source.label
            )

    # Values

    def admit(
        self,
        value: Any,
        expression: str,
        label: str,
        is_argument: bool = False,
        stable: bool = False,
    ) -> Any:
        """Guard a value that comes from outside, and return what the trace should see for it."""
        checks = self.checks
        if type(value) in (int, float) and abs(value) < 2**63 or type(value) is float:
            if label in self.session.lessons.number_inputs:
                return self.inputs.number(value, expression, label)
            self.numbers[label] = (*self.numbers.get(label, ()), value)
        if isinstance(value, (MethodType, functools.partial)) or isinstance(value, FunctionType):
            self._adopt(value, label)
        if (
            isinstance(value, _BY_VALUE)
            and not isinstance(value, enum.Enum)
            or _is_constant_tuple(value)
        ):
            is_plain_tuple = type(value) is tuple
            condition = f"repr({expression}) == {repr(value)!r}" if is_plain_tuple else None
            if not is_plain_tuple or not is_argument and stable:
                checks.require(condition or checks.equal(expression, value), label, stable)
                return value
        if id(value) in self.outside and not isinstance(value, tuple):
            source = self.outside[id(value)]
            if id(value) in self.tails.keys() | {id(x.value) for x in self.tails.values()}:
                self.session.lessons.read_lists.add(id(value))
                raise Retrace
            checks.require(
                f"{expression} is {source.expression}",
                label,
                stable and source.expression in checks.namespace,
            )
            return self._stand_ins.get(id(value), value)
        if not self._is_fetched(value, is_argument):
            checks.require(f"{expression} is {checks.constant(value)}", label, stable)
            self.known(value, label)
        else:
            source = self.outside[id(value)] = Source(
                value, checks.fetch(expression), label, False, is_argument
            )
            stand_in = self._stand_ins[id(value)] = self._admit_fetched(source)
            self.outside.setdefault(id(stand_in), dataclasses.replace(source, value=stand_in))
            value = stand_in
        if any(
            is_users(class_attribute(type(value), name)) for name in _OPERATORS
        ) and self.is_outside(value):
            self.expose(value)  # operators are not converted
        return value

    def _is_fetched(self, value: Any, is_argument: bool) -> bool:
        if isinstance(value, Tensor):
            return is_argument or not isinstance(value, Parameter)
        if isinstance(
            value, (list, tuple, dict, deque, set, bytearray, slice, np.ndarray, SimpleNamespace)
        ):
            return True
        is_record = is_argument or dataclasses.is_dataclass(value)
        return is_record and not isinstance(value, type) and is_plain_instance(value)

    def _admit_fetched(self, source: Source) -> Any:
        checks, value, name, label = self.checks, source.value, source.expression, source.label
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and source.is_argument):
            return self.inputs.admit(source, to_variable(value))
        checks.require(f"type({name}) is {checks.constant(type(value))}", label)
        if isinstance(value, np.ndarray):
            checks.require(f"same_array({name}, {checks.constant(value.copy())})", label)
        elif isinstance(value, (set, bytearray, slice)):
            checks.require(
                f"{name} == {checks.constant(value if type(value) is slice else value.copy())}",
                label,
            )
        elif isinstance(value, (list, tuple, dict, deque)):
            return self._admit_items(source)
        return value

    def _admit_items(self, source: Source) -> Any:
        checks, value, name, label = self.checks, source.value, source.expression, source.label
        is_dict = isinstance(value, dict)
        keys, items = (
            (list(value), list(value.values()))
            if is_dict
            else (list(range(len(value))), list(value))
        )
        checks.require(
            f"same_items({name}, {checks.constant(keys)})"
            if is_dict
            else f"len({name}) == {len(keys)}",
            label,
        )
        if len(items) > _LONG and all(type(item) in PLAIN for item in items):
            checks.require(
                f"same_items({name}{'.values()' * is_dict}, {checks.constant(items)})", label
            )
            return value
        for key in keys:
            if type(key) not in PLAIN and not isinstance(key, tuple):
                self.known(key)
        seen = [
            self.admit(
                item,
                f"{name}[{checks.constant(key)}]",
                f"{label}[{_short(key)}]",
                source.is_argument,
            )
            for key, item in zip(keys, items, strict=True)
        ]
        if same_items(seen, items):
            return value
        if isinstance(value, tuple):
            return tuple.__new__(type(value), seen)
        self._install(ContentSlot(value), dict(zip(keys, seen, strict=True)) if is_dict else seen)
        return value

    def _adopt(self, function: Any, label: str) -> None:
        """What an outside function is bound to, or closes over, is outside too."""
        if isinstance(function, MethodType):
            self._adopt(function.__func__, label)
            self.admit(
                function.__self__, self.checks.constant(function.__self__), label, stable=True
            )
        elif isinstance(function, functools.partial):
            for part in ("func", "args", "keywords"):
                self.admit(
                    getattr(function, part), f"{self.checks.constant(function)}.{part}", label
                )
        elif isinstance(function, FunctionType) and not is_library(function):
            for cell in function.__closure__ or ():
                self.known(cell, "a closure")

    def _install(self, slot: Slot, stand_in: Any) -> None:
        self._installed.append((slot, slot.get()))
        slot.set(stand_in)

    def uninstall(self) -> None:
        """Put the real values back where the trace has seen stand-ins."""
        for slot, value in reversed(self._installed):
            slot.set(value)

    # Places

    def read_namespace(self, namespace: dict[str, Any]) -> None:
        """A module's variables are outside. Those of congeal itself are taken to be constant."""
        module = str(namespace.get("__name__", ""))
        if not self.session.is_idle and module.partition(".")[0] != "congeal":
            self.known(namespace, module)

    def read_function(self, function: FunctionType) -> None:
        """Guard what a call of `function` depends on, apart from the variables that it reads."""
        if is_converted(function) or not self._once("function", self.checks.constant(function)):
            return
        name, label = self.checks.constant(function), function.__qualname__
        for cell in function.__closure__ or ():
            if not _is_traced(CellSlot(cell).get()):
                self.known(cell, "a closure")
        self.checks.require(f"{name}.__code__ is {self.checks.constant(function.__code__)}", label)
        for part in ("__defaults__", "__kwdefaults__"):
            if (defaults := getattr(function, part)) and not _is_traced(defaults):
                self.checks.require(f"{name}.{part} is {self.checks.constant(defaults)}", label)
                for value in defaults.values() if isinstance(defaults, dict) else defaults:
                    if not isinstance(value, _BY_VALUE):
                        self.admit(value, self.checks.constant(value), f"a default of {label}")

    def _place(self, slot: Slot) -> tuple[str, str, str]:
        """How to fetch an outside slot, a condition that it is empty, and its label."""
        source, name = self.known(slot.owner), slot.name
        owner = source.expression
        if isinstance(slot, GlobalSlot):
            return f"{owner}[{name!r}]", f"{name!r} not in {owner}", name
        if isinstance(slot, CellSlot):
            return (
                f"{owner}.cell_contents",
                f"{self.checks.constant(slot)}.get() is {self.checks.constant(UNBOUND)}",
                name,
            )
        raw = f"{self.checks.constant(type(slot))}({owner}, {name!r}).get()"
        is_direct = name.isidentifier() and not is_users(
            class_attribute(type(slot.owner), "__getattribute__")
        )
        is_in_dict = type(slot) is AttributeSlot and hasattr(slot.owner, "__dict__")
        missing = (
            f"{name!r} not in {owner}.__dict__"
            if is_in_dict
            else f"{raw} is {self.checks.constant(UNBOUND)}"
        )
        return f"{owner}.{name}" if is_direct else raw, missing, f"{source.label}.{name}"

    def read_slot(self, slot: Slot) -> None:
        """Guard a place the first time that it is read, if its owner is outside."""
        if not self.is_outside(slot.owner) or not self._once(*slot.key):
            return
        expression, missing, label = self._place(slot)
        value, stable = (
            slot.get(),
            isinstance(slot, MemberSlot) and self.known(slot.owner).is_pinned,
        )
        if value is UNBOUND:
            self.checks.require(missing, label, stable)
        elif (
            seen := self.admit(value, expression, label, self.known(slot.owner).is_argument, stable)
        ) is not value:
            self._install(slot, seen)

    def before_write(self, slot: Slot) -> None:
        """An unconditional write needs no guard; a merge after any other reads the old value."""
        if self.session.is_idle or not self.is_outside(slot.owner):
            return
        self.known(slot.owner)
        self.write_locations[slot.key] = user_location()
        self._stored.setdefault(id(slot.owner), set()).add(slot.name)
        if len(self.session.paths.levels) == 1 and self._once(*slot.key):
            self.unread_writes[slot.key] = slot
        self.read_slot(slot)

    def tail_for(self, slot: Slot) -> list[Any] | None:
        """An empty list that stands in for an outside one that is about to be added to."""
        if self.session.is_idle or not self.is_outside(slot.owner) or slot.key in self._done:
            return None
        value = slot.get()
        tail = next(
            (self.outside[key].value for key, x in self.tails.items() if x.value is value), None
        )
        if (
            type(value) is not list
            or id(value) in self.session.lessons.read_lists
            or (id(value) in self.outside and tail is None)
        ):
            return None
        expression, _, label = self._place(slot)
        if tail is None:
            source = self.outside[id(value)] = Source(value, self.checks.fetch(expression), label)
            self.checks.require(f"type({source.expression}) is list", label)
            tail = []
            self.tails[id(tail)], self.outside[id(tail)] = (
                source,
                dataclasses.replace(source, value=tail),
            )
        self.checks.require(f"{expression} is {self.outside[id(value)].expression}", label)
        return tail

    def content_slot(self, container: Any) -> Slot:
        """The slot for a container's contents."""
        return (TailSlot if id(container) in self.tails else ContentSlot)(container)

    def read_class_attribute(self, cls: type, name: str) -> Any:
        """Guard what a class of the user's holds or inherits, and return it."""
        owner = next((base for base in cls.__mro__ if name in vars(base)), cls)
        is_new = not (is_library(cls) or is_foreign(cls)) and self._once(
            "class", self.checks.constant(cls), name
        )
        for base in cls.__mro__[: cls.__mro__.index(owner) + 1] if is_new else ():
            if is_library(base) or is_foreign(base):
                continue
            slot, members = AttributeSlot(base, name), self.checks.constant(vars(base))
            self.known(base, base.__name__)
            if name not in vars(base):
                self.checks.require(f"{name!r} not in {members}", f"{base.__name__}.{name}")
            elif self._once(*slot.key):
                seen = self.admit(slot.get(), f"{members}[{name!r}]", f"{base.__name__}.{name}")
                if seen is not slot.get():
                    self._install(slot, seen)
        return class_attribute(cls, name)

    def read_computed(self, owner: Any, name: str) -> Any:
        """An attribute that a descriptor of Python's computes."""
        value = getattr(owner, name)
        if id(owner) not in self.outside:
            return value
        if name == "__dict__":
            self.expose(owner)
            for key in list(value):
                self.session.paths.touch(attribute_slot(owner, key))
            return value
        source = self.outside[id(owner)]
        return self.admit(value, f"{source.expression}.{name}", f"{source.label}.{name}")

    def expose(self, *values: Any) -> None:
        """Guard all that code which is not converted could read in these values."""
        for value in values:
            if isinstance(value, (list, tuple, dict)):
                if (
                    self._once("exposed", self.checks.constant(value), len(value))
                    if id(value) in self.outside
                    else len(value) <= 1000
                ):
                    self._expose_items(value)
            elif isinstance(value, Watched):
                self.watch(value, fully=True)
            elif (
                id(value) in self.outside
                and is_plain_instance(value)
                and self._once("exposed", id(value))
            ):
                source, names = self.outside[id(value)], list(attributes(value))
                if not dataclasses.is_dataclass(value) and type(value).__eq__ is object.__eq__:
                    self.pin(value)
                if hasattr(value, "__dict__") and id(value) not in self._stored:
                    self.checks.require(
                        f"len({source.expression}.__dict__) == {len(vars(value))}", source.label
                    )
                for name in names:
                    self.read_slot(slot := AttributeSlot(value, name))
                    self.expose(slot.get())

    def _expose_items(self, container: Any, depth: int = 0) -> None:
        for item in container.values() if isinstance(container, dict) else container:
            if not isinstance(item, (list, tuple, dict)):
                self.expose(item)
            elif depth < 3:
                self._expose_items(item, depth + 1)

    # Library objects

    def watch(self, owner: Watched, fully: bool = False) -> None:
        """Guard a library object. A layer that is all the user's is read by converted code."""
        if self.session.is_idle or not self.is_outside(owner):
            return
        library_class = next(base for base in type(owner).__mro__ if is_library(base))
        only = _CALL_ATTRIBUTES if library_class is Layer and not fully else None
        previous = self._watched.get(id(owner))
        if previous is None or (only is None and previous[1] is not None):
            self.known(owner, type(owner).__name__)
            members = isinstance(owner, Layer) and [
                list(owner._sub_layers),
                list(owner._parameters),
                len(owner._forward_pre_hooks),
                len(owner._forward_post_hooks),
            ]
            self._watched[id(owner)] = owner, only, members or []

    def seal_watched(self) -> None:
        """Add the guards on library objects, once the trace's own writes are undone."""
        for owner, only, members in self._watched.values():
            if members and members != [
                list(owner._sub_layers),
                list(owner._parameters),
                len(owner._forward_pre_hooks),
                len(owner._forward_post_hooks),
            ]:
                raise StagingError(
                    f"the compiled function changes the members or hooks of a {type(owner).__name__}",
                    "do that outside it",
                )
            arguments = owner, only, frozenset(self._stored.get(id(owner), ()))
            now = f"fingerprint({', '.join(map(self.checks.constant, arguments))})"
            expected = self.checks.constant(fingerprint(*arguments))
            self.checks.require(
                f"same_items({now}, {expected})", self.known(owner).label, stable=True
            )


def _is_constant_tuple(value: Any) -> bool:
    return type(value) is tuple and all(type(x) in PLAIN or _is_constant_tuple(x) for x in value)


def _is_traced(value: Any) -> bool:
    if isinstance(value, Tensor):
        return type(value._data) is Value
    items = value.values() if isinstance(value, dict) else value
    return (
        any(map(_is_traced, items))
        if isinstance(value, (list, tuple, dict))
        else holds_symbolic(value)
    )


def _short(key: Any) -> str:
    return repr(key) if type(key) in PLAIN else type(key).__name__
