"""The common float64 functions as branch-free series, good to 3 ulp."""

from __future__ import annotations

import math
from collections.abc import Callable

from congeal.kernels.cpu.approximations import at_most, fma, polynomial
from congeal.kernels.cpu.builder import Value

_LN2_HIGH = round(math.log(2) * 2**32) / 2**32  # its product with an exponent is exact
_LN2_LOW = -4.2009150726810846e-11
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_BIAS = 1023  # of an exponent
_ROOT_HALF = 0x3FE6A09E667F3BCD  # the bits of sqrt(0.5)


def _reduced(x: Value, bias: int) -> tuple[Value, Value]:
    """`n + bias`, in the low bits, and `q`, such that `exp(x)` is `2**n * (1 + q)`."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER + bias)
    n = shifted - (_ROUNDER + bias)
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    tail = polynomial(r, [1 / math.factorial(k) for k in range(2, 14)])
    return shifted.convert("bitcast", "i64"), fma(tail, r * r, r)


def _power_of_two(biased: Value) -> Value:
    return (biased << 52).convert("bitcast", "double")


def _exp(x: Value) -> Value:
    vanishes = x < -746.0
    n, q = _reduced(vanishes.select(0.0, at_most(x, 710.0)), 2 * _BIAS)
    half = x.f.binary("lshr", n, 1)  # two factors reach subnormal numbers and infinity
    first = _power_of_two(half)
    return vanishes.select(0.0, fma(first, q, first) * _power_of_two(n - half))


def _tanh(x: Value) -> Value:
    magnitude = at_most(x.f.intrinsic("fabs", x), 20.0)
    n, q = _reduced(magnitude + magnitude, _BIAS)
    grown = fma(_power_of_two(n), q, _power_of_two(n) - 1.0)
    return x.f.intrinsic("copysign", grown / (grown + 2.0), x)


def _log(x: Value) -> Value:
    is_subnormal = x < 2.0**-1022
    bits = is_subnormal.select(x * 2.0**52, x).convert("bitcast", "i64")
    exponent = (bits - _ROOT_HALF) >> 52  # so that the mantissa lies around 1
    m = (bits - (exponent << 52)).convert("bitcast", "double") - 1.0
    n = exponent.convert("trunc", "i32").convert("sitofp", "double")
    n -= is_subnormal.select(x.like(52.0), 0.0)
    # log(1 + m) = 2 atanh(s), arranged as m minus a small correction.
    s = m / (m + 2.0)
    tail = s * s * polynomial(s * s, [2 / k for k in range(3, 23, 2)])
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, fma(s, tail - m, m)))
    special = x.eq(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


DOUBLES: dict[str, Callable[[Value], Value]] = {
    "exp": _exp,
    "sigmoid": lambda x: 1.0 / (_exp(-x) + 1.0),
    "tanh": _tanh,
    "log": _log,
}
