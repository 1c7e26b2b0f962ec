"""Settings of the interpreter that are relaxed while a program is built, and then put back."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any

_LEAST_FRAMES = 6000
_SHORT_TURN = 1e-4  # seconds


class _Relaxed(ContextDecorator):
    """A setting of the whole process, which stays changed until the last thread has left."""

    def __init__(self, change: Callable[[], Any], restore: Callable[[Any], Any]) -> None:
        self._change, self._restore = change, restore
        self._lock, self._inside, self._original = threading.RLock(), 0, None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._lock, self._inside = threading.RLock(), min(self._inside, 1)
        self.__exit__()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._original = self._change()
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            if self._inside == 1:
                self._restore(self._original)
            self._inside = max(self._inside - 1, 0)


def _raise_recursion_limit() -> int:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _LEAST_FRAMES))
    return limit


def _pause_collector() -> bool:
    was_enabled = gc.isenabled()
    gc.disable()
    return was_enabled


def _shorten_turns() -> float:
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, _SHORT_TURN))
    return interval


# A call of converted code, or a nested region, takes several frames; the user must lose no depth.
room_for_frames = _Relaxed(_raise_recursion_limit, sys.setrecursionlimit)

# Compiling makes many objects and little garbage, so looking for it only takes time.
without_collections = _Relaxed(
    _pause_collector, lambda was_enabled: gc.enable() if was_enabled else None
)

# A thread that drives LLVM needs the GIL often and briefly, while another keeps Python busy.
short_turns = _Relaxed(_shorten_turns, sys.setswitchinterval)
