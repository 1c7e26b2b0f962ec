"""The ways in which a path through the user's code ends."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from congeal.runtime.errors import Location, StagingError, locate


class Jump(BaseException):
    """Ends the current path. The construct that owns `target` takes it up again, with `value`."""

    def __init__(self, target: Any, value: Any = None) -> None:
        self.target, self.value = target, value


RETURNED = "returned"  # the target of the paths on which the function returns
NEVER = object()  # the target of a path on which the program raises, so that nothing follows


class Raised(NamedTuple):
    """The target of a path that ends in an exception, which is its value."""

    type: type[BaseException]
    location: Location | None
    argument_count: int


@dataclass(eq=False)
class Exit:
    """The end of a path that is waiting to be taken up."""

    target: Any
    value: Any = None

    def take(self) -> NoReturn:
        """End the current path in this way."""
        if type(self.target) is not Raised:
            raise Jump(self.target, self.value)
        vars(self.value).setdefault(RAISED_AT, self.target.location)
        raise self.value


RAISED_AT = "_raised_at"


def leave(exit: Exit) -> Any:
    """Return the result of a run, or raise its exception."""
    if exit.target is RETURNED:
        return exit.value
    raise locate(exit.value, exit.target.location)


class Retrace(BaseException):
    """An assumption of this trace has failed and has been withdrawn: start again."""


def is_path_end(error: BaseException | None) -> bool:
    """Whether `error` only ends one path of the user's code, and not the whole trace."""
    if isinstance(error, (StagingError, RecursionError, MemoryError)):
        return False
    return error is None or isinstance(error, (Jump, Exception, SystemExit))
