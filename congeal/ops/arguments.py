"""Axes, shapes, dtypes and `out=`, as the operations take them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import dtypes, prims, views
from congeal.runtime.creation import cast
from congeal.runtime.dtypes import DType
from congeal.runtime.numbers import as_size, is_staged, number_from, require
from congeal.runtime.placement import beside, placed
from congeal.runtime.sizes import Sizes
from congeal.runtime.tensor import Tensor

Name = str | None
Out = Tensor | None


def axis_of(operation: str, x: Tensor, axis: Any, extra: int = 0) -> int:
    """An axis counted from the front, among those of `x` and `extra` more. A 0-d tensor has one."""
    count, axis = x.ndim + extra or 1, operator.index(axis)
    if not -count <= axis < count:
        raise ValueError(f"{operation}: axis {axis} is out of range for the shape {list(x.sizes)}")
    return axis % count


def axes_of(operation: str, x: Tensor, axis: Any) -> tuple[int, ...]:
    """One axis or several, counted from the front, in the order given."""
    axes = tuple(axis_of(operation, x, item) for item in integers(operation, axis))
    if len(set(axes)) != len(axes):
        raise ValueError(f"{operation}: axes {list(axes)} repeat one of the shape {list(x.sizes)}")
    return axes if x.ndim else ()


def number(value: Any) -> Any:
    """A plain or staged number, from one or from a tensor or an array of one element."""
    if isinstance(value, Tensor):
        return number_from(value)
    return value.item() if isinstance(value, (np.ndarray, np.generic)) else value


def integer(operation: str, value: Any) -> Any:
    """A plain or staged int."""
    value = number(value)
    if not isinstance(value, int):
        raise TypeError(f"{operation}: expected an integer, not {value.__class__.__name__}")
    return value if is_staged(value) else int(value)


def integers(operation: str, values: Any) -> list[Any]:
    """Plain or staged ints, from one, a vector, or a list that may hold one-element tensors."""
    if not isinstance(values, (list, tuple, range)) and getattr(values, "ndim", 0) == 0:
        values = [values]
    return [value if type(value) is int else integer(operation, value) for value in values]


def sizes_of(operation: str, shape: Any) -> Sizes:
    """A shape argument as the sizes that primitives take."""
    lengths = integers(operation, shape)
    for length in lengths:
        require(length >= 0, ValueError, operation + ": the shape {} has a negative size", lengths)
    return tuple(map(as_size, lengths))


def dtype_or(dtype: Any, default: DType | None = None) -> DType:
    """The dtype asked for; else `default`; else that of Python floats."""
    if dtype is not None:
        return dtypes.as_dtype(dtype)
    return dtypes.default_float() if default is None else default


def as_float(x: Tensor) -> Tensor:
    """`x`, with bools and integers in the default floating dtype."""
    return x if x.dtype in dtypes.FLOATS else prims.cast(x, dtype=dtypes.default_float())


def widened(x: Tensor) -> Tensor:
    """`x` as float32 or float64, for a computation of several steps that should round once."""
    x = as_float(x)
    return cast(x, dtypes.accumulator(x.dtype))


def positions_of(operation: str, index: Tensor) -> Tensor:
    """An index tensor as int64."""
    if index.dtype not in dtypes.INTEGERS:
        raise TypeError(f"{operation}: an index must hold integers, not {index.dtype}")
    return cast(index, dtypes.int64)


def check_rank(operation: str, x: Tensor, least: int, most: int | None = None) -> None:
    """`x` has from `least` to `most` axes."""
    if x.ndim < least or (most is not None and x.ndim > most):
        wanted = f"{least} or more" if most is None else f"{least} to {most}"
        wanted = str(least) if least == most else wanted
        raise ValueError(f"{operation}: expected a rank of {wanted}, not the shape {list(x.sizes)}")


def agree(operation: str, holds: Any, *tensors: Tensor) -> None:
    """Raise, now or when the program runs, unless the shapes of `tensors` go together."""
    if holds is not True:
        shapes = " and ".join(["{}"] * len(tensors))
        message = f"{operation}: shapes {shapes} do not fit together"
        require(holds, ValueError, message, *(x.shape for x in tensors))


def stretched(operation: str, x: Tensor, sizes: Sequence[Any]) -> Tensor:
    """`x` broadcast to `sizes`."""
    sizes = tuple(sizes)
    if x.sizes == sizes:
        return x
    pairs = zip(x.sizes[::-1], sizes[::-1], strict=False)
    if x.ndim > len(sizes) or any(type(a) is type(b) is int and a not in (1, b) for a, b in pairs):
        raise ValueError(
            f"{operation}: the shape {list(x.sizes)} does not stretch to {list(sizes)}"
        )
    return prims.broadcast(x, shape=sizes)


def fresh(result: Tensor, *given: Any) -> Tensor:
    """`result`, but never one of the tensors `given`, which a later write must not reach."""
    return views.clone(result) if any(result is x for x in given) else result


def into(out: Out, result: Tensor) -> Tensor:
    """`result`, or `out` once it holds the result."""
    if out is None:
        return result
    if dtypes.category(out.dtype) < dtypes.category(result.dtype):
        raise TypeError(f"a {result.dtype} result cannot be written to a {out.dtype} tensor")
    message = "a result of shape {} cannot be written to a tensor of shape {}"
    require(out.shape == result.shape, ValueError, message, result.shape, out.shape)
    return views.assign(out, result)


def created_like(
    x: Tensor, result: Tensor, device: Any, requires_grad: bool, pin_memory: bool = False
) -> Tensor:
    """`created`, by default on the device of `x`."""
    if device is not None or pin_memory:
        return created(result, None, device, requires_grad, pin_memory)
    result = beside(result, x)
    if requires_grad:
        result.stop_gradient = False
    return result


def created(
    result: Tensor, out: Out, device: Any, requires_grad: bool, pin_memory: bool = False
) -> Tensor:
    """Apply the options that all the functions that make tensors share."""
    result = into(out, placed(result, "gpu_pinned" if pin_memory else device))
    if requires_grad:
        result.stop_gradient = False
    return result
