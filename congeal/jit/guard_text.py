"""A program's guards in the user's own names."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from congeal.jit.staging.checks import PLAIN
from congeal.jit.staging.values import UNBOUND
from congeal.jit.tracing import Trace

# A string is matched first, so that what looks like a variable inside it is left alone.
_VARIABLE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?<![\w.])[acv]\d+\b""")
_ALWAYS_TRUE = re.compile(r"(\w+) is \1")
_INTERNALS = {"._data.": ".", "._stop_gradient": ".stop_gradient", "._root()": ""}


class GuardText:
    """Keeps no object alive that the guards themselves do not."""

    def __init__(self, trace: Trace, parameters: Iterable[str]) -> None:
        checks = trace.guards.checks
        self._misses, self._constants = checks.misses, checks.namespace
        self._labels = {x.expression: x.label for x in trace.guards.outside.values()}
        self._labels |= {f"a{at}": name for at, name in enumerate(parameters)}
        self._fetched = checks.fetched

    def described(self) -> list[tuple[str, str]]:
        """The subject and the condition of each guard."""
        telling = (miss for miss in self._misses if not _ALWAYS_TRUE.fullmatch(miss.condition))
        return list(dict.fromkeys((miss.label, self.readable(miss.condition)) for miss in telling))

    def readable(self, condition: str) -> str:
        """A generated condition, with names and values in place of its variables."""
        for internal, public in _INTERNALS.items():
            condition = condition.replace(internal, public)
        return _VARIABLE.sub(self._name, condition)

    def _name(self, found: re.Match[str]) -> str:
        variable, is_owner = found[0], found.string.startswith((".", "["), found.end())
        if variable in self._labels:
            label = self._labels[variable]
            return f"<{label}>" if variable in self._constants and not is_owner else label
        if variable in self._fetched:
            return self.readable(self._fetched[variable])
        return _brief(self._constants[variable]) if variable in self._constants else variable


def _brief(value: Any) -> str:
    """Calls no `repr` of the user's."""
    if value is UNBOUND:
        return "<not set>"
    if type(value) in PLAIN:
        return reprlib.repr(value)
    if type(value) in (list, tuple):
        items = ", ".join([*map(_brief, value[:4]), *["..."] * (len(value) > 4)])
        return f"[{items}]" if type(value) is list else f"({items})"
    if isinstance(value, (np.dtype, np.generic, range)):
        return str(value)
    if isinstance(value, CodeType):
        return f"<code at line {value.co_firstlineno}>"
    is_named = isinstance(value, (type, ModuleType)) or type(value).__name__.endswith(
        ("function", "method")
    )
    return getattr(value, "__name__", "?") if is_named else f"<{type(value).__name__}>"
