"""Identities of elementwise ops that hold for every value: NaN, infinity and -0.0 included."""

from __future__ import annotations

import math

import numpy as np

from congeal.kernels.passes.rewriting import (
    ARITHMETIC,
    constant,
    emit,
    made_by,
    rewrites,
    stretched,
    uniform,
)
from congeal.runtime import dtypes, prims
from congeal.runtime.dtypes import FLOATS, DType
from congeal.runtime.ir import Op, Value


@rewrites(*ARITHMETIC)
def compute_before_broadcasting(op: Op) -> Value | None:
    """An elementwise op broadcasts for itself, and need not repeat its work for each copy."""
    inputs = tuple([_unstretched(value) for value in op.inputs])
    if inputs == op.inputs:
        return None
    return stretched(emit(op.primitive, *inputs, **op.attrs), op.output.shape)


def _unstretched(value: Value) -> Value:
    op = value.producer
    if op is None or op.primitive is not prims.broadcast:
        return value
    pairs = zip(op.inputs[0].shape[::-1], value.shape[::-1], strict=False)
    return op.inputs[0] if all(before in (1, after) for before, after in pairs) else value


# The second operand that changes nothing. For floats the sign matters: -0.0 + 0.0 is 0.0.
_NEUTRAL = {
    prims.add: -0.0,
    prims.subtract: 0.0,
    prims.multiply: 1.0,
    prims.divide: 1.0,
    prims.pow: 1.0,
    prims.bit_or: 0.0,
    prims.bit_xor: 0.0,
    prims.shift_left: 0.0,
    prims.shift_right: 0.0,
}
_EITHER_SIDE = frozenset({prims.add, prims.multiply, prims.bit_or, prims.bit_xor})


@rewrites(*_NEUTRAL)
def drop_neutral_operand(op: Op) -> Value | None:
    """`x * 1`, `x - 0` and their like are `x`."""
    neutral = _NEUTRAL[op.primitive]
    for x, other in (op.inputs, op.inputs[::-1])[: 1 + (op.primitive in _EITHER_SIDE)]:
        number = uniform(other)
        if number == neutral and (
            x.dtype not in FLOATS or math.copysign(1, number) == math.copysign(1, neutral)
        ):
            return stretched(x, op.output.shape)
    return None


@rewrites(prims.multiply, prims.bit_and)
def absorb_into_zero(op: Op) -> Value | None:
    """Not for floats, where 0 times infinity is NaN."""
    if op.inputs[0].dtype not in FLOATS:
        for value in op.inputs:
            if uniform(value) == 0:
                return stretched(value, op.output.shape)
    return None


@rewrites(prims.floor_divide)
def drop_integer_division_by_one(op: Op) -> Value | None:
    """Not for floats, which it rounds."""
    x, divisor = op.inputs
    is_identity = x.dtype not in FLOATS and uniform(divisor) == 1
    return stretched(x, op.output.shape) if is_identity else None


@rewrites(prims.divide)
def multiply_by_reciprocal(op: Op) -> Value | None:
    """The reciprocal of a power of two is exact, so both round the same number."""
    x, divisor = op.inputs
    number = uniform(divisor)
    # This range is normal in every float type, both ways.
    if number is None or abs(math.frexp(number)[0]) != 0.5 or not 2**-14 <= abs(number) <= 2**14:
        return None
    return stretched(emit(prims.multiply, x, constant(1 / number, x.dtype)), op.output.shape)


@rewrites(prims.neg, prims.bit_not)
def cancel_double_negation(op: Op) -> Value | None:
    """Each is its own inverse, even where integers wrap."""
    inner = made_by(op.inputs[0], op.primitive)
    return inner.inputs[0] if inner else None


@rewrites(prims.bit_and, prims.bit_or, prims.maximum, prims.minimum)
def drop_repeated_operand(op: Op) -> Value | None:
    """These give `x` for `x` and `x`."""
    return op.inputs[0] if op.inputs[0] is op.inputs[1] else None


@rewrites(prims.cast)
def skip_exact_cast(op: Op) -> Value | None:
    """Widening and then narrowing back loses nothing; the opposite order can."""
    (x,), dtype = op.inputs, op.attrs["dtype"]
    if x.dtype == dtype:
        return x
    widen = made_by(x, prims.cast)
    if widen and widen.inputs[0].dtype == dtype and _holds_exactly(x.dtype, dtype):
        return widen.inputs[0]
    return None


def _holds_exactly(wide: DType, narrow: DType) -> bool:
    if dtypes.category(wide) != dtypes.category(narrow):
        return narrow == dtypes.bool_
    return wide.itemsize > narrow.itemsize and np.can_cast(narrow, wide)
