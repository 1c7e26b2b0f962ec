"""Arrays of NaN that take next to no memory, for parameters whose values are elsewhere."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import gpu
from congeal.runtime.placement import array_on, device_of

_MAP_FIXED = 0x10  # on Linux and macOS
_MOST_MAPPINGS = 256


def nans_like(arrays: Sequence[Any]) -> list[Any]:
    """Read-only arrays of the same types and devices.

    In main memory they are dense, since native code would expand a broadcast one in every call.
    """
    if os.name != "posix" or any(map(gpu.is_array, arrays)):
        ones = [array_on(np.full((), np.nan, x.dtype), device_of(x)) for x in arrays]
        return [np.broadcast_to(one, x.shape) for one, x in zip(ones, arrays, strict=True)]
    space = _set_bits(max((x.nbytes for x in arrays), default=0))
    return [np.ndarray(x.shape, x.dtype, space) for x in arrays]


def _set_bits(size: int) -> mmap.mmap:
    """Memory in which every float is NaN: a few pages of set bits, mapped again and again."""
    piece = (size // (_MOST_MAPPINGS * mmap.PAGESIZE) + 1) * mmap.PAGESIZE
    space = mmap.mmap(-1, (size // piece + 1) * piece, access=mmap.ACCESS_READ)
    start, number, word = np.frombuffer(space, np.uint8).ctypes.data, ctypes.c_int, ctypes.c_size_t
    signature = ctypes.CFUNCTYPE(word, word, word, number, number, number, word, use_errno=True)
    map_at = signature(("mmap", ctypes.CDLL(None)))
    with tempfile.TemporaryFile() as file:
        file.write(b"\xff" * piece)
        file.flush()
        settings = mmap.PROT_READ, mmap.MAP_PRIVATE | _MAP_FIXED, file.fileno(), 0
        for address in range(start, start + len(space), piece):
            if map_at(address, piece, *settings) != address:
                raise OSError(ctypes.get_errno(), "no memory could be mapped for the parameters")
    return space
