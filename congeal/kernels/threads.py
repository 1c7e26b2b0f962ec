"""How many threads congeal may use, and work for them that Python hands out."""

from __future__ import annotations

import ctypes
import math
import operator
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from queue import PriorityQueue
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
    function: Callable[[_Item], _Result],
    seconds: Mapping[_Item, float] | Iterable[tuple[_Item, float]],
) -> dict[_Item, _Result]:
    """Apply a function that releases the GIL to each item, given a guess at how long each takes.

    Helpers begin on the first items while an iterator is still making the others.
    A call that raises is repeated on this thread, so the error is that of the first such item.
    """
    items: list[_Item] = []
    results: dict[_Item, _Result] = {}
    waiting: PriorityQueue[tuple[float, int]] = PriorityQueue()  # the longest goes first
    helpers: list[threading.Thread] = []

    def work() -> None:
        with suppress(Exception):
            while (number := waiting.get()[1]) >= 0:
                results[items[number]] = function(items[number])

    def stop(priority: float) -> None:
        for _ in range(len(helpers) + 1):
            waiting.put((priority, -1))

    total, most, pairs = 0.0, min(get_num_threads() - 1, _MOST_HELPERS), seconds
    if isinstance(pairs, Mapping):
        most, pairs = min(most, len(pairs) - 1), sorted(pairs.items(), key=lambda pair: -pair[1])
    try:
        for item, time in pairs:
            items.append(item)
            waiting.put((-time, len(items) - 1))
            total += time
            if len(helpers) < min(most, int(total / _SECONDS_PER_HELPER)):
                with suppress(RuntimeError):  # no thread can be started
                    (helper := threading.Thread(target=work, name="congeal")).start()
                    helpers.append(helper)
        stop(math.inf)
        work()
    except BaseException:
        stop(-math.inf)
        raise
    finally:
        for helper in helpers:
            helper.join()
    order = seconds if isinstance(seconds, Mapping) else items
    return {item: results[item] if item in results else function(item) for item in order}
