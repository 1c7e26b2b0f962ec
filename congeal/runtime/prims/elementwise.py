"""Primitives that work on each element. Inputs share a dtype, and broadcast as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from congeal.runtime.dtypes import ALL, BITS, FLOATS, INTEGERS, NUMBERS, DType, accumulator, bool_
from congeal.runtime.ir import TensorType
from congeal.runtime.primitive import Primitive, Rule
from congeal.runtime.prims.broadcasting import align
from congeal.runtime.prims.erf import array_erf
from congeal.runtime.prims.layout import sum_to, zeros
from congeal.runtime.prims.rules import broadcast_sizes, common_dtype
from congeal.runtime.tensor import Tensor

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bit_and", "bit_not",
    "bit_or", "bit_xor", "cast", "ceil", "cos", "cosh", "divide", "equal", "erf", "exp", "expm1",
    "floor", "floor_divide", "less", "less_equal", "log", "log1p", "maximum", "minimum",
    "multiply", "neg", "not_equal", "pow", "remainder", "round", "shift_left", "shift_right",
    "sigmoid", "sign", "sin", "sinh", "sqrt", "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip


def _elementwise(
    name: str,
    allowed: Collection[DType],
    function: Callable[..., Any],
    *rules: Rule,
    result: DType | None = None,
) -> Primitive:
    arity = function.nin if isinstance(function, np.ufunc) else function.__code__.co_argcount

    def infer(*inputs: Any) -> TensorType:
        if len(inputs) != arity:
            raise TypeError(f"{name} takes {arity} input(s), not {len(inputs)}")
        dtype = common_dtype(name, allowed, *inputs)
        shape = broadcast_sizes(name, [x.shape for x in inputs])
        return TensorType(dtype if result is None else result, shape)

    def reference(*arrays: Any) -> Any:
        if arrays[0].dtype not in allowed or arrays[-1].dtype != arrays[0].dtype:
            infer(*arrays)
        return function(*arrays)

    vjp = [_unbroadcast(rule, position) for position, rule in enumerate(rules)]
    return Primitive(name, infer, reference, vjp, "elementwise", align)


def _unbroadcast(rule: Rule, position: int) -> Rule:
    return lambda g, out, *inputs: sum_to(rule(g, out, *inputs), inputs[position])


def _flat(g: Tensor, *_: Tensor) -> Tensor:
    return zeros(g.sizes, g.dtype)


def _only_where(mask: Tensor, g: Tensor) -> Tensor:
    return where(mask, g, zeros((), g.dtype))


def _sigmoid(x: Any) -> Any:
    return (1 / (1 + np.exp(-x.astype(accumulator(x.dtype))))).astype(x.dtype)


def _power(x: Any, y: Any) -> Any:
    """A negative power of an integer is rounded toward zero, and never an error."""
    if x.dtype in FLOATS:
        return np.power(x, y)
    power = np.power(x, np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (np.abs(x) != 1), x.dtype.type(0), power)


neg = _elementwise("neg", NUMBERS, np.negative, lambda g, out, x: -g)
abs = _elementwise("abs", NUMBERS, np.abs, lambda g, out, x: g * sign(x))
sign: Primitive = _elementwise("sign", NUMBERS, np.sign, _flat)
floor = _elementwise("floor", FLOATS, np.floor, _flat)
ceil = _elementwise("ceil", FLOATS, np.ceil, _flat)
trunc = _elementwise("trunc", FLOATS, np.trunc, _flat)
round = _elementwise("round", FLOATS, np.rint, _flat)  # halves go to the even neighbour
sqrt = _elementwise("sqrt", FLOATS, np.sqrt, lambda g, out, x: g * 0.5 / out)
exp = _elementwise("exp", FLOATS, np.exp, lambda g, out, x: g * out)
expm1 = _elementwise("expm1", FLOATS, np.expm1, lambda g, out, x: g * (out + 1))
log = _elementwise("log", FLOATS, np.log, lambda g, out, x: g / x)
log1p = _elementwise("log1p", FLOATS, np.log1p, lambda g, out, x: g / (x + 1))
sin = _elementwise("sin", FLOATS, np.sin, lambda g, out, x: g * cos(x))
cos: Primitive = _elementwise("cos", FLOATS, np.cos, lambda g, out, x: -g * sin(x))
tan = _elementwise("tan", FLOATS, np.tan, lambda g, out, x: g * (1 + out * out))
asin = _elementwise("asin", FLOATS, np.arcsin, lambda g, out, x: g / sqrt(1 - x * x))
acos = _elementwise("acos", FLOATS, np.arccos, lambda g, out, x: -g / sqrt(1 - x * x))
atan = _elementwise("atan", FLOATS, np.arctan, lambda g, out, x: g / (1 + x * x))
sinh = _elementwise("sinh", FLOATS, np.sinh, lambda g, out, x: g * cosh(x))
cosh: Primitive = _elementwise("cosh", FLOATS, np.cosh, lambda g, out, x: g * sinh(x))
tanh = _elementwise("tanh", FLOATS, np.tanh, lambda g, out, x: g * (1 - out * out))
asinh = _elementwise("asinh", FLOATS, np.arcsinh, lambda g, out, x: g / sqrt(x * x + 1))
acosh = _elementwise("acosh", FLOATS, np.arccosh, lambda g, out, x: g / sqrt(x * x - 1))
atanh = _elementwise("atanh", FLOATS, np.arctanh, lambda g, out, x: g / (1 - x * x))
sigmoid = _elementwise("sigmoid", FLOATS, _sigmoid, lambda g, out, x: g * out * (1 - out))
erf = _elementwise(
    "erf", FLOATS, array_erf, lambda g, out, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x)
)

add = _elementwise("add", ALL, np.add, lambda g, *_: g, lambda g, *_: g)
subtract = _elementwise("subtract", NUMBERS, np.subtract, lambda g, *_: g, lambda g, *_: -g)
multiply = _elementwise(
    "multiply", ALL, np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x
)
divide = _elementwise(
    "divide", FLOATS, np.divide, lambda g, out, x, y: g / y, lambda g, out, x, y: -g * out / y
)
# Both round toward minus infinity, as Python does; an integer divided by zero gives 0.
floor_divide = _elementwise("floor_divide", NUMBERS, np.floor_divide, _flat, _flat)
remainder = _elementwise(
    "remainder", NUMBERS, np.remainder, lambda g, *_: g, lambda g, out, x, y: -g * (x // y)
)
pow: Primitive = _elementwise(
    "pow",
    NUMBERS,
    _power,
    lambda g, out, x, y: _only_where(y != 0, g * y * pow(x, y - 1)),
    lambda g, out, x, y: _only_where(x != 0, g * out * log(x)),
)
atan2 = _elementwise(
    "atan2",
    FLOATS,
    np.arctan2,
    lambda g, out, y, x: g * x / (x * x + y * y),
    lambda g, out, y, x: -g * y / (x * x + y * y),
)
# NaN wins. On a tie the gradient goes to the second input, so relu has none at zero.
maximum = _elementwise(
    "maximum",
    ALL,
    np.maximum,
    lambda g, out, x, y: _only_where(x > y, g),
    lambda g, out, x, y: _only_where(x <= y, g),
)
minimum = _elementwise(
    "minimum",
    ALL,
    np.minimum,
    lambda g, out, x, y: _only_where(x < y, g),
    lambda g, out, x, y: _only_where(x >= y, g),
)

bit_not = _elementwise("bit_not", BITS, np.invert)
bit_and = _elementwise("bit_and", BITS, np.bitwise_and)
bit_or = _elementwise("bit_or", BITS, np.bitwise_or)
bit_xor = _elementwise("bit_xor", BITS, np.bitwise_xor)
# A count outside the type's width shifts every bit out.
shift_left = _elementwise("shift_left", INTEGERS, np.left_shift)
shift_right = _elementwise("shift_right", INTEGERS, np.right_shift)

equal = _elementwise("equal", ALL, np.equal, result=bool_)
not_equal = _elementwise("not_equal", ALL, np.not_equal, result=bool_)
less = _elementwise("less", ALL, np.less, result=bool_)
less_equal = _elementwise("less_equal", ALL, np.less_equal, result=bool_)


def _where_type(mask: Any, x: Any, y: Any) -> TensorType:
    common_dtype("where", [bool_], mask)
    shape = broadcast_sizes("where", [mask.shape, x.shape, y.shape])
    return TensorType(common_dtype("where", ALL, x, y), shape)


def _where(mask: Any, x: Any, y: Any) -> Any:
    if mask.dtype != bool_ or x.dtype != y.dtype:
        _where_type(mask, x, y)
    return np.where(mask, x, y)


where = Primitive(
    "where",
    infer=_where_type,
    reference=_where,
    vjp=(
        None,
        lambda g, out, mask, x, y: sum_to(_only_where(mask, g), x),
        lambda g, out, mask, x, y: sum_to(_only_where(~mask, g), y),
    ),
    kind="elementwise",
    prepare=align,
)


def _cast(x: Any, dtype: DType) -> Any:
    """A float becomes an integer toward zero, saturating, with 0 for NaN: the same on any CPU."""
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return x.astype(dtype)
    wide, limits = x.astype(np.float64), np.iinfo(dtype)
    inside = np.where((wide > limits.min) & (wide < limits.max), wide, 0).astype(dtype)
    inside = np.where(wide <= limits.min, dtype.type(limits.min), inside)
    return np.where(wide >= limits.max, dtype.type(limits.max), inside)


cast: Primitive = Primitive(
    "cast",
    infer=lambda x, dtype: TensorType(dtype, x.shape),
    reference=_cast,
    vjp=(lambda g, out, x, dtype: cast(g, dtype=x.dtype),),
    kind="elementwise",
)
