"""From a list of samples to one batch of tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from congeal.runtime.creation import to_tensor
from congeal.runtime.placement import moved
from congeal.runtime.places import as_place
from congeal.runtime.tensor import Tensor


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack the samples field by field. Strings stay in a list, and a tuple becomes a list."""
    first = batch[0]
    if isinstance(first, (str, bytes)):
        return list(batch)
    if isinstance(first, (Tensor, np.ndarray, np.generic, int, float)):
        arrays = [np.asarray(sample) for sample in batch]
        if len(shapes := sorted({array.shape for array in arrays})) > 1:
            raise ValueError(
                f"cannot stack samples of the shapes {list(shapes[0])} and {list(shapes[-1])}; "
                "give the DataLoader a `collate_fn` that pads them"
            )
        return np.stack(arrays)
    if isinstance(first, Mapping):
        if any(sample.keys() != first.keys() for sample in batch):
            raise ValueError("the samples of a batch have different keys")
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if any(len(sample) != len(first) for sample in batch):
            raise ValueError("the samples of a batch have different numbers of fields")
        return [default_collate_fn(field) for field in zip(*batch, strict=True)]
    raise TypeError(
        f"cannot stack {type(first).__name__} samples; give the DataLoader a `collate_fn`"
    )


def with_tensors(batch: Any, place: Any = None) -> Any:
    """The batch with tensors in place of its arrays of numbers, and all on `place` if given."""
    if isinstance(batch, np.ndarray) and batch.dtype.kind not in "OSU":
        return to_tensor(batch, place=place)
    if isinstance(batch, Tensor) and place is not None:
        return moved(batch, as_place(place), blocking=True)
    if isinstance(batch, Mapping):
        return {key: with_tensors(field, place) for key, field in batch.items()}
    if isinstance(batch, (list, tuple)):
        return [with_tensors(field, place) for field in batch]
    return batch
