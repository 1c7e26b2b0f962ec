"""What dicts and sets do, in terms of `in`, `[]` and iteration, which can be staged."""

from __future__ import annotations

import copy
from collections import OrderedDict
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


def subtract(counter: Any, items: Any = (), /) -> None:
    """`Counter.subtract`."""
    for key, number in items.items() if isinstance(items, dict) else ((x, 1) for x in items):
        counter[key] -= number


def total(counter: Any) -> Any:
    """`Counter.total`."""
    return sum(counter.values())


def elements(counter: Any) -> Iterator[Any]:
    """`Counter.elements`."""
    return (key for key, number in counter.items() for _ in range(number))


def most_common(counter: Any, n: Any = None) -> list[Any]:
    """`Counter.most_common`."""
    ordered = sorted(counter.items(), key=lambda pair: pair[1], reverse=True)
    return ordered if n is None else ordered[: max(n, 0)]


def from_keys(cls: Any, keys: Any, value: Any = None) -> Any:
    """`dict.fromkeys`."""
    table = cls()
    for key in keys:
        table[key] = value
    return table


def pop_item(table: Any, last: bool = True) -> Any:
    """`dict.popitem`."""
    if not table:
        prefix = "" if isinstance(table, OrderedDict) else "popitem(): "
        raise KeyError(prefix + "dictionary is empty")
    key = list(table)[-1 if last else 0]
    return key, table.pop(key)


def move_to_end(table: Any, key: Any, last: bool = True) -> None:
    """`OrderedDict.move_to_end`."""
    items = [(key, table.pop(key))]
    if not last:
        items.extend(table.items())
        table.clear()
    table.update(items)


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


def is_disjoint(members: Any, others: Any, /) -> bool:
    """`set.isdisjoint`."""
    return not members.intersection(others)


def is_subset(members: Any, others: Any, /) -> bool:
    """`set.issubset`."""
    return not members.difference(others)


def is_superset(members: Any, others: Any, /) -> bool:
    """`set.issuperset`."""
    return not set(others) - members


def in_only_one(members: Any, others: Any, /) -> Any:
    """`set.symmetric_difference`."""
    return members ^ set(others)


def deep_copy(items: Any) -> Any:
    """`copy.deepcopy` of a list of staged length."""
    return [copy.deepcopy(item) for item in items]
