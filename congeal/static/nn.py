"""Control flow as functions. They work in static mode, eagerly and inside `to_static`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from congeal.jit.staging import prelude
from congeal.nn.watching import callee
from congeal.runtime.state import state
from congeal.static import control
from congeal.static.builder import Builder

__all__ = ["cond", "while_loop"]


def _check_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"`{name}` must be a function, not {type(function).__name__}")


def _nothing() -> None:
    pass


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
    return_names: Sequence[str] | None = None,
) -> Any:
    """`true_fn()` if the one element of `pred` is true, and else `false_fn()`.

    In static mode both must return the same nesting of tensors, alike in dtypes and ranks.
    """
    if return_names is not None:
        raise NotImplementedError("`return_names` is not supported")
    branches = [_nothing if function is None else function for function in (true_fn, false_fn)]
    _check_callable(true_fn=branches[0], false_fn=branches[1])
    if isinstance(state.tracer, Builder):
        return control.cond(state.tracer, pred, branches)
    return callee(prelude.branch)(pred, *branches)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """Repeat `loop_vars = body(*loop_vars)` while `cond(*loop_vars)`. Their sizes may change.

    `is_test` promises that no gradient is wanted; a loop keeps nothing for one unless it is.
    """
    _check_callable(cond=cond, body=body)
    if not isinstance(loop_vars, (list, tuple)):
        raise TypeError(f"loop_vars must be a list or tuple, not {type(loop_vars).__name__}")
    if not loop_vars:
        raise ValueError("loop_vars is empty")
    if isinstance(state.tracer, Builder):
        return control.while_loop(state.tracer, cond, body, loop_vars)
    return callee(prelude.repeat)(cond, body, list(loop_vars))
