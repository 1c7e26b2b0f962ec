"""A tracer that simplifies each op as it is recorded, and the tools that its rules share.

A rule looks at a typed op and returns a replacement or None. It need not keep the op's run-time
checks: a replaced op that can fail stays in its block, and pruning reduces it to those checks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from congeal.runtime import prims
from congeal.runtime.dtypes import DType
from congeal.runtime.folding import constant_of
from congeal.runtime.ir import Block, Op, Value
from congeal.runtime.preconditions import can_fail
from congeal.runtime.primitive import PRIMITIVES, Primitive
from congeal.runtime.sizes import Sizes
from congeal.runtime.state import active_tracer
from congeal.runtime.tracer import Tracer

Rule: TypeAlias = Callable[[Op], Value | None]

RULES: dict[Primitive, list[Rule]] = {}

# `wrap_index` is left out because it raises, so it matters which elements it sees.
ARITHMETIC = [p for p in PRIMITIVES.values() if p.kind == "elementwise" and p.name != "wrap_index"]

_COMMUTATIVE = frozenset(
    {prims.add, prims.multiply, prims.bit_and, prims.bit_or, prims.equal, prims.not_equal}
)
_COMPARED_BYTES = 4096  # larger constants are the same only if they are one array
_FLAG_DEPTH = 4


def rewrites(*primitives: Primitive) -> Callable[[Rule], Rule]:
    """Try the decorated rule on each op of these primitives."""

    def register(rule: Rule) -> Rule:
        for primitive in primitives:
            RULES.setdefault(primitive, []).append(rule)
        return rule

    return register


class Rewriter(Tracer):
    """Applies the rules, and records an op once where an earlier copy is in scope."""

    def __init__(self) -> None:
        super().__init__()
        # Each entry holds while its block is open, as it may rest on what is known there.
        self._recorded: dict[Any, tuple[tuple[Value, ...], Block]] = {}
        self._facts: dict[Value, tuple[bool, Block]] = {}

    def emit(
        self, primitive: Primitive, *inputs: Value, regions: Sequence[Block] = (), **attrs: Any
    ) -> tuple[Value, ...]:
        if primitive is prims.check and self.known(inputs[0]):
            return ()
        if regions or primitive.effect or primitive is prims.recur:
            outputs = super().emit(primitive, *inputs, regions=regions, **attrs)
            if primitive is prims.check:
                self.learn(inputs[0], True)
            return outputs
        key = _key(primitive, inputs, attrs)
        earlier = self._recorded.get(key)
        if earlier is None or not earlier[1].is_open:
            block = self.root if primitive is prims.constant else self.blocks[-1]
            op = Op(primitive, inputs, attrs, (), self.location)
            op.outputs = (Value(primitive.infer(*inputs, **attrs), block, op),)
            earlier = self._recorded[key] = self._simplified(op, block), block
        return earlier[0]

    def _simplified(self, op: Op, block: Block) -> tuple[Value, ...]:
        position = len(block.ops)
        block.ops.append(op)
        for rule in RULES.get(op.primitive, ()):
            if (replacement := rule(op)) is not None:
                if not can_fail(op):
                    del block.ops[position]
                return (replacement,)
        return op.outputs

    def learn(self, flag: Value, truth: bool, depth: int = _FLAG_DEPTH) -> None:
        """Note the value that a bool scalar has in the rest of the current block."""
        if flag not in self._facts or not self._facts[flag][1].is_open:
            self._facts[flag] = truth, self.blocks[-1]
        op = flag.producer
        if op is not None and depth:
            if op.primitive is prims.bit_not:
                self.learn(op.inputs[0], not truth, depth - 1)
            elif op.primitive is (prims.bit_and if truth else prims.bit_or):
                for operand in op.inputs:
                    self.learn(operand, truth, depth - 1)

    def known(self, flag: Value, depth: int = _FLAG_DEPTH) -> bool | None:
        """The value of a bool scalar, if a constant, a check or an enclosing `if` settles it."""
        if (array := constant_of(flag)) is not None:
            return bool(array)
        if flag in self._facts and self._facts[flag][1].is_open:
            return self._facts[flag][0]
        op = flag.producer
        if not depth or op is None or op.primitive not in _LOGIC:
            return None
        truths = [self.known(operand, depth - 1) for operand in op.inputs]
        if op.primitive is prims.bit_not:
            return None if truths[0] is None else not truths[0]
        decisive = op.primitive is prims.bit_or
        return decisive if decisive in truths else None if None in truths else not decisive


_LOGIC = frozenset({prims.bit_not, prims.bit_and, prims.bit_or})


def _key(primitive: Primitive, inputs: tuple[Value, ...], attrs: dict[str, Any]) -> Any:
    if not attrs:
        return primitive, frozenset(inputs) if primitive in _COMMUTATIVE else inputs
    if primitive is prims.constant:
        array = attrs["value"]
        content = array.tobytes() if array.nbytes <= _COMPARED_BYTES else id(array)
        return array.dtype, array.shape, content
    # `0.0 == -0.0`, but they are different fills.
    return primitive, inputs, frozenset(attrs.items()), repr(attrs.get("fill"))


def rewriter() -> Rewriter:
    """The tracer that is applying the current rule."""
    return cast(Rewriter, active_tracer())


def emit(primitive: Primitive, *inputs: Value, **attrs: Any) -> Value:
    """Record an op, which the rules see in turn."""
    return active_tracer().emit(primitive, *inputs, **attrs)[0]


def constant(value: Any, dtype: DType) -> Value:
    """A 0-d constant."""
    return emit(prims.constant, value=np.asarray(value, dtype))


def stretched(x: Value, shape: Sizes) -> Value:
    """`x`, broadcast to a shape."""
    return x if x.shape == shape else emit(prims.broadcast, x, shape=shape)


def made_by(value: Value, primitive: Primitive) -> Op | None:
    """The op that made `value`, if it is of this primitive."""
    op = value.producer
    return op if op is not None and op.primitive is primitive else None


def uniform(value: Value) -> Any:
    """The Python number that every element of `value` is known to be, or None."""
    if spread := made_by(value, prims.broadcast):
        value = spread.inputs[0]
    array = constant_of(value)
    return array.item() if array is not None and array.size == 1 else None
