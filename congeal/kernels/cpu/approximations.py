"""The common float32 functions as branch-free polynomials, good to 3 ulp."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from congeal.kernels.cpu.builder import Value

_LN2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
BIAS = 127  # of an exponent

# Minimax fits, lowest power first: (exp(r) - 1 - r) / r**2 for |r| < 0.35, and
# log(erfc(x)) / x for x from 0 to 4.
_EXP_TAIL = (0.49999998, 0.166665387, 0.041667221, 0.00836717326, 0.00138823971)
_LOG_ERFC = (
    -1.12837921, -0.636616499, -0.102814393, 0.0193216672,
    -0.000205649877, -0.00125179287, 0.000381016517, -4.07100349e-05,
)  # fmt: skip


def fma(a: Value, b: Value | float, c: Value | float) -> Value:
    """`a * b + c`, rounded once where the processor can."""
    return a.f.intrinsic("fmuladd", a, b, c)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power comes first. Terms go in pairs, so that fewer steps wait for one another."""
    square, total = x * x, None
    for low in reversed(range(0, len(coefficients), 2)):
        first, *second = coefficients[low : low + 2]
        pair = fma(x, second[0], first) if second else x.like(first)
        total = pair if total is None else fma(total, square, pair)
    assert total is not None
    return total


def at_most(x: Value, limit: float) -> Value:
    """NaN stays NaN."""
    return (x > limit).select(limit, x)


def at_least(x: Value, limit: float) -> Value:
    """NaN stays NaN."""
    return (x < limit).select(limit, x)


def magnitude(x: Value) -> Value:
    """The absolute value."""
    return x.f.intrinsic("fabs", x)


def with_sign(x: Value, source: Value) -> Value:
    """The magnitude of `x`, and the sign of `source`."""
    return x.f.intrinsic("copysign", x, source)


def _split(x: Value, bias: int, sign: int = 1) -> tuple[Value, Value]:
    """`n + bias`, in the low 22 bits, and a small `r`, such that `x` is `sign * n * log(2) + r`."""
    shifted = fma(x, sign / math.log(2), ROUNDER + bias)
    n = shifted - (ROUNDER + bias)
    r = fma(n, -sign * _LN2_LOW, fma(n, -sign * _LN2_HIGH, x))
    return shifted.convert("bitcast", "i32"), r


def reduced(x: Value, bias: int = BIAS) -> tuple[Value, Value]:
    """`n + bias`, in the low 22 bits, and `q`, such that `exp(x)` is `2**n * (1 + q)`."""
    n, r = _split(x, bias)
    return n, fma(polynomial(r, _EXP_TAIL), r * r, r)


def power_of_two(biased: Value) -> Value:
    """Of an exponent with its bias, in the low bits."""
    return (biased << 23).convert("bitcast", "float")


def _expm1(x: Value) -> Value:
    """For `abs(x) < 87`."""
    n, q = reduced(x)
    scale = power_of_two(n)
    return fma(scale, q, scale - 1.0)


def _exp(x: Value) -> Value:
    # Masked scores are hugely negative; computing an underflow for each would be slow.
    vanishes = x < -104.0
    n, q = reduced(vanishes.select(0.0, at_most(x, 89.0)), 2 * BIAS)
    half = n >> 1  # two factors reach subnormal numbers and infinity
    first = power_of_two(half)
    return vanishes.select(0.0, fma(first, q, first) * power_of_two(n - half))


def exp_of_nonpositive(x: Value) -> Value:
    """With half the range, one factor can be a constant; at the limit the other is exactly 0."""
    n, q = reduced(at_least(x, -(BIAS + 64) * math.log(2)), BIAS + 64)
    scale = power_of_two(n)
    return fma(scale, q, scale) * 2.0**-64


def _sigmoid(x: Value) -> Value:
    # Beyond these limits the sum below is 1 or infinity, so one factor is enough for exp.
    n, r = _split(at_most(at_least(x, -88.7), 80.0), BIAS, sign=-1)
    # exp(r) is taken as a ratio of cubics, since there is a division anyway.
    even, odd = fma(r * r, 1 / 10, 1.0), fma(r * r, 1 / 120, 0.5)
    rising, falling = fma(r, odd, even), fma(-r, odd, even)
    return rising / fma(power_of_two(n), falling, rising)


def tanh_from(expm1: Callable[[Value], Value], limit: float, x: Value) -> Value:
    """For either width. Beyond `limit` it rounds to 1."""
    a = at_most(magnitude(x), limit)
    grown = expm1(a + a)
    return with_sign(grown / (grown + 2.0), x)


def erf_from(
    expm1: Callable[[Value], Value], fit: Sequence[float], limit: float, x: Value
) -> Value:
    """For either width, given a `fit` of `log(erfc(x)) / x` up to `limit`."""
    a = at_most(magnitude(x), limit)
    return with_sign(expm1(a * fma(polynomial(a, fit[1:]), a, fit[0])), x)


def log(x: Value) -> Value:
    """The natural logarithm."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**23, x).convert("bitcast", "i32")
    exponent = (bits - 0x3F3504F3) >> 23  # so that the mantissa lies around 1, from sqrt(0.5) up
    m = (bits - (exponent << 23)).convert("bitcast", "float") - 1.0
    n = exponent.convert("sitofp", "float") - is_subnormal.select(x.like(23.0), 0.0)
    # log(1 + m) = 2 atanh(s), arranged as m minus a small correction.
    s = m / (m + 2.0)
    tail = s * s * polynomial(s * s, (2 / 3, 2 / 5, 2 / 7, 2 / 9))
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, fma(s, tail - m, m)))
    return log_or_limit(x, result)


def log_or_limit(x: Value, result: Value) -> Value:
    """The result where `x` is positive and finite, and elsewhere what its logarithm is."""
    special = x.eq(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


APPROXIMATIONS: dict[str, Callable[[Value], Value]] = {
    "exp": _exp,
    "sigmoid": _sigmoid,
    "tanh": partial(tanh_from, _expm1, 10.0),
    "erf": partial(erf_from, _expm1, _LOG_ERFC, 4.0),
    "log": log,
}
