"""The objects that exist before a call, and the checks that a later call finds the same.

Objects with an identity are guarded by it. Tensors, containers, dataclasses and arguments are
fetched again on each call, so that another of the same form needs no new program.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import gc
from collections import deque
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from congeal.jit.staging.aliases import Machinery
from congeal.jit.staging.checks import PLAIN, Checks, same_items
from congeal.jit.staging.inputs import Inputs
from congeal.jit.staging.origins import extends_library, is_library
from congeal.jit.staging.signals import Retrace
from congeal.jit.staging.slots import (
    CONTAINERS,
    ContentSlot,
    Slot,
)
from congeal.jit.staging.structures import is_plain_instance
from congeal.nn.parameter import Parameter
from congeal.runtime.creation import as_argument
from congeal.runtime.ir import Value
from congeal.runtime.state import Watched, untraced
from congeal.runtime.tensor import Tensor

if TYPE_CHECKING:
    from congeal.jit.staging.session import Session

BY_VALUE = (*PLAIN, np.generic, np.dtype, range, frozenset, MethodType, BuiltinFunctionType)
# Through these, code that is not converted reads or changes a container.
_WINDOWS: tuple[type, ...] = (
    BuiltinFunctionType,
    MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_LONG = 32  # a container of more plain values than this is compared as a whole


@dataclass(eq=False)
class Source:
    """An outside object: how the checks reach it, and what the user calls it."""

    value: Any
    expression: str
    label: str
    is_pinned: bool = False  # the checks make sure that it is this very object
    is_argument: bool = False


class Outside(Machinery):
    """The values that one trace has taken from outside."""

    def __init__(self, session: Session) -> None:
        self.session, self.checks = session, Checks()
        self.outside: dict[int, Source] = {}
        self.inputs = Inputs(self)
        self.numbers: dict[str, Any] = {}  # by label, those that the program has as constants
        self.tails: dict[int, Source] = {}  # by the id of a stand-in, the list that it grows
        self._stand_ins: dict[int, Any] = {}
        self._installed: list[tuple[Slot, Any]] = []

    def is_outside(self, item: Any) -> bool:
        """Whether the object exists before the call."""
        if isinstance(item, Tensor) and type(item._data) is not Value:
            return True
        return id(item) in self.outside or (
            isinstance(item, Watched) and id(item) not in self.session.created
        )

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

    def admit(
        self,
        value: Any,
        expression: str,
        label: str,
        is_argument: bool = False,
        stable: bool = False,
    ) -> Any:
        """Guard a value that comes from outside, and return what the trace should see for it.

        `stable` says that `expression` can change only when the structure epoch moves.
        """
        if type(value) is float or (type(value) is int and abs(value) < 2**63):
            if label in self.session.lessons.number_inputs:
                return self.inputs.number(value, expression, label)
            self.numbers[label] = (*self.numbers.get(label, ()), value)
        self._adopt(value, label)
        if isinstance(value, BY_VALUE) and not isinstance(value, enum.Enum):
            self.checks.require(self.checks.equal(expression, value), label, stable)
            return value
        if stable and _is_constant_tuple(value):
            self.checks.require(f"repr({expression}) == {repr(value)!r}", label, stable)
            return value
        if id(value) in self.outside and not isinstance(value, tuple):
            return self._admit_again(value, expression, label, stable)
        if self._is_fetched(value, is_argument):
            source = Source(value, self.checks.fetch(expression), label, False, is_argument)
            self.outside[id(value)] = source
            value = self._stand_ins[id(source.value)] = self._admit_fetched(source)
            self.outside.setdefault(id(value), dataclasses.replace(source, value=value))
        else:
            self.checks.require(f"{expression} is {self.checks.constant(value)}", label, stable)
            self.known(value, label)
        return value

    def _admit_again(self, value: Any, expression: str, label: str, stable: bool) -> Any:
        if any(source.value is value for source in self.tails.values()):
            self.session.lessons.read_lists.add(id(value))
            raise Retrace
        first = self.outside[id(value)].expression
        self.checks.require(
            f"{expression} is {first}", label, stable and first in self.checks.namespace
        )
        return self._stand_ins.get(id(value), value)

    def _is_fetched(self, value: Any, is_argument: bool) -> bool:
        if isinstance(value, Tensor):
            return is_argument or not isinstance(value, Parameter)
        if isinstance(
            value, (list, tuple, dict, deque, set, bytearray, slice, np.ndarray, SimpleNamespace)
        ):
            return True
        is_record = is_argument or dataclasses.is_dataclass(value)
        return is_record and is_plain_instance(value) and not extends_library(value)

    def _admit_fetched(self, source: Source) -> Any:
        checks, value, name, label = self.checks, source.value, source.expression, source.label
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and source.is_argument):
            with untraced():  # or an array would become a constant of the program
                tensor = as_argument(value)
            return self.inputs.admit(source, tensor)
        checks.require(f"type({name}) is {checks.constant(type(value))}", label)
        if isinstance(value, np.ndarray):
            checks.require(f"same_array({name}, {checks.constant(value.copy())})", label)
        elif isinstance(value, (set, bytearray)):
            checks.require(f"same_items({name}, {checks.constant(list(value))})", label)
        elif isinstance(value, slice):
            ends = f"({name}.start, {name}.stop, {name}.step)"
            return slice(*self.admit((value.start, value.stop, value.step), ends, label))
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
        elif isinstance(function, _WINDOWS):
            for inner in gc.get_referents(function):
                if isinstance(inner, CONTAINERS):
                    self.admit(inner, self.checks.constant(inner), label)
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


def _is_constant_tuple(value: Any) -> bool:
    return type(value) is tuple and all(type(x) in PLAIN or _is_constant_tuple(x) for x in value)


def _short(key: Any) -> str:
    return repr(key) if type(key) in PLAIN else type(key).__name__
