"""How a `Loops` kernel whose data overflows the caches meets memory."""

from __future__ import annotations

from collections import Counter

from congeal.kernels import expressions as ex
from congeal.kernels.cpu.builder import Value
from congeal.kernels.cpu.machine import Machine
from congeal.kernels.cpu.prefetching import LINE_BYTES, prefetch_streams, streams
from congeal.kernels.cpu.schedule import Schedule
from congeal.kernels.cpu.site import Site
from congeal.kernels.layouts import is_below
from congeal.kernels.loops import Loops
from congeal.runtime.dtypes import float32
from congeal.runtime.sizes import product

_LAST_LEVEL_BYTES = 32 << 20  # what is written amid more traffic than this is not read from cache
_BUSY = 5  # instructions for each element
_MOST_PLACES = 9  # a buffer that is read in more is under a window, which meets each line again
_LEAD = 512  # how many elements ahead a single pass prefetches
_LONGEST_ROW = 1 << 14  # the next row is prefetched only if this one leaves it room


class Traffic:
    """Prefetches what is read, and writes past the caches, which saves reading the old contents."""

    def __init__(self, kernel: Loops, schedule: Schedule, machine: Machine) -> None:
        self._kernel, self._lanes, rank = kernel, schedule.lanes, len(kernel.shape)
        is_plain = schedule.axis == rank - 1 and not kernel.ordered
        every = streams(kernel, rank) if is_plain else []
        counts = Counter(buffer for buffer, _ in every)
        every = [stream for stream in every if counts[stream[0]] <= _MOST_PLACES]
        self._bytes = product(kernel.shape) * sum(buffer.dtype.itemsize for buffer, _ in every)
        self._bytes += product(kernel.shape) * sum(x.dtype.itemsize for x in schedule.crossing)
        # Where arithmetic sets the pace, streaming stores pay only if the caches are of no use.
        is_busy = not kernel.inner and schedule.cost > _BUSY * machine.lanes(float32)
        self._least = _LAST_LEVEL_BYTES * (4 if is_busy else 1)
        can_stream = machine.is_x86 and not is_below(self._bytes, self._least)
        loaded = {part.attr for part in kernel.parts if part.op == "load"}
        whole = (b for b, _ in every if self._lanes * b.dtype.itemsize % LINE_BYTES == 0)
        self._streamed = set(whole) - loaded if can_stream else set()
        is_near = is_below(self._bytes, 4 * machine.level2_bytes)
        self._fetched = [] if is_near else [x for x in every if x[0] not in self._streamed]

    def begin(self, site: Site) -> None:
        """Tell the site which stores may stream."""
        if self._streamed:
            is_large: Value = site.f.integer(site.size(self._bytes)) >= self._least
            site.streaming = dict.fromkeys(self._streamed, is_large)

    def end(self, site: Site) -> None:
        """Streaming stores are not ordered with the one that reports the work as done."""
        if self._streamed:
            site.f.call("void", "llvm.x86.sse.sfence")

    def fetch_ahead(self, site: Site, turn: int, turns: int) -> None:
        """Prefetch a little further along the vectors. Several loops over them take turns."""
        if self._fetched and site.mask is None:
            last = len(self._kernel.shape) - 1
            further = site.at({last: site.position[last] + _LEAD})
            prefetch_streams(further, self._fetched[turn::turns], self._lanes)

    def fetch_next_row(self, site: Site, turn: int, turns: int) -> None:
        """Prefetch the same place in the next row. Several passes over this one take turns."""
        kernel, last = self._kernel, len(self._kernel.outer) - 1
        length = product(kernel.inner)
        is_long = isinstance(length, int) and length > _LONGEST_ROW
        if self._fetched and site.mask is None and last >= 0 and not is_long:
            moving = [x for x in self._fetched if ex.strides_of(x[1], len(kernel.shape))[last] != 0]
            below = site.at({last: site.position[last] + 1})
            prefetch_streams(below, moving[turn::turns], self._lanes)
