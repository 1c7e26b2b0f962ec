"""The functions that follow from `exp` and `log`, in float32 and float64. Good to 4 ulp."""

from __future__ import annotations

import math
from collections.abc import Callable

from congeal.kernels.cpu import approximations, doubles
from congeal.kernels.cpu.approximations import at_least, at_most, fma, magnitude, with_sign
from congeal.kernels.cpu.builder import Value

_BASICS = {"float": approximations, "double": doubles}
_HUGE = 2.0**28  # adding 1 to its square changes nothing
_TINY = 2.0**-60  # nor does adding its square to it


def _quarter_of_expm1(x: Value) -> Value:
    """It is finite wherever `sinh` is."""
    basics = _BASICS[x.element]
    limit = (basics.BIAS + 2.4) * math.log(2)
    n, q = basics.reduced(at_most(at_least(x, -40.0), limit), basics.BIAS - 2)
    scale = basics.power_of_two(n)
    return fma(scale, q, scale - 0.25)


def _expm1(x: Value) -> Value:
    return (magnitude(x) < _TINY).select(x, _quarter_of_expm1(x) * 4.0)


def _sinh(x: Value) -> Value:
    h = _quarter_of_expm1(magnitude(x))
    return (magnitude(x) < _TINY).select(x, with_sign(fma(h / (h + 0.25), 0.5, h + h), x))


def _cosh(x: Value) -> Value:
    quarter = _quarter_of_expm1(magnitude(x)) + 0.25
    return fma(quarter, 2.0, 0.125 / quarter)


def _log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, corrected for what the rounding lost."""
    total = x + 1.0
    plain = _BASICS[x.element].log(total)
    corrected = plain + (x - (total - 1.0)) / total
    return total.eq(1.0).select(x, (magnitude(plain) < math.inf).select(corrected, plain))


def _log1p_unless_huge(excess: Value, x: Value) -> Value:
    """`log1p(excess)`; or `log(2 * x)`, where the square in `excess` might overflow."""
    is_huge = x > _HUGE
    return _log1p(is_huge.select(x - 1.0, excess)) + is_huge.select(x.like(math.log(2)), 0.0)


def _asinh(x: Value) -> Value:
    a = magnitude(x)
    excess = a + a * a / (x.f.intrinsic("sqrt", fma(a, a, 1.0)) + 1.0)
    return with_sign(_log1p_unless_huge(excess, a), x)


def _acosh(x: Value) -> Value:
    t = x - 1.0
    excess = t + x.f.intrinsic("sqrt", fma(t, t, t + t))
    return (x < 1.0).select(math.nan, _log1p_unless_huge(excess, x))


def _atanh(x: Value) -> Value:
    a = magnitude(x)
    return (a < _TINY).select(x, with_sign(_log1p((a + a) / (1.0 - a)) * 0.5, x))


HYPERBOLICS: dict[str, Callable[..., Value]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
}
