"""Source locations, and the error for code that cannot be compiled faithfully."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_NOT_THE_USERS = PACKAGE_FOLDER, "<congeal", contextlib.__file__


class Location(NamedTuple):
    """A line of the user's source; for an op, also the layers it is in, the outermost first."""

    file: str
    line: int
    function: str
    layers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}"

    def quote(self) -> str:
        """The location, followed by its text where the file can be read."""
        text = linecache.getline(self.file, self.line).strip()
        return f"{self}\n    {text}" if text else str(self)


def user_location(layers: tuple[str, ...] = ()) -> Location | None:
    """The innermost running line that is not congeal's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(_NOT_THE_USERS):
            return Location(code.co_filename, frame.f_lineno, code.co_name, layers)
        frame = frame.f_back
    return None


class StagingError(RuntimeError):
    """The code cannot become a program that does what it does eagerly."""

    def __init__(self, problem: str, remedy: str = "", at: Location | None = None) -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy, self.location = problem, remedy, at or user_location()

    def __str__(self) -> str:
        where = f"\n  at {self.location.quote()}" if self.location else ""
        return f"{self.problem}{where}\nRemedy: {self.remedy}"


class DataNeeded(StagingError):
    """Traced code asks for the elements of a tensor, to compute on them in Python."""


def locate(error: BaseException, location: Location | None) -> BaseException:
    """Note the user's line on an error from a running program; its message stays the eager one."""
    if location is not None and not getattr(error, "__notes__", None):
        error.add_note(f"Raised by the compiled program at {location.quote()}")
    return error
