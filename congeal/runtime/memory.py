"""Arrays that start on a cache line, so that no vector load from them straddles two."""

from __future__ import annotations

import numpy as np

_LINE = 64
_WORTH_ALIGNING = 4096  # bytes


class Allocation(np.ndarray):
    """The bytes behind an aligned array. Other views refer to that array, and not to this."""


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A row-major copy."""
    if array.nbytes < _WORTH_ALIGNING:
        return np.array(array, order="C")
    space = Allocation(array.nbytes + _LINE, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, space, -space.ctypes.data % _LINE)
    np.copyto(copy, array)
    return copy
