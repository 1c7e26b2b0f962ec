"""Tensors made from a shape or a range, and copies."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from congeal.ops.arguments import (
    Name,
    Out,
    check_rank,
    created,
    created_like,
    dtype_or,
    integer,
    into,
    number,
    sizes_of,
)
from congeal.ops.declaration import function, operation
from congeal.ops.layout import counting, flat, shaped
from congeal.runtime import dtypes, gpu, prims, views
from congeal.runtime.creation import as_tensor, cast, scalar, to_tensor
from congeal.runtime.dtypes import DType
from congeal.runtime.numbers import as_size, larger, require
from congeal.runtime.sizes import Sizes, product
from congeal.runtime.state import state
from congeal.runtime.tensor import Function, Tensor

__all__ = [
    "arange", "assign", "clone", "empty", "empty_like", "eye", "full", "full_like", "linspace",
    "meshgrid", "numel", "ones", "ones_like", "shape", "zeros", "zeros_like",
]  # fmt: skip


def filled(sizes: Sizes, value: Any, dtype: DType) -> Tensor:
    """A tensor whose elements all equal a number, or the one element of a tensor."""
    value = float(value) if isinstance(value, str) else number(value)
    if not isinstance(value, (int, float)):
        raise TypeError(f"a fill value must be a number, not {type(value).__name__}")
    if isinstance(value, float) and dtype in dtypes.INTEGERS:
        return _spread(cast(scalar(value, dtypes.float64), dtype), sizes)
    return _spread(scalar(value, dtype), sizes)


def _spread(element: Tensor, sizes: Sizes) -> Tensor:
    tensor = prims.broadcast(element, shape=sizes)
    if state.tracer is None:  # or each compiled call that takes it would have to copy it
        tensor._data = gpu.copy(tensor._data)
    return tensor


def spread_shape(body: Function) -> Any:
    """Let the sizes be given one by one too, as in `zeros(2, 3)`."""

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and isinstance(args[0], int) and isinstance(args[1], int):
            args = (args,)
        return body(*args, **kwargs)

    return call


def _constant(label: str, value: int, doc: str) -> tuple[Callable[..., Tensor], ...]:
    def of_shape(
        shape: Any,
        dtype: Any = None,
        name: Name = None,
        *,
        out: Out = None,
        device: Any = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        result = filled(sizes_of(label, shape), value, dtype_or(dtype))
        return created(result, out, device, requires_grad, pin_memory)

    def like(
        x: Tensor,
        dtype: Any = None,
        name: Name = None,
        *,
        device: Any = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        result = filled(x.sizes, value, dtype_or(dtype, x.dtype))
        return created_like(x, result, device, requires_grad, pin_memory)

    of_shape.__name__ = of_shape.__qualname__ = label
    like.__name__ = like.__qualname__ = f"{label}_like"
    of_shape.__doc__, like.__doc__ = doc, f"`{label}` with the shape and, by default, dtype of `x`."
    return spread_shape(function(of_shape)), function(like)


zeros, zeros_like = _constant("zeros", 0, "A tensor of zeros.")
ones, ones_like = _constant("ones", 1, "A tensor of ones.")
empty, empty_like = _constant("empty", 0, "A tensor to be filled in; it starts as zeros.")


@function
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of one value. By default it is floating, even for an int; a bool makes it bool."""
    dtype = dtype_or(dtype, dtypes.bool_ if isinstance(fill_value, (bool, np.bool_)) else None)
    result = filled(sizes_of("full", shape), fill_value, dtype)
    return created(result, out, device, requires_grad, pin_memory)


@function
def full_like(
    x: Tensor,
    fill_value: Any,
    dtype: Any = None,
    name: Name = None,
    *,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`full` with the shape and, by default, the dtype of `x`."""
    result = filled(x.sizes, fill_value, dtype_or(dtype, x.dtype))
    return created_like(x, result, device, requires_grad, pin_memory)


@function
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    name: Name = None,
) -> Tensor:
    """From `start` up to but not including `end`: int64 if all three are integers."""
    start, end, step = map(number, (0, start, step) if end is None else (start, end, step))
    require(step != 0, ValueError, "arange: the step cannot be zero")
    if all(isinstance(bound, int) for bound in (start, end, step)):
        count = end - start if (step == 1) is True else -((start - end) // step)
        values, default = prims.iota(size=as_size(larger(count, 0))), dtypes.int64
    else:
        count = math.ceil((end - start) / step)
        values = cast(prims.iota(size=as_size(larger(count, 0))), dtypes.float64)
        default = dtypes.default_float()
    values = values if (step == 1) is True else values * step
    values = values if (start == 0) is True else values + start
    return created(cast(values, dtype_or(dtype, default)), out, device, requires_grad, pin_memory)


@function
def linspace(
    start: Any,
    stop: Any,
    num: Any,
    dtype: Any = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced values, from `start` to exactly `stop`."""
    count = integer("linspace", num)
    index = prims.iota(size=sizes_of("linspace", [count])[0])
    first, last = (scalar(number(bound), dtypes.float64) for bound in (start, stop))
    gaps = larger(count - 1, 1)
    values = first + cast(index, dtypes.float64) * ((last - first) / gaps)
    values = prims.where(index == gaps, last, values)
    return created(cast(values, dtype_or(dtype)), out, device, requires_grad)


@function
def eye(
    num_rows: Any,
    num_columns: Any = None,
    dtype: Any = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    rows, columns = sizes_of("eye", [num_rows, num_rows if num_columns is None else num_columns])
    result = cast(counting(rows, 0, 2) == counting(columns, 1, 2), dtype_or(dtype))
    return created(result, out, device, requires_grad, pin_memory)


@function
def meshgrid(*args: Any, indexing: str | None = "ij", name: Name = None) -> list[Tensor]:
    """For each vector, a grid that varies with it along one axis; "xy" swaps the first two."""
    if indexing not in (None, "ij", "xy"):
        raise ValueError(f"meshgrid: indexing is 'ij' or 'xy', not {indexing!r}")
    vectors = args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args
    for vector in vectors:
        check_rank("meshgrid", vector, 0, 1)
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    sizes = tuple(product(vectors[axis].sizes) for axis in axes)
    return [
        prims.broadcast(shaped(x, flat(x).sizes + (1,) * (len(axes) - axis - 1)), shape=sizes)
        for x, axis in zip(vectors, axes, strict=True)
    ]


@operation
def clone(x: Tensor, name: Name = None) -> Tensor:
    """A copy with storage of its own, through which gradients flow."""
    return views.clone(x)


@function
def assign(x: Any, output: Out = None) -> Tensor:
    """A copy of a tensor, an array, a list or a number; written to `output` if there is one."""
    if isinstance(x, Tensor):
        return into(output, views.clone(x))
    values = [x] if isinstance(x, (int, float, np.generic)) else x
    return into(output, to_tensor(values, dtypes.float64 if _has_python_float(x) else None))


def _has_python_float(data: Any) -> bool:
    """Paddle's `assign` goes through NumPy, so these stay 64 bits wide."""
    if isinstance(data, (list, tuple)):
        return any(map(_has_python_float, data))
    return isinstance(data, float)


@operation
def numel(x: Tensor, name: Name = None) -> Tensor:
    """The number of elements, as a 0-d int64 tensor."""
    return prims.size_value(size=product(x.sizes))


@function
def shape(input: Tensor) -> Tensor:
    """The shape, as an int64 vector. `Tensor.shape` is cheaper, and is dynamic too."""
    return as_tensor(list(input.shape), dtypes.int64)
