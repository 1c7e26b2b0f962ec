"""The common float64 functions as branch-free series, good to 3 ulp."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from congeal.kernels.cpu.approximations import (
    at_most,
    erf_from,
    fma,
    log_or_limit,
    polynomial,
    tanh_from,
)
from congeal.kernels.cpu.builder import Value

LN2_HIGH = round(math.log(2) * 2**32) / 2**32  # its product with an exponent is exact
LN2_LOW = -4.2009150726810846e-11
ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
BIAS = 1023  # of an exponent
_ONE, _ROOT_HALF = BIAS << 52, 0x3FE6A09E667F3BCD  # the bits of 1 and of sqrt(0.5)
# A weighted fit of log(erfc(x)) / x for x from 0 to 6, lowest power first.
_LOG_ERFC = (
    -1.1283791670955126, -0.6366197723675908, -0.10277260330128589, 0.01912844699200042,
    0.0002091948702491297, -0.001696207805991138, 0.0005901331542148765, -2.5907146873528982e-05,
    -6.441349333555712e-05, 2.956195432393343e-05, -3.149108622452874e-06, -3.1568908802806785e-06,
    2.0590520202144894e-06, -5.864369947564337e-07, 2.0781981721079185e-08, 6.159475682514945e-08,
    -3.3090283203077706e-08, 1.0349471448994596e-08, -2.267393193003659e-09, 3.6057172173729863e-10,
    -4.11314720501811e-11, 3.206208261944174e-12, -1.5333478460606162e-13, 3.3976182263868404e-15,
)  # fmt: skip


def nearest_exponent(x: Value, bias: int) -> tuple[Value, Value]:
    """The integer `n` nearest to `x / log(2)`: with the bias in the low bits, and as a float."""
    shifted = fma(x, 1 / math.log(2), ROUNDER + bias)
    return shifted.convert("bitcast", "i64"), shifted - (ROUNDER + bias)


def reduced(x: Value, bias: int) -> tuple[Value, Value]:
    """`n + bias`, in the low bits, and `q`, such that `exp(x)` is `2**n * (1 + q)`."""
    bits, n = nearest_exponent(x, bias)
    r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
    tail = polynomial(r, [1 / math.factorial(k) for k in range(2, 14)])
    return bits, fma(tail, r * r, r)


def power_of_two(biased: Value) -> Value:
    """Of an exponent with its bias, in the low bits."""
    return (biased << 52).convert("bitcast", "double")


def _exp(x: Value) -> Value:
    vanishes = x < -746.0
    n, q = reduced(vanishes.select(0.0, at_most(x, 710.0)), 2 * BIAS)
    half = x.f.binary("lshr", n, 1)  # two factors reach subnormal numbers and infinity
    first = power_of_two(half)
    return vanishes.select(0.0, fma(first, q, first) * power_of_two(n - half))


def _expm1(x: Value) -> Value:
    """For `abs(x) < 700`."""
    n, q = reduced(x, BIAS)
    scale = power_of_two(n)
    return fma(scale, q, scale - 1.0)


def exponent_and_fraction(x: Value, may_be_subnormal: bool = True) -> tuple[Value, Value]:
    """`n` and a small `m`, such that a positive `x` is `2**n * (1 + m)`."""
    if may_be_subnormal:
        is_subnormal = x < 2.0**-1022
        n, m = exponent_and_fraction(is_subnormal.select(x * 2.0**52, x), False)
        return n - is_subnormal.select(x.like(52.0), 0.0), m
    bits = x.convert("bitcast", "i64")
    biased = x.f.binary("lshr", bits + (_ONE - _ROOT_HALF), 52)
    m = (bits + _ONE - (biased << 52)).convert("bitcast", "double") - 1.0
    return (biased | BIAS + 52 << 52).convert("bitcast", "double") - (2.0**52 + BIAS), m


def log(x: Value) -> Value:
    """The natural logarithm."""
    n, m = exponent_and_fraction(x)
    # log(1 + m) = 2 atanh(s), arranged as m minus a small correction.
    s = m / (m + 2.0)
    tail = s * s * polynomial(s * s, [2 / k for k in range(3, 23, 2)])
    return log_or_limit(x, fma(n, LN2_HIGH, fma(n, LN2_LOW, fma(s, tail - m, m))))


DOUBLES: dict[str, Callable[[Value], Value]] = {
    "exp": _exp,
    "sigmoid": lambda x: 1.0 / (_exp(-x) + 1.0),
    "tanh": partial(tanh_from, _expm1, 20.0),
    "erf": partial(erf_from, _expm1, _LOG_ERFC, 6.0),
    "log": log,
}
