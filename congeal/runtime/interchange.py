"""From tensors to Python values, text, NumPy and DLPack."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from congeal.runtime import dtypes, gpu, prims
from congeal.runtime.creation import can_share, shared_with, to_tensor
from congeal.runtime.errors import DataNeeded, StagingError
from congeal.runtime.ir import Value
from congeal.runtime.modes import at_once, in_static_mode
from congeal.runtime.numbers import convert, number_from, require
from congeal.runtime.placement import array_on, device_of, on_host, place_of
from congeal.runtime.places import CPU
from congeal.runtime.state import state, structure_changed
from congeal.runtime.tensor import Tensor, method, versions

# What ties a tensor to other tensors, to the tape, to memory or to a scope; a copy has none of it.
_TIES = {
    "_anchor", "_base", "_contiguous", "_external", "_follows_base", "_grad_is_shared",
    "_is_pinned", "_node", "_output_index", "_path", "_seal", "_start", "_version",
}  # fmt: skip
_DLPACK_CUDA = 2


def _array(x: Tensor, what: str) -> np.ndarray:
    return on_host(_data(x, what))


def _data(x: Tensor, what: str) -> Any:
    if state.tracer is not None or type(x._data) is Value:
        raise DataNeeded(
            f"{what} needs a tensor's data, which does not exist until the program runs",
            "use tensor operations or `.item()`, or do this outside the compiled function",
        )
    return x._read()


@method
@at_once
def numpy(x: Tensor) -> np.ndarray:
    """A copy of the data."""
    return np.array(_array(x, "`numpy()`"), order="C")


@method
@at_once
def __array__(x: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    if copy is False:
        if device_of(x._data) is not CPU:
            raise ValueError("NumPy cannot share the memory of a tensor on a GPU")
        return np.asarray(shared_memory(x), dtype, copy=False)
    return np.array(_array(x, "NumPy"), dtype, order="C")


@method
def item(x: Tensor, *index: int) -> Any:
    """The only element, or the one at a flat or full index, as a Python number."""
    if len(index) == 1:
        x = prims.reshape(x, shape=(x.size,))
    return number_from(x[index] if index else x)


@method
@at_once
def tolist(x: Tensor) -> Any:
    """The data as nested lists of Python numbers."""
    if state.tracer is not None:
        return [tolist(row) for row in x] if x.ndim else number_from(x)
    return _array(x, "`tolist()`").astype(dtypes.accumulator(x.dtype), copy=False).tolist()


def truth(x: Tensor) -> Any:
    """`bool(x)`, staged while tracing."""
    message = "the truth of a tensor of {} elements is ambiguous; use `any()` or `all()`"
    require(x.size == 1, ValueError, message, x.size)
    return convert(number_from(x), bool)


@method
def __bool__(x: Tensor) -> bool:
    if in_static_mode():
        raise StagingError(
            "Python tests a tensor, whose value is not known until the program runs",
            "use `static.nn.cond` or `static.nn.while_loop`",
        )
    if state.tracer is not None:
        raise StagingError(
            "unconverted code tests a tensor, whose value is not known until the program runs",
            "make the test in a function whose source is available and that is not `not_to_static`",
        )
    return truth(x)


@method
def __int__(x: Tensor) -> int:
    return int(number_from(x))


@method
def __float__(x: Tensor) -> float:
    return float(number_from(x))


@method
def __index__(x: Tensor) -> int:
    if x.dtype in dtypes.FLOATS:
        raise TypeError(f"a {x.dtype} tensor cannot be interpreted as an integer")
    return int(number_from(x))


@method
def __contains__(x: Tensor, value: Any) -> bool:
    return bool(prims.reduce_any(equal := x == value, axes=tuple(range(equal.ndim))))


@method
def __repr__(x: Tensor) -> str:
    if state.tracer is not None:
        return state.tracer.describe(x, "r", "")
    head = f"Tensor(shape={x.shape}, dtype={x.dtype}, place={x.place}"
    head += f", stop_gradient={x._stop_gradient}"
    if type(x._data) is Value:
        return f"{head}, name={x.name!r})"
    array = on_host(x._read()).astype(dtypes.accumulator(x.dtype), copy=False)
    return f"{head},\n       {np.array2string(array, separator=', ', prefix=' ' * 7)})"


@method
def __format__(x: Tensor, spec: str) -> str:
    if state.tracer is not None:
        return state.tracer.describe(x, "", spec)
    return format(number_from(x), spec) if spec or not x.ndim else repr(x)


def shared_memory(x: Tensor) -> Any:
    """The memory of `x`, which from now on is only ever changed in place."""
    _data(x, "sharing memory")
    base = x._root()
    if not base._external:
        if gpu.is_array(base._data):
            gpu.synchronize(device := gpu.device_of(base._data))  # any stream may have made it
            own = gpu.copy(base._data)
            gpu.synchronize(device)  # and any may use it
        else:
            own = np.array(base._data, order="C")
        base._data, base._external, base._floats = own, True, False
        base._version = next(versions)
        structure_changed()
    window = base._data
    for primitive, attrs in x._path:
        window = primitive.reference(window, **attrs)
    return window


@method
def __dlpack__(x: Tensor, **options: Any) -> Any:
    array = shared_memory(x)
    if not gpu.is_array(array):
        return array.__dlpack__(**options)
    with gpu.on_device(gpu.device_of(array)):  # CuPy orders the stream of the current device
        return array.__dlpack__(**options)


@method
def __dlpack_device__(x: Tensor) -> tuple[int, int]:
    return _data(x, "DLPack").__dlpack_device__()


def from_dlpack(other: Any) -> Tensor:
    """A tensor that shares the memory of another library's array."""
    kind, device = other.__dlpack_device__() if hasattr(other, "__dlpack_device__") else (None, 0)
    if kind != _DLPACK_CUDA:
        array = np.from_dlpack(other)
        is_shared = can_share(array) and state.tracer is None
        return shared_with(array) if is_shared else to_tensor(array, place=CPU)
    gpu.start(device)
    with gpu.on_device(device):
        array = gpu.from_dlpack(other)
    dtypes.as_dtype(array.dtype)
    return shared_with(array)


@method
def __setstate__(x: Tensor, attributes: dict[str, Any]) -> None:
    dtypes.as_dtype(attributes["_data"].dtype)  # this process may not have loaded it yet
    vars(x).update(attributes)


@method
def __getstate__(x: Tensor) -> dict[str, Any]:
    """A pickled or copied tensor owns its data, and is a leaf."""
    kept = {name: value for name, value in vars(x).items() if name not in _TIES}
    if gpu.is_array(x._data):  # it comes back in main memory, ready to join any device
        kept["_floats"] = True
    return kept | {"_data": numpy(x)}


@method
@at_once
def __deepcopy__(x: Tensor, memo: dict[int, Any]) -> Tensor:
    if state.tracer is not None:
        twin = prims.detach(x)
        twin.stop_gradient = x.stop_gradient
        return twin
    twin = memo[id(x)] = object.__new__(type(x))
    for name, value in __getstate__(x).items():
        vars(twin)[name] = value if name == "_data" else copy.deepcopy(value, memo)
    twin._data, twin._floats = array_on(twin._data, device_of(x._data)), x._root()._floats
    return twin


setattr(Tensor, "place", property(place_of, doc="Where the data lives."))  # noqa: B010
