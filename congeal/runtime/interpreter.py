"""Runs a Program on the primitives' array implementations: the reference for every back end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import prims
from congeal.runtime.errors import locate
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.sizes import substitute
from congeal.runtime.state import untraced


def interpret(program: Program, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """The program's outputs, each a new array."""
    frame = _Frame({})
    frame.bind(program.inputs, arrays)
    for value, array in zip(program.inputs, arrays, strict=True):
        fits = (array.dtype, array.ndim) == (value.dtype, value.ndim)
        if not fits or array.shape != frame.resolve(value.shape):
            raise ValueError(f"expected {value.type}, not {array.dtype}{list(array.shape)}")
    with np.errstate(all="ignore"), untraced():
        return tuple(np.array(out, order="C") for out in frame.run(program.body, arrays))


class _Frame:
    def __init__(self, arrays: dict[Any, Any]) -> None:
        self.arrays = arrays

    def resolve(self, item: Any) -> Any:
        return substitute(item, lambda symbol: self.arrays[symbol.origin].shape[symbol.axis])

    def bind(self, values: Sequence[Value], arrays: Sequence[Any]) -> None:
        self.arrays.update(zip(values, map(np.asarray, arrays), strict=True))

    def run(self, block: Block, args: Sequence[Any] = ()) -> list[Any]:
        self.bind(block.params, args)
        for op in block.ops:
            try:
                self.bind(op.outputs, self.evaluate(op, [self.arrays[v] for v in op.inputs]))
            except Exception as error:
                raise locate(error, op.location) from error.__cause__
        return [self.arrays[value] for value in block.results]

    def evaluate(self, op: Op, inputs: list[Any]) -> Sequence[Any]:
        primitive = op.primitive
        if primitive is prims.if_:
            return self.run(op.regions[0 if inputs[0] else 1])
        if primitive is prims.while_:
            while inputs[0]:
                inputs = self.run(op.regions[0], inputs[1:])
            return inputs[1:]
        if primitive in (prims.call, prims.recur):
            return _Frame(dict(self.arrays)).run(op.attrs["function"].body, inputs)
        if primitive is prims.custom_gradient:
            return primitive.reference(*inputs, **op.attrs)
        attrs = {name: self.resolve(attr) for name, attr in op.attrs.items()}
        primitive.infer(*inputs, **attrs)  # with every size known, it proves the rest
        result = primitive.reference(*inputs, **attrs)
        return result if isinstance(result, list) else [result]
