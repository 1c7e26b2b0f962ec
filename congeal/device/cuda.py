"""Streams, events, and copies that overlap with other work."""

from congeal.device.streams import (
    Event,
    Stream,
    current_stream,
    get_device_name,
    stream_guard,
    synchronize,
)
from congeal.device.transfers import async_read, async_write
from congeal.runtime.gpu import device_count

__all__ = [
    "Event",
    "Stream",
    "async_read",
    "async_write",
    "current_stream",
    "device_count",
    "get_device_name",
    "stream_guard",
    "synchronize",
]
