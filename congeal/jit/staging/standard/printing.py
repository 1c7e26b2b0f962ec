"""`print` of a staged number of items, as a loop, so that a saved program can do it."""

from __future__ import annotations

from typing import Any


def print_each(items: Any, separator: Any, as_repr: bool) -> None:
    """The items, with no line end."""
    for index, item in enumerate(items):
        print(separator if index else "", repr(item) if as_repr else item, sep="", end="")


def print_sequence(items: Any) -> None:
    """A list or a tuple, with no line end."""
    print("[" if isinstance(items, list) else "(", end="")
    print_each(items, ", ", True)
    print("]" if isinstance(items, list) else ",)" if len(items) == 1 else ")", end="")
