"""What moves bytes between processes: MPI, NCCL, or a copy where there is only one process.

An engine takes flat, dense arrays: of bytes, except in reductions. Ranks count within its group.
A method returns a request with MPI's `Wait` and `Test`, or None if nothing is left to wait for.
"""

from __future__ import annotations

import importlib
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, Protocol

from congeal.runtime import gpu

Array = Any  # NumPy's or CuPy's
Counts = Sequence[int]


class Engine(Protocol):
    """`op` is "sum", "prod", "max" or "min". All ranks must agree on `blocks`."""

    def all_reduce(self, given: Array, out: Array, op: str, blocks: bool) -> Any: ...
    def reduce(self, given: Array, out: Array, op: str, root: int, blocks: bool) -> Any: ...
    def reduce_scatter(self, given: Array, out: Array, op: str, blocks: bool) -> Any: ...
    def broadcast(self, buffer: Array, root: int, blocks: bool) -> Any: ...
    def all_gather(self, given: Array, out: Array, blocks: bool) -> Any: ...
    def all_to_all(
        self, given: Array, sent: Counts, out: Array, received: Counts, blocks: bool
    ) -> Any: ...


def _starts(counts: Counts) -> list[int]:
    return [0, *accumulate(counts[:-1])]


def _wrong_length(peer: int, found: object, wanted: int) -> ValueError:
    return ValueError(f"recv: rank {peer} of the group sent {found} bytes for a tensor of {wanted}")


class Alone:
    """The engine of a group of one, and of the messages that a rank sends to itself."""

    def __init__(self) -> None:
        self.mailbox: deque[Array] = deque()

    def all_reduce(self, given: Array, out: Array, *settings: Any) -> None:
        out[...] = given

    reduce = reduce_scatter = all_gather = all_reduce

    def sum_in_place(self, array: Array) -> None:
        """It is its own sum."""

    def broadcast(self, buffer: Array, root: int, blocks: bool) -> None:
        """The only rank is the root."""

    def all_to_all(self, given: Array, sent: Counts, out: Array, *settings: Any) -> None:
        if given.size != out.size:
            raise ValueError(f"alltoall: {given.size} bytes are sent, and {out.size} expected")
        out[...] = given

    def send(self, given: Array, peer: int) -> None:
        self.mailbox.append(given)

    def receive(self, out: Array, peer: int) -> Any:
        return _OwnMessage(self.mailbox, out, peer)


class _OwnMessage:
    def __init__(self, mailbox: deque[Array], out: Array, peer: int) -> None:
        self.mailbox, self.out, self.peer = mailbox, out, peer

    def Test(self) -> bool:
        return bool(self.mailbox)

    def Wait(self) -> None:
        if not self.mailbox:
            raise RuntimeError("recv: this rank waits for a message from itself, and has sent none")
        if (message := self.mailbox.popleft()).size != self.out.size:
            raise _wrong_length(self.peer, message.size, self.out.size)
        self.out[...] = message


class Mpi:
    """The engine for arrays in main memory."""

    def __init__(self, communicator: Any) -> None:
        self.mpi = mpi = importlib.import_module("mpi4py.MPI")
        self.comm = communicator
        self.ops = {"sum": mpi.SUM, "prod": mpi.PROD, "max": mpi.MAX, "min": mpi.MIN}
        self.sum_in_place = partial(communicator.Allreduce, mpi.IN_PLACE)

    def all_reduce(self, given: Array, out: Array, op: str, blocks: bool) -> Any:
        call = self.comm.Allreduce if blocks else self.comm.Iallreduce
        return call(self.mpi.IN_PLACE if given is out else given, out, self.ops[op])

    def reduce(self, given: Array, out: Array, op: str, root: int, blocks: bool) -> Any:
        return (self.comm.Reduce if blocks else self.comm.Ireduce)(given, out, self.ops[op], root)

    def reduce_scatter(self, given: Array, out: Array, op: str, blocks: bool) -> Any:
        call = self.comm.Reduce_scatter_block if blocks else self.comm.Ireduce_scatter_block
        return call(given, out, self.ops[op])

    def broadcast(self, buffer: Array, root: int, blocks: bool) -> Any:
        return (self.comm.Bcast if blocks else self.comm.Ibcast)(buffer, root)

    def all_gather(self, given: Array, out: Array, blocks: bool) -> Any:
        return (self.comm.Allgather if blocks else self.comm.Iallgather)(given, out)

    def all_to_all(
        self, given: Array, sent: Counts, out: Array, received: Counts, blocks: bool
    ) -> Any:
        call = self.comm.Alltoallv if blocks else self.comm.Ialltoallv
        return call([given, (sent, _starts(sent))], [out, (received, _starts(received))])

    def send(self, given: Array, peer: int) -> Any:
        return self.comm.Isend(given, peer)

    def receive(self, out: Array, peer: int) -> Any:
        return _Message(self.mpi, self.comm.Irecv(out, peer), peer, out.size)


class _Message:
    """A receive that checks the length, because MPI accepts a message that is too short."""

    def __init__(self, mpi: Any, request: Any, peer: int, size: int) -> None:
        self.mpi, self.request, self.peer, self.size = mpi, request, peer, size

    def Test(self) -> bool:
        return self.request.Get_status()

    def Wait(self) -> None:
        status = self.mpi.Status()
        try:
            self.request.Wait(status)
        except self.mpi.Exception as error:
            if error.Get_error_class() != self.mpi.ERR_TRUNCATE:
                raise
            raise _wrong_length(self.peer, "too many", self.size) from None
        if status.Get_count() != self.size:
            raise _wrong_length(self.peer, status.Get_count(), self.size)


class Nccl:
    """The engine for arrays on one GPU. Calls join its current stream, so none is waited for."""

    def __init__(self, communicator: Any, device: int) -> None:
        self.nccl = nccl = importlib.import_module("cupy.cuda.nccl")
        if not nccl.available:
            raise RuntimeError("collectives on a GPU need NCCL; `pip install nvidia-nccl-cu12`")
        self.device, rank = device, communicator.Get_rank()
        key = communicator.bcast(nccl.get_unique_id() if rank == 0 else None)
        with gpu.on_device(device):
            self.comm = nccl.NcclCommunicator(communicator.Get_size(), key, rank)

    def _constant(self, name: str) -> int:
        return getattr(self.nccl, f"NCCL_{name.upper()}")

    def _call(self, name: str, arrays: Sequence[Array], counted: Array, *settings: int) -> None:
        addresses, dtype = map(gpu.address_of, arrays), self._constant(counted.dtype.name)
        with gpu.on_device(self.device):
            stream = gpu.current_stream().ptr
            getattr(self.comm, name)(*addresses, counted.size, dtype, *settings, stream)

    def all_reduce(self, given: Array, out: Array, op: str, blocks: bool) -> None:
        self._call("allReduce", (given, out), given, self._constant(op))

    def reduce(self, given: Array, out: Array, op: str, root: int, blocks: bool) -> None:
        self._call("reduce", (given, out), given, self._constant(op), root)

    def reduce_scatter(self, given: Array, out: Array, op: str, blocks: bool) -> None:
        self._call("reduceScatter", (given, out), out, self._constant(op))

    def broadcast(self, buffer: Array, root: int, blocks: bool) -> None:
        self._call("broadcast", (buffer, buffer), buffer, root)

    def all_gather(self, given: Array, out: Array, blocks: bool) -> None:
        self._call("allGather", (given, out), given)

    def all_to_all(
        self, given: Array, sent: Counts, out: Array, received: Counts, blocks: bool
    ) -> None:
        self.nccl.groupStart()
        try:
            for name, array, counts in ("send", given, sent), ("recv", out, received):
                for peer, (start, count) in enumerate(zip(_starts(counts), counts, strict=True)):
                    if count:
                        part = array[start : start + count]
                        self._call(name, (part,), part, peer)
        finally:
            self.nccl.groupEnd()
