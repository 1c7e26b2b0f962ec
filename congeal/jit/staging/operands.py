"""Merged copies that no variable holds, but that wait as operands: `(x if c else x * 2) + f(x)`.

Python does not show a frame's stack, so a copy is taken to be there until its statement ends.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from congeal.jit.convert.base import RUNTIME
from congeal.jit.staging.aliases import Aliases, Machinery


def _converted_frames() -> Iterator[FrameType]:
    """Those that are running, the innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if RUNTIME in frame.f_code.co_freevars:
            yield frame
        frame = frame.f_back


def _is_in_statement(frame: FrameType, offset: int, line: int) -> bool:
    first, last = sorted((line, frame.f_lineno))
    spans = ((start, end) for start, end, _, _ in frame.f_code.co_positions() if start and end)
    return frame.f_lasti > offset and any(start <= first and last <= end for start, end in spans)


class Operands(Machinery):
    """The copies that expressions of one trace have given."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        self._given: dict[int, tuple[FrameType, int, int]] = {}

    def note(self, value: Any) -> Any:
        """`value`, which the innermost converted code is about to get."""
        if id(value) in self.aliases.copies and (frame := next(_converted_frames(), None)):
            self._given[id(value)] = frame, frame.f_lasti, frame.f_lineno
        return value

    def is_waiting(self, copy: Any) -> bool:
        """Whether the statement that got this copy may yet use it."""
        place = self._given.get(id(copy))
        return place is not None and _is_in_statement(*place) and place[0] in _converted_frames()
