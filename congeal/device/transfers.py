"""Copies of rows between pinned memory and a GPU, which the host does not wait for."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from congeal.runtime import dtypes, gpu, tape
from congeal.runtime.interchange import shared_memory
from congeal.runtime.modes import refuse_in_trace
from congeal.runtime.places import CUDAPinnedPlace, CUDAPlace
from congeal.runtime.tensor import Tensor, versions

# For each copy that may be under way: its end, and the arrays that must last until then.
_under_way: list[tuple[Any, list[Any]]] = []
_lock = threading.Lock()


def _check_place(name: str, x: Tensor, kind: type) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"`{name}` must be a Tensor, not {type(x).__name__}")
    if not isinstance(x.place, kind):
        wanted = "on a GPU" if kind is CUDAPlace else "pinned, as by `.pin_memory()`,"
        raise ValueError(f"`{name}` must be {wanted} but it is on {x.place.name}")
    if not x.ndim or not x.is_contiguous():
        raise ValueError(f"`{name}` must be contiguous, with at least one axis")


def _check_rows(name: str, x: Tensor, src: Tensor) -> None:
    if (x.dtype, x.shape[1:]) != (src.dtype, src.shape[1:]):
        raise ValueError(
            f"the rows of `{name}` are {x.dtype}{x.shape[1:]}, "
            f"and those of `src` {src.dtype}{src.shape[1:]}"
        )


def _check_room(name: str, x: Tensor, needed: int) -> None:
    if needed > len(x):
        raise ValueError(f"`{name}` has {len(x)} rows, but {needed} are needed")


def _integers(name: str, x: Tensor) -> np.ndarray:
    if not isinstance(x, Tensor) or x.dtype not in dtypes.INTEGERS or x.ndim != 1:
        raise TypeError(f"`{name}` must be a 1-D tensor of integers")
    return x.numpy()


def _ranges(offset: Tensor, count: Tensor, name: str, x: Tensor) -> list[tuple[int, int]]:
    starts, lengths = _integers("offset", offset).tolist(), _integers("count", count).tolist()
    if len(starts) != len(lengths):
        raise ValueError(f"there are {len(starts)} offsets and {len(lengths)} counts")
    for start, length in zip(starts, lengths, strict=True):
        if min(start, length) < 0 or start + length > len(x):
            raise IndexError(
                f"the rows {start} to {start + length} are outside `{name}`, which has {len(x)}"
            )
    return list(zip(starts, lengths, strict=True))


def _written(x: Tensor) -> Any:
    """The memory of `x`, which is about to change."""
    if not x.stop_gradient and not x.is_leaf:
        raise ValueError("`dst` is part of a gradient's graph, which this copy would not follow")
    array, root = shared_memory(x), x._root()
    root._version = next(versions)
    tape.break_seal(root)
    return array


def _copy(device: int, target: Any, copies: Iterable[tuple[int, Any, int, int]]) -> None:
    """Each copy is the first row in `target`, a source, its first row, and a count."""
    row, held = math.prod(target.shape[1:]) * target.dtype.itemsize, [target]
    with gpu.on_device(device):
        for at, source, start, length in copies:
            to, origin = gpu.address_of(target) + at * row, gpu.address_of(source) + start * row
            gpu.copy_bytes(to, origin, length * row)
            held.append(source)
        end = gpu.new_event()
        end.record(gpu.current_stream())
    with _lock:
        _under_way[:] = [*(copy for copy in _under_way if not copy[0].done), (end, held)]


def async_read(
    src: Tensor, dst: Tensor, index: Tensor, buffer: Tensor, offset: Tensor, count: Tensor
) -> None:
    """Copy rows of the pinned `src` to the front of the GPU tensor `dst`, on the current stream.

    First come the ranges `offset[i] : offset[i] + count[i]`, and then the rows `index`, which are
    gathered in the pinned `buffer`. Leave `src` unchanged until the stream has done the copy.
    """
    refuse_in_trace("`async_read`")
    _check_place("src", src, CUDAPinnedPlace)
    _check_place("dst", dst, CUDAPlace)
    _check_place("buffer", buffer, CUDAPinnedPlace)
    _check_rows("dst", dst, src)
    _check_rows("buffer", buffer, src)
    ranges, rows = _ranges(offset, count, "src", src), _integers("index", index)
    if (outside := rows[(rows < 0) | (rows >= len(src))]).size:
        raise IndexError(f"the row {outside[0]} is outside `src`, which has {len(src)}")
    *starts, total = np.cumsum([0, *(length for _, length in ranges)]).tolist()
    _check_room("dst", dst, total + len(rows))
    _check_room("buffer", buffer, len(rows))
    if buffer._root() is src._root():
        raise ValueError("`buffer` must not share the memory of `src`")
    source, target, staged = shared_memory(src), _written(dst), _written(buffer)
    copies = [(at, source, *span) for at, span in zip(starts, ranges, strict=True)]
    if len(rows):
        for end, held in list(_under_way):  # an earlier copy may still be reading the buffer
            if any(isinstance(x, np.ndarray) and np.may_share_memory(x, staged) for x in held):
                end.synchronize()
        staged[: len(rows)] = source[rows]
        copies.append((total, staged, 0, len(rows)))
    _copy(gpu.device_of(target), target, copies)


def async_write(src: Tensor, dst: Tensor, offset: Tensor, count: Tensor) -> None:
    """Copy the first rows of the GPU tensor `src` into the pinned `dst`, on the current stream.

    They fill the ranges `offset[i] : offset[i] + count[i]` in turn. Wait for the stream before
    reading `dst`.
    """
    refuse_in_trace("`async_write`")
    _check_place("src", src, CUDAPlace)
    _check_place("dst", dst, CUDAPinnedPlace)
    _check_rows("dst", dst, src)
    ranges = _ranges(offset, count, "dst", dst)
    *starts, total = np.cumsum([0, *(length for _, length in ranges)]).tolist()
    _check_room("src", src, total)
    source = src._read()
    source = source if source.flags.c_contiguous else gpu.copy(source)
    copies = [(at, source, start, n) for start, (at, n) in zip(starts, ranges, strict=True)]
    _copy(gpu.device_of(source), _written(dst), copies)
