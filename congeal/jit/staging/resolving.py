"""Calls a function that knows nothing of choices, once for each combination of alternatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from congeal.jit.staging.host import label_of
from congeal.jit.staging.lists import touch_contents
from congeal.jit.staging.session import current
from congeal.jit.staging.signals import Retrace
from congeal.jit.staging.values import (
    UNBOUND,
    Choice,
    as_choice,
    has_run,
    is_staged_set,
    is_table,
)
from congeal.runtime.errors import StagingError, user_location

_DEPTH = 3  # the arguments, a list among them, and a list in that


def _find(value: Any, depth: int, splits_numbers: bool) -> tuple[Any, list[Any]] | None:
    """The first choice or container of staged size, and the keys that lead to it."""
    if type(value) is Choice or has_run(value) or is_table(value) or is_staged_set(value):
        return value, []
    if splits_numbers and (choice := as_choice(value)) is not None:
        return choice, []
    if type(value) is np.ndarray:
        current().check_progress(value)
    if depth and isinstance(value, (list, tuple, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if found := _find(item, depth - 1, splits_numbers):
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


def resolved(function: Callable[..., Any], named: Any = None) -> Callable[..., Any]:
    """`function`, made to take choices. A list of staged length is an error."""

    def call(*args: Any, **kwargs: Any) -> Any:
        operands, sites = (*args, *kwargs.values()), current().lessons.split_numbers
        found = _find(operands, _DEPTH, bool(sites) and user_location() in sites)
        if found is None:
            try:
                return function(*args, **kwargs)
            except StagingError:
                if user_location() in sites or not _find(operands, _DEPTH, True):
                    raise
                sites.add(user_location())  # it may do with a constant on each path
                raise Retrace from None
        value, keys = found
        if type(value) is not Choice:
            kind = type(value if keys else ()).__name__
            raise StagingError(
                f"{label_of(named or function)} cannot take a {kind} whose length tensors decide",
                "loop over it, or use `stack` or `concat` on a list",
            )

        def with_alternative(alternative: Any) -> Any:
            new = _replaced(operands, keys, alternative)
            return call(*new[: len(args)], **dict(zip(kwargs, new[len(args) :], strict=True)))

        return value.each(with_alternative)

    return call
