"""What can be done to an `if` once its arms are simplified."""

from __future__ import annotations

from collections.abc import Sequence

from congeal.kernels.passes.rewriting import emit, made_by
from congeal.runtime import prims
from congeal.runtime.ir import Block, Op, Value
from congeal.runtime.preconditions import can_fail

_MAX_SPECULATED_OPS = 8


def positive(flag: Value) -> Value:
    """The flag without its negation, so that `if a` and `if not a` are seen to share a test."""
    negation = made_by(flag, prims.bit_not)
    return negation.inputs[0] if negation else flag


def is_scalar_arithmetic(op: Op) -> bool:
    """Whether an op costs next to nothing and may run at any time."""
    primitive = op.primitive
    cheap = primitive.kind == "elementwise" or primitive in (prims.constant, prims.size_value)
    return cheap and not op.outputs[0].shape and not can_fail(op)


def is_trivial(arm: Block) -> bool:
    """Whether running an arm needlessly is cheaper than branching around it."""
    return len(arm.ops) <= _MAX_SPECULATED_OPS and all(map(is_scalar_arithmetic, arm.ops))


def merged(group: Sequence[Op]) -> Op:
    """One `if` for several on one flag. Each arm holds them all, and the known flag folds them."""
    if len(group) == 1:
        return group[0]
    outputs = tuple(value for op in group for value in op.outputs)
    arm = Block(ops=list(group), results=list(outputs))
    return Op(prims.if_, group[0].inputs, {}, (arm, arm), group[0].location, outputs)


def choose(flag: Value, first: Value, second: Value) -> Value | None:
    """What stands for an output without branching, if both sides exist outside the `if`."""
    if not (first.block.is_open and second.block.is_open):
        return None
    if first is second:
        return first
    return None if first.shape else emit(prims.where, flag, first, second)
