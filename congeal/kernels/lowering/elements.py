"""Rules for primitives that need no kernel of their own: sources, elementwise and layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer
from congeal.kernels.layouts import BroadcastStep, Lazy
from congeal.kernels.loops import Random
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering, lowers
from congeal.kernels.plan import Assign
from congeal.runtime import prims
from congeal.runtime.dtypes import DType, bool_, int64
from congeal.runtime.primitive import PRIMITIVES
from congeal.runtime.sizes import Size, Sizes, product


@lowers(prims.constant)
def _constant(lower: Lowering, value: np.ndarray) -> Lazy:
    if value.size <= 1 or not any(value.strides):
        return Lazy(value.shape, ex.constant(value.flat[0] if value.size else 0, value.dtype))
    constants = lower.plan.constants
    constants.append(np.require(value, requirements=["C", "A"]))
    buffer = Buffer(value.dtype, value.size, "constant", position=len(constants) - 1)
    return Lazy.over(buffer, value.shape)


@lowers(prims.size_value)
def _size_value(lower: Lowering, size: Size) -> Lazy:
    lower.require(conditions.fits_int64(size))
    return Lazy((), ex.index(size))


@lowers(prims.bind_size)
def _bind_size(lower: Lowering, n: Lazy) -> Lazy:
    (symbol,) = lower.op.output.defined_symbols()
    is_size = ex.apply("less_equal", ex.constant(0, int64), n.expr)
    lower.check(is_size, lambda _, arrays: prims.bind_size.reference(*arrays), arguments=(n,))
    lower.steps.append(Assign(symbol, n.expr))
    return Lazy((symbol.size, 0), ex.constant(False, bool_))


@lowers(prims.iota)
def _iota(lower: Lowering, size: Size) -> Lazy:
    return Lazy((size,), ex.index(0) if size == 1 else ex.along(0))


@lowers(prims.random)
def _random(lower: Lowering, key: Lazy, shape: Sizes, dtype: DType) -> Lazy:
    seed, draw = (lower.scalar(key.sliced((word,), (1,), (1,)).expr) for word in range(2))
    per_block = 32 // dtype.itemsize
    blocks = lower.blocks_in(product(shape), per_block)
    out = lower.buffer(dtype, blocks * per_block)
    lower.launch(Random(blocks, seed, draw, out))
    return Lazy.over(out, shape)


def _stretched(lower: Lowering, x: Lazy, shape: Sizes) -> Lazy:
    return (x if x.size == product(shape) else lower.reusable(x)).stretched(shape)


_HAVE_OWN_RULES = prims.where, prims.wrap_index


@lowers(*(p for p in PRIMITIVES.values() if p.kind == "elementwise" and p not in _HAVE_OWN_RULES))
def elementwise(lower: Lowering, *inputs: Lazy, dtype: DType | None = None) -> Lazy:
    """The current op, applied to each element."""
    if dtype is not None:
        return inputs[0].cast(dtype)
    shape = lower.op.output.shape
    args = [_stretched(lower, x, shape).expr for x in inputs]
    return Lazy(shape, ex.apply(lower.op.primitive.name, *args))


@lowers(prims.detach, prims.with_gradient_of)
def _same(lower: Lowering, x: Lazy, *_: Lazy) -> Lazy:
    return x


@lowers(prims.assume)
def _assume(lower: Lowering, x: Lazy, shape: Sizes, operation: str) -> Lazy:
    lower.require(*map(conditions.equal, x.shape, shape))
    order = x.preferred_order()
    if x.is_view and x.transposed(order).pitch() is not None:
        # Strides in terms of the new sizes let later passes see that the view is still dense.
        renamed = tuple(shape[axis] for axis in order)
        return x.transposed(order).reshaped(renamed).restored(order)
    return x.placed(shape, range(len(shape)))


@lowers(prims.reshape)
def _reshape(lower: Lowering, x: Lazy, shape: Sizes) -> Lazy:
    lower.require(conditions.equal(x.size, product(shape)))
    return lower.reshaped(x, shape)


@lowers(prims.transpose)
def _transpose(lower: Lowering, x: Lazy, perm: tuple[int, ...]) -> Lazy:
    return x.transposed(perm)


@lowers(prims.broadcast)
def _broadcast(lower: Lowering, x: Lazy, shape: Sizes) -> Lazy:
    kept = shape[len(shape) - len(x.shape) :]
    pairs = list(zip(x.shape, kept, strict=True))
    lower.require(
        *(conditions.either(conditions.equal(a, 1), conditions.equal(a, b)) for a, b in pairs)
    )
    steps = tuple(
        1
        if isinstance(size, int) or size == target
        else lower.size(
            ex.cast(ex.apply("not_equal", ex.index(size), ex.index(1)), int64), BroadcastStep
        )
        for size, target in pairs
    )
    # A dynamic size is seldom 1, and computing its element again is right even then.
    repeats = product(shape[: len(shape) - len(kept)]) != 1 or any(a == 1 != b for a, b in pairs)
    source = lower.reusable(x) if repeats else x
    return source.sliced((0,) * len(kept), kept, steps).stretched(shape)


@lowers(prims.slice)
def _slice(lower: Lowering, x: Lazy, starts: Sizes, sizes: Sizes, steps: Sizes) -> Lazy:
    lower.require(conditions.in_window(x.shape, starts, sizes, steps))
    return x.sliced(starts, sizes, steps)


@lowers(prims.pad)
def _pad(lower: Lowering, x: Lazy, before: Sizes, after: Sizes, fill: Any) -> Lazy:
    lower.require(*(conditions.at_most(0, size) for size in before + after))
    with np.errstate(all="ignore"):
        value = np.full((), fill, x.expr.dtype)
    return x.padded(before, after, ex.constant(value, value.dtype))


@lowers(prims.custom_gradient)
def _custom_gradient(lower: Lowering, *values: Lazy, count: int) -> tuple[Lazy, ...]:
    return values[:count]
