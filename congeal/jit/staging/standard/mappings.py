"""What dicts and sets do, in terms of `in`, `[]` and iteration, which can be staged."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any


def find(keys: Any, wanted: Any, is_there: Any) -> int:
    """The position of a key, or -1."""
    for index, key in enumerate(keys):
        if key == wanted and is_there(index):
            return index
    return -1


def entries(count: Any, is_there: Any, entry: Any) -> Iterator[Any]:
    """`entry` of each position that `is_there`."""
    for index in range(count):
        if is_there(index):
            yield entry(index)


def update(put: Any, other: Any, more: Any) -> None:
    """`dict.update`, which stores through `put`."""
    if hasattr(other, "keys") and not isinstance(other, dict):
        other = [(key, other[key]) for key in other.keys()]  # noqa: SIM118
    for key, value in other.items() if isinstance(other, dict) else other:
        put(key, value)
    for key, value in more.items():
        put(key, value)


def count(counter: Any, items: Any = (), /) -> None:
    """`Counter.update`."""
    for key, number in items.items() if isinstance(items, dict) else ((x, 1) for x in items):
        counter[key] += number


def most_common(counter: Any, n: Any = None) -> list[Any]:
    """`Counter.most_common`."""
    ordered = sorted(counter.items(), key=lambda pair: pair[1], reverse=True)
    return ordered if n is None else ordered[: max(n, 0)]


def equal_dicts(left: Any, right: Any) -> bool:
    """`left == right`."""
    if len(left) != len(right):
        return False
    return all(key in right and [value] == [right[key]] for key, value in left.items())


def distinct(known: Any, items: Any) -> list[Any]:
    """`known`, and then each of `items` that is new."""
    result = list(known)
    for item in items:
        if item not in result:
            result.append(item)
    return result


def kept(items: Any, others: Any, is_shared: bool) -> list[Any]:
    """The items that are among `others`, or those that are not."""
    return [item for item in items if (item in others) == is_shared]


def deep_copy(items: Any) -> Any:
    """`copy.deepcopy` of a list of staged length."""
    return [copy.deepcopy(item) for item in items]
