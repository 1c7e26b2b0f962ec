"""What a trace needs to know of compiled callables, whose `__call__` is generated code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Inlined:
    """A callable that a trace looks through, such as a function that is compiled itself."""

    # A slot, so that each instance can be called through the code of its own latest program.
    __slots__ = ("__call__",)
    __call__: Callable[..., Any]

    def _inlined(self) -> Callable[..., Any]:
        raise NotImplementedError
