"""The circular functions and their inverses, in float32 and float64. Good to 4 ulp."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise

from congeal.kernels.cpu import approximations, doubles
from congeal.kernels.cpu.approximations import at_most, fma, magnitude, polynomial, with_sign
from congeal.kernels.cpu.builder import BITS, Value

MAX_ANGLE = 1e5  # of the periodic functions

_PI, _PI_PLACES = 0x3_243F6A88_85A308D3_13198A2E_03707344, 128  # with so many binary places
_SINE_TERMS = {"float": 7, "double": 11}
_ARCTANGENT_TERMS = {"float": 9, "double": 20}


def _pi_in_parts(*places: int) -> list[float]:
    """All but the last end at these binary places, so that their multiples are exact."""
    sums = [0, *(_PI - _PI % 2 ** (_PI_PLACES - place) for place in places), _PI]
    return [(later - earlier) / 2**_PI_PLACES for earlier, later in pairwise(sums)]


def _less_turns(x: Value, turns: Value) -> Value:
    """`x - turns * pi`, which is accurate even where it nearly cancels."""
    wide, turns = x.convert("fpext", "double"), turns.convert("fpext", "double")
    for part in _pi_in_parts(30) if x.element == "float" else _pi_in_parts(30, 64):
        wide = fma(turns, -part, wide)
    return wide.convert("fptrunc", x.element)


def _sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2)."""
    rounder = (approximations if x.element == "float" else doubles).ROUNDER
    shifted = fma(x, 1 / math.pi, x.like(quarter_turns / 2)) + rounder
    r = _less_turns(x, shifted - rounder - quarter_turns / 2)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, _SINE_TERMS[x.element])]
    value = fma(polynomial(r * r, series) * (r * r), r, r)
    value, integer = with_sign(at_most(magnitude(value), 1.0), r), f"i{BITS[x.element]}"
    sign = shifted.convert("bitcast", integer) << BITS[x.element] - 1
    result = (value.convert("bitcast", integer) ^ sign).convert("bitcast", x.element)
    return result if quarter_turns else x.eq(0.0).select(x, result)


def _arctangent(y: Value, x: Value) -> Value:
    """The angle of a point. Symmetry leaves one within pi / 8 of the axis."""
    up, along = magnitude(y), magnitude(x)
    is_steep = up > along
    ratio = is_steep.select(along, up) / is_steep.select(up, along)
    ratio = up.eq(along).select(up.eq(0.0).select(up, 1.0), ratio)  # of zeros, or infinities
    is_far = ratio > math.tan(math.pi / 8)
    t = is_far.select((ratio - 1.0) / (ratio + 1.0), ratio)
    series = [(-1) ** k / (2 * k + 1) for k in range(1, _ARCTANGENT_TERMS[x.element])]
    angle = fma(polynomial(t * t, series) * (t * t), t, t)
    eighths = is_far.select(x.like(1.0), 0.0)  # of a turn
    for is_mirrored, sum_of_both in ((is_steep, 2.0), (with_sign(x.like(1.0), x) < 0.0, 4.0)):
        eighths = is_mirrored.select(sum_of_both - eighths, eighths)
        angle = is_mirrored.select(-angle, angle)
    high, low = (part / 4 for part in _pi_in_parts(18))
    return with_sign(fma(eighths, high, fma(eighths, low, angle)), y)


def _other_side(x: Value) -> Value:
    return x.f.intrinsic("sqrt", (1.0 - x) * (1.0 + x))


PERIODIC: dict[str, Callable[..., Value]] = {
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": lambda x: _sine(x, 0) / _sine(x, 1),
}
INVERSES: dict[str, Callable[..., Value]] = {
    "asin": lambda x: _arctangent(x, _other_side(x)),
    "acos": lambda x: _arctangent(_other_side(x), x),
    "atan": lambda x: _arctangent(x, x.like(1.0)),
    "atan2": _arctangent,
}
