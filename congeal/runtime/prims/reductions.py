"""Primitives that combine the elements along axes. A reduced axis is dropped."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from congeal.runtime.dtypes import ALL, HALVES, NUMBERS, DType, accumulator, bool_, float32, int64
from congeal.runtime.ir import TensorType
from congeal.runtime.primitive import Primitive, Rule
from congeal.runtime.prims import layout
from congeal.runtime.prims.elementwise import cast, where
from congeal.runtime.prims.rules import check_axes, common_dtype, replace_at
from congeal.runtime.tensor import Tensor

__all__ = [
    "argmax",
    "argmin",
    "cumprod",
    "cumsum",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
]

Axes = tuple[int, ...]


def _reduced_type(
    name: str, allowed: Collection[DType], x: Any, axes: Axes, needs_element: bool
) -> TensorType:
    check_axes(name, x, *axes)
    if needs_element and any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"{name}: the shape {list(x.shape)} is empty along a reduced axis")
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return TensorType(common_dtype(name, allowed, x), kept)


def _reduction(name: str, allowed: Collection[DType], ufunc: np.ufunc, *vjp: Rule) -> Primitive:
    def infer(x: Any, axes: Axes) -> TensorType:
        return _reduced_type(name, allowed, x, axes, needs_element=ufunc.identity is None)

    def reference(x: Any, axes: Axes) -> Any:
        dtype = x.dtype
        if dtype not in allowed or not x.ndim:
            infer(x, axes)
        wide = float32 if dtype in HALVES else dtype
        if x.size > 4096 and ufunc is np.add and wide == float32 and _is_strided(x, axes):
            wide = np.dtype(np.float64)  # NumPy sums pairwise only along contiguous memory
        result = ufunc.reduce(x, axes, wide)
        return result if wide is dtype else result.astype(dtype)

    return Primitive(f"reduce_{name}", infer, reference, vjp, "reduction", checks_itself=True)


def _is_strided(x: Any, axes: Axes) -> bool:
    return not x.flags.c_contiguous or sorted(axes) != list(range(x.ndim - len(axes), x.ndim))


def _keep(reduced: Tensor, x: Tensor, axes: Axes) -> Tensor:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.sizes))
    return layout.reshape(reduced, shape=shape)


def _extreme_rule(g: Tensor, out: Tensor, x: Tensor, axes: Axes) -> Tensor:
    """Elements that tie share the gradient."""
    hits = cast(x == _keep(out, x, axes), dtype=x.dtype)
    return hits * _keep(g / reduce_sum(hits, axes=axes), x, axes)


def _only(mask: Tensor, x: Tensor) -> Tensor:
    return where(mask, x, layout.zeros((), x.dtype))


def _without_zeros(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with ones for its zeros, since products must not be divided by zero; and a count of 1
    for each zero; and the zeros alone, which add nothing but carry the second derivative."""
    is_zero = cast(x == 0, dtype=x.dtype)
    return where(x == 0, is_zero, x), is_zero, _only(x == 0, x)


def _prod_rule(g: Tensor, out: Tensor, x: Tensor, axes: Axes) -> Tensor:
    safe, *parts = _without_zeros(x)
    count, zero = (_keep(reduce_sum(part, axes=axes), x, axes) - part for part in parts)
    others = _keep(g * reduce_prod(safe, axes=axes), x, axes) / safe
    return where(count == 0, others, _only(count == 1, others * zero))


reduce_sum = _reduction(
    "sum",
    NUMBERS,
    np.add,
    lambda g, out, x, axes: layout.broadcast(_keep(g, x, axes), shape=x.sizes),
)
reduce_prod = _reduction("prod", NUMBERS, np.multiply, _prod_rule)
reduce_max = _reduction("max", ALL, np.maximum, _extreme_rule)
reduce_min = _reduction("min", ALL, np.minimum, _extreme_rule)
reduce_any = _reduction("any", [bool_], np.logical_or)
reduce_all = _reduction("all", [bool_], np.logical_and)


def _position(name: str, function: Callable[..., Any]) -> Primitive:
    """The first extreme element wins, and NaN is more extreme than any number."""
    return Primitive(
        name,
        lambda x, axis: TensorType(int64, _reduced_type(name, ALL, x, (axis,), True).shape),
        lambda x, axis: function(x.astype(accumulator(x.dtype), copy=False), axis).astype(int64),
        kind="reduction",
    )


argmax = _position("argmax", np.argmax)
argmin = _position("argmin", np.argmin)


def _scan(name: str, ufunc: np.ufunc, rule: Rule) -> Primitive:
    def infer(x: Any, axis: int) -> TensorType:
        check_axes(name, x, axis)
        return TensorType(common_dtype(name, NUMBERS, x), x.shape)

    def reference(x: Any, axis: int) -> Any:
        return ufunc.accumulate(x, axis, accumulator(x.dtype)).astype(x.dtype, copy=False)

    return Primitive(name, infer, reference, (rule,))


def _suffix_sums(x: Tensor, axis: int) -> Tensor:
    backwards = {
        "starts": replace_at((0,) * x.ndim, axis, x.sizes[axis] - 1),
        "sizes": x.sizes,
        "steps": replace_at((1,) * x.ndim, axis, -1),
    }
    return layout.slice(cumsum(layout.slice(x, **backwards), axis=axis), **backwards)


def _cumprod_rule(g: Tensor, out: Tensor, x: Tensor, axis: int) -> Tensor:
    safe, is_zero, zeros = _without_zeros(x)
    count, zero = cumsum(is_zero, axis=axis), cumsum(zeros, axis=axis)
    # The products with no zero, one and two. A zero takes those in which it leaves one at most.
    none, one, two = (_only(count == n, g * cumprod(safe, axis=axis)) for n in range(3))
    at_zero = _suffix_sums(one + two * zero, axis) - zeros * _suffix_sums(two, axis)
    return where(x == 0, at_zero, _suffix_sums(none + one * zero, axis) / safe)


cumsum = _scan("cumsum", np.add, lambda g, out, x, axis: _suffix_sums(g, axis))
cumprod = _scan("cumprod", np.multiply, _cumprod_rule)
