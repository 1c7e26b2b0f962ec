"""Calls of `functools.cache` functions, which run while tracing if their arguments are plain."""

from __future__ import annotations

import functools
import gc
from typing import Any

from congeal.jit.staging.checks import is_constant
from congeal.jit.staging.host import label_of
from congeal.jit.staging.origins import is_users
from congeal.jit.staging.session import current
from congeal.jit.staging.unconverted import survey
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Block

CACHE_WRAPPER = type(functools.cache(len))


def call_cached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The cache answers for plain arguments, and the guards ask it again before each call."""
    session = current()
    if not session.guards.is_outside(function) or not is_constant((*args, *kwargs.values())):
        return session.callee(function.__wrapped__)(*args, **kwargs)
    is_uncertain = len(session.paths.levels) > 1 and is_users(function.__wrapped__)
    if is_uncertain and not _has_answer(function, args, kwargs):
        _require_no_effect(function.__wrapped__, args, kwargs)
    return session.guards.read_result(function, args, kwargs)


def _has_answer(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the call would be a hit. No method tells, so this makes the cache's key itself."""
    parts = gc.get_referents(function)
    is_typed, key = function.cache_parameters()["typed"], args
    if kwargs:
        key += *(x for x in parts if type(x) is object), *sum(kwargs.items(), ())
    if is_typed:
        key += tuple(map(type, (*args, *kwargs.values())))
    is_bare = len(key) == 1 and type(key[0]) in (int, str)
    tables = (x for x in parts if type(x) is dict and x is not vars(function))
    return any((key[0] if is_bare else key) in table for table in tables)


def _require_no_effect(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Try the function, and undo that. It may run early only if nothing could tell."""
    session = current()
    try:
        with session.aside(Block(), "it"):
            survey(function)
            session.attempt(lambda: function(*args, **kwargs), None)
    except StagingError:
        raise StagingError(
            f"the first call of {label_of(function)}, which is cached and does more than compute, "
            "depends on a tensor",
            "call it with these arguments before the branch or loop, or outside the function",
        ) from None
