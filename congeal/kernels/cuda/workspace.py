"""What a program keeps for one stream: memory, a queue of launches, and graphs of earlier queues.

Launches wait in the queue until the host needs a result or the call ends. A queue that is equal to
an earlier one, in every address and size, is replayed as a CUDA graph; so a graph is never stale.
To make that likely, a workspace that `relays` passes small arguments and results through memory of
its own, with copies outside the queue.
Whenever the host waits, it first learns whether a check has failed on the device.
"""

from __future__ import annotations

import math
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from congeal.kernels.cuda.blas import Blas
from congeal.runtime import gpu
from congeal.runtime.dtypes import DType
from congeal.runtime.errors import Location, locate

CELL_BYTES = 8  # of a variable on the device
_LONGEST_QUEUE = 512
_MOST_UNREAD = 4096  # checks; only one of them may end a loop that never waits
_SHORTEST_GRAPH = 3
_MOST_GRAPHS = 256
_MOST_REMEMBERED = 16 * _MOST_GRAPHS
_MOST_HANDLES = 16
_UNIT = 512
_LARGEST_RELAYED = 4 << 20  # bytes; a device copies these in about the time of a launch

# Queues go to the device one at a time, since those of one stream share its cuBLAS handle.
_lock = threading.Lock()
_handles: dict[tuple[int, int], Blas] = {}


def _blas_for(device: int, stream: int) -> Blas:
    with _lock:
        if (device, stream) not in _handles:
            if len(_handles) >= _MOST_HANDLES:
                del _handles[next(iter(_handles))]
            _handles[device, stream] = Blas()
        return _handles[device, stream]


def _copy_rows(_: None, __: None, arguments: tuple[int, ...]) -> None:
    gpu.copy_rows(*arguments)


def _clear(_: None, __: None, arguments: tuple[int, ...]) -> None:
    gpu.clear_bytes(*arguments)


class Block:
    """Device memory, with a count of the buffers that refer to it."""

    __slots__ = ("address", "count", "memory", "size")

    def __init__(self, size: int) -> None:
        self.memory = gpu.allocate(size)
        self.address, self.size, self.count = self.memory.ptr, size, 0


class _Status(NamedTuple):
    """The cells that checks write, their copy in main memory, and what raises their error."""

    block: Block
    words: np.ndarray
    explain: Callable[[Workspace, np.ndarray], None]


class Workspace:
    """Serves one call at a time."""

    def __init__(self, device: int, stream: int, relays: bool) -> None:
        self._owner = device, stream
        self._queue: list[tuple[Callable[..., None], Any, Any, tuple[int, ...]]] = []
        self._free: dict[int, list[Block]] = {}  # by size: released in this call
        self._spare: dict[int, list[Block]] = {}  # and left by the last one
        self._graphs: dict[Any, Any] = {}
        self._seen: set[int] = set()
        self._blas: Blas | None = None
        self._replays = os.environ.get("CONGEAL_CUDA_GRAPHS") != "0"
        self._relays = relays
        self._held: list[Block] = []  # until the call ends
        self._deliveries: list[tuple[int, int, int]] = []  # copies to results, after the queue
        self._status: _Status | None = None
        self._unread = 0
        # What the program keeps here from call to call.
        self.constants: list[Any] | None = None
        self.derived: dict[int, Block] = {}
        self.is_prepared = False  # whether `derived` is up to date
        self.steady: dict[int, tuple[Any, Any, int]] = {}  # a weight, its plain form, its address

    def queue(self, function: Callable[..., None], grid: Any, block: Any, given: Any) -> None:
        """Launch a kernel, sooner or later."""
        self._queue.append((function, grid, block, given))
        if len(self._queue) >= _LONGEST_QUEUE:
            self.flush()

    def flush(self) -> None:
        """Hand the queue to the device."""
        launches = tuple(self._queue)
        self._queue.clear()

        def launch_all() -> None:
            for function, grid, block, arguments in launches:
                function(grid, block, arguments)

        with _lock:
            if not self._replays or len(launches) < _SHORTEST_GRAPH:
                return launch_all()
            graph = self._graphs.get(launches)
            if graph is None:
                if (key := hash(launches)) not in self._seen or len(self._graphs) >= _MOST_GRAPHS:
                    if len(self._seen) >= _MOST_REMEMBERED:  # the work has moved on
                        self._seen, self._graphs = set(), {}
                    self._seen.add(key)
                    return launch_all()
                try:
                    graph = self._graphs[launches] = gpu.capture(self._owner[0], launch_all)
                except RuntimeError as error:  # none of the queue has run
                    self._replays = False
                    warnings.warn(f"a program goes on without CUDA graphs: {error}", stacklevel=1)
                    return launch_all()
            graph.launch(gpu.current_stream())

    def watch(self, cells: int, explain: Callable[[Workspace, np.ndarray], None]) -> int:
        """The address of the cells for checks. If the first is set, `explain` gets them all."""
        if self._status is None:
            block = self.allocate(CELL_BYTES * cells)
            self._status = _Status(block, np.empty(cells, np.int64), explain)
            gpu.clear_bytes(block.address, block.size)
        return self._status.block.address

    def note_check(self) -> None:
        """The last launch may set the first of the cells."""
        self._unread += 1
        if self._unread >= _MOST_UNREAD:
            self.settle()

    def settle(self) -> None:
        """Raise the error of a check that has failed. It waits only if some are still unread."""
        if self._unread:
            self._download([])

    def _download(self, copies: list[tuple[np.ndarray, int]]) -> None:
        """Fill arrays from addresses, with one wait for them and the checks together."""
        self.flush()
        status, self._unread = self._status if self._unread else None, 0
        for array, address in copies + ([(status.words, status.block.address)] if status else []):
            gpu.copy_bytes(gpu.address_of(array), address, array.nbytes)
        gpu.current_stream().synchronize()
        if status and status.words[0]:
            status.explain(self, status.words)

    def finish(self) -> None:
        """End a call. The next one gets the same addresses if it asks for the same sizes."""
        self.flush()
        while self._deliveries:
            gpu.copy_bytes(*self._deliveries.pop())
        self.settle()
        while self._held:
            self.release(self._held.pop())
        self._spare, self._free = self._free, {}
        for blocks in self._spare.values():
            blocks.sort(key=lambda block: block.address)

    def _is_relayed(self, size: int) -> bool:
        return self._relays and self._replays and 0 < size <= _LARGEST_RELAYED

    def argument(self, address: int, size: int) -> int:
        """Where the kernels of this call find an argument. Nothing may be queued yet."""
        if not self._is_relayed(size):
            return address
        self._held.append(block := self.allocate(size))
        gpu.copy_bytes(block.address, address, size)
        return block.address

    def allocate(self, size: int, at: Location | None = None, is_result: bool = False) -> Block:
        """Memory with one reference. That of a result is new, since it never comes back."""
        is_result = is_result and not self._is_relayed(size)
        step = _UNIT if is_result else max(_UNIT, 1 << max(size.bit_length() - 3, 0))
        size = max(-(-size // step), 1) * step
        reusable = None if is_result else self._free.get(size) or self._spare.get(size)
        block = reusable.pop() if reusable else self._new_block(size, at)
        block.count = 1
        return block

    def _new_block(self, size: int, at: Location | None) -> Block:
        try:
            return Block(size)
        except MemoryError:
            self.flush()  # so that nothing still waits to use what is given back
            self._free, self._spare = {}, {}
        try:
            return Block(size)
        except MemoryError as error:
            raise locate(MemoryError(f"the GPU ran out of memory: {error}"), at) from None

    def release(self, block: Block | None) -> None:
        """Drop a reference. Later launches run after the queued ones, so they may reuse it."""
        if block is not None:
            block.count -= 1
            if not block.count:
                self._free.setdefault(block.size, []).append(block)

    def reserve(
        self, address: int, block: Block | None, lengths: tuple[int, ...], at: Location | None
    ) -> tuple[int, Block, int]:
        """What the step `Reserve` does, in bytes. Gives the address, the block and the pitch."""
        rows, pitch, used, needed = lengths
        if block is not None and block.count == 1:
            kept = needed if rows <= 1 else pitch
            if (
                kept >= needed
                and address + (rows - 1) * kept + needed <= block.address + block.size
            ):
                return address, block, kept
        new_pitch = needed * 2 if needed > used else needed
        new = self.allocate(rows * new_pitch, at)
        self.queue(_copy_rows, None, None, (new.address, new_pitch, address, pitch, used, rows))
        self.release(block)
        return new.address, new, new_pitch

    def result(
        self, address: int, block: Block | None, dtype: DType, shape: tuple[int, ...]
    ) -> Any:
        """An array that owns its memory: the block if that is unshared and not much larger."""
        size = math.prod(shape) * dtype.itemsize
        can_leave = size and block and block.count == 1 and block.size <= 4 * size + _UNIT
        if block and can_leave and not self._is_relayed(size):
            return gpu.array_over(block.memory, address - block.address, dtype, shape)
        own = self._new_block(max(size, 1), None)
        if block is not None:
            self._deliveries.append((own.address, address, size))
            self._held.append(block)
        elif size:  # an input, which later launches may replace
            self.queue(_copy_rows, None, None, (own.address, size, address, size, size, 1))
        return gpu.array_over(own.memory, 0, dtype, shape)

    def replace(
        self, old: int, address: int, block: Block | None, size: int, copies: list[Any]
    ) -> bool:
        """Whether an output is at the address of the `old` input, or will be after `copies`."""
        if block is not None:
            copies += [(old, address, size)] if size else []
            self._held.append(block)
        return block is not None or address == old

    def multiply(self, dtype: DType, sizes: tuple[int, ...], places: tuple[int, ...]) -> None:
        """Queue a `Gemm`; the arguments are those of `Blas.multiply`."""
        batch, rows, columns, depth = sizes
        if not (count := batch * rows * columns):
            return
        if not depth:
            return self.queue(_clear, None, None, (places[-1], count * dtype.itemsize))
        if max(*sizes, places[1], places[5]) >= 2**31:
            raise ValueError("matmul: on a GPU, each side of a matrix must be below 2**31")
        self._blas = self._blas or _blas_for(*self._owner)
        self.queue(self._blas.multiply, dtype, sizes, places)

    def read(self, address: int, dtype: DType, count: int) -> np.ndarray:
        """Wait for the device, and copy elements from it."""
        array = np.empty(count, dtype)
        self._download([(array, address)])
        return array

    def holding(self, array: np.ndarray, at: Location | None) -> Block:
        """New memory with the elements of an array."""
        array = np.array(array, order="C")
        block = self.allocate(array.nbytes, at)
        self.flush()
        gpu.copy_bytes(block.address, gpu.address_of(array), array.nbytes)
        gpu.current_stream().synchronize()
        return block
