"""Grad mode: whether this thread records operations for a backward pass."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from congeal.runtime.state import grad_mode, state


def is_grad_enabled() -> bool:
    """Whether operations in this thread are recorded for `backward`."""
    return state.grad_enabled


class _Mode:
    """Switches grad mode inside a `with` block, or inside each call of a decorated function."""

    enabled: bool

    def __new__(cls, func: Callable[..., Any] | None = None) -> Any:
        """`func` is given when the class decorates without parentheses."""
        mode = super().__new__(cls)
        return mode if func is None else mode(func)

    def __enter__(self) -> None:
        vars(self).setdefault("_before", []).append(state.grad_enabled)
        state.grad_enabled = self.enabled

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled = vars(self)["_before"].pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise TypeError(f"{type(self).__name__} decorates a function, not {function!r}")
        enabled = self.enabled

        def call(*args: Any, **kwargs: Any) -> Any:
            callee = function if state.tracer is None else state.tracer.callee(function)
            with grad_mode(enabled):
                return callee(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from _resumed_in_mode(call(*args, **kwargs), enabled))

        return functools.wraps(function)(
            generate if inspect.isgeneratorfunction(function) else call
        )


def _resumed_in_mode(
    generator: Generator[Any, Any, Any], enabled: bool
) -> Generator[Any, Any, Any]:
    """The consumer of a generator keeps its own mode between the items."""
    resume: Callable[[Any], Any] = generator.send
    message: Any = None
    while True:
        try:
            with grad_mode(enabled):
                item = resume(message)
        except StopIteration as stop:
            return stop.value
        try:
            resume, message = generator.send, (yield item)
        except BaseException as error:  # closing included
            resume, message = generator.throw, error


class no_grad(_Mode):
    """Record nothing: results have `stop_gradient` set, and parameters may be changed in place.

    It is a context manager, and a decorator with or without parentheses.
    """

    enabled = False


class enable_grad(_Mode):
    """Record operations again, inside `no_grad`. It is a context manager and a decorator."""

    enabled = True


class set_grad_enabled(_Mode):
    """Switch grad mode at once. As a context manager or a decorator, it switches back after."""

    def __new__(cls, mode: bool) -> Any:
        return super().__new__(cls)

    def __init__(self, mode: bool) -> None:
        self.enabled, self._original = bool(mode), state.grad_enabled
        state.grad_enabled = self.enabled

    def __enter__(self) -> None:
        state.grad_enabled = self.enabled

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled = self._original

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        state.grad_enabled = self._original
        return super().__call__(function)
