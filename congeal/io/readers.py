"""Readers: functions that start a new pass over some samples each time they are called."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from congeal.io.samplers import in_batches, positive


def batch(
    reader: Callable[[], Iterable[Any]], batch_size: int, drop_last: bool = False
) -> Callable[[], Iterator[list[Any]]]:
    """A reader of lists of `batch_size` samples. The last may be shorter, unless `drop_last`."""
    if not callable(reader):
        raise TypeError(f"a reader is a function that yields samples, not {type(reader).__name__}")
    size = positive("batch_size", batch_size)

    def batches() -> Iterator[list[Any]]:
        yield from in_batches(reader(), size, drop_last)

    return batches
