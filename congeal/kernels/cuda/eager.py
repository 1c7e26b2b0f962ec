"""Primitives on CuPy arrays.

Most run their ordinary array implementation, since NumPy's functions hand CuPy's arrays to CuPy.
Where CuPy's answer differs from NumPy's, or it has none, the primitive is compiled by itself.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from congeal.kernels.cuda.program import CudaProgram
from congeal.runtime import dtypes, gpu, prims
from congeal.runtime.ir import TensorType
from congeal.runtime.places import gpu_place
from congeal.runtime.primitive import Primitive
from congeal.runtime.sizes import Size, fresh_size
from congeal.runtime.tracer import Tracer

# What CuPy does otherwise, or lacks.
_COMPILED = {
    *(prims.floor_divide, prims.remainder, prims.pow),  # rounding, and negative powers
    *(prims.shift_left, prims.shift_right),  # counts beyond the width
    *(prims.cast, prims.sign, prims.erf),  # saturation, NaN
    *(prims.take, prims.scatter),  # positions wrap around, and repeats race
    *(prims.argsort, prims.argmax, prims.argmin),  # NaN, and the order of equal elements
    *(prims.reduce_sum, prims.reduce_prod, prims.reduce_max, prims.reduce_min),  # `ufunc.reduce`
    prims.nonzero,
    *(prims.reduce_any, prims.reduce_all, prims.cumsum, prims.cumprod),
    *(prims.matmul, prims.conv2d, prims.fold),  # TF32 by an environment variable, and halves
}
_STATIC = {prims.conv2d, prims.fold, prims.random}  # they need to know their inputs' sizes
_SIZE = "size"
_MOVING = {prims.concat, prims.update_slice}


@functools.lru_cache(maxsize=4096)
def _compiled(primitive: Primitive, device: int, types: Any, attrs: Any) -> CudaProgram:
    """In `types` and `attrs`, a string stands for a dynamic size."""
    named: dict[str, Size] = defaultdict(fresh_size)

    def sized(item: Any) -> Any:
        if type(item) is tuple:
            return tuple(map(sized, item))
        return named[item] if type(item) is str else item

    with Tracer() as tracer:
        inputs = [tracer.input(TensorType(*sized(each))) for each in types]
        used = inputs[:-1] if _SIZE in named else inputs
        program = tracer.finish([primitive(*used, **{name: sized(x) for name, x in attrs})])
    return CudaProgram(program, gpu_place(device), keeps_memory=False)


def _run_compiled(
    primitive: Primitive, arrays: list[Any], attrs: dict[str, Any], size: int | None = None
) -> Any:
    """One program serves all the shapes in which the same sizes are equal, or are 0 or 1.

    In the attributes, `_SIZE` stands for `size`.
    """
    names: dict[int, str] = {}

    def pattern(size: int) -> int | str:
        return size if size < 2 or primitive in _STATIC else names.setdefault(size, str(len(names)))

    types = [(x.dtype, tuple(map(pattern, x.shape))) for x in arrays]
    if size is not None:  # it travels as the shape of an array without elements
        arrays = [*arrays, gpu.full((size, 0), 0, dtypes.bool_)]
        types.append((dtypes.bool_, (_SIZE, 0)))
    program = _compiled(primitive, gpu.device_of(arrays[0]), tuple(types), tuple(attrs.items()))
    try:
        return program.run(*arrays)[0]
    except (IndexError, MemoryError) as error:
        vars(error).pop("__notes__", None)  # it names the line that first used the program
        raise


def _random(key: Any, shape: tuple[int, ...], dtype: dtypes.DType) -> Any:
    attrs = {"shape": (_SIZE,), "dtype": dtype}
    return _run_compiled(prims.random, [key], attrs, math.prod(shape)).reshape(shape)


def _wrap_index(index: Any, size: int) -> Any:
    return _run_compiled(prims.wrap_index, [index], {"size": _SIZE}, size)


def _pad(x: Any, before: tuple[int, ...], after: tuple[int, ...], fill: Any) -> Any:
    with np.errstate(all="ignore"):
        bits = gpu.raw(np.full((), fill, x.dtype))
    result = gpu.full(prims.pad.infer(x, before, after, fill).shape, bits.item(), bits.dtype)
    result[prims.numpy_window(result.shape, before, x.shape, (1,) * x.ndim)] = gpu.raw(x)
    return gpu.viewed(result, x.dtype)


def _windows(x: Any, kernel: Any, stride: Any, dilation: Any, count: Any) -> Any:
    steps = [by * step for by, step in zip(x.strides[-2:] * 2, stride + dilation, strict=True)]
    return gpu.strided(x, (*x.shape[:-2], *count, *kernel), (*x.strides[:-2], *steps))


# These make arrays of their own, or have a size among their attributes.
_OWN: dict[Primitive, Callable[..., Any]] = {
    prims.iota: gpu.arange,
    prims.random: _random,
    prims.wrap_index: _wrap_index,
    prims.pad: _pad,
    prims.windows: _windows,
    prims.bind_size: lambda n: gpu.upload(prims.bind_size.reference(gpu.download(n))),
}


def run_on_gpu(primitive: Primitive, arrays: list[Any], attrs: dict[str, Any]) -> Any:
    """The result of a primitive on arrays of the current device."""
    primitive.infer(*arrays, **attrs)
    if primitive in _OWN:
        return _OWN[primitive](*arrays, **attrs)
    if primitive.kind == "layout" or primitive in _MOVING:
        return gpu.viewed(primitive.reference(*map(gpu.raw, arrays), **attrs), arrays[0].dtype)
    if primitive in _COMPILED or any(dtypes.is_bfloat16(x.dtype) for x in arrays):
        return _run_compiled(primitive, arrays, attrs)
    return primitive.reference(*arrays, **attrs)
