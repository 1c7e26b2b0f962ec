"""Primitives that move elements without computing on them."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import dtypes, prims
from congeal.runtime.ir import TensorType
from congeal.runtime.primitive import Primitive, Rule
from congeal.runtime.prims.rules import (
    check_axes,
    check_sizes,
    common_dtype,
    provably_differ,
    replace_at,
    shapes_of,
)
from congeal.runtime.sizes import Size, Sizes, product
from congeal.runtime.tensor import Tensor

__all__ = [
    "assume",
    "broadcast",
    "concat",
    "detach",
    "fit",
    "numpy_window",
    "pad",
    "reshape",
    "slice",
    "sum_to",
    "transpose",
    "update_slice",
    "with_gradient_of",
    "zeros",
]


def zeros(shape: Sequence[Any], dtype: dtypes.DType) -> Tensor:
    """A tensor of zeros."""
    return broadcast(prims.constant(value=np.zeros((), dtype)), shape=tuple(shape))


def fit(x: Tensor, shape: Sizes, operation: str) -> Tensor:
    """`x`, known from here on to have `shape`; `operation` is named if it turns out not to."""
    return x if x.sizes == shape else assume(x, shape=shape, operation=operation)


def sum_to(g: Tensor, x: Tensor) -> Tensor:
    """The gradient of broadcasting `x` to the shape of `g`."""
    if g.sizes == x.sizes:
        return g
    padded = (1,) * (g.ndim - x.ndim) + x.sizes
    axes = tuple(i for i, size in enumerate(padded) if size == 1 and g.sizes[i] != 1)
    if axes:
        kept = tuple(1 if i in axes else size for i, size in enumerate(g.sizes))
        g = reshape(prims.reduce_sum(g, axes=axes), shape=kept)
    for axis, size in enumerate(padded):
        if size != g.sizes[axis]:  # only the run knows whether this axis was stretched
            last = prims.size_value(size=size - 1)
            rows = prims.minimum(prims.iota(size=g.sizes[axis]), last)
            blank = zeros(replace_at(g.sizes, axis, size), g.dtype)
            g = prims.scatter(blank, rows, g, axis=axis, add=True)
    return reshape(g, shape=x.sizes)


def _same_type(x: Any) -> TensorType:
    return TensorType(x.dtype, x.shape)


detach = Primitive("detach", infer=_same_type, reference=lambda x: x, kind="layout")

# The value of the first input, whose gradient goes to the second: a write under `no_grad`.
with_gradient_of = Primitive(
    "with_gradient_of",
    infer=lambda x, carrier: _same_type(x),
    reference=lambda x, carrier: x,
    vjp=(None, lambda g, out, x, carrier: fit(g, carrier.sizes, "assign")),
    kind="layout",
)


def _assume_type(x: Any, shape: Sizes, operation: str) -> TensorType:
    if x.ndim != len(shape) or any(map(provably_differ, x.shape, shape)):
        raise ValueError(f"{operation}: expected the shape {list(shape)}, not {list(x.shape)}")
    return TensorType(x.dtype, shape)


assume = Primitive(
    "assume",
    infer=_assume_type,
    reference=lambda x, shape, operation: x,
    vjp=(lambda g, out, x, shape, operation: fit(g, x.sizes, operation),),
    kind="layout",
)


def _reshape_type(x: Any, shape: Sizes) -> TensorType:
    check_sizes("reshape", shape)
    if provably_differ(product(x.shape), product(shape)):
        raise ValueError(f"reshape: cannot turn the shape {list(x.shape)} into {list(shape)}")
    return TensorType(x.dtype, shape)


reshape: Primitive = Primitive(
    "reshape",
    infer=_reshape_type,
    reference=lambda x, shape: x.reshape(shape),
    vjp=(lambda g, out, x, shape: reshape(g, shape=x.sizes),),
    kind="layout",
)


def _transpose_type(x: Any, perm: tuple[int, ...]) -> TensorType:
    if sorted(perm) != list(range(x.ndim)):
        raise ValueError(f"transpose: {list(perm)} does not order the axes of {list(x.shape)}")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in perm))


transpose: Primitive = Primitive(
    "transpose",
    infer=_transpose_type,
    reference=lambda x, perm: x.transpose(perm),
    vjp=(lambda g, out, x, perm: transpose(g, perm=tuple(map(perm.index, range(len(perm))))),),
    kind="layout",
)


def _broadcast_type(x: Any, shape: Sizes) -> TensorType:
    check_sizes("broadcast", shape)
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    if x.ndim > len(shape) or any(type(a) is type(b) is int and a not in (1, b) for a, b in pairs):
        raise ValueError(f"broadcast: the shape {list(x.shape)} does not stretch to {list(shape)}")
    return TensorType(x.dtype, shape)


# A dynamic size that is not provably the target's must, at run time, be that or 1.
broadcast = Primitive(
    "broadcast",
    infer=_broadcast_type,
    reference=lambda x, shape: np.broadcast_to(x, shape),
    vjp=(lambda g, out, x, shape: sum_to(g, x),),
    kind="layout",
)


def numpy_window(
    shape: Sequence[int], starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int]
) -> tuple[Any, ...]:
    """The NumPy index of a strided window. An axis of size 0 may start anywhere."""
    index: list[Any] = []
    for length, start, size, step in zip(shape, starts, sizes, steps, strict=True):
        last = start + (size - 1) * step
        if size and not (0 <= start < length and 0 <= last < length):
            raise IndexError(f"slice: {start} to {last} is out of range for a size of {length}")
        stop = last + (1 if step > 0 else -1)
        index.append(np.s_[start : stop if stop >= 0 else None : step] if size else np.s_[:0])
    return (*index, ...)


def _slice_type(x: Any, starts: Sizes, sizes: Sizes, steps: tuple[int, ...]) -> TensorType:
    check_sizes("slice", sizes)
    if not x.ndim == len(starts) == len(sizes) == len(steps) or 0 in steps:
        raise ValueError(f"slice: each axis of {list(x.shape)} needs a start, a size and a step")
    return TensorType(x.dtype, sizes)


slice: Primitive = Primitive(
    "slice",
    infer=_slice_type,
    reference=lambda x, starts, sizes, steps: x[numpy_window(x.shape, starts, sizes, steps)],
    vjp=(
        lambda g, out, x, starts, sizes, steps: update_slice(
            zeros(x.sizes, x.dtype), g, starts=starts, steps=steps
        ),
    ),
    kind="layout",
)


def _update_slice_type(x: Any, new: Any, starts: Sizes, steps: tuple[int, ...]) -> TensorType:
    _slice_type(x, starts, new.shape, steps)
    return TensorType(common_dtype("update_slice", dtypes.ALL, x, new), x.shape)


def _update_slice(x: Any, new: Any, starts: Sequence[int], steps: Sequence[int]) -> Any:
    result = x.copy()
    result[numpy_window(x.shape, starts, new.shape, steps)] = new
    return result


update_slice: Primitive = Primitive(
    "update_slice",
    infer=_update_slice_type,
    reference=_update_slice,
    vjp=(
        lambda g, out, x, new, **at: update_slice(g, zeros(new.sizes, g.dtype), **at),
        lambda g, out, x, new, **at: slice(g, sizes=new.sizes, **at),
    ),
)


def _window_at(g: Tensor, starts: Sizes, sizes: Sizes) -> Tensor:
    return slice(g, starts=starts, sizes=sizes, steps=(1,) * g.ndim)


def _pad_type(x: Any, before: Sizes, after: Sizes, fill: float) -> TensorType:
    check_sizes("pad", before + after)
    parts = zip(before, x.shape, after, strict=True)
    return TensorType(x.dtype, tuple(low + size + high for low, size, high in parts))


def _pad(x: Any, before: Sizes, after: Sizes, fill: float) -> Any:
    result = np.full(_pad_type(x, before, after, fill).shape, fill, x.dtype)  # type: ignore[type-var]
    result[tuple(builtins.slice(a, a + n) for a, n in zip(before, x.shape, strict=True))] = x
    return result


pad = Primitive(
    "pad",
    infer=_pad_type,
    reference=_pad,
    vjp=(lambda g, out, x, before, after, fill: _window_at(g, before, x.sizes),),
    kind="layout",
)


def _concat_type(*parts: Any, axis: int) -> TensorType:
    first = parts[0]
    check_axes("concat", first, axis)
    rest = replace_at(first.shape, axis)
    if any(x.ndim != first.ndim or replace_at(x.shape, axis) != rest for x in parts):
        raise ValueError(f"concat: shapes {shapes_of(*parts)} may differ only on axis {axis}")
    length: Size = sum(x.shape[axis] for x in parts)
    return TensorType(
        common_dtype("concat", dtypes.ALL, *parts), replace_at(first.shape, axis, length)
    )


def _concat_prepare(*parts: Tensor, axis: int) -> Sequence[Tensor]:
    if any(x.ndim != parts[0].ndim or axis >= x.ndim for x in parts):
        return parts
    columns = list(zip(*(x.sizes for x in parts), strict=True))
    if any(provably_differ(a, column[0]) for column in replace_at(columns, axis) for a in column):
        return parts
    agreed = [next((n for n in column if type(n) is int), column[0]) for column in columns]
    return [fit(x, replace_at(agreed, axis, x.sizes[axis]), "concat") for x in parts]


def _concat_rule(position: int) -> Rule:
    def rule(g: Tensor, out: Tensor, *parts: Tensor, axis: int) -> Tensor:
        start = sum(x.sizes[axis] for x in parts[:position])
        return _window_at(g, replace_at((0,) * g.ndim, axis, start), parts[position].sizes)

    return rule


concat = Primitive(
    "concat",
    infer=_concat_type,
    reference=lambda *parts, axis: np.concatenate(parts, axis),
    vjp=_concat_rule,
    prepare=_concat_prepare,
)
