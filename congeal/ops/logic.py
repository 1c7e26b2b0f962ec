"""Comparisons, and functions of truth values and bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from congeal.ops.arguments import Name, Out, into, number, widened
from congeal.ops.arithmetic import binary
from congeal.ops.declaration import named, operation
from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import as_tensor, scalar, unify
from congeal.runtime.operators import Binary, promoting
from congeal.runtime.primitive import Primitive
from congeal.runtime.tensor import Tensor

__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "equal", "equal_all",
    "greater_equal", "greater_than", "isclose", "less_equal", "less_than", "logical_and",
    "logical_not", "logical_or", "logical_xor", "not_equal",
]  # fmt: skip

_less, _less_equal = promoting(prims.less), promoting(prims.less_equal)


def _on_truth(primitive: Primitive) -> Binary:
    return lambda x, y: primitive(as_tensor(x, dtypes.bool_), as_tensor(y, dtypes.bool_))


def _bitwise(label: str, primitive: Primitive, doc: str) -> Callable[..., Tensor]:
    def apply(x: Any, y: Any, out: Out = None, name: Name = None) -> Tensor:
        return into(out, primitive(*unify(x, y)))

    return named(apply, label, doc)


equal = binary("equal", promoting(prims.equal), "`x == y`, for each pair.")
not_equal = binary("not_equal", promoting(prims.not_equal), "`x != y`, for each pair.")
less_than = binary("less_than", _less, "`x < y`, for each pair.")
less_equal = binary("less_equal", _less_equal, "`x <= y`, for each pair.")
greater_than = binary("greater_than", lambda x, y: _less(y, x), "`x > y`, for each pair.")
greater_equal = binary("greater_equal", lambda x, y: _less_equal(y, x), "`x >= y`, for each pair.")

logical_and = binary("logical_and", _on_truth(prims.bit_and), "Where both are non-zero.")
logical_or = binary("logical_or", _on_truth(prims.bit_or), "Where either is non-zero.")
logical_xor = binary("logical_xor", _on_truth(prims.bit_xor), "Where just one is non-zero.")

bitwise_and = _bitwise("bitwise_and", prims.bit_and, "`x & y`, for bools and integers.")
bitwise_or = _bitwise("bitwise_or", prims.bit_or, "`x | y`, for bools and integers.")
bitwise_xor = _bitwise("bitwise_xor", prims.bit_xor, "`x ^ y`, for bools and integers.")


@operation
def logical_not(x: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """Where `x` is zero."""
    return into(out, prims.bit_not(as_tensor(x, dtypes.bool_)))


@operation
def bitwise_not(x: Tensor, out: Out = None, name: Name = None) -> Tensor:
    """`~x`, for bools and integers."""
    return into(out, prims.bit_not(x))


def _everywhere(mask: Tensor) -> Tensor:
    return prims.reduce_all(mask, axes=tuple(range(mask.ndim)))


@operation
def equal_all(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """Whether two tensors have the same shape and elements, as a 0-d tensor."""
    return control.cond(
        x.shape == y.shape,
        lambda: [_everywhere(x == prims.fit(y, x.sizes, "equal_all"))],
        lambda: [scalar(False, dtypes.bool_)],
    )[0]


@operation
def isclose(
    x: Tensor,
    y: Tensor,
    rtol: Any = 1e-05,
    atol: Any = 1e-08,
    equal_nan: bool = False,
    name: Name = None,
) -> Tensor:
    """Where `|x - y| <= atol + rtol * |y|`. An infinity is close only to itself."""
    x, y = map(widened, unify(x, y))
    distance = abs(x - y)
    near = (distance <= number(atol) + number(rtol) * abs(y)) & (distance < math.inf)
    return near | (x == y) | ((x != x) & (y != y)) if equal_nan else near | (x == y)


@operation
def allclose(
    x: Tensor,
    y: Tensor,
    rtol: Any = 1e-05,
    atol: Any = 1e-08,
    equal_nan: bool = False,
    name: Name = None,
) -> Tensor:
    """Whether `isclose` holds everywhere, as a 0-d tensor."""
    return _everywhere(isclose(x, y, rtol, atol, equal_nan))
