"""Functions of numbers that take a loop, or several cases."""

from __future__ import annotations

import math
import operator
import statistics
import sys
from typing import Any

_SPLITTER = 2.0**27 + 1  # cuts a float into two halves whose products are exact


def _rounding_error(a: float, b: float) -> float:
    """What `a * b` has lost."""
    a_high, b_high = a * _SPLITTER - (a * _SPLITTER - a), b * _SPLITTER - (b * _SPLITTER - b)
    a_low, b_low = a - a_high, b - b_high
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def round_to(number: Any, digits: Any) -> Any:
    """`round(number, digits)`. A tie that only scaling has made is no tie."""
    if isinstance(number, int):
        if digits >= 0:
            return +number
        count, rest = divmod(number, unit := 10**-digits)
        return (count + (2 * rest + count % 2 > unit)) * unit
    scale = 10.0 ** abs(digits)
    scaled = number * scale if digits >= 0 else number / scale
    if not abs(scaled) < 2.0**52:
        return number
    whole = float(round(scaled))
    if digits >= 0:
        excess = _rounding_error(number, scale)
    else:
        excess = number - scaled * scale - _rounding_error(scaled, scale)
    if abs(scaled - whole) == 0.5 and excess != 0:
        whole = scaled + math.copysign(0.5, excess)
    return math.copysign(whole / scale if digits >= 0 else whole * scale, number)


def modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    """`pow` with three arguments."""
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    if exponent < 0:
        raise ValueError("compiled code does not compute modular inverses")
    result, base = 1 % modulus, base % modulus
    while exponent > 0:
        result = result * base % modulus if exponent % 2 else result
        base, exponent = base * base % modulus, exponent // 2
    return result


def bit_length(number: int, /) -> int:
    """`int.bit_length`."""
    count, rest = 0, abs(number)
    while rest:
        count, rest = count + 1, rest >> 1
    return count


def bit_count(number: int, /) -> int:
    """`int.bit_count`."""
    count, rest = 0, abs(number)
    while rest:
        count, rest = count + 1, rest & (rest - 1)
    return count


def gcd(*numbers: Any) -> int:
    """`math.gcd`."""
    result = 0
    for number in numbers:
        other = abs(operator.index(number))
        while other:
            result, other = other, result % other
    return result


def lcm(*numbers: Any) -> int:
    """`math.lcm`."""
    result = 1
    for number in numbers:
        result = result // max(gcd(result, number), 1) * abs(operator.index(number))
    return result


def isqrt(number: Any, /) -> int:
    """`math.isqrt`."""
    number = operator.index(number)
    if number < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(number))
    return root - 1 if root and root > number // root else root


def factorial(number: Any, /) -> int:
    """`math.factorial`."""
    if number < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, number + 1))


def comb(n: Any, k: Any, /) -> int:
    """`math.comb`."""
    n, k = operator.index(n), operator.index(k)
    if n < 0 or k < 0:
        raise ValueError(f"{'n' if n < 0 else 'k'} must be a non-negative integer")
    result = int(k <= n)
    for index in range(min(k, n - k)):
        result = result * (n - index) // (index + 1)
    return result


def perm(n: Any, k: Any = None, /) -> int:
    """`math.perm`."""
    if k is None:
        return factorial(n)
    n, k = operator.index(n), operator.index(k)
    if n < 0 or k < 0:
        raise ValueError(f"{'n' if n < 0 else 'k'} must be a non-negative integer")
    return math.prod(range(n - k + 1, n + 1)) if k <= n else 0


def fsum(items: Any, /) -> float:
    """`math.fsum`, with twice the precision of a float and not an unlimited one."""
    total = lost = 0.0
    for item in map(float, items):
        new = total + item
        lost += total - new + item if abs(total) >= abs(item) else item - new + total
        total = new
    return total + lost if math.isfinite(total) else total


def fmean(data: Any) -> float:
    """`statistics.fmean`."""
    items = list(data)
    if not items:
        raise statistics.StatisticsError("fmean requires at least one data point")
    return fsum(items) / len(items)


def dist(p: Any, q: Any, /) -> float:
    """`math.dist`."""
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return math.sqrt(fsum((float(a) - float(b)) ** 2 for a, b in zip(p, q, strict=False)))


def modf(number: Any, /) -> tuple[float, float]:
    """`math.modf`."""
    number = float(number)
    fraction = math.copysign(0.0, number) if math.isinf(number) else math.fmod(number, 1.0)
    return fraction, math.copysign(number - fraction, number)


def cbrt(number: Any, /) -> float:
    """`math.cbrt`."""
    x = float(number)
    if x == 0 or not math.isfinite(x):
        return x
    root = math.copysign(abs(x) ** (1 / 3), x)
    return root - (root - x / root / root) / 3


def erfc(number: Any, /) -> float:
    """`math.erfc`: a continued fraction where `1 - erf` would cancel."""
    x = float(number)
    if not x > 2:
        return 1 - math.erf(x)
    tail = x
    for depth in range(60 + (x < 3) * 40, 0, -1):
        tail = x + depth / 2 / tail
    return math.exp(-x * x) / math.sqrt(math.pi) / tail


def _shifted_stirling(number: Any) -> tuple[float, float]:
    """`a` and `b` for which the gamma function of a number is `exp(a) / b`."""
    x, divisor = float(number), 1.0
    if x <= 0 and x.is_integer():
        if sys.version_info >= (3, 14):
            raise ValueError(f"expected a noninteger or positive integer, got {x}")
        raise ValueError("math domain error")
    while x < 20:
        x, divisor = x + 1, divisor * x
    r = 1 / (x * x)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x
    return (x - 0.5) * (math.log(x) - 1) + (math.log(math.tau) - 1) / 2 + series, divisor


def lgamma(number: Any, /) -> float:
    """`math.lgamma`."""
    x = float(number)
    if not math.isfinite(x):
        return abs(x)
    is_reflected = x < -20 and not x.is_integer()
    logarithm, divisor = _shifted_stirling(1 - x if is_reflected else x)
    result = logarithm - math.log(abs(divisor))
    if is_reflected:
        return math.log(math.pi / abs(math.sin(math.pi * (x % 1)))) - result
    return result


def gamma(number: Any, /) -> float:
    """`math.gamma`."""
    x = float(number)
    if x.is_integer() and 0 < x < 21:
        return float(factorial(int(x) - 1))
    return math.exp(lgamma(x)) * (-1 if x < 0 and x % 2 > 1 else 1)
