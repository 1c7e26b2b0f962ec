"""The order in which samples are read, and their grouping into batches."""

from __future__ import annotations

import itertools
import math
import operator
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from congeal.runtime import dtypes
from congeal.runtime.random import draw_uniform


def draw_generator() -> np.random.Generator:
    """A NumPy generator that is seeded by one draw of congeal's, so `seed` decides its numbers."""
    return np.random.default_rng(draw_uniform([2], dtypes.float64).numpy().view(np.uint32))


def positive(name: str, value: Any) -> int:
    """`value`, which must be an int above zero."""
    if operator.index(value) <= 0:
        raise ValueError(f"`{name}` must be positive, but is {value}")
    return operator.index(value)


def in_batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Lists of `size` items, and then the rest unless `drop_last`."""
    stream = iter(items)
    while len(batch := list(itertools.islice(stream, size))) >= (size if drop_last else 1):
        yield batch


class Sampler:
    """Positions in `data_source`. A subclass defines `__iter__`."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define `__iter__`")

    def __len__(self) -> int:
        return len(self.data_source)


class SequenceSampler(Sampler):
    """Every position, in order."""

    def __init__(self, data_source: Any) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(Sampler):
    """Positions in a new order on each pass, which `seed` makes repeatable.

    `generator`, an iterator of positions, takes the place of the random numbers.
    """

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        self.replacement, self.generator = replacement, generator
        self._count = None if num_samples is None else positive("num_samples", num_samples)
        if not replacement and len(self) > len(data_source):
            raise ValueError(f"cannot draw {len(self)} of {len(data_source)} without replacement")

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self.generator, len(self))
        drawn = draw_generator().choice(len(self.data_source), len(self), self.replacement)
        return iter(drawn.tolist())

    def __len__(self) -> int:
        return self._count or len(self.data_source)


class WeightedRandomSampler(Sampler):
    """`num_samples` positions, each with a chance in proportion to its weight."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        self.weights = np.array(weights, np.float64)
        self.num_samples, self.replacement = positive("num_samples", num_samples), replacement
        if (
            self.weights.ndim != 1
            or not np.isfinite(self.weights).all()
            or (self.weights < 0).any()
        ):
            raise ValueError("`weights` must be a vector of finite numbers that are not negative")
        if np.count_nonzero(self.weights) < (1 if replacement else num_samples):
            raise ValueError(f"too few weights are positive to draw {num_samples} samples")

    def __iter__(self) -> Iterator[int]:
        chances = self.weights / self.weights.sum()
        drawn = draw_generator().choice(len(chances), len(self), self.replacement, chances)
        return iter(drawn.tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler):
    """Lists of `batch_size` positions, from either a `dataset` or a `sampler`."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None):
            raise ValueError("a BatchSampler takes either `dataset` or `sampler`")
        if sampler is not None and shuffle:
            raise ValueError("`sampler` decides the order, so `shuffle` cannot be used with it")
        if sampler is None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        self.sampler, self.shuffle, self.drop_last = sampler, shuffle, drop_last
        self.batch_size = positive("batch_size", batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return self._batches_in(len(self.sampler))

    def _batches_in(self, count: int) -> int:
        return count // self.batch_size if self.drop_last else math.ceil(count / self.batch_size)


class DistributedBatchSampler(BatchSampler):
    """The batches of one of `num_replicas` processes, which all get equally many samples.

    The first samples are repeated to make that so. Shuffling depends only on `epoch`, which counts
    the passes, so that the processes agree. By default the launcher says who this process is.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, None, shuffle, batch_size, drop_last)
        if num_replicas is None:
            num_replicas = from_launcher("SIZE", 1)
        self.nranks = positive("num_replicas", num_replicas)
        self.local_rank = from_launcher("RANK", 0) if rank is None else rank
        if not 0 <= self.local_rank < self.nranks:
            raise ValueError(f"there is no rank {self.local_rank} among {self.nranks} processes")
        self.dataset, self.epoch = dataset, 0
        self.num_samples = math.ceil(len(dataset) / self.nranks)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.num_samples * self.nranks)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        for together in in_batches(order.tolist(), self.batch_size * self.nranks, self.drop_last):
            share = len(together) // self.nranks
            yield together[self.local_rank * share :][:share]

    def __len__(self) -> int:
        return self._batches_in(self.num_samples)


def from_launcher(what: str, default: int) -> int:
    """The rank or the number of processes, as Open MPI, MPICH or `srun` announces it."""
    names = [f"OMPI_COMM_WORLD_{what}", f"PMI_{what}"]
    if "SLURM_STEP_NUM_TASKS" in os.environ:  # a batch script has a SLURM_PROCID too
        names.append("SLURM_PROCID" if what == "RANK" else "SLURM_STEP_NUM_TASKS")
    return int(next((os.environ[name] for name in names if name in os.environ), default))
