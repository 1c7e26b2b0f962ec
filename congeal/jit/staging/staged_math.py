"""The `math` module on staged numbers and tensors, with its exceptions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from congeal.runtime import prims
from congeal.runtime.numbers import Number, convert, number_from, require, scalar_tensor
from congeal.runtime.tensor import Tensor


def as_number(value: Any) -> Any:
    """A tensor as the float that `math` would take from it."""
    return convert(number_from(value), float) if isinstance(value, Tensor) else value


def _is_finite(x: Any) -> Any:
    return abs(x) < math.inf


def _domain_error(original: Any, x: Any) -> tuple[Any, ...]:
    """The error in this Python's own words, which from 3.14 on differ by function and show `x`."""
    is_whole = isinstance(x, int)
    for sample in (-2 if is_whole else -2.0, math.inf) if original else ():
        try:
            original(sample)
        except ValueError as error:
            text = str(error).replace(str(float(sample)), "{}")
            return ValueError, text, *[convert(x, float)] * text.count("{}")
    return ValueError, "math domain error"


def _function(
    compute: Callable[..., Tensor], overflows: bool = False, original: Any = None
) -> Callable[..., Any]:
    """NaN from numbers, and infinity from finite ones, are errors, worded as by `original`."""

    def function(*args: Any) -> Any:
        result = Number(float, compute(*(scalar_tensor(x, float) for x in args)))
        has_nan, all_finite = False, True
        for x in args:
            has_nan, all_finite = has_nan | (x != x), all_finite & _is_finite(x)
        error = _domain_error(original, args[0])
        require((result == result) | has_nan, *error)
        if compute is prims.pow:  # from 0, an infinity is a pole
            require(_is_finite(result) | (all_finite ^ True) | (args[0] != 0), *error)
        if overflows:
            error = OverflowError, "math range error"
        require(_is_finite(result) | (all_finite ^ True), *error)
        return result

    return function


_log = _function(prims.log, original=math.log)


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    gap = abs(a - b)
    near = (gap <= abs(rel_tol * a)) | (gap <= abs(rel_tol * b)) | (gap <= abs_tol)
    return (a == b) | near & _is_finite(a) & _is_finite(b)


def _copy_sign(x: Tensor, y: Tensor) -> Tensor:
    return prims.where((y < 0) | (1 / y < 0), -abs(x), abs(x))


def _remainder_toward_zero(x: Tensor, y: Tensor) -> Tensor:
    return _copy_sign(abs(x) % abs(y), x)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(math, name): _function(
            getattr(prims, name),
            overflows=name in ("exp", "expm1", "sinh", "cosh"),
            original=getattr(math, name) if name != "atan2" else None,
        )
        for name in (
            *("sqrt", "exp", "expm1", "log1p", "erf", "sin", "cos", "tan", "asin", "acos", "atan"),
            *("atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        )
    },
    math.log: lambda x, base=None: _log(x) if base is None else _log(x) / _log(base),
    # Rounded where that is exact, so that `ceil(log2(8))` is 3.
    **{
        function: _function(lambda x, base=base: _exact_log(x, base), original=function)
        for function, base in ((math.log2, 2.0), (math.log10, 10.0))
    },
    math.pow: _function(prims.pow, overflows=True),
    math.exp2: _function(lambda x: 2.0**x, overflows=True),
    math.ldexp: lambda x, power: x * 2.0**power,
    math.fabs: _function(prims.abs),
    math.fmod: _function(_remainder_toward_zero),
    math.copysign: _function(_copy_sign),
    math.hypot: _function(lambda *sides: prims.sqrt(sum(x * x for x in sides)), overflows=True),  # type: ignore[arg-type]
    math.degrees: lambda x: x * (180 / math.pi),
    math.radians: lambda x: x * (math.pi / 180),
    math.floor: math.floor,
    math.ceil: math.ceil,
    math.trunc: math.trunc,
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: _is_finite,
    math.isclose: _is_close,
}


def _exact_log(x: Tensor, base: float) -> Tensor:
    estimate = prims.log(x) / math.log(base)
    whole = prims.round(estimate)
    return prims.where(base**whole == x, whole, estimate)
