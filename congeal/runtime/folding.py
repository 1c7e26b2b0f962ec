"""A replay that works out what became known once a program's sizes are more specific."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import prims
from congeal.runtime.dtypes import DType
from congeal.runtime.ir import Block, Op, Value
from congeal.runtime.messages import Failure
from congeal.runtime.replay import Replay
from congeal.runtime.sizes import Size, Sizes
from congeal.runtime.state import state
from congeal.runtime.tracer import Tracer


def constant_of(value: Value) -> np.ndarray | None:
    """The array, if `value` is a constant."""
    op = value.producer
    return op.attrs["value"] if op is not None and op.primitive is prims.constant else None


class FoldingReplay(Replay):
    """Folds arithmetic on constant scalars and sizes, and copies only the taken side of an `if`.

    A region that the new sizes make ill-typed may never run, so it becomes a run-time failure.
    """

    def __init__(self, tracer: Tracer) -> None:
        super().__init__(tracer)
        self.loop_bodies: set[Block] = set()

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        return self.tracer.emit(prims.constant, value=np.asarray(value, dtype))[0]

    def zeros(self, shape: Sizes, dtype: DType) -> Value:
        zero = self.constant(0, dtype)
        return self.tracer.emit(prims.broadcast, zero, shape=shape)[0] if shape else zero

    def size_holder(self, size: Size) -> Value:
        """What stands for a `bind_size` whose size is known."""
        return self.zeros((size, 0), np.dtype(bool))

    def known_flag(self, flag: Value) -> bool | None:
        """The value of a bool scalar, if it is certain here."""
        array = constant_of(flag)
        return None if array is None else bool(array)

    def op(self, op: Op) -> Sequence[Value]:
        if op.primitive is prims.if_ or op.primitive is prims.while_:
            flag = self.known_flag(self.value(op.inputs[0]))
            if flag is not None and op.primitive is prims.if_:
                return self.block(op.regions[0 if flag else 1])
            if flag is False:
                return [self.value(value) for value in op.inputs[1:]]
            if op.primitive is prims.while_:
                self.loop_bodies.update(op.regions)
        return super().op(op)

    def leaf(self, op: Op, inputs: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        primitive = op.primitive
        if primitive is prims.size_value and type(attrs["size"]) is int:
            return [self.constant(attrs["size"], np.dtype(np.int64))]
        if primitive is prims.check and self.known_flag(inputs[0]):
            return []
        arrays = [constant_of(value) for value in inputs]
        if arrays and all(array is not None and not array.ndim for array in arrays):
            if primitive is prims.bind_size:
                return [self.size_holder(len(primitive.reference(*arrays)))]
            if primitive.kind == "elementwise" and primitive is not prims.wrap_index:
                return [self.constant(state.quiet.run(primitive.reference, *arrays, **attrs))]
        return super().leaf(op, inputs, attrs)

    def region(self, source: Block, copy: Block) -> Block:
        with self.tracer.inside(copy):
            copy.results = self.block_or_failure(source, self.params_like(source.params, copy))
        return copy

    def block_or_failure(self, source: Block, args: Sequence[Value]) -> list[Value]:
        """Copy a block. From an op that cannot be typed onward, it raises when it runs."""
        try:
            return self.block(source, args)
        except ValueError as error:
            with self.tracer.located(self.location):
                failure = Failure(ValueError, (str(error),))
                self.tracer.emit(prims.check, self.constant(False), failure=failure)
        return self._unreachable_results(source, args)

    def _unreachable_results(self, source: Block, args: Sequence[Value]) -> list[Value]:
        """Values that are never computed, of types that the op around the block accepts."""
        if source in self.loop_bodies:
            return [self.constant(False), *args]
        for op in source.ops:
            self.sizes.update({s: 0 for value in op.outputs for s in value.defined_symbols()})
        shapes = [self.resolve(result.shape) for result in source.results]
        return [
            self.zeros(tuple(max(n, 0) if type(n) is int else n for n in shape), result.dtype)
            for result, shape in zip(source.results, shapes, strict=True)
        ]
