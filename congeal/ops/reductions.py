"""Sums, extremes and statistics along axes; all of them where `axis` is None or empty."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from congeal.ops.arguments import Name, Out, as_float, axes_of, axis_of, dtype_or, into, widened
from congeal.ops.declaration import named, operation
from congeal.ops.layout import flat, shaped
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import cast, scalar
from congeal.runtime.numbers import larger
from congeal.runtime.primitive import Primitive
from congeal.runtime.tensor import Tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum",
    "logsumexp", "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip

Axes = tuple[int, ...]

_EVERY_AXIS = [tuple(range(ndim)) for ndim in range(65)]  # NumPy allows 64
_SUMMED_AS_INT64 = frozenset({dtypes.bool_, dtypes.int32})


def reduced_axes(label: str, x: Tensor, axis: Any) -> Axes:
    """The axes that a reduction drops, in order."""
    ndim = x._data.ndim
    if axis is None:
        return _EVERY_AXIS[ndim]
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return tuple(sorted(axes_of(label, x, axis))) or _EVERY_AXIS[ndim]


def reduce(primitive: Primitive, x: Tensor, axes: Axes, keepdim: bool = False) -> Tensor:
    """Apply a reduction, leaving axes of size 1 in place of those it drops if `keepdim`."""
    result = primitive(x, axes=axes)
    return kept(result, x, axes) if keepdim else result


def kept(result: Tensor, x: Tensor, axes: Axes) -> Tensor:
    """A reduction of `x` with axes of size 1 in place of those it dropped."""
    return shaped(result, [1 if axis in axes else size for axis, size in enumerate(x.sizes)])


def _count(x: Tensor, axes: Axes) -> Any:
    shape = x.shape
    return math.prod(shape[axis] for axis in axes)


def _average(x: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    return reduce(prims.reduce_sum, x, axes, keepdim) / _count(x, axes)


def _plain(label: str, primitive: Primitive, doc: str, dtype: Any = None) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, axis: Any = None, keepdim: bool = False, name: Name = None, *, out: Out = None
    ) -> Tensor:
        x = x if dtype is None else cast(x, dtype)
        return into(out, reduce(primitive, x, reduced_axes(label, x, axis), keepdim))

    return named(apply, label, doc)


max = _plain("max", prims.reduce_max, "The largest element; NaN wins, and ties share the gradient.")
min = _plain("min", prims.reduce_min, "The least element; NaN wins, and ties share the gradient.")
amax = _plain("amax", prims.reduce_max, "Another name for `max`.")
amin = _plain("amin", prims.reduce_min, "Another name for `min`.")
all = _plain("all", prims.reduce_all, "Whether every element is non-zero.", dtypes.bool_)
any = _plain("any", prims.reduce_any, "Whether some element is non-zero.", dtypes.bool_)


@operation
def sum(
    x: Tensor,
    axis: Any = None,
    dtype: Any = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """The sum, formed in `dtype`; by default that of `x`, but int64 for bool and int32."""
    axes = reduced_axes("sum", x, axis)
    if dtype is not None or x._data.dtype in _SUMMED_AS_INT64:
        x = cast(x, dtype_or(dtype, dtypes.int64))
        if x.dtype == dtypes.bool_:
            return any(x, axes, keepdim, out=out)
    total = prims.reduce_sum(x, axes=axes)
    total = kept(total, x, axes) if keepdim else total
    return total if out is None else into(out, total)


@operation
def prod(
    x: Tensor,
    axis: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
    out: Out = None,
    name: Name = None,
) -> Tensor:
    """The product, formed in `dtype`."""
    x = cast(x, dtype_or(dtype, x.dtype))
    return into(out, reduce(prims.reduce_prod, x, reduced_axes("prod", x, axis), keepdim))


@operation
def mean(
    x: Tensor,
    axis: Any = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    dtype: Any = None,
    out: Out = None,
) -> Tensor:
    """The mean, in `dtype` or that of `x`: for integers it is rounded toward zero."""
    x = cast(x, dtype_or(dtype, x.dtype))
    wide = widened(x) if x.dtype in dtypes.FLOATS else cast(x, dtypes.float64)
    return into(out, cast(_average(wide, reduced_axes("mean", x, axis), keepdim), x.dtype))


def _variance(label: str, x: Tensor, axis: Any, keepdim: bool, correction: Any) -> Tensor:
    x, axes = widened(x), reduced_axes(label, x, axis)
    deviation = x - _average(x, axes, keepdim=True)
    squares = reduce(prims.reduce_sum, deviation * deviation, axes, keepdim)
    return squares / larger(_count(x, axes) - correction, 0)


@operation
def var(
    x: Tensor,
    axis: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    correction: Any = 1,
    out: Out = None,
) -> Tensor:
    """The variance, dividing by the count less `correction`, which `unbiased=False` makes 0."""
    if unbiased is not None and correction != 1:
        raise ValueError("var: give `unbiased` or `correction`, not both")
    x, correction = as_float(x), correction if unbiased is None else int(unbiased)
    return into(out, cast(_variance("var", x, axis, keepdim, correction), x.dtype))


@operation
def std(
    x: Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: Name = None
) -> Tensor:
    """The standard deviation, dividing by the count less one if `unbiased`."""
    x = as_float(x)
    return cast(prims.sqrt(_variance("std", x, axis, keepdim, int(unbiased))), x.dtype)


def peak(x: Tensor, axes: Axes, floor: float, keepdim: bool) -> Tensor:
    """The largest element along `axes`, or `floor`, which is below them all, if there is none."""
    extra = [0] * x.ndim
    for axis in axes:
        extra[axis] = int((x.shape[axis] > 0) is not True)
    if 1 in extra:
        x = prims.pad(x, before=(0,) * x.ndim, after=tuple(extra), fill=floor)
    return reduce(prims.reduce_max, x, axes, keepdim)


@operation
def logsumexp(
    x: Tensor, axis: Any = None, keepdim: bool = False, name: Name = None, *, out: Out = None
) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    x, axes = as_float(x), reduced_axes("logsumexp", x, axis)
    wide = widened(x)
    shift = peak(prims.detach(wide), axes, -math.inf, keepdim=True)
    shift = prims.where(abs(shift) < math.inf, shift, scalar(0, wide.dtype))
    total = reduce(prims.reduce_sum, prims.exp(wide - shift), axes, keepdim)
    return into(out, cast(prims.log(total) + shaped(shift, total.sizes), x.dtype))


@operation
def count_nonzero(x: Tensor, axis: Any = None, keepdim: bool = False, name: Name = None) -> Tensor:
    """How many elements are not zero, as int64."""
    ones = cast(cast(x, dtypes.bool_), dtypes.int64)
    return reduce(prims.reduce_sum, ones, reduced_axes("count_nonzero", x, axis), keepdim)


def index_dtype(label: str, dtype: Any) -> dtypes.DType:
    """A dtype for positions."""
    if dtypes.as_dtype(dtype) not in (dtypes.int32, dtypes.int64):
        raise TypeError(f"{label}: dtype must be int32 or int64, not {dtypes.as_dtype(dtype)}")
    return dtypes.as_dtype(dtype)


def _position(primitive: Primitive, doc: str) -> Callable[..., Tensor]:
    label = primitive.name

    def apply(
        x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64", name: Name = None
    ) -> Tensor:
        along = 0 if axis is None else axis_of(label, x, axis)
        found = primitive(flat(x) if axis is None or not x.ndim else x, axis=along)
        if keepdim:
            found = kept(found, x, reduced_axes(label, x, axis))
        return cast(found, index_dtype(label, dtype))

    return named(apply, label, f"{doc} along `axis`, or in the flattened tensor.")


argmax = _position(prims.argmax, "The position of the first largest element")
argmin = _position(prims.argmin, "The position of the first least element")


def _scan(primitive: Primitive, x: Tensor, axis: Any) -> Tensor:
    if axis is None:
        return primitive(flat(x), axis=0)
    along = axis_of(primitive.name, x, axis)
    return shaped(primitive(x if x.ndim else flat(x), axis=along), x.sizes)


@operation
def cumsum(
    x: Tensor, axis: Any = None, dtype: Any = None, name: Name = None, *, out: Out = None
) -> Tensor:
    """Running sums along `axis`, or of the flattened tensor; integers add up as int64."""
    default = x.dtype if x.dtype in dtypes.FLOATS else dtypes.int64
    return into(out, _scan(prims.cumsum, cast(x, dtype_or(dtype, default)), axis))


@operation
def cumprod(
    x: Tensor, dim: Any = None, *, dtype: Any = None, out: Out = None, name: Name = None
) -> Tensor:
    """Running products along `dim`, or of the flattened tensor."""
    return into(out, _scan(prims.cumprod, cast(x, dtype_or(dtype, x.dtype)), dim))
