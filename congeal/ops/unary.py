"""Functions of each element of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from congeal.ops.arguments import Name, Out, as_float, into, widened
from congeal.ops.declaration import named, operation
from congeal.ops.types import finfo
from congeal.runtime import dtypes, prims, views
from congeal.runtime.creation import cast, scalar
from congeal.runtime.tensor import Tensor

__all__ = [
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "erf", "exp",
    "expm1", "floor", "isfinite", "isinf", "isnan", "log", "log1p", "log2", "log10", "nan_to_num",
    "neg", "reciprocal", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "square",
    "tan", "tanh", "trunc",
]  # fmt: skip

Unary = Callable[[Tensor], Tensor]


def _unary(label: str, compute: Unary, doc: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
        return into(out, compute(x))

    return named(apply, label, doc)


def _real(label: str, compute: Unary, doc: str) -> Callable[..., Tensor]:
    return _unary(label, lambda x: compute(as_float(x)), f"{doc} Integers become floats.")


def _whole(rounding: Unary) -> Unary:
    return lambda x: rounding(x) if x.dtype in dtypes.FLOATS else views.clone(x)


def _logarithm(base: float) -> Unary:
    """Divided in float64, where the error is too small to spoil the log of an exact power."""
    return lambda x: cast(prims.log(cast(x, dtypes.float64)) / math.log(base), x.dtype)


def _magnitude(x: Tensor) -> Tensor:
    return prims.abs(as_float(x))


neg = _unary("neg", prims.neg, "`-x`.")
abs = _unary("abs", prims.abs, "The magnitude of each element.")
sign = _unary("sign", prims.sign, "-1, 0 or 1, by the sign of each element.")
square = _unary("square", lambda x: x * x, "`x * x`.")
floor = _unary("floor", _whole(prims.floor), "Round toward minus infinity.")
ceil = _unary("ceil", _whole(prims.ceil), "Round toward infinity.")
isnan = _unary("isnan", lambda x: x != x, "Which elements are NaN.")
isinf = _unary("isinf", lambda x: _magnitude(x) == math.inf, "Which elements are infinite.")
isfinite = _unary("isfinite", lambda x: _magnitude(x) < math.inf, "Which elements are finite.")

sqrt = _real("sqrt", prims.sqrt, "The square root.")
rsqrt = _real("rsqrt", lambda x: 1 / prims.sqrt(x), "`1 / sqrt(x)`.")
reciprocal = _real("reciprocal", lambda x: 1 / x, "`1 / x`.")
exp = _real("exp", prims.exp, "e to the power of each element.")
expm1 = _real("expm1", prims.expm1, "`exp(x) - 1`, accurate near zero.")
log = _real("log", prims.log, "The natural logarithm.")
log2 = _real("log2", _logarithm(2), "The logarithm to base 2.")
log10 = _real("log10", _logarithm(10), "The logarithm to base 10.")
log1p = _real("log1p", prims.log1p, "`log(1 + x)`, accurate near zero.")
sin = _real("sin", prims.sin, "The sine of angles in radians.")
cos = _real("cos", prims.cos, "The cosine of angles in radians.")
tan = _real("tan", prims.tan, "The tangent of angles in radians.")
asin = _real("asin", prims.asin, "The inverse sine, in radians.")
acos = _real("acos", prims.acos, "The inverse cosine, in radians.")
atan = _real("atan", prims.atan, "The inverse tangent, in radians.")
sinh = _real("sinh", prims.sinh, "The hyperbolic sine.")
cosh = _real("cosh", prims.cosh, "The hyperbolic cosine.")
tanh = _real("tanh", prims.tanh, "The hyperbolic tangent.")
asinh = _real("asinh", prims.asinh, "The inverse hyperbolic sine.")
acosh = _real("acosh", prims.acosh, "The inverse hyperbolic cosine.")
atanh = _real("atanh", prims.atanh, "The inverse hyperbolic tangent.")
erf = _real("erf", prims.erf, "The error function.")
sigmoid = _real("sigmoid", prims.sigmoid, "`1 / (1 + exp(-x))`.")


@operation
def trunc(input: Tensor, name: Name = None) -> Tensor:
    """Round toward zero."""
    return _whole(prims.trunc)(input)


@operation
def round(x: Tensor, decimals: int = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Round to `decimals` places, halves to the even neighbour. Integers stay as they are."""
    if x.dtype not in dtypes.FLOATS or decimals == 0:
        return into(out, _whole(prims.round)(x))
    if decimals > 0:
        rounded = prims.round(widened(x) * 10.0**decimals) / 10.0**decimals
    else:
        rounded = prims.round(widened(x) / 10.0**-decimals) * 10.0**-decimals
    return into(out, cast(rounded, x.dtype))


@operation
def nan_to_num(
    x: Tensor, nan: Any = 0.0, posinf: Any = None, neginf: Any = None, name: Name = None
) -> Tensor:
    """Replace NaN and the infinities, the latter by default with the largest finite numbers."""
    if x.dtype not in dtypes.FLOATS:
        return views.clone(x)
    largest = finfo(x.dtype).max
    result = prims.where(x != x, scalar(nan, x.dtype), x)
    for infinity, value, default in (math.inf, posinf, largest), (-math.inf, neginf, -largest):
        replacement = scalar(default if value is None else value, x.dtype)
        result = prims.where(x == infinity, replacement, result)
    return result
