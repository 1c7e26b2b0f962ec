"""Collectives on arrays of any dtype and layout, reduced to what an engine takes."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np

from congeal.distributed.engines import Alone, Array, Counts, Engine, Mpi, Nccl
from congeal.runtime import dtypes, gpu
from congeal.runtime.placement import array_on, device_of, on_host

# What every engine reduces as it is; the others are widened first.
_NATIVE = frozenset(map(np.dtype, ["int8", "uint8", "int32", "int64", "float32", "float64"]))
_ON_BOOLS = {"sum": "max", "prod": "min", "max": "max", "min": "min"}
_HEADER_BYTES = 256


class Pending:
    """An operation that has begun. It holds the arrays that the engine still reads and writes."""

    __slots__ = ("finish", "given", "out", "request")

    def __init__(
        self, request: Any, given: Any, out: Array, finish: Callable[[Array], Array] | None = None
    ) -> None:
        self.request, self.given, self.out, self.finish = request, given, out, finish

    def is_done(self) -> bool:
        """Whether `result` would return at once."""
        if self.request is not None and not self.request.Test():
            return False
        self.given = None
        return True

    def result(self) -> Array:
        """Wait for the array. Call it once."""
        if self.request is not None:
            self.request.Wait()
        return self.out if self.finish is None else self.finish(self.out)


def _empty(like: Array, shape: Any) -> Array:
    if type(like) is np.ndarray:
        return np.empty(shape, like.dtype)
    with gpu.on_device(gpu.device_of(like)):
        return gpu.viewed(gpu.full(shape, 0, gpu.raw(like).dtype), like.dtype)


def _bytes(array: Array) -> Array:
    """The elements in row-major order; a view if the array is laid out so."""
    return gpu.raw(array).ravel().view(np.uint8)


def _type_text(dtype: dtypes.DType, shape: Any) -> str:
    return f"{dtype}{list(shape)}"


class ProcessGroup:
    """The ranks of one communicator, or this process alone if that is None."""

    def __init__(self, communicator: Any) -> None:
        self.comm = communicator
        self.rank: int = 0 if communicator is None else communicator.Get_rank()
        self.size: int = 1 if communicator is None else communicator.Get_size()
        self.checks = self.size > 1 and os.environ.get("CONGEAL_CHECK_COLLECTIVES", "0") not in "0"
        self._alone = Alone()
        self._host: Any = Mpi(communicator) if self.size > 1 else self._alone
        self._on_gpus: dict[int, Engine] = {}
        self._sending: list[Pending] = []

    def duplicate(self) -> ProcessGroup:
        """The same ranks, on a channel whose operations never match this one's."""
        return ProcessGroup(self.comm.Dup() if self.size > 1 else None)

    def agree(self, what: str, *descriptions: str) -> None:
        """Raise on every rank unless they all give the same descriptions."""
        found = self.comm.allgather(descriptions) if self.size > 1 else []
        for rank, theirs in enumerate(found):
            for first, other in zip_longest(found[0], theirs, fillvalue="no more"):
                if first != other:
                    raise ValueError(
                        f"the ranks disagree about {what}: "
                        f"rank 0 of the group has {first}, and rank {rank} has {other}"
                    )

    def _check(self, name: str, array: Array, blocks: bool, shape: Any = None) -> None:
        text = _type_text(array.dtype, array.shape if shape is None else shape)
        manner = ("" if blocks else ", sync_op=False") + (" on a GPU" * gpu.is_array(array))
        self.agree("a collective", f"{name} of {text}{manner}")

    def _engine(self, array: Array) -> Engine:
        if self.size == 1 or not gpu.is_array(array):
            return self._host
        if (device := gpu.device_of(array)) not in self._on_gpus:
            self._on_gpus[device] = Nccl(self.comm, device)
        return self._on_gpus[device]

    def barrier(self) -> None:
        """Wait until every rank is here."""
        if self.checks:
            self.agree("a collective", "barrier")
        if self.size > 1:
            self.comm.Barrier()

    def sum_in_place(self, array: np.ndarray) -> bool:
        """`all_reduce` by the shortest way; or False and nothing done, if the array needs more."""
        if self.checks or array.dtype not in _NATIVE or not array.flags.c_contiguous:
            return False
        self._host.sum_in_place(array)
        return True

    def all_reduce(self, array: Array, op: str, blocks: bool, out: Array = None) -> Pending:
        """The reduction of the ranks' arrays. It may use a dense `out`, which may be `array`."""
        if self.checks:
            self._check(f"all_reduce ({op})", array, blocks)
        if op in ("sum", "avg") and type(array) is np.ndarray and array.dtype in _NATIVE:
            out = np.empty(array.shape, array.dtype) if out is None else out
            line = out.ravel()
            given = line if out is array else array.ravel()
            request = self._host.all_reduce(given, line, "sum", blocks)
            return Pending(request, given, out, None if op == "sum" else self._mean)
        given, op, finish = self._reducible(array, op, 1, array.shape)
        out = _empty(given, given.shape)
        return Pending(self._engine(array).all_reduce(given, out, op, blocks), given, out, finish)

    def _mean(self, total: Array) -> Array:
        total /= self.size
        return total

    def reduce(self, array: Array, op: str, root: int, blocks: bool) -> Pending:
        """The reduction on `root`, and elsewhere the array itself."""
        if self.checks:
            self._check(f"reduce ({op}) to {root}", array, blocks)
        given, op, finish = self._reducible(array, op, 1, array.shape)
        out = _empty(given, given.shape)
        request = self._engine(array).reduce(given, out, op, root, blocks)
        return Pending(request, given, out, finish if self.rank == root else lambda _: array)

    def reduce_scatter(self, rows: Array, op: str, blocks: bool) -> Pending:
        """The reduction of `rows[self.rank]`."""
        if self.checks:
            self._check(f"reduce_scatter ({op})", rows, blocks)
        given, op, finish = self._reducible(rows, op, self.size, rows.shape[1:])
        out = _empty(given, given.size // self.size)
        request = self._engine(rows).reduce_scatter(given, out, op, blocks)
        return Pending(request, given, out, finish)

    def _reducible(
        self, array: Array, op: str, rows: int, shape: Any
    ) -> tuple[Array, str, Callable[[Array], Array]]:
        """A flat array and an op that an engine takes, and the way from its result to ours."""
        dtype, is_mean, count = array.dtype, op == "avg", math.prod(shape)
        is_float = dtype in dtypes.FLOATS
        op = _ON_BOOLS[op] if dtype == dtypes.bool_ else "sum" if is_mean else op
        if dtype not in _NATIVE:
            array = _cast(array, dtypes.float32 if is_float else dtypes.int32)
        marks_nan = is_float and op in ("max", "min")
        if marks_nan:  # an engine's max and min may drop a NaN, so flags go along
            array = array.reshape(rows, count)
            flags = np.isnan(array).astype(array.dtype)
            array = np.concatenate([array, flags if op == "max" else -flags], axis=1)

        def finish(out: Array) -> Array:
            if marks_nan:
                out = np.where(out[count:] != 0, out.dtype.type("nan"), out[:count])
            return _cast(self._mean(out) if is_mean else out, dtype).reshape(shape)

        return array.ravel(), op, finish

    def broadcast(self, array: Array, root: int, blocks: bool) -> Pending:
        """The array of `root`."""
        if self.checks:
            self._check(f"broadcast from {root}", array, blocks)
        out = gpu.copy(array) if self.rank == root else _empty(array, array.shape)
        return Pending(self._engine(array).broadcast(_bytes(out), root, blocks), None, out)

    def all_gather(self, array: Array, blocks: bool) -> Pending:
        """The ranks' arrays, stacked."""
        if self.checks:
            self._check("all_gather", array, blocks)
        given, out = _bytes(array), _empty(array, (self.size, *array.shape))
        return Pending(self._engine(array).all_gather(given, _bytes(out), blocks), given, out)

    def all_to_all(self, array: Array, sent: Counts, received: Counts, blocks: bool) -> Pending:
        """Send each rank its count of rows, in order, and join the rows that arrive."""
        if self.checks:
            self._check("alltoall with rows", array, blocks, array.shape[1:])
            counts = np.array(self.comm.allgather((list(sent), list(received))))
            for source, target in np.argwhere(counts[:, 0] != counts[:, 1].T):
                raise ValueError(
                    f"alltoall: rank {source} of the group sends {counts[source, 0, target]} rows "
                    f"to rank {target}, which expects {counts[target, 1, source]}"
                )
        row = math.prod(array.shape[1:]) * array.dtype.itemsize
        given, out = _bytes(array), _empty(array, (sum(received), *array.shape[1:]))
        request = self._engine(array).all_to_all(
            given, [row * n for n in sent], _bytes(out), [row * n for n in received], blocks
        )
        return Pending(request, given, out)

    # Messages go through main memory. On one stream, NCCL's would deadlock wherever two ranks
    # both send before they receive, as the stages of a pipeline do.

    def send(self, array: Array, peer: int) -> Pending:
        """Begin to send. The array is kept until it has gone, even if nobody waits."""
        engine = self._alone if peer == self.rank else self._host
        self._sending = [earlier for earlier in self._sending if not earlier.is_done()]
        for part in [_header(array.dtype, array.shape)] * self.checks + [on_host(array)]:
            given = _bytes(part)
            self._sending.append(Pending(engine.send(given, peer), given, None))
        return self._sending[-1]

    def receive(self, like: Array, peer: int) -> Pending:
        """Begin to receive an array of the type and device of `like`."""
        engine = self._alone if peer == self.rank else self._host
        out, device = np.empty(like.shape, like.dtype), device_of(like)
        if not self.checks:
            request = engine.receive(_bytes(out), peer)
        else:
            request = _AfterHeader(engine, out, peer)
        return Pending(request, None, out, lambda array: array_on(array, device))

    def flush(self) -> None:
        """Wait until all messages have gone."""
        while self._sending:
            self._sending.pop().result()


def _cast(array: Array, dtype: dtypes.DType) -> Array:
    if array.dtype == dtype:
        return array
    if gpu.is_array(array) and (dtypes.is_bfloat16(dtype) or dtypes.is_bfloat16(array.dtype)):
        return array_on(_cast(on_host(array), dtype), device_of(array))  # CuPy may not know it
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def _header(dtype: dtypes.DType, shape: Any) -> np.ndarray:
    text = _type_text(dtype, shape).ljust(_HEADER_BYTES)[:_HEADER_BYTES]
    return np.frombuffer(text.encode(), np.uint8)


class _AfterHeader:
    """The request for a message whose type is sent ahead of it."""

    def __init__(self, engine: Any, out: np.ndarray, peer: int) -> None:
        self.header, self.out, self.peer = np.empty(_HEADER_BYTES, np.uint8), out, peer
        self.requests = [engine.receive(part, peer) for part in (self.header, _bytes(out))]

    def Test(self) -> bool:
        return self.requests[1].Test()

    def Wait(self) -> None:
        self.requests[0].Wait()
        try:
            self.requests[1].Wait()
        finally:  # this says more than an error about the length
            if not np.array_equal(self.header, _header(self.out.dtype, self.out.shape)):
                sent = bytes(self.header).decode(errors="replace").strip()
                raise ValueError(
                    f"recv: rank {self.peer} of the group sent {sent}"
                    f" for a tensor of {_type_text(self.out.dtype, self.out.shape)}"
                )
