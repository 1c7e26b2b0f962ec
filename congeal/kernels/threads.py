"""How many threads congeal may use, and work for them that Python hands out."""

from __future__ import annotations

import ctypes
import operator
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

MAX_THREADS = 256
BYTES_PER_SECOND = 2e9  # roughly, for one thread that reads, sums or reorders data

_MOST_HELPERS = 7
_SECONDS_PER_HELPER = 0.002
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def _default_count() -> int:
    text = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if text.isdecimal() and int(text) > 0:
        return int(text)
    return usable_cpus()


def usable_cpus() -> int:
    """The number of CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


# Machine code reads this at each launch, so a change needs no recompile.
thread_count = ctypes.c_int64(min(_default_count(), MAX_THREADS))


# Held by whoever compiles or packs. A fork waits for it, so that the child never finds it taken.
compile_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compile_lock.acquire,
        after_in_parent=compile_lock.release,
        after_in_child=compile_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


def get_num_threads() -> int:
    """The number of threads that a compiled program may use."""
    return thread_count.value


def set_num_threads(count: int) -> None:
    """Let compiled programs use `count` threads. Their results do not depend on it."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    thread_count.value = operator.index(count)


def map_on_threads(
    function: Callable[[_Item], _Result], seconds: Mapping[_Item, float]
) -> dict[_Item, _Result]:
    """Apply a function that releases the GIL to each item, given a guess at how long each takes.

    A call that raises is repeated on this thread, so the error is that of the first such item.
    """
    waiting, results = sorted(seconds, key=seconds.__getitem__), {}
    worthwhile = int(sum(seconds.values()) / _SECONDS_PER_HELPER)
    count = min(get_num_threads() - 1, len(waiting) - 1, worthwhile, _MOST_HELPERS)

    def work() -> None:
        with suppress(Exception):  # such as that nothing is waiting
            while True:
                item = waiting.pop()
                results[item] = function(item)

    helpers = []
    try:
        with suppress(RuntimeError):  # no thread can be started
            for _ in range(count):
                (helper := threading.Thread(target=work, name="congeal")).start()
                helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    return {item: results[item] if item in results else function(item) for item in seconds}
