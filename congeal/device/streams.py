"""Queues of work on a GPU, and the events that order them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from congeal.runtime import gpu
from congeal.runtime.modes import refuse_in_trace
from congeal.runtime.places import CUDAPlace, as_gpu

_PRIORITIES = {1: -1, 2: 0}  # from Paddle's high and normal to CUDA's


class Event:
    """A point in a stream. With `blocking`, a thread that waits for it sleeps."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess:
            raise NotImplementedError("events cannot be shared between processes")
        self._is_timed = enable_timing
        with gpu.on_device(as_gpu(None).index):
            self._event = gpu.new_event(enable_timing, blocking)

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of the work that is now in a stream, by default the current one."""
        refuse_in_trace("recording an event")
        self._event.record((stream or current_stream())._stream)

    def query(self) -> bool:
        """Whether the marked work is done."""
        refuse_in_trace("querying an event")
        return self._event.done

    def synchronize(self) -> None:
        """Wait until the marked work is done."""
        refuse_in_trace("waiting for an event")
        self._event.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to a later one, which it waits for."""
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("both events must be made with `enable_timing=True`")
        end_event.synchronize()
        return gpu.milliseconds_between(self._event, end_event._event)


class Stream:
    """A queue whose work runs in order, and beside that of other streams. Priority 1 is high."""

    place: CUDAPlace

    def __init__(self, device: Any = None, priority: int = 2) -> None:
        if priority not in _PRIORITIES:
            raise ValueError(f"the priority must be 1 (high) or 2 (normal), not {priority!r}")
        self.place = as_gpu(device)
        with gpu.on_device(self.place.index):
            self._stream = gpu.new_stream(_PRIORITIES[priority])

    @property
    def cuda_stream(self) -> int:
        """The `cudaStream_t`."""
        return self._stream.ptr

    def record_event(self, event: Event | None = None) -> Event:
        """Record an event, by default a new one, and return it."""
        if event is None:
            event = object.__new__(Event)
            with gpu.on_device(self.place.index):
                event._event, event._is_timed = gpu.new_event(), False
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Hold back the work that is added from now on, until an event has happened."""
        refuse_in_trace("waiting for an event")
        self._stream.wait_event(event._event)

    def wait_stream(self, stream: Stream) -> None:
        """Hold back the work that is added from now on, until what `stream` has now is done."""
        self.wait_event(stream.record_event())

    def query(self) -> bool:
        """Whether all its work is done."""
        refuse_in_trace("querying a stream")
        return self._stream.done

    def synchronize(self) -> None:
        """Wait until all its work is done."""
        refuse_in_trace("waiting for a stream")
        self._stream.synchronize()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[CUDAPlace, int]:
        return self.place, self.cuda_stream


def current_stream(device: Any = None) -> Stream:
    """The stream to which this thread adds its work for a device."""
    stream = object.__new__(Stream)
    stream.place = as_gpu(device)
    with gpu.on_device(stream.place.index):
        stream._stream = gpu.current_stream()
    return stream


@contextmanager
def stream_guard(stream: Stream | None) -> Iterator[None]:
    """Make `stream` the current one of its device for a block; None changes nothing."""
    if stream is None:
        yield
        return
    if not isinstance(stream, Stream):
        raise TypeError(f"stream_guard takes a Stream or None, not {type(stream).__name__}")
    refuse_in_trace("changing the stream")
    with gpu.on_device(stream.place.index), stream._stream:
        yield


def synchronize(device: Any = None) -> None:
    """Wait for the work of all the streams of a device."""
    refuse_in_trace("waiting for a device")
    gpu.synchronize(as_gpu(device).index)


def get_device_name(device: Any = None) -> str:
    """The product name of a GPU."""
    return gpu.device_name(as_gpu(device).index)
