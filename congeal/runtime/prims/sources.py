"""Primitives that make values from nothing, and that turn sizes into numbers and back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from congeal.runtime import dtypes
from congeal.runtime.ir import TensorType
from congeal.runtime.primitive import Primitive
from congeal.runtime.prims.rules import check_sizes
from congeal.runtime.sizes import Size, Sizes, fresh_size

__all__ = ["bind_size", "constant", "iota", "random", "size_value"]

constant = Primitive(
    "constant",
    infer=lambda value: TensorType(value.dtype, value.shape),
    reference=lambda value: value,
)

size_value = Primitive(
    "size_value",
    infer=lambda size: TensorType(dtypes.int64, ()),
    reference=lambda size: np.array(size, np.int64),
)


def _bind_size_type(n: Any) -> TensorType:
    if n.dtype != dtypes.int64 or n.ndim:
        raise TypeError("bind_size: a size must be an int64 scalar")
    return TensorType(dtypes.bool_, (fresh_size(), 0))


def _bind_size(n: Any) -> Any:
    if n < 0:
        raise ValueError(f"a size cannot be negative, but it is {n}")
    return np.empty((int(n), 0), bool)


# The output holds no data: it is the origin of a new symbol that equals `n`.
bind_size = Primitive("bind_size", infer=_bind_size_type, reference=_bind_size)


def _iota_type(size: Size) -> TensorType:
    check_sizes("arange", (size,))
    return TensorType(dtypes.int64, (size,))


iota = Primitive("iota", infer=_iota_type, reference=lambda size: np.arange(size, dtype=np.int64))


def _random_type(key: Any, shape: Sizes, dtype: dtypes.DType) -> TensorType:
    if (key.dtype, key.shape) != (dtypes.int64, (2,)):
        raise TypeError("random: the key must be int64[2]")
    if dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"random: {dtype} is not float32 or float64")
    check_sizes("random", shape)
    return TensorType(dtype, shape)


def _random(key: Any, shape: tuple[int, ...], dtype: dtypes.DType) -> Any:
    seed, draw = (int(word) % 2**64 for word in key)
    generator, count = np.random.Philox(key=seed, counter=draw << 128), math.prod(shape)
    if dtype == dtypes.float64:
        return ((generator.random_raw(count) >> np.uint64(11)) * 2.0**-53).reshape(shape)
    words = generator.random_raw((count + 1) // 2).view(np.uint32)[:count]
    return ((words >> 8).astype(np.float32) * np.float32(2.0**-24)).reshape(shape)


# Uniform in [0, 1) from `key = [seed, draw]`. Block b of Philox4x64-10 has the key (seed, 0) and
# the counter (b + 1, 0, draw, 0). An element takes the top 53 bits of a word, or the top 24 bits
# of half a word, the low half first.
random = Primitive("random", infer=_random_type, reference=_random)
