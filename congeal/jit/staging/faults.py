"""Tells the errors that eager code would raise too from those that only tracing has caused.

Staging code raises the former with `raise`, or lets a call on the user's values raise them.
"""

from __future__ import annotations

import dis
import os
import re
from types import TracebackType
from typing import Any

from congeal.jit.convert.base import RUNTIME
from congeal.jit.staging.signals import RAISED_AT, Exit, Jump, Raised
from congeal.runtime.errors import PACKAGE_FOLDER, Location, StagingError
from congeal.runtime.state import state


def _paths(folder: str, names: str) -> tuple[str, ...]:
    return tuple(os.path.join(PACKAGE_FOLDER, folder, name) for name in names.split())


_TRACING = _paths("jit", "staging convert") + _paths("runtime", "tracer.py")
# These run none of the user's operations.
_BOOKKEEPING = _paths("jit", "convert") + _paths(
    os.path.join("jit", "staging"),
    """aliases.py carrying.py checks.py elements.py forms.py inputs.py joining.py merging.py
    outside.py paths.py separation.py snapshots.py transport.py watching.py""",
)
_RAISING_AGAIN = _paths(os.path.join("jit", "staging"), "handlers.py signals.py")
_ON_PURPOSE = ("RAISE", "CALL", "PRECALL")
_STAND_INS = re.compile(r"\b(Choice|Hole|Members|Number|Poly|Run|StagedRange|Text|Value|View)\b")


def exit_for(error: BaseException | None, otherwise: Any = None, value: Any = None) -> Exit:
    """How a path ends that raised `error`; with none, it goes to `otherwise`."""
    if error is None:
        return Exit(otherwise, value)
    if isinstance(error, Jump):
        return Exit(error.target, error.value)
    is_new = state.tracer is not None and RAISED_AT not in vars(error)
    if is_new and (fault := _not_the_users(error)):
        fault.location = _raised_at(error) or fault.location
        raise fault from error
    return Exit(Raised(type(error), _raised_at(error), len(error.args)), error)


def _raised_at(error: BaseException) -> Location | None:
    """The innermost line of the user's code in the exception's traceback."""
    location, entry = None, error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if not code.co_filename.startswith((PACKAGE_FOLDER, "<congeal")):
            location = Location(code.co_filename, entry.tb_lineno, code.co_name)
        entry = entry.tb_next
    return vars(error).get(RAISED_AT) or location


def internal_failure(error: BaseException) -> StagingError:
    """The error for a fault in congeal itself."""
    return StagingError(
        f"congeal has failed to trace this code ({type(error).__name__}: {error})",
        "please report this; a simpler form of the statement may work",
    )


def _not_the_users(error: BaseException) -> StagingError | None:
    """What must end the trace, if `error` is none that the eager function would raise."""
    entries = _innermost_own_entries(error.__traceback__)
    if not entries:
        return None
    if _is_about_a_stand_in(error):
        return StagingError(
            f"this operation cannot take a value that depends on a tensor ({error})",
            "write it with loops, tests and arithmetic, or do it outside the compiled function",
        )
    last = next((x for x in reversed(entries) if _file(x).startswith(_TRACING)), None)
    if last is None:
        return None
    operation = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    is_own_assert = type(error) is AssertionError and not _file(last).startswith(_RAISING_AGAIN)
    is_accident = last is entries[-1] and (is_own_assert or not operation.startswith(_ON_PURPOSE))
    return internal_failure(error) if is_accident or _file(last).startswith(_BOOKKEEPING) else None


def _file(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _innermost_own_entries(entry: TracebackType | None) -> list[TracebackType]:
    """The frames of congeal's below the last one that is converted or somebody else's."""
    entries: list[TracebackType] = []
    while entry is not None:
        is_converted = RUNTIME in entry.tb_frame.f_code.co_freevars
        is_own = _file(entry).startswith(PACKAGE_FOLDER) and not is_converted
        entries, entry = [*entries, entry] if is_own else [], entry.tb_next
    return entries


def _is_about_a_stand_in(error: BaseException) -> bool:
    if type(error) is AttributeError and not type(error.obj).__module__.startswith("congeal."):
        return False
    message = error.args[0] if type(error) in (AttributeError, TypeError) and error.args else None
    return type(message) is str and bool(_STAND_INS.search(message))
