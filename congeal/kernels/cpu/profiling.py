"""Sends every call of a compiled program to its timed variant, for as long as someone listens."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from congeal.kernels.cpu.support import support
from congeal.runtime.ir import Program

if TYPE_CHECKING:
    from congeal.kernels.cpu.timing import TimedProgram, Timing

Listener: TypeAlias = "Callable[[TimedProgram, Timing], None]"

_lock = threading.RLock()
_listeners: list[Listener] = []
_variants: dict[Program, TimedProgram] = {}


def add_listener(listener: Listener) -> None:
    """Tell `listener` of each call that ends, in any thread."""
    with _lock:
        support().divert(True)
        _listeners.append(listener)


def remove_listener(listener: Listener) -> None:
    """After the last one, calls take their usual way and the variants are dropped."""
    with _lock:
        _listeners.remove(listener)
        if not _listeners:
            support().divert(False)
            _variants.clear()


def run_timed(program: Program, entry: int, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """What a diverted call does."""
    from congeal.kernels.cpu.timing import TimedProgram

    with _lock:
        variant, listeners = _variants.get(program) or TimedProgram(program), list(_listeners)
        if listeners:
            _variants[program] = variant
    timings: list[Timing] = []
    try:
        return variant.run(entry, arrays, timings)
    finally:
        for timing in timings:
            for listener in listeners:
                listener(variant, timing)
