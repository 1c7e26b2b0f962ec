"""What the library does otherwise in a trace, or in static mode, where a tracer stays on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Value
from congeal.runtime.state import state, untraced
from congeal.runtime.tensor import Function, Tensor


def in_static_mode() -> bool:
    """Whether operations are being added to a program that is built by hand."""
    return state.tracer is not None and state.tracer.is_static


def runs_at_once(*arguments: Any) -> bool:
    """Whether this is static mode, and none of the arguments is a variable of a program."""
    return in_static_mode() and not any(map(holds_variable, arguments))


def holds_variable(item: Any) -> bool:
    """Whether `item` is a traced tensor, or a dict with one."""
    if isinstance(item, dict):
        return any(map(holds_variable, item.values()))
    return isinstance(item, Tensor) and type(item._data) is Value


def at_once(function: Function) -> Function:
    """In static mode, run `function` now and not with each run, unless it acts on a variable."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if state.tracer is None or not runs_at_once(*args[:1]):
            return function(*args, **kwargs)
        if not runs_at_once(*args, *kwargs.values()):
            raise StagingError(
                f"`{function.__name__}` acts at once, but is given a variable, which has no data",
                "give it arrays; to write in each run, use `assign` under `no_grad()`",
            )
        with untraced():
            return function(*args, **kwargs)

    return cast(Function, wrapper)


def refuse_in_trace(action: str) -> None:
    """Stop an action that would happen once, while tracing, and not on every call."""
    if state.tracer is not None:
        raise StagingError(
            f"{action} cannot be part of a program",
            "do it outside the compiled function: around the call, or in `__init__`",
        )


def by_mode(training: Any, train: Callable[[], Tensor], test: Callable[[], Tensor]) -> Tensor:
    """`train()` or `test()`. A static program keeps both, for `clone(for_test=True)`."""
    if not training:
        return test()
    return train() if state.tracer is None else state.tracer.train_or_test(train, test)
