"""Python's operators on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from congeal.runtime import dtypes, gpu, prims
from congeal.runtime.creation import scalar, unify
from congeal.runtime.primitive import Primitive
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor

Binary = Callable[[Any, Any], Tensor]

_OPERANDS = (Tensor, int, float, np.ndarray, np.generic, list, tuple)

_eager_scalar = functools.lru_cache(maxsize=256)(scalar)


def promoting(primitive: Primitive, floating: bool = False) -> Binary:
    """A primitive of two inputs, as a function of tensors, numbers and arrays of any dtypes."""

    def apply(x: Any, y: Any) -> Tensor:
        if isinstance(x, Tensor) and ((dtype := x._data.dtype) in dtypes.FLOATS or not floating):
            if isinstance(y, Tensor) and y._data.dtype == dtype:
                return primitive(x, y)
            if (
                type(y) is int
                and dtype != dtypes.bool_
                or type(y) is float
                and dtype in dtypes.FLOATS
            ):
                # As keys, 0.0 and -0.0 are the same; and a remembered tensor has no device.
                remembered = y and state.tracer is None and not gpu.is_started
                return primitive(x, (_eager_scalar if remembered else scalar)(y, dtype))
        return primitive(*unify(x, y, floating=floating))

    return apply


def _swapped(function: Binary) -> Binary:
    return lambda x, y: function(y, x)


def power(x: Any, y: Any) -> Tensor:
    """`x ** y`; small constant powers are products, which are faster and exact in sign."""
    if type(y) in (int, float) and y in (2, 3):
        x, _ = unify(x, y)
        return x * x if y == 2 else x * x * x
    return prims.pow(*unify(x, y))


def matmul(x: Any, y: Any) -> Tensor:
    """`x @ y`, where a vector counts as a row on the left and as a column on the right."""
    if not (isinstance(x, Tensor) and isinstance(y, Tensor) and x._data.dtype == y._data.dtype):
        x, y = unify(x, y)
    if x.ndim > 1 and y.ndim > 1:
        return prims.matmul(x, y)
    inner = y.sizes[-2:][:1]
    if (
        not (x.ndim and y.ndim)
        or type(x.sizes[-1]) is type(inner[0]) is int
        and x.sizes[-1:] != inner
    ):
        raise ValueError(f"matmul: shapes {list(x.sizes)} and {list(y.sizes)} cannot be multiplied")
    left = prims.reshape(x, shape=(1, *x.sizes)) if x.ndim == 1 else x
    right = prims.reshape(y, shape=(*y.sizes, 1)) if y.ndim == 1 else y
    out = prims.matmul(left, right)
    *batch, rows, columns = out.sizes
    return prims.reshape(out, shape=(*batch, *[rows][: x.ndim - 1], *[columns][: y.ndim - 1]))


def _install(name: str, function: Binary) -> None:
    def operator(self: Tensor, other: Any) -> Any:
        return function(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    setattr(Tensor, f"__{name}__", operator)


for _name, _function in {
    "add": promoting(prims.add),
    "sub": promoting(prims.subtract),
    "mul": promoting(prims.multiply),
    "truediv": promoting(prims.divide, floating=True),
    "floordiv": promoting(prims.floor_divide),
    "mod": promoting(prims.remainder),
    "pow": power,
    "matmul": matmul,
    "and": promoting(prims.bit_and),
    "or": promoting(prims.bit_or),
    "xor": promoting(prims.bit_xor),
    "lshift": promoting(prims.shift_left),
    "rshift": promoting(prims.shift_right),
}.items():
    _install(_name, _function)
    _install(f"r{_name}", _swapped(_function))

_install("eq", promoting(prims.equal))
_install("ne", promoting(prims.not_equal))
_install("lt", promoting(prims.less))
_install("le", promoting(prims.less_equal))
_install("gt", _swapped(promoting(prims.less)))
_install("ge", _swapped(promoting(prims.less_equal)))

for _name, _unary in {
    "neg": lambda x: prims.neg(x),
    "pos": lambda x: x,
    "abs": lambda x: prims.abs(x),
    "invert": lambda x: prims.bit_not(x),
    "divmod": lambda x, y: (x // y, x % y),
    "rdivmod": lambda x, y: (y // x, y % x),
}.items():
    setattr(Tensor, f"__{_name}__", _unary)
