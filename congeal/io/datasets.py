"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from congeal.io.samplers import draw_generator


class Dataset:
    """Samples by position. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define `__getitem__`")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define `__len__`")

    def __class_getitem__(cls, sample_type: Any) -> type:
        return cls


class IterableDataset(Dataset):
    """A stream of samples. A subclass defines `__iter__`.

    Each worker of a DataLoader reads the whole stream; `get_worker_info` lets it pick its share.
    """

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define `__iter__`")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is a stream, whose length is not known")


class TensorDataset(Dataset):
    """Tensors or arrays of equal length. A sample is a tuple of one row from each."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) != 1:
            raise ValueError(f"a TensorDataset needs tensors of one length, not {lengths}")
        self.tensors = tensors

    def __getitem__(self, idx: Any) -> tuple[Any, ...]:
        return tuple(tensor[idx] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Any:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset):
    """Several datasets, one after the other."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self._starts = [0, *itertools.accumulate(map(len, self.datasets))]

    def __getitem__(self, idx: int) -> Any:
        position = range(len(self))[idx]
        part = bisect.bisect(self._starts, position) - 1
        return self.datasets[part][position - self._starts[part]]

    def __len__(self) -> int:
        return self._starts[-1]


def random_split(dataset: Any, lengths: Sequence[float], generator: Any = None) -> list[Subset]:
    """Deal the samples at random into parts, given by their lengths or by shares that sum to 1."""
    if generator is not None:
        raise NotImplementedError("`generator`: call `seed` to make the split repeatable")
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [int(share * len(dataset)) for share in lengths]
        for position in range(len(dataset) - sum(counts)):
            counts[position % len(counts)] += 1
    if sum(counts) != len(dataset) or min(lengths) < 0:
        raise ValueError(f"cannot split {len(dataset)} samples into parts of {list(lengths)}")
    order = iter(draw_generator().permutation(len(dataset)).tolist())
    return [Subset(dataset, list(itertools.islice(order, count))) for count in counts]
