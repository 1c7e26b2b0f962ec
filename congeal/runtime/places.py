"""Where tensors live."""

from __future__ import annotations

import functools
import operator
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from congeal.runtime import gpu
from congeal.runtime.errors import StagingError
from congeal.runtime.modes import in_static_mode
from congeal.runtime.state import state, structure_changed, untraced


@dataclass(frozen=True, repr=False)
class Place:
    """Somewhere that a tensor can be."""

    @property
    def name(self) -> str:
        """The string that stands for it."""
        raise NotImplementedError

    def is_cpu_place(self) -> bool:
        """Whether it is ordinary main memory."""
        return isinstance(self, CPUPlace)

    def is_gpu_place(self) -> bool:
        """Whether it is a GPU."""
        return isinstance(self, CUDAPlace)

    def is_cuda_pinned_place(self) -> bool:
        """Whether it is pinned main memory."""
        return isinstance(self, CUDAPinnedPlace)

    def __repr__(self) -> str:
        return f"Place({self.name})"


@dataclass(frozen=True, repr=False)
class CPUPlace(Place):
    """Main memory."""

    @property
    def name(self) -> str:
        return "cpu"


@dataclass(frozen=True, repr=False)
class CUDAPlace(Place):
    """An NVIDIA GPU. Naming one that cannot be used is an error that says why."""

    index: int

    def __post_init__(self) -> None:
        gpu.start(operator.index(self.index))

    @property
    def name(self) -> str:
        return f"gpu:{self.index}"

    def get_device_id(self) -> int:
        """The number of the GPU."""
        return self.index


@dataclass(frozen=True, repr=False)
class CUDAPinnedPlace(Place):
    """Main memory that a GPU can copy to and from by itself. The CPU computes on it."""

    def __post_init__(self) -> None:
        gpu.start(0)

    @property
    def name(self) -> str:
        return "gpu_pinned"


CPU = CPUPlace()
gpu_place = functools.cache(CUDAPlace)
_current: Place = CPU


def as_place(place: Any) -> Place:
    """The place named by None (the current one), a string or a place."""
    if place is None:
        return _current
    if isinstance(place, Place):
        return CPU if isinstance(place, CPUPlace) else place
    if isinstance(place, str):
        if place in ("cpu", "gpu_pinned"):
            return CPU if place == "cpu" else CUDAPinnedPlace()
        if match := re.fullmatch(r"(?:gpu|cuda)(?::(\d+))?", place):
            return gpu_place(int(match[1] or 0))
    raise ValueError(f"{place!r} is not a place; use 'cpu', 'gpu', 'gpu:1' or a Place")


def as_gpu(device: Any) -> CUDAPlace:
    """The GPU named by a number, a string, a place, or None: the current one, or else the first."""
    if device is None:
        return _current if isinstance(_current, CUDAPlace) else gpu_place(0)
    place = gpu_place(device) if isinstance(device, int) else as_place(device)
    if not isinstance(place, CUDAPlace):
        raise ValueError(f"{device!r} is not a GPU")
    return place


def set_device(device: Any) -> Place:
    """Choose the device on which new tensors are made, for all threads."""
    global _current
    place = as_place(device)
    if isinstance(place, CUDAPinnedPlace):
        raise ValueError("pinned memory is no device; use `.pin_memory()` on a tensor")
    if place != _current:
        if state.tracer is not None and not in_static_mode():
            raise StagingError("a compiled function changes the device", "do it before the call")
        _current = place
        structure_changed()
    return place


def _leave_the_gpu() -> None:
    global _current
    _current = CPU


if hasattr(os, "register_at_fork"):  # a forked process, such as a loader's worker, has no CUDA
    os.register_at_fork(after_in_child=_leave_the_gpu)


def get_device() -> str:
    """The name of the device on which new tensors are made."""
    return _current.name


@contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Run a block in dynamic mode on `place`."""
    before = _current
    set_device(place)
    try:
        with untraced() if in_static_mode() else nullcontext():
            yield
    finally:
        if place is not None:
            set_device(before)


def is_compiled_with_cuda() -> bool:
    """Whether tensors can live on an NVIDIA GPU: CuPy, a driver and a device are all there."""
    return gpu.device_count() > 0


def in_dynamic_mode() -> bool:
    """Whether operations run as Python reaches them, as they also seem to inside `to_static`."""
    return not in_static_mode()


def disable_static(place: Any = None) -> None:
    """Run in dynamic mode on `place`."""
    set_device(place)
    if in_static_mode():
        state.tracer = None
