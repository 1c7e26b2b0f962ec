"""Random tensors. They are the same after `seed`, eager or compiled, and every call draws anew."""

from __future__ import annotations

import math
from typing import Any

from congeal.ops.arguments import (
    Name,
    Out,
    as_float,
    check_rank,
    created,
    dtype_or,
    integer,
    into,
    number,
    sizes_of,
)
from congeal.ops.creation import spread_shape
from congeal.ops.declaration import function, operation
from congeal.ops.in_place import refill
from congeal.ops.layout import part
from congeal.ops.sorting import searchsorted
from congeal.ops.types import iinfo
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import as_tensor, cast, scalar, unify
from congeal.runtime.dtypes import DType
from congeal.runtime.numbers import require
from congeal.runtime.prims.broadcasting import joint_shape
from congeal.runtime.random import draw_uniform, seed
from congeal.runtime.sizes import Sizes
from congeal.runtime.tensor import Tensor

__all__ = [
    "bernoulli", "multinomial", "normal", "rand", "randint", "randn", "randperm", "seed", "uniform",
]  # fmt: skip


def _drawn_as(label: str, dtype: DType) -> DType:
    if dtype not in dtypes.FLOATS:
        raise TypeError(f"{label}: {dtype} is not a floating dtype")
    return dtypes.accumulator(dtype)


def _unit(label: str, sizes: Sizes, dtype: DType, seed: int = 0) -> Tensor:
    """Numbers in [0, 1) that `dtype` holds exactly, so that rounding cannot make one 1."""
    wide = _drawn_as(label, dtype)
    if seed:
        unit = prims.random(as_tensor([seed, 0], "int64"), shape=sizes, dtype=wide)
    else:
        unit = draw_uniform(sizes, wide)
    steps = {"float16": 2**11, "bfloat16": 2**8}.get(dtype.name)
    return unit if steps is None else prims.floor(unit * steps) / steps


def _uniform(label: str, sizes: Sizes, dtype: DType, low: Any, high: Any, seed: int) -> Tensor:
    low, high = number(low), number(high)
    require(low <= high, ValueError, label + ": min {} is above max {}", low, high)
    return cast(_unit(label, sizes, dtype, seed) * (high - low) + low, dtype)


def _gaussian(label: str, sizes: Sizes, dtype: DType) -> Tensor:
    """The Box-Muller transform, in float32 or float64."""
    wide = _drawn_as(label, dtype)
    radius = prims.sqrt(-2 * prims.log(1 - draw_uniform(sizes, wide)))
    return radius * prims.cos(draw_uniform(sizes, wide) * math.tau)


def _exponential(sizes: Sizes, dtype: DType) -> Tensor:
    return 0 - prims.log(1 - draw_uniform(sizes, dtype))


@spread_shape
@function
def rand(
    shape: Any,
    dtype: Any = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Uniform numbers in [0, 1)."""
    result = cast(_unit("rand", sizes_of("rand", shape), dtype_or(dtype)), dtype_or(dtype))
    return created(result, out, device, requires_grad, pin_memory)


@spread_shape
@function
def randn(
    shape: Any,
    dtype: Any = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Normal numbers with mean 0 and standard deviation 1."""
    result = cast(_gaussian("randn", sizes_of("randn", shape), dtype_or(dtype)), dtype_or(dtype))
    return created(result, out, device, requires_grad, pin_memory)


@function
def uniform(
    shape: Any,
    dtype: Any = None,
    min: Any = 0,
    max: Any = 1.0,
    seed: int = 0,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform numbers from `min` to `max`. A `seed` other than 0 gives the same ones each time."""
    result = _uniform("uniform", sizes_of("uniform", shape), dtype_or(dtype), min, max, seed)
    return created(result, out, device, requires_grad)


@function
def normal(
    mean: Any = 0.0, std: Any = 1.0, shape: Any = None, name: Name = None, *, out: Out = None
) -> Tensor:
    """Normal numbers. If `mean` or `std` is a tensor, it gives the shape and the dtype."""
    given = [x.sizes for x in (mean, std) if isinstance(x, Tensor)]
    if not given and shape is None:
        raise ValueError("normal: give a shape, or a tensor as `mean` or `std`")
    sizes = joint_shape(given) if given else sizes_of("normal", shape)
    mean, std = unify(mean, std, floating=True)
    noise = cast(_gaussian("normal", sizes, mean.dtype), mean.dtype)
    return into(out, noise * std + mean)


@function
def randint(
    low: Any = 0, high: Any = None, shape: Any = (1,), dtype: Any = None, name: Name = None
) -> Tensor:
    """Uniform integers from `low` to below `high`, or from 0 to below `low`; 53 bits are random."""
    low, high = (integer("randint", n) for n in ((0, low) if high is None else (low, high)))
    dtype = dtype_or(dtype, dtypes.int64)
    limits = iinfo(dtype)
    fits = (limits.min <= low) & (low < high) & (high - 1 <= limits.max)
    require(fits, ValueError, "randint: {} to below {} is no range of {}", low, high, dtype)
    unit = draw_uniform(sizes_of("randint", shape), dtypes.float64)
    offset = cast(unit * scalar(high - low, dtypes.float64), dtypes.int64)
    return cast(offset + low, dtype)


@function
def randperm(
    n: Any,
    dtype: Any = "int64",
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The integers from 0 to below `n`, shuffled."""
    keys = draw_uniform(sizes_of("randperm", [n]), dtypes.float64)
    result = cast(prims.argsort(keys, axis=0, descending=False), dtypes.as_dtype(dtype))
    return created(result, out, device, requires_grad, pin_memory)


@operation
def bernoulli(x: Tensor, p: Any = None, name: Name = None) -> Tensor:
    """Ones with the probabilities in `x`, or with the one probability `p`; otherwise zeros."""
    wide = _drawn_as("bernoulli", x.dtype)
    chance = cast(x, wide) if p is None else as_tensor(p, wide)
    valid = prims.reduce_all((chance >= 0) & (chance <= 1), axes=tuple(range(chance.ndim)))
    require(valid, ValueError, "bernoulli: a probability is not between 0 and 1")
    return cast(draw_uniform(x.sizes, wide) < chance, x.dtype)


@operation
def multinomial(
    x: Tensor,
    num_samples: Any = 1,
    replacement: bool = False,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Positions along the last axis of a vector or matrix, drawn in proportion to the weights."""
    check_rank("multinomial", x, 1, 2)
    last, count = x.ndim - 1, integer("multinomial", num_samples)
    require(count > 0, ValueError, "multinomial: num_samples must be positive, not {}", count)
    weights = cast(prims.detach(as_float(x)), dtypes.float64)
    valid = ((weights >= 0) & (weights < math.inf)).all()
    require(valid, ValueError, "multinomial: a weight is negative or not finite")
    enough = ((weights > 0).sum(last) >= (1 if replacement else count)).all()
    require(enough, ValueError, "multinomial: too few weights are positive to draw {}", count)
    if replacement:
        edges = prims.cumsum(weights, axis=last)
        darts = draw_uniform((*x.sizes[:-1], count), dtypes.float64) * edges[..., -1:]
        return into(out, searchsorted(edges, darts, right=True))
    # In a race of exponential clocks, each wins in proportion to its rate.
    times = _exponential(x.sizes, dtypes.float64) / weights
    return into(out, part(prims.argsort(times, axis=last, descending=False), last, 0, count))


@operation
def uniform_(x: Tensor, min: Any = 0, max: Any = 1.0, seed: int = 0, name: Name = None) -> Tensor:
    """Fill `x` with uniform numbers from `min` to `max`."""
    return refill(x, _uniform("uniform_", x.sizes, x.dtype, min, max, seed))


@operation
def normal_(x: Tensor, mean: Any = 0.0, std: Any = 1.0, name: Name = None) -> Tensor:
    """Fill `x` with normal numbers."""
    return refill(x, _gaussian("normal_", x.sizes, x.dtype) * std + mean)


@operation
def exponential_(x: Tensor, lam: Any = 1.0, name: Name = None) -> Tensor:
    """Fill `x` with exponential numbers of rate `lam`."""
    require(lam > 0, ValueError, "exponential_: the rate must be positive, not {}", lam)
    return refill(x, _exponential(x.sizes, _drawn_as("exponential_", x.dtype)) / lam)


@operation
def bernoulli_(x: Tensor, p: Any = 0.5, name: Name = None) -> Tensor:
    """Fill `x` with ones, each with probability `p`, and zeros."""
    return refill(x, bernoulli(x, p))
