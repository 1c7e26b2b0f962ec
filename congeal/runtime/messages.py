"""Text and exceptions with holes that a running program fills."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from congeal.runtime.tensor import from_program


class Field(NamedTuple):
    """A hole for one of an op's values, formatted as an f-string would format it."""

    position: int
    is_number: bool = True  # a Python number, not a tensor
    conversion: str = ""  # "", "s" or "r"
    spec: str = ""
    stop_gradient: bool = True  # a tensor's text shows this

    def value(self, arrays: Sequence[Any]) -> Any:
        if self.is_number:
            return arrays[self.position].item()
        tensor = from_program(arrays[self.position].copy())
        tensor._stop_gradient = self.stop_gradient
        return tensor

    def render(self, arrays: Sequence[Any]) -> str:
        value = self.value(arrays)
        return format(
            {"s": str, "r": repr}[self.conversion](value) if self.conversion else value, self.spec
        )


@dataclass(frozen=True)
class Template:
    """Literal text and holes."""

    parts: tuple[str | Field, ...]

    def render(self, arrays: Sequence[Any]) -> str:
        return "".join(p if isinstance(p, str) else p.render(arrays) for p in self.parts)


@dataclass(frozen=True)
class Failure:
    """An exception to raise. An argument is a Template, a Field, or a plain constant."""

    type: type[BaseException]
    args: tuple[Any, ...]

    def build(self, arrays: Sequence[Any]) -> BaseException:
        # `args` are what the constructor left, which need not be what it takes.
        error = self.type.__new__(self.type)
        error.args = tuple(_fill(arg, arrays) for arg in self.args)
        return error


def _fill(arg: Any, arrays: Sequence[Any]) -> Any:
    if isinstance(arg, Template):
        return arg.render(arrays)
    return arg.value(arrays) if isinstance(arg, Field) else arg
