"""Stands in for devices, streams, events and graphs. Work is done at once, unless it is captured,
so nothing here can show a missing wait."""

import itertools
import threading
import time
from collections import Counter

DEVICES = 2
counts = Counter()  # of what has happened, by kind
_serials = itertools.count(1)


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], []


current = _Current()


class Device:
    compute_capability = "90"

    def __init__(self, id):
        assert 0 <= id < DEVICES
        self.id = id

    def __enter__(self):
        current.devices.append(self.id)

    def __exit__(self, *_):
        current.devices.pop()

    def synchronize(self):
        outside_capture("wait")


class Stream:
    done = True

    def __init__(self, non_blocking=False, priority=0):
        self.ptr, self._captured = next(_serials), None

    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *_):
        current.streams.pop()

    def synchronize(self):
        outside_capture("wait")

    def wait_event(self, event):
        assert isinstance(event, Event)

    def begin_capture(self):
        assert self.ptr, "the default stream cannot be captured"
        self._captured = []

    def end_capture(self):
        graph, self._captured = Graph(self._captured), None
        return graph


_default = Stream()
_default.ptr = 0


def get_current_stream():
    return current.streams[-1] if current.streams else _default


class Graph:
    def __init__(self, nodes):
        self._nodes = nodes

    def launch(self, stream):
        outside_capture("graph")
        for node in self._nodes:
            node()


class Event:
    done = True

    def __init__(self, block=False, disable_timing=False):
        self._time = None

    def record(self, stream):
        assert isinstance(stream, Stream)
        self._time = time.perf_counter()

    def synchronize(self):
        outside_capture("wait")


def get_elapsed_time(first, second):
    return (second._time - first._time) * 1000


def submit(kind, work, stream=None):
    """Do some work on the current stream, which `stream` must be."""
    assert stream in (None, get_current_stream().ptr)
    if (captured := get_current_stream()._captured) is None:
        counts[kind] += 1
        work()
    else:
        captured.append(work)


def outside_capture(kind):
    """Count what a graph cannot hold."""
    assert get_current_stream()._captured is None, f"a {kind} while a graph is captured"
    counts[kind] += 1
