"""Where tensors live."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class CPUPlace:
    """Main memory."""

    def __repr__(self) -> str:
        return "Place(cpu)"


def as_place(place: Any) -> CPUPlace:
    """The place named by None (the current one), a string or a place."""
    if place is None or place == "cpu" or isinstance(place, CPUPlace):
        return CPUPlace()
    if isinstance(place, str) and place.startswith("gpu"):
        raise NotImplementedError("congeal has no GPU back end yet; use 'cpu'")
    raise ValueError(f"{place!r} is not a place; use 'cpu' or CPUPlace()")


def set_device(device: Any) -> CPUPlace:
    """Choose the device on which new tensors are made."""
    return as_place(device)


def get_device() -> str:
    """The name of the device on which new tensors are made."""
    return "cpu"


@contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Run a block in dynamic mode on `place`."""
    as_place(place)
    yield


def is_compiled_with_cuda() -> bool:
    """Whether tensors can live on an NVIDIA GPU."""
    return False


def in_dynamic_mode() -> bool:
    """Whether operations run as Python reaches them, as they also seem to inside `to_static`."""
    return True


def disable_static(place: Any = None) -> None:
    """Run in dynamic mode on `place`. It is the only mode, but Paddle scripts often ask."""
    set_device(place)
