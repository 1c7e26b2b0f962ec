"""`itertools`, and the cases of `zip` that no cursor covers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from congeal.jit.staging.prelude import MISSING


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    """`itertools.accumulate`."""
    total = MISSING if initial is None else initial
    if initial is not None:
        yield initial
    for item in iterable:
        total = item if total is MISSING else total + item if func is None else func(total, item)
        yield total


def pairwise(items: Any, /) -> Iterator[Any]:
    """`itertools.pairwise`."""
    previous = MISSING
    for item in items:
        if previous is not MISSING:
            yield previous, item
        previous = item


def islice(items: Any, /, *bounds: Any) -> Iterator[Any]:
    """`itertools.islice`, which takes no item beyond its last."""
    start, stop, step = (None, *bounds, None) if len(bounds) == 1 else (*bounds, None)[:3]
    start, step = 0 if start is None else start, 1 if step is None else step
    if start < 0 or step < 1 or (stop is not None and stop < 0):
        raise ValueError("islice() takes bounds that are not negative, and a positive step")
    if stop is not None and stop == 0 and start == 0:
        return
    for index, item in enumerate(items):
        if index >= start and (stop is None or index < stop) and (index - start) % step == 0:
            yield item
        if stop is not None and index + 1 >= stop and index + 1 >= start:
            return


def takewhile(test: Any, items: Any, /) -> Iterator[Any]:
    """`itertools.takewhile`."""
    for item in items:
        if not test(item):
            return
        yield item


def dropwhile(test: Any, items: Any, /) -> Iterator[Any]:
    """`itertools.dropwhile`."""
    has_begun = False
    for item in items:
        if has_begun or not test(item):
            has_begun = True
            yield item


def filterfalse(test: Any, items: Any, /) -> Iterator[Any]:
    """`itertools.filterfalse`."""
    return (item for item in items if not (item if test is None else test(item)))


def compress(data: Any, selectors: Any) -> Iterator[Any]:
    """`itertools.compress`."""
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


def starmap(function: Any, items: Any, /) -> Iterator[Any]:
    """`itertools.starmap`."""
    return (function(*arguments) for arguments in items)


def from_iterable(groups: Any, /) -> Iterator[Any]:
    """`itertools.chain.from_iterable`."""
    return (item for items in groups for item in items)


def cycle(items: Any, /) -> Iterator[Any]:
    """`itertools.cycle`."""
    kept = list(items)
    return map(lambda index: kept[index % len(kept)], range(2**62 if kept else 0))  # noqa: C417


def repeat(object: Any, times: Any = 2**62) -> Iterator[Any]:
    """`itertools.repeat`."""
    return map(lambda _: object, range(times))  # noqa: C417


def product(*groups: Any, repeat: int = 1) -> Iterator[Any]:
    """`itertools.product`."""
    return _extended((), [x if isinstance(x, range) else list(x) for x in groups] * repeat)


def _extended(head: tuple[Any, ...], groups: list[Any]) -> Iterator[Any]:
    if not groups:
        yield head
        return
    for item in groups[0]:
        yield from _extended((*head, item), groups[1:])


def combinations(iterable: Any, r: int) -> Iterator[Any]:
    """`itertools.combinations`."""
    if r < 0:
        raise ValueError("r must be non-negative")
    return _chosen((), list(iterable), 0, r, 1)


def combinations_with_replacement(iterable: Any, r: int) -> Iterator[Any]:
    """`itertools.combinations_with_replacement`."""
    if r < 0:
        raise ValueError("r must be non-negative")
    return _chosen((), list(iterable), 0, r, 0)


def _chosen(head: tuple[Any, ...], items: Any, start: Any, count: int, gap: int) -> Iterator[Any]:
    if len(head) == count:
        yield head
        return
    for index in range(start, len(items)):
        yield from _chosen((*head, items[index]), items, index + gap, count, gap)


def permutations(iterable: Any, r: Any = None) -> Iterator[Any]:
    """`itertools.permutations`."""
    items = list(iterable)
    if r is not None and r < 0:
        raise ValueError("r must be non-negative")
    return _arranged(items, len(items) if r is None else r)


def _arranged(items: Any, count: Any) -> Iterator[Any]:
    """Counts through the arrangements; each digit of the count picks among the places left."""
    total = math.perm(len(items), count)
    for serial in range(total):
        free, chosen, period = list(range(len(items))), [], total
        for _ in range(count):
            period //= len(free)
            chosen.append(items[free.pop(serial // period % len(free))])
        yield tuple(chosen)


def groupby(iterable: Any, key: Any = None) -> Iterator[Any]:
    """`itertools.groupby` of a collection."""
    items = list(iterable)
    labels = items if key is None else [key(item) for item in items]
    start = 0
    for end in range(1, len(items) + 1):
        if end == len(items) or not [labels[start]] == [labels[end]]:  # noqa: SIM201
            yield labels[start], iter(items[start:end])
            start = end


def tee(items: Any, count: int = 2, /) -> tuple[Iterator[Any], ...]:
    """`itertools.tee` of a collection."""
    return tuple([iter(items) for _ in range(count)])


def until(function: Any, sentinel: Any) -> Iterator[Any]:
    """`iter(function, sentinel)`."""
    while (item := function()) is not sentinel and not item == sentinel:  # noqa: SIM201
        yield item


def zip_longest(*groups: Any, fillvalue: Any = None) -> Iterator[Any]:
    """`itertools.zip_longest`."""
    iterators = [iter(items) for items in groups]
    while True:
        items = [next(iterator, MISSING) for iterator in iterators]
        if all([item is MISSING for item in items]):  # noqa: C419
            return
        yield tuple([fillvalue if item is MISSING else item for item in items])


def in_turn(cursors: Any, function: Any) -> Iterator[Any]:
    """`zip` or `map` over cursors, of which some are the same."""
    while True:
        items = []
        for cursor in cursors:
            if not cursor.has_next():
                return
            items.append(cursor.take())
        yield tuple(items) if function is None else function(*items)


def transposed(rows: Any) -> list[Any]:
    """`zip(*rows)`, for a staged number of rows."""
    if not rows:
        return []
    width = len(rows[0])
    for row in rows:
        width = min(width, len(row))
    return [tuple([row[index] for row in rows]) for index in range(width)]
