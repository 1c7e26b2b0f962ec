"""How many threads a compiled program may use."""

from __future__ import annotations

import ctypes
import operator
import os

MAX_THREADS = 256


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


def get_num_threads() -> int:
    """The number of threads that a compiled program may use."""
    return thread_count.value


def set_num_threads(count: int) -> None:
    """Let compiled programs use `count` threads. Their results do not depend on it."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    thread_count.value = operator.index(count)
