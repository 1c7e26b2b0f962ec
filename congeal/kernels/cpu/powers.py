"""Powers of floats, as `exp(y * log(x))` with twice the digits. Good to 1 ulp.

A power that a float can hold, such as `10.0 ** 3`, comes out exactly.
"""

from __future__ import annotations

import math

from congeal.kernels.cpu import doubles
from congeal.kernels.cpu.approximations import (
    at_least,
    at_most,
    fma,
    log_or_limit,
    magnitude,
    polynomial,
    with_sign,
)
from congeal.kernels.cpu.builder import Value
from congeal.kernels.cpu.doubles import BIAS, LN2_HIGH, LN2_LOW

_Pair = tuple[Value, Value]  # a rounded number, and what the rounding lost
_TWO_THIRDS_LOW = 2.0**-53 / 3  # what `2 / 3` lacks


def _sum(large: Value, small: Value) -> _Pair:
    total = large + small
    return total, small - (total - large)


def _product(a: Value, b: Value | float) -> _Pair:
    total = a * b
    return total, a.f.intrinsic("fma", a, b, -total)


def _long_log(x: Value) -> _Pair:
    """By the series of `2 * atanh(s)`, with its first two terms as pairs."""
    n, m = doubles.exponent_and_fraction(x)
    divisor, divisor_low = _sum(x.like(2.0), m)
    s = m / divisor
    s_low = fma(-s, divisor_low, x.f.intrinsic("fma", -s, divisor, m)) / divisor
    square, square_low = _product(s, s)
    cube, cube_low = _product(square, s)
    term, term_low = _product(cube, 2 / 3)
    term_low += fma(fma(square_low, s, cube_low), 2 / 3, cube * _TWO_THIRDS_LOW)
    high, first_low = _sum(n * LN2_HIGH, s + s)
    high, second_low = _sum(high, term)
    slope = polynomial(square, (2.0, 2.0, 2.0))
    low = fma(s_low, slope, fma(n, LN2_LOW, first_low + second_low + term_low))
    tail = polynomial(square, [2 / k for k in range(5, 27, 2)])
    high, low = _sum(high, fma(cube * square, tail, low))
    return log_or_limit(x, high), low


def _of_doubles(x: Value, y: Value) -> Value:
    log, log_low = _long_log(x)
    t, t_low = _product(y, log)
    t_low = (magnitude(t) < 746.0).select(fma(y, log_low, t_low), 0.0)
    t = at_most(at_least(t, -746.0), 710.0)
    bits, n = doubles.nearest_exponent(t, 2 * BIAS)
    r, r_low = _sum(fma(n, -LN2_HIGH, t), fma(n, -LN2_LOW, t_low))
    high, low = _sum(x.like(1.0), r)
    tail = polynomial(r, [1 / math.factorial(k) for k in range(2, 15)])
    half = x.f.binary("lshr", bits, 1)
    result = high + fma(r * r, tail, fma(r_low, high, low))
    return result * doubles.power_of_two(half) * doubles.power_of_two(bits - half)


def _of_floats(x: Value, y: Value) -> Value:
    """In float64, with series that stop well beyond the digits of a float32."""
    wide = x.convert("fpext", "double")
    n, m = doubles.exponent_and_fraction(wide, may_be_subnormal=False)
    s = m / (m + 2.0)
    log = fma(s, polynomial(s * s, [2 / k for k in range(1, 15, 2)]), n * math.log(2))
    t = y.convert("fpext", "double") * log_or_limit(wide, log)
    t = at_most(at_least(t, -110.0), 90.0)
    bits, n = doubles.nearest_exponent(t, BIAS)
    series = polynomial(fma(n, -math.log(2), t), [1 / math.factorial(k) for k in range(10)])
    return (series * doubles.power_of_two(bits)).convert("fptrunc", "float")


def power(x: Value, y: Value) -> Value:
    """`x ** y`, with the C library's results for zeros, infinities and negative bases."""
    f, base = x.f, magnitude(x)
    result = (_of_floats if x.element == "float" else _of_doubles)(base, y)
    is_whole = f.intrinsic("floor", y).eq(y)
    is_odd = is_whole & f.intrinsic("floor", y * 0.5).ne(y * 0.5)
    is_one = y.eq(0.0) | x.eq(1.0) | (base.eq(1.0) & is_whole)
    result = with_sign(is_one.select(1.0, result), is_odd.select(x, 1.0))
    return ((x < 0.0) & (x > -math.inf) & ~is_whole).select(math.nan, result)
