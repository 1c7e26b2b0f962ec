"""Calls a function that knows nothing of choices, once for each combination of alternatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from congeal.jit.staging.host import label_of
from congeal.jit.staging.lists import touch_contents
from congeal.jit.staging.values import UNBOUND, Choice, Run, is_optional
from congeal.runtime.errors import StagingError

_DEPTH = 3  # the arguments, a list among them, and a list in that


def _find(value: Any, depth: int) -> tuple[Any, list[Any]] | None:
    """The first choice or run, and the keys that lead to it."""
    if type(value) in (Choice, Run):
        return value, []
    if depth and isinstance(value, (list, tuple, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if found := _find(item, depth - 1):
                return found[0], [key, *found[1]]
    return None


def _replaced(value: Any, keys: list[Any], new: Any) -> Any:
    if not keys:
        return new
    key, inner = keys[0], _replaced(value[keys[0]], keys[1:], new)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), (*value[:key], inner, *value[key + 1 :]))
    touch_contents(value)  # the callee may change the container, so it must get that very one
    value[key] = inner
    if inner is UNBOUND:
        del value[key]
    return value


def check_order(table: dict[Any, Any]) -> None:
    """A dict's order is known only if at most its last key may be missing."""
    if any(map(is_optional, list(table.values())[:-1])):
        raise StagingError(
            "this needs the keys of a dict in order, but which it has depends on a tensor",
            "set every key before the branch or loop",
        )


def resolved(function: Callable[..., Any], named: Any = None) -> Callable[..., Any]:
    """`function`, made to take choices. A list of staged length is an error."""

    def call(*args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values())
        found = _find(operands, _DEPTH)
        if found is None:
            return function(*args, **kwargs)
        value, keys = found
        if type(value) is Run:
            raise StagingError(
                f"{label_of(named or function)} cannot take a list whose length tensors decide",
                value.remedy,
            )

        def with_alternative(alternative: Any) -> Any:
            new = _replaced(operands, keys, alternative)
            return call(*new[: len(args)], **dict(zip(kwargs, new[len(args) :], strict=True)))

        return value.each(with_alternative)

    return call
