"""The limits of the format, and the checks that every piece of a file's JSON goes through."""

from __future__ import annotations

import re
import reprlib
from typing import Any, TypeVar

T = TypeVar("T")

MAX_TEXT_BYTES = 64 * 2**20
MAX_OPS = 500_000  # in one program
MAX_NESTING = 128  # of regions, and of containers in a constant
MAX_RANK = 32
MAX_ELEMENTS = 2**56  # the product of a type's constant sizes, zeros aside
MAX_TERMS = 1024  # of a size
MAX_DEGREE = 32  # of a term
MAX_FORMAT_DIGITS = 4  # of the width or precision in a format spec
MAX_METHODS = 1024
MAX_WEIGHTS = 100_000  # and as many layers that hold them
MAX_NODES = 100_000  # of a result, counting a shared one each time
MAX_CLASSES = 256  # in a result
MAX_FIELDS = 256  # of a named tuple or a dataclass


def expect(item: Any, kind: type[T]) -> T:
    """`item`, which must be exactly a `kind`; so a bool is no int."""
    if type(item) is not kind:
        raise ValueError(f"expected {kind.__name__}, found {reprlib.repr(item)}")
    return item


def integer(item: Any) -> int:
    """An int that fits 64 bits."""
    if not -(2**63) <= expect(item, int) < 2**63:
        raise ValueError("an integer does not fit 64 bits")
    return item


def entries(item: Any, *keys: str) -> list[Any]:
    """The values of an object that has exactly these keys."""
    if expect(item, dict).keys() != set(keys):
        raise ValueError(f"expected the keys {list(keys)}, found {reprlib.repr(list(item))}")
    return [item[key] for key in keys]


def pick(table: list[T], position: Any, what: str) -> T:
    """The entry at a position, which never counts from the end."""
    if not 0 <= expect(position, int) < len(table):
        raise ValueError(f"there is no {what} {reprlib.repr(position)}")
    return table[position]


def look_up(table: dict[str, T], name: Any, what: str) -> T:
    """The entry of a name."""
    if expect(name, str) not in table:
        raise ValueError(f"there is no {what} {reprlib.repr(name)}")
    return table[name]


def is_special(name: str) -> bool:
    """Whether Python itself may look up an attribute of this name."""
    return name.startswith("__") and name.endswith("__")


def plain_name(item: Any) -> str:
    """An identifier that means nothing to Python."""
    if not expect(item, str).isidentifier() or is_special(item):
        raise ValueError(f"{reprlib.repr(item)} is not a plain name")
    return item


def format_spec(item: Any) -> str:
    """A format spec that asks for no huge width or precision."""
    digits = max(map(len, re.findall(r"\d+", expect(item, str))), default=0)
    within(digits, MAX_FORMAT_DIGITS, "the number of digits in a format spec")
    return item


def within(count: int, limit: int, what: str) -> None:
    """Refuse a count that is over its limit."""
    if count > limit:
        raise ValueError(f"{what} is {count}, and the limit is {limit}")
