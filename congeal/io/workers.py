"""Processes that make batches ahead of the training loop."""

from __future__ import annotations

import collections
import os
import pickle
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from congeal.runtime.random import seed


class Exhausted:
    """What a reader gives when its stream has no more batches."""


class WorkerInfo(NamedTuple):
    """Which of `num_workers` processes this is, its seed for this pass, and its dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class _ThisProcess:
    reader: Any = None
    initialize: Any = None
    info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Inside a worker of a DataLoader, which one it is; elsewhere None."""
    return _ThisProcess.info


class Workers:
    """Each has a process and a copy of `reader`, and they take turns, so the order is fixed."""

    def __init__(self, reader: Any, count: int, initialize: Callable[[int], object] | None) -> None:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        # Forking needs no pickling of the dataset, and no `__main__` guard in the user's script.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
        self._pools = [
            ProcessPoolExecutor(1, context, _start, (reader, initialize)) for _ in range(count)
        ]
        self._pids = [pool.submit(os.getpid).result() for pool in self._pools]

    def run(
        self, tasks: Iterator[Any], base_seed: int, ahead: int, timeout: float
    ) -> Iterator[Any]:
        """The batch of each task, with up to `ahead` more under way in each worker."""
        from concurrent.futures import BrokenExecutor, Future

        pending: collections.deque[Any] = collections.deque()
        workers = range(len(self._pools))

        def submit(worker: int, function: Callable[..., Any], *arguments: Any) -> Any:
            try:
                return self._pools[worker].submit(_passing_errors_on, function, *arguments)
            except BrokenExecutor as error:  # to be reported after the batches that came before
                failed: Future[Any] = Future()
                failed.set_exception(error)
                return failed

        def refill(worker: int) -> None:
            if (task := next(tasks, Exhausted)) is not Exhausted:
                pending.append((worker, submit(worker, _read, task)))

        begun = [submit(w, _begin_pass, w, len(workers), base_seed + w) for w in workers]
        for worker in list(workers) * ahead:
            refill(worker)
        for worker in workers:
            self._result(worker, begun[worker], timeout)
        while pending:
            worker, future = pending.popleft()
            if (batch := self._result(worker, future, timeout)) is not Exhausted:
                refill(worker)
                yield batch

    def _result(self, worker: int, future: Any, timeout: float) -> Any:
        from concurrent.futures import BrokenExecutor, wait

        if not wait([future], timeout or None).done:
            os.kill(self._pids[worker], signal.SIGTERM)  # or `close` would wait for it
            raise TimeoutError(f"DataLoader worker {worker} made no batch in {timeout} seconds")
        try:
            return future.result()
        except BrokenExecutor:
            raise RuntimeError(
                f"DataLoader worker {worker} died; try `num_workers=0` to see why"
            ) from None

    def close(self) -> None:
        """End the processes."""
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)


def _start(reader: Any, initialize: Callable[[int], object] | None) -> None:
    import multiprocessing

    def follow_parent(parent: Any) -> None:
        parent.join()
        os._exit(1)

    _ThisProcess.reader, _ThisProcess.initialize = reader, initialize
    _ThisProcess.info = None
    threading.Thread(
        target=follow_parent, args=[multiprocessing.parent_process()], daemon=True
    ).start()


def _begin_pass(worker: int, count: int, own_seed: int) -> None:
    # Copies of one generator would give every worker the same augmentations.
    for reseed in (seed, random.seed, np.random.seed):
        reseed(own_seed)
    is_first = _ThisProcess.info is None
    _ThisProcess.info = WorkerInfo(worker, count, own_seed, _ThisProcess.reader.dataset)
    if is_first and _ThisProcess.initialize is not None:
        _ThisProcess.initialize(worker)
    _ThisProcess.reader.rewind()


def _read(task: Any) -> Any:
    return _ThisProcess.reader.read(task)


def _passing_errors_on(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        try:
            pickle.loads(pickle.dumps(error))
        except Exception:  # it would not arrive, and the worker would seem to have died
            raise RuntimeError(f"{type(error).__name__} in a DataLoader worker: {error}") from error
        raise
