"""Moving tensors between places, and choosing where an operation runs.

A tensor is either placed or floating. What the library makes from constants alone, such as a mask
or the zeros of a gradient, floats: it moves to the placed tensors that it meets. So does a 0-d
tensor in main memory. Any other two tensors must be on one device.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from congeal.runtime import gpu, prims, tape
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.errors import StagingError
from congeal.runtime.places import CPU, CUDAPinnedPlace, CUDAPlace, Place, as_place, gpu_place
from congeal.runtime.primitive import Primitive
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor, wrap

RunOnGpu = Callable[[Primitive, list[Any], dict[str, Any]], Any]

_run_anywhere_else = Primitive.__call__


def device_of(array: Any) -> Place:
    """The CPU or the GPU that computes on an array."""
    return gpu_place(gpu.device_of(array)) if gpu.is_array(array) else CPU


def anchor(x: Tensor) -> Place | None:
    """The device of a tensor, or None if it floats."""
    return None if x._root()._floats else device_of(x._data)


def array_on(array: Any, device: Place) -> Any:
    """An array with the same elements on `device`; the same array if it is there."""
    if device_of(array) == device:
        return array
    array = on_host(array)
    if not isinstance(device, CUDAPlace):
        return array
    with gpu.on_device(device.index):
        return gpu.upload(np.asarray(array))


def on_host(array: Any) -> np.ndarray:
    """An array with the same elements in main memory."""
    return gpu.download(array) if gpu.is_array(array) else array


def common_device(named: Iterable[tuple[str, Tensor]], operation: str) -> Place | None:
    """Where an operation on some tensors runs; None if they all float."""
    found: dict[Place, str] = {}
    fallback = None
    for name, x in named:
        if (device := anchor(x)) is CPU and not x._data.ndim:
            fallback = CPU
        elif device is not None:
            found.setdefault(device, name)
    if len(found) > 1:
        (first, one), (second, other), *_ = found.items()
        raise ValueError(
            f"{operation}: {one} is on {first.name} and {other} is on {second.name}; "
            "move one of them with `.to()`, `.cuda()` or `.cpu()`"
        )
    return next(iter(found), fallback)


def numbered(inputs: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
    """Names for `common_device`."""
    return [(x.name or f"input {at}", x) for at, x in enumerate(inputs)]


class _Transfer(tape.Node):
    def __init__(self, source: Tensor) -> None:
        super().__init__([source])
        self.device = device_of(source._data)

    def backward(self, grads: tape.Gradients, wanted: Any) -> tape.Gradients:
        return [None if grad is None else moved(grad, self.device) for grad in grads]


def _transferred(x: Tensor, array: Any) -> Tensor:
    out = wrap(array)
    if state.grad_enabled and not x._stop_gradient and x.dtype in FLOATS:
        _Transfer(x).attach(out)
    return out


def moved(x: Tensor, place: Place, blocking: bool = False) -> Tensor:
    """`x` if it is on `place`, or else a copy there through which gradients flow.

    A copy to a GPU is ordered in the current stream; with `blocking`, other streams see it too.
    """
    if state.tracer is not None:
        x._local()
        _claim(place)
        return x
    array = x._read()
    if isinstance(place, CUDAPinnedPlace):
        if x._root()._is_pinned:
            return x
        out = _transferred(x, gpu.pinned_copy(on_host(array)))
        out._external = out._is_pinned = True  # it is only ever changed in place
        return out
    if device_of(array) == place:
        return x
    out = _transferred(x, array_on(array, place))
    if blocking and isinstance(place, CUDAPlace):
        with gpu.on_device(place.index):
            gpu.current_stream().synchronize()
    return out


def _claim(place: Place) -> None:
    assert state.tracer is not None
    device = state.tracer.device or place
    if device != place or isinstance(place, CUDAPinnedPlace):
        raise StagingError(
            f"a compiled function runs on one device, so it cannot put a tensor on {place.name}",
            "move the tensor before the call, or after it",
        )
    state.tracer.device = place


def placed(x: Tensor, place: Any = None) -> Tensor:
    """A tensor that was just made, fixed to a place: by default the current device."""
    if place is None and (not gpu.is_started or state.tracer is not None):
        return x
    x = moved(x, as_place(place), blocking=True)
    x._root()._floats = False
    return x


def beside(x: Tensor, other: Tensor) -> Tensor:
    """`x` where `other` is."""
    if not gpu.is_started or state.tracer is not None or (device := anchor(other)) is None:
        return x
    x = moved(x, device)
    if x._root()._floats:  # it may be shared, so it stays as it is
        x = prims.reshape(x, shape=x.sizes)
        x._data, x._floats = array_on(x._data, device), False
    return x


def place_of(x: Tensor) -> Place:
    """Where the data lives; while tracing, where the program runs."""
    if state.tracer is None:
        return CUDAPinnedPlace() if x._root()._is_pinned else device_of(x._data)
    x._local()
    state.tracer.device = state.tracer.device or as_place(None)
    return state.tracer.device


def _floating_device(primitive: Primitive, inputs: Sequence[Tensor]) -> Place:
    """Constants and arithmetic on scalars stay in main memory until they are needed."""
    if primitive in (prims.constant, prims.size_value, prims.bind_size):
        return CPU
    held = [device for x in inputs if (device := device_of(x._data)) is not CPU]
    if held and primitive is not prims.random:
        return held[0]
    is_scalar = primitive.kind == "elementwise" and not any(x._data.ndim for x in inputs)
    return CPU if is_scalar else as_place(None)


def _run_where_the_inputs_are(
    run_on_gpu: RunOnGpu, primitive: Primitive, inputs: Sequence[Tensor], attrs: dict[str, Any]
) -> Tensor:
    if state.tracer is not None:
        return _run_anywhere_else(primitive, *inputs, **attrs)
    for x in inputs:
        x._read()  # a view catches up with its base, or a gradient finds its input overwritten
    fixed = common_device(numbered(inputs), primitive.name)
    device = fixed or _floating_device(primitive, inputs)
    inputs = tuple(moved(x, device) for x in inputs)
    if isinstance(device, CUDAPlace):
        with gpu.on_device(device.index):
            result = run_on_gpu(primitive, [x._data for x in inputs], attrs)
        is_shared = primitive.kind == "layout" and inputs[0]._root()._external
        out = wrap(gpu.copy(result) if is_shared else result)
        wanted = state.grad_enabled and not all(x._stop_gradient for x in inputs)
        if wanted and primitive.vjp and result.dtype in FLOATS:
            tape.record(primitive, inputs, attrs, out)
    else:
        out = _run_anywhere_else(primitive, *inputs, **attrs)
    if fixed is None:
        out._floats = True
    return out


def dispatch_by_device(run_on_gpu: RunOnGpu) -> None:
    """Make eager primitives look at devices. Code that never asks for a GPU does not pay for it."""

    def call(primitive: Primitive, *inputs: Tensor, **attrs: Any) -> Tensor:
        return _run_where_the_inputs_are(run_on_gpu, primitive, inputs, attrs)

    Primitive.__call__ = call  # type: ignore[method-assign, assignment]
