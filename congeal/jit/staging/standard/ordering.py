"""Sorting, `heapq`, `bisect` and the median. Ties fall as they do in Python's own."""

from __future__ import annotations

import statistics
from collections import Counter
from typing import Any

from congeal import ops
from congeal.runtime.tensor import Tensor


def sort(items: Any, keys: Any, reverse: bool) -> list[Any]:
    """`items` in the order of their staged `keys`."""
    if len(items) < 2:
        return list(items)
    rows = [key if isinstance(key, (tuple, list)) else (key,) for key in keys]
    if not all([isinstance(part, (int, float, Tensor)) for row in rows for part in row]):  # noqa: C419
        return _sort_by_comparing(items, keys, reverse)
    if any([len(row) != len(rows[0]) for row in rows]):  # noqa: C419
        return _sort_by_comparing(items, keys, reverse)
    order = ops.arange(len(items))
    for field in reversed(range(len(rows[0]))):
        column = [
            row[field].item() if isinstance(row[field], Tensor) else row[field] for row in rows
        ]
        is_whole = all([isinstance(number, int) for number in column])  # noqa: C419
        values = ops.stack([ops.full([], x, "int64" if is_whole else "float64") for x in column])
        order = order[ops.argsort(values[order], descending=reverse, stable=True)]
    return [items[order[index]] for index in range(len(items))]


def _sort_by_comparing(items: Any, keys: Any, reverse: bool) -> list[Any]:
    order: list[Any] = []
    for index, key in enumerate(keys):
        low, high = 0, len(order)
        while low < high:
            other = keys[order[middle := (low + high) // 2]]
            if other < key if reverse else key < other:
                high = middle
            else:
                low = middle + 1
        order.insert(low, index)
    return [items[index] for index in order]


def rotated(items: Any, steps: Any) -> list[Any]:
    """The items after `deque.rotate`."""
    cut = -steps % max(len(items), 1)
    return items[cut:] + items[:cut]


def nsmallest(n: Any, iterable: Any, key: Any = None) -> list[Any]:
    """`heapq.nsmallest`."""
    return sorted(iterable, key=key)[: max(n, 0)]


def nlargest(n: Any, iterable: Any, key: Any = None) -> list[Any]:
    """`heapq.nlargest`."""
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def _rise(heap: Any, top: Any, at: Any, item: Any) -> None:
    while at > top and item < heap[(at - 1) // 2]:
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = item


def _sink(heap: Any, top: Any, item: Any) -> None:
    """Move the gap at `top` down to a leaf, and let `item` rise from there."""
    at = top
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[at], at = heap[child], child
    _rise(heap, top, at, item)


def heappush(heap: Any, item: Any, /) -> None:
    """`heapq.heappush`."""
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


def heapreplace(heap: Any, item: Any, /) -> Any:
    """`heapq.heapreplace`."""
    if not heap:
        raise IndexError("index out of range")
    smallest = heap[0]
    _sink(heap, 0, item)
    return smallest


def heappop(heap: Any, /) -> Any:
    """`heapq.heappop`."""
    if not heap:
        raise IndexError("index out of range")
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heappushpop(heap: Any, item: Any, /) -> Any:
    """`heapq.heappushpop`."""
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any, /) -> None:
    """`heapq.heapify`."""
    for top in reversed(range(len(heap) // 2)):
        _sink(heap, top, heap[top])


def _search(items: Any, goes_before: Any, low: Any, high: Any, key: Any) -> Any:
    if low < 0:
        raise ValueError("lo must be non-negative")
    high = len(items) if high is None else high
    while low < high:
        middle = (low + high) // 2
        if goes_before(items[middle] if key is None else key(items[middle])):
            high = middle
        else:
            low = middle + 1
    return low


def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    """`bisect.bisect_right`."""
    return _search(a, lambda item: x < item, lo, hi, key)


def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    """`bisect.bisect_left`."""
    return _search(a, lambda item: not item < x, lo, hi, key)


def insort_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    """`bisect.insort_right`."""
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)


def insort_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    """`bisect.insort_left`."""
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def median(data: Any) -> Any:
    """`statistics.median`."""
    ordered = sorted(data)
    if not ordered:
        raise statistics.StatisticsError("no median for empty data")
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2


def mode(data: Any) -> Any:
    """`statistics.mode`."""
    counts = Counter(iter(data))
    if not counts:
        raise statistics.StatisticsError("no mode for empty data")
    return max(counts, key=lambda item: counts[item])
