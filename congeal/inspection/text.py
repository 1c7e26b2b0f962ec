"""Text for reports. A name from a model is data: it must not steer a terminal or break a row."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

from congeal.runtime.errors import Location


def printable(text: object) -> str:
    """`text` with each control or formatting character spelt as an escape."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten(text: str, width: int) -> str:
    """At most `width` characters."""
    return text if len(text) <= width else text[: width - 3] + "..."


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A plain table. A column whose header ends in `>` is aligned to the right."""
    from tabulate import tabulate

    cells = [list(map(printable, row)) for row in rows]
    names = [header.removesuffix(">") for header in headers]
    if not cells:
        return tabulate([], names)
    sides = ["right" if header.endswith(">") else "left" for header in headers]
    return tabulate(cells, names, colalign=sides, disable_numparse=True)


def byte_count(count: int) -> str:
    """A number of bytes, such as `1.5 MiB`."""
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} B"


def duration(seconds: float) -> str:
    """A time, such as `12.3 ms`."""
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if seconds * scale >= 1:
            return f"{seconds * scale:.2f} {unit}"
    return f"{seconds * 1e6:.2f} us"


def counted(count: int, noun: str) -> str:
    """Such as `1 kernel` or `2 kernels`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def line_list(locations: Iterable[Location]) -> str:
    """Lines by file, such as `model.py:4,7 util.py:12`."""
    lines: dict[str, set[int]] = {}
    for location in locations:
        lines.setdefault(os.path.basename(location.file), set()).add(location.line)
    return " ".join(f"{file}:{','.join(map(str, sorted(at)))}" for file, at in lines.items())
