"""What is switched on in this thread, and the counter that lets guards skip their slow checks."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from congeal.runtime.tracer import Tracer


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.tracer: Tracer | None = None
        self.grad_enabled = True
        self.host_visits = 0  # how often a running program has printed or called Python
        self.upload: Callable[[Any], Any] | None = None  # while a GPU program calls Python
        # Running NumPy in a context with warnings off costs a twentieth of `np.errstate`.
        self.quiet = contextvars.Context()
        self.quiet.run(np.seterr, all="ignore")


state = _ThreadState()


class _Structure:
    """Counts changes to Layers, optimizers and the types and flags of tensors."""

    epoch = 0


structure = _Structure()


def structure_changed() -> None:
    """Make compiled functions check again the library objects and tensors that they captured."""
    structure.epoch += 1


@contextmanager
def grad_mode(enabled: bool) -> Iterator[None]:
    """Record operations for `backward`, or not, inside the block."""
    before, state.grad_enabled = state.grad_enabled, enabled
    try:
        yield
    finally:
        state.grad_enabled = before


@contextmanager
def untraced() -> Iterator[None]:
    """Run the block eagerly and once, even while tracing: for state that is made on first use."""
    before, state.tracer = state.tracer, None
    try:
        yield
    finally:
        state.tracer = before


def active_tracer() -> Tracer:
    """The tracer of this thread, for code that only makes sense while tracing."""
    if state.tracer is None:
        raise RuntimeError(
            "a value of a traced function was used after its trace ended; "
            "return it from the function instead of keeping it"
        )
    return state.tracer


class Watched:
    """A library object whose methods are not converted, so it reports itself to the guards.

    Setting or deleting an attribute calls `structure_changed`. A subclass must do the same when
    it changes a container that it holds, and call `_watch` in each method that a trace may run.
    """

    def _watch(self) -> None:
        if state.tracer is not None:
            state.tracer.watch(self)

    def __setattr__(self, name: str, value: object) -> None:
        structure_changed()
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        structure_changed()
        object.__delattr__(self, name)
