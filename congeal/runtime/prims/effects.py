"""Primitives that act on the world. No pass drops or reorders them."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

from congeal.runtime.dtypes import bool_
from congeal.runtime.ir import TensorType
from congeal.runtime.messages import Failure, Template
from congeal.runtime.primitive import Primitive
from congeal.runtime.sizes import Sizes, fresh_size
from congeal.runtime.state import state

__all__ = ["check", "host_call", "print_text"]


def _check_type(holds: Any, *values: Any, failure: Failure) -> list[TensorType]:
    if holds.dtype != bool_ or holds.ndim:
        raise TypeError("check: the condition must be a bool scalar")
    return []


def _check(holds: Any, *values: Any, failure: Failure) -> list[Any]:
    if not holds:
        raise failure.build(values)
    return []


check = Primitive("check", _check_type, _check, effect=True)


def _print_text(*values: Any, text: Template, flush: bool) -> list[Any]:
    state.host_visits += 1
    builtins.print(text.render(values), end="", flush=flush)
    return []


print_text = Primitive("print", lambda *values, text, flush: [], _print_text, effect=True)

Results = tuple[tuple[Any, Sizes], ...]


def _host_call_type(*values: Any, function: Any, label: str, results: Results) -> list[TensorType]:
    return [
        TensorType(dtype, tuple(fresh_size() if size is None else size for size in shape))
        for dtype, shape in results
    ]


def _host_call(
    *values: Any, function: Callable[..., Sequence[Any]], label: str, results: Results
) -> list[Any]:
    state.host_visits += 1
    only_reads = getattr(function, "only_reads", False)  # and keeps nothing, so it needs no copies
    arrays = list(function(*(value if only_reads else value.copy() for value in values)))
    for array, (dtype, shape) in zip(arrays, results, strict=True):
        fits = array.ndim == len(shape) and all(
            want in (None, got) for want, got in zip(shape, array.shape, strict=True)
        )
        if array.dtype != dtype or not fits:
            raise TypeError(
                f"{label} returned {array.dtype}{list(array.shape)}, not {dtype}{list(shape)}"
            )
    return arrays


# Calls Python with arrays. `results` holds a (dtype, shape) for each array that comes back, with
# None for a size that only the call knows. A program with one cannot be saved.
host_call = Primitive("host_call", _host_call_type, _host_call, effect=True)
