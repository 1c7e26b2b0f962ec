"""`*items` and `**table` in a call, when tensors decide how many there are."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

from congeal.jit.staging import lists, overloads
from congeal.jit.staging.calls import Function, call
from congeal.jit.staging.host import label_of
from congeal.jit.staging.session import current
from congeal.jit.staging.values import UNBOUND, Choice, has_run, is_optional, is_table, list_length
from congeal.runtime.errors import StagingError

# The stand-ins that take any number of arguments, and how many of those they must see one by one.
_OPEN_ENDED: dict[Any, int] = {
    **dict.fromkeys([print, zip, itertools.chain, math.gcd, math.lcm], 0),
    **dict.fromkeys([max, min], 2),
}


def spread(items: Any) -> Any:
    """What `*items` stands for."""
    result = items if current().is_idle else call(list)(items)
    return result.refuse() if type(result) is Choice else result


def spread_keywords(table: Any) -> Any:
    """What `**table` stands for."""
    if type(table) is Choice or is_table(table):
        raise StagingError("the names of these keywords depend on a tensor", "pass them one by one")
    return table


def with_keywords(function: Any) -> Any:
    """`function`, made to take keywords that only some paths have."""

    def call_with(*args: Any, **kwargs: Any) -> Any:
        name = next((name for name, value in kwargs.items() if is_optional(value)), None)
        if name is None:
            return function(*args, **{k: x for k, x in kwargs.items() if x is not UNBOUND})
        return kwargs[name].each(lambda value: call_with(*args, **kwargs | {name: value}))

    return function if current().is_idle else call_with


def with_spread(resolve: Callable[[Any], Function], function: Any) -> Function:
    """`resolve(function)`, made to take a staged number of arguments."""
    target = resolve(function)

    def call_with(*args: Any, **kwargs: Any) -> Any:
        if not has_run(args):
            return target(*args, **kwargs)
        if type(function) is Choice:
            return function.each(lambda known: with_spread(resolve, known)(*args, **kwargs))
        count, is_open = _named_parameters(function)

        def with_at_least(taken: tuple[Any, ...], rest: tuple[Any, ...]) -> Any:
            if len(taken) == count + (not is_open):  # one too many is enough for the TypeError
                return target(*taken, *rest if is_open else (), **kwargs)
            return current().branch(
                list_length(rest) > 0,
                lambda: with_at_least((*taken, lists.get(rest, 0)), _without_first(rest)),
                lambda: target(*taken, **kwargs),
            )

        return with_at_least((), args)

    return call_with


def _without_first(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return lists.get(items, slice(1, None)) if has_run(items[:1]) else items[1:]


def _named_parameters(function: Any) -> tuple[int, bool]:
    """How many positional parameters have a name, and whether the function takes more."""
    if overloads.find(function) is None:
        with contextlib.suppress(TypeError, ValueError):
            kinds = [x.kind for x in inspect.signature(function).parameters.values()]
            named = sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds)
            return named, inspect.Parameter.VAR_POSITIONAL in kinds
    elif function in _OPEN_ENDED:
        return _OPEN_ENDED[function], True
    raise StagingError(
        f"{label_of(function)} cannot take a number of arguments that tensors decide",
        "unpack the list first, as in `a, b = items`, or loop over it",
    )
