"""Dtypes: their limits, the default one, and conversion between them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from congeal.ops.arguments import fresh
from congeal.ops.declaration import operation
from congeal.runtime import creation, dtypes
from congeal.runtime.tensor import Tensor

__all__ = [
    "cast", "finfo", "get_default_dtype", "iinfo", "is_floating_point", "is_tensor",
    "set_default_dtype",
]  # fmt: skip


class IntegerLimits(NamedTuple):
    """What an integer dtype can hold."""

    min: int
    max: int
    bits: int
    dtype: str


class FloatLimits(NamedTuple):
    """What a floating dtype can hold, and how finely."""

    min: float
    max: float
    eps: float
    resolution: float
    smallest_normal: float
    tiny: float
    bits: int
    dtype: str


def iinfo(dtype: Any) -> IntegerLimits:
    """The limits of an integer dtype."""
    dtype = dtypes.as_dtype(dtype)
    if dtype not in dtypes.INTEGERS:
        raise ValueError(f"iinfo: {dtype} is not an integer dtype")
    limits = np.iinfo(dtype)
    return IntegerLimits(limits.min, limits.max, limits.bits, dtype.name)


def finfo(dtype: Any) -> FloatLimits:
    """The limits of a floating dtype."""
    dtype = dtypes.as_dtype(dtype)
    if dtype not in dtypes.FLOATS:
        raise ValueError(f"finfo: {dtype} is not a floating dtype")
    limits = dtypes.float_info(dtype)
    largest, tiny = float(limits.max), float(limits.tiny)
    resolution = 10.0**-limits.precision
    return FloatLimits(
        -largest, largest, float(limits.eps), resolution, tiny, tiny, limits.bits, dtype.name
    )


def get_default_dtype() -> str:
    """The name of the dtype of tensors made from Python floats."""
    return dtypes.default_float().name


def set_default_dtype(d: Any) -> None:
    """Choose the dtype of tensors made from Python floats, and of new parameters."""
    dtypes.set_default_float(d)


@operation
def is_tensor(x: Any) -> bool:
    """Whether `x` is a Tensor."""
    return isinstance(x, Tensor)


@operation
def is_floating_point(x: Tensor) -> bool:
    """Whether `x` has a floating dtype."""
    return x.dtype in dtypes.FLOATS


@operation
def cast(x: Tensor, dtype: Any) -> Tensor:
    """A copy in another dtype. Floats become integers toward zero, saturating, with 0 for NaN."""
    return fresh(creation.cast(x, dtypes.as_dtype(dtype)), x)
