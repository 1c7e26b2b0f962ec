"""Primitives that read, write or find elements by position. Positions are int64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import prims
from congeal.runtime.dtypes import ALL, accumulator, bool_, int64
from congeal.runtime.ir import TensorType
from congeal.runtime.primitive import Primitive
from congeal.runtime.prims.layout import fit, zeros
from congeal.runtime.prims.rules import check_axes, common_dtype, replace_at, shapes_of
from congeal.runtime.sizes import Size, fresh_size, product
from congeal.runtime.tensor import Tensor

__all__ = ["argsort", "nonzero", "scatter", "take", "wrap_index"]


def _wrap_index(index: Any, size: int) -> Any:
    outside = (index < -size) | (index >= size)
    if outside.any():
        raise IndexError(f"index {index[outside].flat[0]} is out of range for a size of {size}")
    return np.where(index < 0, index + size, index)


def _wrap_index_type(index: Any, size: Size) -> TensorType:
    return TensorType(common_dtype("index", [int64], index), index.shape)


# Counts negative positions from the end, and raises for those out of range. So do `take` and
# `scatter`; this is for indices that are combined before either sees them.
wrap_index = Primitive("wrap_index", _wrap_index_type, _wrap_index, kind="elementwise")


def _take_type(x: Any, index: Any, axis: int) -> TensorType:
    check_axes("take", x, axis)
    common_dtype("index", [int64], index)
    return TensorType(x.dtype, replace_at(x.shape, axis, *index.shape))


def _take(x: Any, index: Any, axis: int) -> Any:
    try:  # NumPy checks the positions, but not where there is nothing to copy
        return x.take(index if x.size else _wrap_index(index, x.shape[axis]), axis)
    except IndexError:
        pass
    return x.take(_wrap_index(index, x.shape[axis]), axis)  # the error, in our words


take = Primitive(
    "take",
    infer=_take_type,
    reference=_take,
    vjp=(
        lambda g, out, x, index, axis: scatter(
            zeros(x.sizes, x.dtype), index, g, axis=axis, add=True
        ),
    ),
)


def _scatter_type(x: Any, index: Any, new: Any, axis: int, add: bool) -> TensorType:
    if new.shape != _take_type(x, index, axis).shape:
        raise ValueError(f"scatter: shapes {shapes_of(x, index, new)} do not fit on axis {axis}")
    return TensorType(common_dtype("scatter", ALL, x, new), x.shape)


def _scatter(x: Any, index: Any, new: Any, axis: int, add: bool) -> Any:
    where: Any = (np.s_[:],) * axis + (_wrap_index(index, x.shape[axis]),)
    result = x.copy()
    if add:
        np.add.at(result, where, new)
    else:
        result[where] = new
    return result


def _scatter_prepare(
    x: Tensor, index: Tensor, new: Tensor, axis: int, add: bool
) -> Sequence[Tensor]:
    return x, index, fit(new, replace_at(x.sizes, axis, *index.sizes), "scatter")


def _overwritten_rule(
    g: Tensor, out: Tensor, x: Tensor, index: Tensor, new: Tensor, axis: int, add: bool
) -> Tensor:
    return g if add else scatter(g, index, zeros(new.sizes, g.dtype), axis=axis, add=False)


def _written_rule(
    g: Tensor, out: Tensor, x: Tensor, index: Tensor, new: Tensor, axis: int, add: bool
) -> Tensor:
    taken = take(g, index, axis=axis)
    if add:
        return taken
    order = prims.reshape(prims.iota(size=product(index.sizes)), shape=index.sizes)
    winners = scatter(zeros((x.sizes[axis],), int64), index, order, axis=0, add=False)
    won = take(winners, index, axis=0) == order
    won = prims.reshape(won, shape=index.sizes + (1,) * (x.ndim - axis - 1))
    return prims.where(won, taken, zeros((), g.dtype))


# The inverse of `take`. Where a position repeats, the values add up, or else the last one wins.
scatter: Primitive = Primitive(
    "scatter",
    infer=_scatter_type,
    reference=_scatter,
    vjp=(_overwritten_rule, None, _written_rule),
    prepare=_scatter_prepare,
)


def _nonzero_type(mask: Any) -> TensorType:
    if mask.dtype != bool_ or mask.ndim != 1:
        raise TypeError("nonzero: the mask must be a vector of bool")
    return TensorType(int64, (fresh_size(),))


nonzero = Primitive("nonzero", _nonzero_type, lambda mask: np.flatnonzero(mask).astype(int64))


def _argsort_type(x: Any, axis: int, descending: bool) -> TensorType:
    check_axes("argsort", x, axis)
    return TensorType(int64, x.shape)


def _argsort(x: Any, axis: int, descending: bool) -> Any:
    x = x.astype(accumulator(x.dtype), copy=False)
    if not descending:
        return np.argsort(x, axis, kind="stable").astype(int64)
    mirrored = np.argsort(np.flip(x, axis), axis, kind="stable")
    return (x.shape[axis] - 1 - np.flip(mirrored, axis)).astype(int64)


# Equal elements keep their order in both directions, and NaN is the largest.
argsort = Primitive("argsort", _argsort_type, _argsort)
