"""Rules for bools, which staged control flow makes many of."""

from __future__ import annotations

from congeal.kernels.passes.rewriting import (
    constant,
    emit,
    made_by,
    rewriter,
    rewrites,
    stretched,
    uniform,
)
from congeal.runtime import prims
from congeal.runtime.dtypes import FLOATS, bool_
from congeal.runtime.ir import Op, Value


def _truth(value: Value) -> bool | None:
    return uniform(value) if value.shape else rewriter().known(value)


@rewrites(prims.bit_and, prims.bit_or)
def settle_logic(op: Op) -> Value | None:
    """A known operand either decides the result, or leaves it to the other."""
    if op.inputs[0].dtype == bool_:
        for x, other in (op.inputs, op.inputs[::-1]):
            if (truth := _truth(x)) is not None:
                decides = truth == (op.primitive is prims.bit_or)
                return stretched(constant(truth, bool_) if decides else other, op.output.shape)
    return None


@rewrites(prims.bit_xor, prims.equal, prims.not_equal)
def compare_with_known_flag(op: Op) -> Value | None:
    """The result is the other flag, or its opposite."""
    if op.inputs[0].dtype == bool_:
        for x, other in (op.inputs, op.inputs[::-1]):
            if (truth := _truth(x)) is not None:
                keeps = truth == (op.primitive is prims.equal)
                return stretched(other if keeps else emit(prims.bit_not, other), op.output.shape)
    return None


@rewrites(prims.equal, prims.not_equal, prims.less, prims.less_equal)
def compare_with_itself(op: Op) -> Value | None:
    """Not for floats, where NaN differs from itself."""
    x, y = op.inputs
    if x is not y or x.dtype in FLOATS:
        return None
    return stretched(constant(op.primitive in (prims.equal, prims.less_equal), bool_), x.shape)


@rewrites(prims.equal, prims.not_equal)
def compare_tag(op: Op) -> Value | None:
    """Testing which of two constants a flag chose is testing the flag."""
    tag, other = op.inputs
    choice = tag.producer
    if choice is None or uniform(other) is None:
        return None
    if choice.primitive is prims.cast and choice.inputs[0].dtype == bool_:
        options = [constant(1, tag.dtype), constant(0, tag.dtype)]
    elif choice.primitive is prims.where and None not in map(uniform, choice.inputs[1:]):
        options = list(choice.inputs[1:])
    else:
        return None
    answers = [emit(op.primitive, option, other) for option in options]
    return stretched(emit(prims.where, choice.inputs[0], *answers), op.output.shape)


@rewrites(prims.where)
def settle_choice(op: Op) -> Value | None:
    """Nothing is left to choose if the mask is known, or both sides are one value."""
    mask, x, y = op.inputs
    if x is y or (truth := _truth(mask)) is not None:
        return stretched(x if x is y or truth else y, op.output.shape)
    if negation := made_by(mask, prims.bit_not):
        return emit(prims.where, negation.inputs[0], y, x)
    return None


@rewrites(prims.where)
def choose_flags_by_logic(op: Op) -> Value | None:
    """With a constant on one side it is `and` or `or`, which branches can reason about."""
    mask, x, y = op.inputs
    if x.dtype != bool_:
        return None
    if (truth := uniform(x)) is not None:
        other, negated = y, not truth
    elif (truth := uniform(y)) is not None:
        other, negated = x, truth
    else:
        return None
    test = emit(prims.bit_not, mask) if negated else mask
    return stretched(emit(prims.bit_or if truth else prims.bit_and, test, other), op.output.shape)
