"""Built-ins written in plain Python. They are converted like the user's code, and so can stage."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from congeal import ops
from congeal.runtime.numbers import is_staged

MISSING: Any = object()


def native_iter(items: Any) -> Iterator[Any]:
    """Not converted: Python's own `iter`."""
    return iter(items)


def native_reversed(items: Any) -> Iterator[Any]:
    """Not converted: Python's own `reversed`."""
    return reversed(items)


def are_one(a: Any, b: Any) -> bool:
    """Not converted: whether the trace itself holds one object, which needs no comparing."""
    return a is b and not is_staged(a)


UNCONVERTED = (native_iter, native_reversed)


def item_at(items: Any, index: Any) -> Any:
    """`items[index]`."""
    return items[index]


def collect(items: Any) -> list[Any]:
    """`list(items)`."""
    result = []
    for item in items:
        result.append(item)
    return result


def drain(iterator: Any) -> Iterator[Any]:
    """The items of an iterator whose `__next__` the user has written."""
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


def index_until_error(items: Any) -> Iterator[Any]:
    """The items of an object that has only `__getitem__`."""
    index = 0
    while True:
        try:
            item = items[index]
        except IndexError:
            return
        yield item
        index += 1


def first(iterator: Any, default: Any = MISSING) -> Any:
    """`next(iterator, default)` for an iterator that nothing uses afterwards."""
    for item in iterator:
        return item
    if default is MISSING:
        raise StopIteration
    return default


def total(items: Any, /, start: Any = 0) -> Any:
    """`sum`."""
    for item in items:
        start = start + item
    return start


def product(items: Any, /, *, start: Any = 1) -> Any:
    """`math.prod`."""
    for item in items:
        start = start * item
    return start


def extreme(items: Any, is_max: bool, key: Any = None, default: Any = MISSING) -> Any:
    """`max` or `min`: the first item that no later one beats."""
    best = MISSING
    for item in items:
        score = item if key is None else key(item)
        if best is MISSING or (score > best[0] if is_max else score < best[0]):
            best = score, item
    if best is not MISSING:
        return best[1]
    return (max if is_max else min)(()) if default is MISSING else default


def any_(items: Any, /) -> bool:
    """`any`."""
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any, /) -> bool:
    """`all`."""
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def contains(items: Any, wanted: Any) -> bool:
    """`wanted in items`."""
    for item in items:  # noqa: SIM110
        if are_one(item, wanted) or item == wanted:
            return True
    return False


def index_of(items: Any, wanted: Any, start: Any = 0, stop: Any = None, /) -> int:
    """`items.index(wanted, start, stop)`."""
    start = max(start + len(items), 0) if start < 0 else start
    stop = stop + len(items) if stop is not None and stop < 0 else stop
    for index, item in enumerate(items):
        is_inside = (are_one(start, 0) or index >= start) and (stop is None or index < stop)
        if is_inside and (are_one(item, wanted) or item == wanted):
            return index
    raise ValueError(f"{wanted!r} is not in list")


def count_of(items: Any, wanted: Any, /) -> int:
    """`items.count(wanted)`."""
    return sum(1 for item in items if are_one(item, wanted) or item == wanted)


def remove(items: Any, wanted: Any, /) -> None:
    """`items.remove(wanted)`."""
    if wanted not in items:
        raise ValueError("list.remove(x): x not in list")
    del items[index_of(items, wanted)]


def compare_sequences(left: Any, right: Any, compare: Callable[[Any, Any], Any]) -> Any:
    """Lists or tuples compare as their first items that differ, or else as their lengths."""
    for a, b in zip(left, right):  # noqa: B905
        if not are_one(a, b) and not a == b:  # noqa: SIM201
            return bool(compare(a, b))
    return compare(len(left), len(right))


def member_of(members: Any, wanted: Any) -> Any:
    """The member of an Enum that has a staged value."""
    for member in members:
        if member.value == wanted:
            return member
    raise ValueError(f"{wanted} is not a valid {type(members[0]).__qualname__}")


def look_up(table: Any, wanted: Any) -> Any:
    """`table[wanted]`, for a staged key."""
    for key, value in table.items():
        if key == wanted:
            return value
    raise KeyError(wanted)


def filter_(function: Any, items: Any, /) -> Iterator[Any]:
    """`filter`."""
    for item in items:
        if item if function is None else function(item):
            yield item


def zip_around(before: Any, generator: Any, after: Any, function: Any) -> Iterator[Any]:
    """`zip` or `map` over cursors and one iterator that is not a cursor."""
    for item in generator:
        if not all_([cursor.has_next() for cursor in before + after]):
            return
        items = (*[c.take() for c in before], item, *[c.take() for c in after])
        yield items if function is None else function(*items)


def chain(*groups: Any) -> Iterator[Any]:
    """`itertools.chain`."""
    for items in groups:
        yield from items


def reduce(function: Any, items: Any, result: Any = MISSING, /) -> Any:
    """`functools.reduce`."""
    for item in items:
        result = item if result is MISSING else function(result, item)
    if result is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def repeat_while(test: Any, body: Any, carried: Any) -> Any:
    """`control.while_loop`."""
    while test(*carried):
        carried = body(*carried)
    return carried


def join_tensors(items: Any, axis: Any, is_stack: bool) -> Any:
    """`stack` or `concat` of a list whose elements are not known to be alike."""
    joined = ops.unsqueeze(items[0], axis) if is_stack else items[0].clone()
    for item in items[1:]:
        joined = ops.concat([joined, ops.unsqueeze(item, axis) if is_stack else item], axis)
    return joined


def branch(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`static.nn.cond`."""
    return if_true() if test else if_false()


def repeat(test: Callable[..., Any], body: Callable[..., Any], values: list[Any]) -> list[Any]:
    """`static.nn.while_loop`."""
    while test(*values):
        result = body(*values)
        values = list(result) if isinstance(result, (list, tuple)) else [result]
    return values
