"""Arrays that start on a cache line, so that no vector load straddles two, or on a huge page."""

from __future__ import annotations

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np

CACHE_LINE = 64  # bytes
HUGE_PAGE = 2 << 20

_WORTH_ALIGNING = 4096  # bytes
_WORTH_MAPPING = 1 << 18


class Allocation(np.ndarray):
    """The bytes behind an aligned array. Other views refer to that array, and not to this."""


def _aligned_in(space: Allocation, alignment: int, shape: Any, dtype: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, space, -space.ctypes.data % alignment)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A row-major copy."""
    if array.nbytes < _WORTH_ALIGNING:
        return np.array(array, order="C")
    copy = _aligned_in(
        Allocation(array.nbytes + CACHE_LINE, np.uint8), CACHE_LINE, array.shape, array.dtype
    )
    np.copyto(copy, array)
    return copy


def mapped_empty(shape: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """Room for a weight. A large one lies in huge pages, and goes back to the system when freed."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_MAPPING or not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.empty(shape, dtype)
    alignment = HUGE_PAGE if size >= HUGE_PAGE else 1
    try:
        pages = mmap.mmap(-1, size + alignment - 1, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {size} bytes") from None
    space = Allocation(len(pages), np.uint8, pages)
    with suppress(OSError):  # a kernel may be built without them
        pages.madvise(mmap.MADV_HUGEPAGE, -space.ctypes.data % alignment, size)
    return _aligned_in(space, alignment, shape, dtype)
