"""Tensors from Python and NumPy data, and the dtype rules for mixing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import dtypes, gpu, prims
from congeal.runtime.dtypes import DType
from congeal.runtime.errors import StagingError
from congeal.runtime.memory import aligned_copy
from congeal.runtime.modes import in_static_mode
from congeal.runtime.numbers import Number, arithmetic, kind_of, require
from congeal.runtime.placement import placed
from congeal.runtime.places import CPU, as_place
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor, wrap


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in another dtype, or `x` itself."""
    return x if x.dtype == dtype else prims.cast(x, dtype=dtype)


def constant(array: np.ndarray) -> Tensor:
    """A tensor that takes ownership of `array`."""
    return (
        wrap(array) if state.tracer is None and not gpu.is_started else prims.constant(value=array)
    )


def scalar(value: Any, dtype: DType) -> Tensor:
    """A plain or staged number as a 0-d tensor."""
    if type(value) is not Number:
        return constant(state.quiet.run(np.array, value, dtype))
    if dtype in dtypes.INTEGERS and dtype != dtypes.int64 and value.kind is int:
        limits = np.iinfo(dtype)
        fits = arithmetic("ge", value, int(limits.min)) & arithmetic("le", value, int(limits.max))
        require(fits, OverflowError, "Python integer {} out of bounds for {}", value, dtype)
    return prims.cast(value.tensor, dtype=dtype)


def natural_dtype(number: Any) -> DType:
    """The dtype of a tensor made from a Python number."""
    kind = kind_of(number)
    return dtypes.default_float() if kind is float else dtypes.OF_PYTHON_TYPE[kind]


def result_dtype(operands: Sequence[Any]) -> DType:
    """The dtype in which tensors and numbers combine.

    Within bools, integers or floats, a number never widens a tensor, nor does a 0-d tensor widen
    one that has axes.
    """
    strongest: dict[tuple[int, int], DType] = {}
    for x in operands:
        is_tensor = isinstance(x, Tensor)
        dtype = x.dtype if is_tensor else natural_dtype(x)
        rank = dtypes.category(dtype), (2 if x.ndim else 1) if is_tensor else 0
        strongest[rank] = dtypes.promote(strongest.get(rank, dtype), dtype)
    return strongest[max(strongest)]


def unify(*operands: Any, floating: bool = False) -> list[Tensor]:
    """Tensors, numbers and arrays as tensors of one dtype; a float one if `floating`."""
    items = [_as_operand(x) for x in operands]
    dtype = result_dtype(items)
    if floating and dtype not in dtypes.FLOATS:
        dtype = dtypes.default_float()
    return [cast(x, dtype) if isinstance(x, Tensor) else scalar(x, dtype) for x in items]


def _as_operand(x: Any) -> Any:
    if isinstance(x, np.generic):
        return dtypes.python_type(x.dtype)(x) if x.dtype in dtypes.ALL else x.item()
    return x if isinstance(x, (Tensor, int, float)) else _build(x, None)


def as_tensor(data: Any, dtype: Any = None) -> Tensor:
    """`data` itself if it is a tensor of that dtype; gradients flow through a conversion."""
    if isinstance(data, Tensor):
        return data if dtype is None else cast(data, dtypes.as_dtype(dtype))
    return _build(data, None if dtype is None else dtypes.as_dtype(dtype))


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one dtype and shape along a new axis, which is not negative."""
    shapes = [(*x.sizes[:axis], 1, *x.sizes[axis:]) for x in parts]
    rows = [prims.reshape(x, shape=shape) for x, shape in zip(parts, shapes, strict=True)]
    return prims.concat(*rows, axis=axis)


def to_tensor(
    data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True
) -> Tensor:
    """A new tensor with a copy of `data`: a number, an array, a tensor, or nested lists of them."""
    tensor = _build(data, None if dtype is None else dtypes.as_dtype(dtype))
    if place is not None or tensor._floats:  # a copy of a tensor stays where that is
        tensor = placed(tensor, place)
    if not stop_gradient:
        tensor.stop_gradient = False
    return tensor


def _build(data: Any, dtype: DType | None) -> Tensor:
    if isinstance(data, Tensor):
        return cast(prims.detach(data), dtype or data.dtype)
    if type(data) is Number:
        return scalar(data, dtype or natural_dtype(data))
    if isinstance(data, (list, tuple)) and _holds_tensors(data):
        dtype = dtype or result_dtype([_as_operand(x) for x in _leaves(data)])
        return stack([_build(item, dtype) for item in data])
    array = np.asarray(data)
    if array.dtype.kind in "OUSMmc":
        raise TypeError(
            f"cannot make a tensor from {type(data).__name__} data of dtype {array.dtype}"
        )
    if dtype is None:
        is_python = not isinstance(data, (np.ndarray, np.generic))
        dtype = dtypes.default_float() if is_python and array.dtype == np.float64 else array.dtype
    dtype = dtypes.as_dtype(dtype)
    if array.dtype != dtype:
        array = np.asarray(state.quiet.run(prims.cast.reference, array, dtype))
    return constant(aligned_copy(array))


def _leaves(data: Any) -> list[Any]:
    return (
        [x for item in data for x in _leaves(item)] if isinstance(data, (list, tuple)) else [data]
    )


def _holds_tensors(data: Sequence[Any]) -> bool:
    kinds = set(map(type, data))
    if any(issubclass(kind, (Tensor, Number)) for kind in kinds):
        return True
    nested = any(issubclass(kind, (list, tuple)) for kind in kinds)
    return nested and any(_holds_tensors(x) for x in data if isinstance(x, (list, tuple)))


def can_share(array: np.ndarray) -> bool:
    """Whether a tensor can have the memory of `array`."""
    is_supported = array.dtype in dtypes.ALL or (
        array.dtype.name == "bfloat16" and array.dtype == dtypes.bfloat16
    )
    return is_supported and array.flags.writeable and array.flags.aligned


def shared_with(array: Any) -> Tensor:
    """A tensor over an array that another library may change."""
    tensor = wrap(array)
    tensor._external = True
    return tensor


def as_argument(value: Any) -> Tensor:
    """A tensor for a program. An ndarray goes with any device, and writes to it reach it."""
    if not isinstance(value, np.ndarray) or state.tracer is not None:
        return to_variable(value)
    tensor = shared_with(value.view(np.ndarray)) if can_share(value) else _build(value, None)
    tensor._floats = True
    return tensor


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of an ndarray, unless `zero_copy` is False.

    A tensor comes back as it is. While the current device is a GPU, the array is copied there.
    """
    if in_static_mode():
        raise AssertionError("`to_variable` is for dynamic mode; feed a `static.data` instead")
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, np.ndarray):
        raise TypeError(f"to_variable takes an ndarray or a Tensor, not {type(value).__name__}")
    shareable = can_share(value)
    if zero_copy and state.tracer is not None:
        raise StagingError("a program cannot share this array", "call `to_variable` outside it")
    if zero_copy and not shareable:
        raise ValueError("only a writeable array of a supported, native dtype can be shared")
    if (is_elsewhere := as_place(None) is not CPU) and zero_copy:
        raise ValueError("a tensor on a GPU cannot share the memory of an ndarray")
    if zero_copy is False or is_elsewhere or not shareable or state.tracer is not None:
        tensor = to_tensor(value)
    else:
        tensor = shared_with(value.view(np.ndarray))
    tensor.name = name
    return tensor
