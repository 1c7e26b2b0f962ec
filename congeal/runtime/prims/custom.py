"""The primitive that replaces the gradient of a computation with one that the user wrote."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.runtime.ir import Block, TensorType, Value
from congeal.runtime.primitive import Primitive

__all__ = ["custom_gradient"]


def _custom_gradient_type(*values: Value, count: int, regions: Sequence[Block]) -> list[TensorType]:
    (backward,) = regions
    outputs = [value.type for value in values[:count]]
    if [param.type for param in backward.params] != outputs * 2:
        raise TypeError(
            "custom_gradient: the region takes each output's gradient, then each output"
        )
    if [(v.dtype, v.ndim) for v in backward.results] != [(v.dtype, v.ndim) for v in values[count:]]:
        raise TypeError("custom_gradient: the region gives one gradient for each input")
    return outputs


def _identity(*arrays: Any, count: int) -> list[Any]:
    return list(arrays[:count])


# Takes `count` outputs that are computed already, and then the inputs that they came from; gives
# those outputs back. Its region never runs. Reverse mode copies it, to turn (*gradients of the
# outputs, *outputs) into the gradients of the inputs.
custom_gradient = Primitive("custom_gradient", _custom_gradient_type, _identity, kind="control")
