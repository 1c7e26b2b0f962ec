"""The DataLoader, which turns a dataset into batches of tensors."""

from __future__ import annotations

import copy
import itertools
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from congeal.io.collation import default_collate_fn, with_tensors
from congeal.io.datasets import IterableDataset, TensorDataset
from congeal.io.samplers import BatchSampler, in_batches, positive
from congeal.io.workers import Exhausted, Workers
from congeal.runtime.modes import at_once, in_static_mode, refuse_in_trace
from congeal.runtime.places import as_place
from congeal.runtime.random import generator_key


class _Reader:
    """Makes the batch for a task: positions in a dataset, or None for the next one of a stream."""

    def __init__(self, dataset: Any, collate: Any, batch_size: int | None, drop_last: bool) -> None:
        self.dataset, self.collate = dataset, collate
        self.batch_size, self.drop_last = batch_size, drop_last

    def rewind(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self.stream = iter(self.dataset)
            if self.batch_size is not None:
                self.stream = in_batches(self.stream, self.batch_size, self.drop_last)

    def read(self, task: Any) -> Any:
        if task is None:
            samples = next(self.stream, Exhausted)
        elif self.batch_size is None:
            samples = self.dataset[task]
        elif self._holds_arrays() and self.collate is default_collate_fn:
            return self.dataset[np.asarray(task)]  # one gather in place of a row at a time
        else:
            samples = [self.dataset[position] for position in task]
        return samples if samples is Exhausted or self.collate is None else self.collate(samples)

    def _holds_arrays(self) -> bool:
        return type(self.dataset) is TensorDataset and all(
            hasattr(column, "shape") for column in self.dataset.tensors
        )


class DataLoader:
    """Batches of tensors from a dataset; each `for` loop over it is one pass.

    Args:
        batch_sampler: gives the positions of each batch, in place of `batch_size`, `shuffle` and
            `drop_last`.
        batch_size: None hands on each sample as it is.
        shuffle: a new order for each pass, which `seed` makes repeatable.
        collate_fn: makes a batch of a list of samples. Arrays in its result become tensors.
        num_workers: processes that each keep `prefetch_factor` batches ready. The order is the
            same with any number, and an exception in one is raised where its batch is due.
        timeout: seconds to wait for a worker's batch; 0 waits for ever.
        worker_init_fn: called in each worker with its number, after its generators are seeded.
        persistent_workers: keep the processes from one pass to the next.
        use_buffer_reader, reader_buffer_size, use_shared_memory: choose among Paddle's ways to
            move batches. congeal has one way, and the batches are the same.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Any = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if feed_list is not None or not return_list:
            raise NotImplementedError("`feed_list` and `return_list=False` are for static mode")
        listed = places if isinstance(places, (list, tuple)) else [places]
        if len(set(map(as_place, listed))) > 1:
            raise NotImplementedError("a DataLoader puts its batches in one place")
        self._place = listed[0] if listed else None
        if num_workers < 0 or timeout < 0:
            raise ValueError("`num_workers` and `timeout` must not be negative")
        if batch_size is not None:
            batch_size, collate_fn = (
                positive("batch_size", batch_size),
                collate_fn or default_collate_fn,
            )
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("`batch_sampler` replaces `batch_size`, `shuffle` and `drop_last`")
        if isinstance(dataset, IterableDataset):
            if shuffle or batch_sampler is not None:
                raise ValueError("an IterableDataset has no positions to shuffle or sample")
        elif batch_sampler is None:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size or 1, drop_last)
        self.dataset, self.batch_sampler, self.num_workers = dataset, batch_sampler, num_workers
        self.prefetch_factor = positive("prefetch_factor", prefetch_factor)
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self._reader = _Reader(dataset, collate_fn, batch_size, drop_last)
        self._keeps_workers, self._passes = persistent_workers, 0
        self._idle: list[Workers] = []
        weakref.finalize(self, _close_all, self._idle)

    def __len__(self) -> int:
        if self.batch_sampler is None:
            raise TypeError("the number of batches in an IterableDataset is not known")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if in_static_mode():
            return _each_at_once(at_once(iter)(self))
        refuse_in_trace("reading a DataLoader")
        tasks: Iterator[Any] = itertools.repeat(None)
        if self.batch_sampler is not None:
            tasks = iter(self.batch_sampler)
            if self._reader.batch_size is None:
                tasks = itertools.chain.from_iterable(tasks)
        return self._from_workers(tasks) if self.num_workers else self._from_here(tasks)

    __call__ = __iter__

    def _from_here(self, tasks: Iterator[Any]) -> Iterator[Any]:
        reader = copy.copy(self._reader)  # two passes may be under way
        reader.rewind()
        for task in tasks:
            if (batch := reader.read(task)) is Exhausted:
                return
            yield with_tensors(batch, self._place)

    def _from_workers(self, tasks: Iterator[Any]) -> Iterator[Any]:
        self._passes += 1
        # Reading the key draws nothing, so the model's random numbers do not depend on workers.
        seed = zlib.crc32(generator_key.numpy().tobytes(), self._passes) // 2
        workers = self._idle.pop() if self._idle else None
        workers = workers or Workers(self._reader, self.num_workers, self.worker_init_fn)
        try:
            for batch in workers.run(tasks, seed, self.prefetch_factor, self.timeout):
                yield with_tensors(batch, self._place)
            if self._keeps_workers:
                self._idle.append(workers)
        finally:
            if workers not in self._idle:
                workers.close()


def _each_at_once(batches: Iterator[Any]) -> Iterator[Any]:
    """Batches of real tensors, to be fed to a static program."""
    advance = at_once(next)
    while (batch := advance(batches, Exhausted)) is not Exhausted:
        yield batch


def _close_all(idle: list[Workers]) -> None:
    for workers in idle:
        workers.close()
