"""The text of one program's guards, and the helpers that this text calls."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from congeal.runtime.creation import as_argument
from congeal.runtime.tensor import Tensor

PLAIN = (type(None), bool, int, float, complex, str, bytes)


@dataclass(eq=False)
class Miss:
    """What a program's entry returns when a guard fails."""

    label: str
    condition: str = ""
    is_repeated: bool = False  # whether the program itself rejects such an input before it starts


class Checks:
    """Lines of Python that run before each call. `stable` ones run only after the epoch moves."""

    def __init__(self) -> None:
        self.lines: list[str | Miss] = []  # statements, and guards
        self.stable: list[str | Miss] = []
        self.misses: list[Miss] = []  # one for each guard, for reports
        self.fetched: dict[str, str] = {}  # the expression behind each variable, for reports
        self.namespace: dict[str, Any] = {
            "Tensor": Tensor,
            "ndarray": np.ndarray,
            **{f.__name__: f for f in (as_argument, fails, same_items, same_array)},
        }
        self._constants: dict[int, str] = {}
        self._serials = itertools.count()

    def constant(self, value: Any) -> str:
        """An expression for this very object."""
        if (
            value is None
            or type(value) in (bool, str)
            or (type(value) is int and abs(value) < 2**63)
        ):
            return repr(value)
        if id(value) not in self._constants:
            self._constants[id(value)] = name = f"c{next(self._serials)}"
            self.namespace[name] = value
        return self._constants[id(value)]

    def fetch(self, expression: str) -> str:
        """A variable that holds the value of `expression`."""
        if expression.isidentifier():
            return expression
        name = f"v{next(self._serials)}"
        self.lines.append(f"{name} = {expression}")
        self.fetched[name] = expression
        return name

    def require(
        self, condition: str, label: str, stable: bool = False, is_repeated: bool = False
    ) -> None:
        """Add a guard; `label` names what it is about."""
        self.misses.append(miss := Miss(label, condition, is_repeated))
        self.constant(miss)
        (self.stable if stable else self.lines).append(miss)

    def equal(self, expression: str, value: Any) -> str:
        """A condition that `expression` has the type and the value of `value`."""
        if value is None or type(value) is bool:
            return f"{expression} is {value}"
        if isinstance(value, (float, np.floating)) and (value == 0 or value != value):
            return f"repr({expression}) == {repr(value)!r}"  # `==` cannot tell these apart
        kind = self.constant(type(value))
        return f"type({expression}) is {kind} and {expression} == {self.constant(value)}"


def is_constant(value: Any) -> bool:
    """Whether `value` is plain, a type, or a tuple of such values."""
    if type(value) is tuple:
        return all(map(is_constant, value))
    return type(value) in PLAIN or isinstance(value, (type, np.dtype))


def fails(query: Callable[[], Any], kind: type[Exception], args: tuple[Any, ...]) -> bool:
    """Whether a call still raises an exception of this type, with these arguments."""
    try:
        query()
    except Exception as error:
        return type(error) is kind and repr(error.args) == repr(args)
    return False


def same_items(items: Collection[Any], expected: Collection[Any]) -> bool:
    """Whether the items are the same objects, or equal plain values of the same types."""
    return len(items) == len(expected) and all(
        a is b
        or (
            type(a) is type(b)
            and not isinstance(a, Tensor)
            and type(a) in (*PLAIN, tuple)
            and a == b
        )
        for a, b in zip(items, expected, strict=True)
    )


def same_array(array: Any, expected: np.ndarray) -> bool:
    """Whether an array still has the same type and bytes."""
    alike = type(array) is type(expected) and (array.dtype, array.shape) == (
        expected.dtype,
        expected.shape,
    )
    return alike and array.tobytes() == expected.tobytes()
