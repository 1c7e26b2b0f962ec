"""Matrix products, convolution, and the sliding windows that pooling is made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime.dtypes import FLOATS, NUMBERS, accumulator
from congeal.runtime.ir import TensorType
from congeal.runtime.primitive import Primitive
from congeal.runtime.prims import layout
from congeal.runtime.prims.broadcasting import align
from congeal.runtime.prims.reductions import reduce_sum
from congeal.runtime.prims.rules import (
    broadcast_sizes,
    check_sizes,
    common_dtype,
    provably_differ,
    shapes_of,
)
from congeal.runtime.sizes import Sizes, product
from congeal.runtime.tensor import Tensor

__all__ = ["conv2d", "conv2d_input_gradient", "fold", "matmul", "swap_last", "windows"]

Pair = tuple[int, int]


def swap_last(x: Tensor) -> Tensor:
    """Transpose each matrix of a batch."""
    return layout.transpose(x, perm=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _matmul_type(a: Any, b: Any) -> TensorType:
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matmul: shapes {shapes_of(a, b)} cannot be multiplied")
    batch = broadcast_sizes("matmul", [a.shape[:-2], b.shape[:-2]])
    return TensorType(common_dtype("matmul", NUMBERS, a, b), (*batch, a.shape[-2], b.shape[-1]))


def _matmul(a: Any, b: Any) -> Any:
    dtype, wide = a.dtype, accumulator(a.dtype)
    if b.dtype != dtype or dtype not in NUMBERS or a.ndim < 2 or b.ndim < 2:
        _matmul_type(a, b)
    if a.ndim == 2 and wide is dtype:
        return a @ b
    a, b = a.astype(wide, copy=False), b.astype(wide, copy=False)
    if a.ndim > 2 and b.ndim == 2 and a.size:  # one large product beats a loop of small ones
        rows = a.reshape(-1, a.shape[-1]) @ b
        return rows.reshape(*a.shape[:-1], b.shape[1]).astype(dtype, copy=False)
    return (a @ b).astype(dtype, copy=False)


def _matmul_prepare(a: Tensor, b: Tensor) -> Sequence[Tensor]:
    if min(a.ndim, b.ndim) < 2 or provably_differ(a.sizes[-1], b.sizes[-2]):
        return a, b
    inner = b.sizes[-2] if type(b.sizes[-2]) is int else a.sizes[-1]
    a = layout.fit(a, (*a.sizes[:-1], inner), "matmul")
    return align(a, layout.fit(b, (*b.sizes[:-2], inner, b.sizes[-1]), "matmul"), core=2)


def _right_rule(g: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 2 and a.ndim > 2:  # fold the batch into the product instead of summing after it
        rows = product(a.sizes[:-1])
        a, g = (layout.reshape(x, shape=(rows, x.sizes[-1])) for x in (a, g))
    return layout.sum_to(matmul(swap_last(a), g), b)


# Both inputs have two axes or more; those before the last two broadcast.
matmul: Primitive = Primitive(
    "matmul",
    infer=_matmul_type,
    reference=_matmul,
    vjp=(lambda g, out, a, b: layout.sum_to(matmul(g, swap_last(b)), a), _right_rule),
    prepare=_matmul_prepare,
    checks_itself=True,
)


def _check_windows(area: Sizes, kernel: Sizes, stride: Pair, dilation: Pair, count: Sizes) -> None:
    check_sizes("windows", count + kernel)
    if min(stride + dilation) < 1 or not len(area) == len(kernel) == len(count) == 2:
        raise ValueError("windows: they slide over two axes, with positive strides and dilations")
    for size, k, s, d, n in zip(area, kernel, stride, dilation, count, strict=True):
        spare = size - (n - 1) * s - (k - 1) * d - 1
        if type(spare) is int and spare < 0 and n != 0:
            raise ValueError(f"windows of {list(kernel)} do not fit an area of {list(area)}")


def _windows_type(x: Any, kernel: Pair, stride: Pair, dilation: Pair, count: Sizes) -> TensorType:
    _check_windows(x.shape[-2:], kernel, stride, dilation, count)
    return TensorType(x.dtype, (*x.shape[:-2], *count, *kernel))


def _windows(x: Any, kernel: Pair, stride: Pair, dilation: Pair, count: Pair) -> Any:
    rows, columns = x.strides[-2:]
    strides = (rows * stride[0], columns * stride[1], rows * dilation[0], columns * dilation[1])
    raw = x.view(f"u{x.itemsize}")  # the stride tricks do not know bfloat16
    shape = (*x.shape[:-2], *count, *kernel)
    strided = np.lib.stride_tricks.as_strided(raw, shape, x.strides[:-2] + strides, writeable=False)
    return strided.view(x.dtype)


# out[..., i, j, p, q] = x[..., i * stride[0] + p * dilation[0], j * stride[1] + q * dilation[1]]
windows = Primitive(
    "windows",
    infer=_windows_type,
    reference=_windows,
    vjp=(
        lambda g, out, x, kernel, stride, dilation, count: fold(
            g, stride=stride, dilation=dilation, area=x.sizes[-2:]
        ),
    ),
    kind="layout",
)


def _fold_type(x: Any, stride: Pair, dilation: Pair, area: Sizes) -> TensorType:
    check_sizes("fold", area)
    _check_windows(area, x.shape[-2:], stride, dilation, x.shape[-4:-2])
    return TensorType(common_dtype("fold", NUMBERS, x), (*x.shape[:-4], *area))


def _fold(x: Any, stride: Pair, dilation: Pair, area: Pair) -> Any:
    result = np.zeros((*x.shape[:-4], *area), accumulator(x.dtype))
    rows, columns = x.shape[-4:-2]
    for p, q in np.ndindex(x.shape[-2:]):
        shifted = result[..., p * dilation[0] :: stride[0], q * dilation[1] :: stride[1]]
        shifted[..., :rows, :columns] += x[..., p, q]
    return result.astype(x.dtype, copy=False)


# The transpose of `windows`: adds each window back where it came from.
fold: Primitive = Primitive(
    "fold",
    infer=_fold_type,
    reference=_fold,
    vjp=(
        lambda g, out, x, stride, dilation, area: windows(
            g, kernel=x.sizes[-2:], stride=stride, dilation=dilation, count=x.sizes[-4:-2]
        ),
    ),
)


def _conv2d_type(
    x: Any, w: Any, stride: Pair, dilation: Pair, groups: int, count: Sizes
) -> TensorType:
    if (
        (x.ndim, w.ndim) != (4, 4)
        or groups < 1
        or any(type(size) is not int for size in w.shape)
        or x.shape[1] != w.shape[1] * groups
        or w.shape[0] % groups
    ):
        raise ValueError(f"conv2d: shapes {shapes_of(x, w)} do not fit with {groups} group(s)")
    _check_windows(x.shape[2:], w.shape[2:], stride, dilation, count)
    return TensorType(common_dtype("conv2d", FLOATS, x, w), (x.shape[0], w.shape[0], *count))


def _conv2d(x: Any, w: Any, stride: Pair, dilation: Pair, groups: int, count: Pair) -> Any:
    patches = _windows(x, w.shape[2:], stride, dilation, count).transpose(0, 1, 4, 5, 2, 3)
    depth = w.shape[1] * w.shape[2] * w.shape[3]
    columns = patches.reshape(len(x), groups, depth, count[0] * count[1])
    filters = w.reshape(groups, len(w) // groups, depth)
    return _matmul(filters, columns).reshape(len(x), len(w), *count)


def _conv2d_prepare(x: Tensor, w: Tensor, groups: int, **_: Any) -> Sequence[Tensor]:
    if (x.ndim, w.ndim) != (4, 4) or type(x.sizes[1]) is int:
        return x, w
    return layout.fit(x, (x.sizes[0], w.sizes[1] * groups, *x.sizes[2:]), "conv2d"), w


def conv2d_input_gradient(
    g: Tensor, w: Tensor, stride: Pair, dilation: Pair, groups: int, area: Sizes
) -> Tensor:
    """Spread `g` back over an input of the size `area`; this is also transposed convolution."""
    (batch, _, rows, columns), (_, channels, *kernel) = g.sizes, w.sizes
    share = int(w.shape[0]) // groups
    if stride == (1, 1) and all(type(size) is int and size > 0 for size in (rows, columns, *area)):
        # This is a convolution too, by the filters turned about, and so has the fast kernels.
        before = [(size - 1) * gap for size, gap in zip(kernel, dilation, strict=True)]
        after = area[0] - rows, area[1] - columns
        g = layout.pad(g, before=(0, 0, *before), after=(0, 0, *after), fill=0)
        last = (0, 0, kernel[0] - 1, kernel[1] - 1)
        w = layout.slice(w, starts=last, sizes=w.sizes, steps=(1, 1, -1, -1))
        w = layout.reshape(w, shape=(groups, share, channels, *kernel))
        w = layout.transpose(w, perm=(0, 2, 1, 3, 4))
        w = layout.reshape(w, shape=(groups * channels, share, *kernel))
        return conv2d(g, w, stride=stride, dilation=dilation, groups=groups, count=area)
    grouped = layout.reshape(w, shape=(groups, share, channels * kernel[0] * kernel[1]))
    g = layout.reshape(g, shape=(batch, groups, share, rows * columns))
    patches = matmul(swap_last(grouped), g)
    patches = layout.reshape(patches, shape=(batch, groups * channels, *kernel, rows, columns))
    patches = layout.transpose(patches, perm=(0, 1, 4, 5, 2, 3))
    return fold(patches, stride=stride, dilation=dilation, area=area)


def _filter_rule(
    g: Tensor, out: Tensor, x: Tensor, w: Tensor, groups: int, **sliding: Any
) -> Tensor:
    if w.sizes[:2] == (groups, 1) and accumulator(w.dtype) == w.dtype:  # depthwise: no matrices
        spread = layout.reshape(g, shape=(*g.sizes, 1, 1))
        sums = reduce_sum(windows(x, kernel=w.sizes[2:], **sliding) * spread, axes=(0, 2, 3))
        return layout.reshape(sums, shape=w.sizes)
    positions = g.sizes[0] * g.sizes[2] * g.sizes[3]
    patches = layout.transpose(windows(x, kernel=w.sizes[2:], **sliding), perm=(1, 4, 5, 0, 2, 3))
    patches = layout.reshape(patches, shape=(groups, product(w.sizes[1:]), positions))
    g = layout.transpose(g, perm=(1, 0, 2, 3))
    g = layout.reshape(g, shape=(groups, int(w.shape[0]) // groups, positions))
    return layout.reshape(matmul(g, swap_last(patches)), shape=w.sizes)


# NCHW input and OIHW filters, without padding (`pad` comes first); `count` is the output's area.
conv2d: Primitive = Primitive(
    "conv2d",
    infer=_conv2d_type,
    reference=_conv2d,
    vjp=(
        lambda g, out, x, w, count, **rest: conv2d_input_gradient(g, w, area=x.sizes[2:], **rest),
        _filter_rule,
    ),
    prepare=_conv2d_prepare,
)
