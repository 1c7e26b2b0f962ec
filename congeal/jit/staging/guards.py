"""Guards the variables, attributes and functions that a trace reads from outside itself."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from congeal.jit.convert import is_converted
from congeal.jit.staging.checks import PLAIN, is_constant
from congeal.jit.staging.origins import extends_library, is_foreign, is_library, is_users
from congeal.jit.staging.outside import BY_VALUE, Outside, Source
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
from congeal.jit.staging.watching import Watchlist
from congeal.runtime.errors import Location, user_location
from congeal.runtime.ir import Value
from congeal.runtime.state import Watched, untraced
from congeal.runtime.tensor import Tensor

if TYPE_CHECKING:
    from congeal.jit.staging.session import Session

# What Python's own functions call on an object that they are given, to hash, compare or show it.
_USED_BY_PYTHON = ("__eq__", "__hash__", "__repr__", "__str__")


class Guards(Outside):
    """Each place is guarded the first time that it is read."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.watchlist = Watchlist(self)
        self.unread_writes: dict[Any, Slot] = {}
        self.write_locations: dict[Any, Location | None] = {}
        self.stored: dict[int, set[str]] = {}  # by the id of an owner, the names written to
        self.compares_identity = False
        self.namespaces: set[int] = set()  # the dicts of modules, which are guarded key by key
        self._done: set[Any] = set()

    def _once(self, *key: Any) -> bool:
        is_new = key not in self._done and not self.session.is_idle
        if is_new:
            self._done.add(key)
        return is_new

    def has_read(self, name: str) -> bool:
        """Whether converted code has read an attribute of this name on a library object."""
        return any(key[0] is MemberSlot and key[2] == name for key in self._done)

    def read_namespace(self, namespace: dict[str, Any], is_named: bool = False) -> None:
        """A module's variables are outside; congeal's own only where code names the module."""
        module = str(namespace.get("__name__", ""))
        if not self.session.is_idle and (is_named or module.partition(".")[0] != "congeal"):
            self.known(namespace, module)
            self.namespaces.add(id(namespace))

    def use_as_key(self, key: Any) -> None:
        """Guard what hashing `key` depends on: its attributes, or its identity."""
        if not is_constant(key):
            self.compares_identity = True
            self.session.check_key(key)
            self.expose(key)

    def read_result(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Make a call outside the trace, and guard that it gives the same before each run."""
        self.pin(getattr(function, "__self__", function))
        query = functools.partial(function, *args, **kwargs)
        label = f"{getattr(function, '__name__', 'a call')}({', '.join(map(repr, args))})"
        try:
            with untraced():
                value = query()
        except Exception as error:
            operands = ", ".join(map(self.checks.constant, (query, type(error), error.args)))
            self.checks.require(f"fails({operands})", label)
            raise
        return self.admit(value, f"{self.checks.constant(query)}()", label)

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
                for value in [defaults] if isinstance(defaults, dict) else defaults:
                    if not isinstance(value, BY_VALUE):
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
        self.stored.setdefault(id(slot.owner), set()).add(slot.name)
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
        is_new = self._once("class", id(cls), name) and _is_users_class(cls)
        owner = (
            next((base for base in cls.__mro__ if name in vars(base)), object) if is_new else cls
        )
        for base in cls.__mro__[: cls.__mro__.index(owner) + 1] if is_new else ():
            if not _is_users_class(base):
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

    def read_class_of(self, value: Any, *names: str) -> Any:
        """Guard which class an object has, and what that holds under `names`; give the last."""
        source, cls = self.outside.get(id(value)), type(value)
        # The type of an object that is fetched has been guarded.
        if source and source.is_pinned and self._once("type", id(value)) and _is_users_class(cls):
            condition = f"type({source.expression}) is {self.checks.constant(cls)}"
            self.checks.require(condition, source.label, isinstance(value, Watched))
        member = UNBOUND
        for name in names:
            member = self.read_class_attribute(cls, name)
        return member

    def read_members(self, owner: Any) -> None:
        """Guard all the names that a module or a class holds, and their values."""
        if isinstance(owner, ModuleType):
            self.read_namespace(vars(owner))
            self.read_whole(vars(owner))
        elif _is_users_class(owner) and self._once("members", id(owner)):
            self._guard_names(self.checks.constant(vars(owner)), vars(owner), owner.__name__)
            for name in [name for name in vars(owner) if not name.startswith("__")]:
                self.read_class_attribute(owner, name)

    def read_whole(self, table: Any) -> None:
        """If `table` holds a module's variables, guard them all, and which there are."""
        if id(table) in self.namespaces and self._once("whole", id(table)):
            source = self.known(table)
            written = self.stored.get(id(table), set())
            self._guard_names(source.expression, table, source.label, written)
            for name in [name for name in table if not name.startswith("__")]:
                self.read_slot(GlobalSlot(table, name))

    def _guard_names(
        self, expression: str, names: Iterable[str], label: str, written: Collection[str] = ()
    ) -> None:
        kept = self.checks.constant([name for name in names if name not in written])
        if written:
            skipped = self.checks.constant(tuple(written))
            expression = f"[name for name in {expression} if name not in {skipped}]"
        self.checks.require(f"list({expression}) == {kept}", f"the names in {label}")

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

    def watch(self, owner: Watched, fully: bool = False) -> None:
        """Guard a library object; with `fully`, also what only its other methods read."""
        if not self.session.is_idle and self.is_outside(owner):
            self.watchlist.add(owner, fully)

    def expose(self, *values: Any) -> None:
        """Guard all that code which is not converted could read in these values."""
        pending, seen = list(values), set[int]()
        while pending:
            value = pending.pop()
            if type(value) in PLAIN or id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, dict):
                self.session.needs_order(value)
            if isinstance(value, (list, tuple, dict)):
                pending += value.values() if isinstance(value, dict) else value
            elif isinstance(value, Watched):
                self.watch(value, fully=True)
            elif is_plain_instance(value) and not extends_library(value):
                self.read_class_of(value, *_USED_BY_PYTHON)
                if id(value) in self.outside and self._once("exposed", id(value)):
                    self._read_attributes(self.outside[id(value)])
                pending += attributes(value).values()

    def _read_attributes(self, source: Source) -> None:
        value = source.value
        if not dataclasses.is_dataclass(value) and type(value).__eq__ is object.__eq__:
            self.pin(value)
        if hasattr(value, "__dict__") and id(value) not in self.stored:
            self.checks.require(
                f"len({source.expression}.__dict__) == {len(vars(value))}", source.label
            )
        for name in attributes(value):
            self.read_slot(AttributeSlot(value, name))


def _is_users_class(cls: type) -> bool:
    return not (is_library(cls) or is_foreign(cls))


def _is_traced(value: Any) -> bool:
    if isinstance(value, Tensor):
        return type(value._data) is Value
    items = value.values() if isinstance(value, dict) else value
    return (
        any(map(_is_traced, items))
        if isinstance(value, (list, tuple, dict))
        else holds_symbolic(value)
    )
