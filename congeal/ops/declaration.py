"""How a function becomes a public operation."""

from __future__ import annotations

import functools
from typing import Any, cast

from congeal.runtime.tensor import Function, Tensor, method

# Paddle takes PyTorch's keywords too; each stands for the first of these that a function has.
_ALIASES = {
    "input": ("values", "x", "arr"),
    "tensors": ("x",),
    "obj": ("x",),
    "A": ("x",),
    "B": ("y",),
    "other": ("y",),
    "exponent": ("y",),
    "mat2": ("y",),
    "vec2": ("y",),
    "dim": ("axis",),
    "dims": ("repeat_times", "perm", "axis"),
    "start_dim": ("start_axis",),
    "end_dim": ("stop_axis",),
    "size": ("shape",),
    "ord": ("p",),
    "end": ("stop",),
    "steps": ("num",),
    "n": ("num_rows",),
    "m": ("num_columns",),
    "lambd": ("lam",),
}


def function(body: Function) -> Function:
    """Let `body` take the keyword aliases, and say so when it is given something not a tensor."""
    code = body.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    renames = {
        alias: target
        for alias, targets in _ALIASES.items()
        for target in reversed(targets)
        if target in names and alias not in names
    }

    aliases = frozenset(renames)

    def renamed(kwargs: dict[str, Any]) -> dict[str, Any]:
        result = {renames.get(name, name): value for name, value in kwargs.items()}
        if len(result) != len(kwargs):
            raise TypeError(f"{body.__name__}: two of {list(kwargs)} name the same argument")
        return result

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if not kwargs:
                return body(*args)
            return body(*args, **(kwargs if aliases.isdisjoint(kwargs) else renamed(kwargs)))
        except AttributeError as error:
            if isinstance(error.obj, Tensor) or not _is_among(error.obj, [*args, *kwargs.values()]):
                raise
            kind = error.obj.__class__.__name__
            raise TypeError(f"{body.__name__}: expected a Tensor, not {kind}") from None

    return cast("Function", call)


def operation(body: Function) -> Function:
    """A public function that is a method of Tensor as well."""
    return method(function(body))


def named(body: Function, name: str, doc: str) -> Function:
    """An operation made from a table's row."""
    body.__name__ = body.__qualname__ = name
    body.__doc__ = doc
    return operation(body)


def _is_among(value: Any, items: Any) -> bool:
    return any(
        item is value or (type(item) in (list, tuple) and _is_among(value, item)) for item in items
    )
