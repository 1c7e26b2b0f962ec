"""float32 functions for AVX-512, whose shuffles look up a table in one step. Good to 3 ulp.

A table leaves a small remainder, so the polynomials are half as long as in `approximations`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from congeal.kernels.cpu.approximations import ROUNDER, at_most, fma
from congeal.kernels.cpu.builder import Value

_LANES = 16
_ENTRIES = 2 * _LANES
_LN2_HIGH = float(np.float32(math.log(2)))
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXP_SLOPE = 1 + (math.log(2) / _ENTRIES / 2) ** 2 / 8  # makes up for most of the cubic term
_LUCKY = float.fromhex("0x1.1dedbcp0")  # times this, the roots of two round half as badly
_ERF_STEP = 33 / 256  # so that the last piece lies where erf rounds to 1
_CURRENT_ROUNDING = 4


def _by_register(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Apply it to 16 lanes at a time. Fewer are padded, so that every width rounds alike."""

    def apply(x: Value) -> Value:
        if x.lanes < _LANES:
            whole = x.splat(_LANES) if x.lanes == 1 else x.shuffle(_repeating(x.lanes))
            return function(whole).shuffle(range(x.lanes))
        if x.lanes == _LANES:
            return function(x)
        low, high = map(apply, x.halves())
        return low.shuffle(range(x.lanes), high)

    return apply


def _repeating(count: int) -> list[int]:
    return [lane % count for lane in range(_LANES)]


def _look_up(table: Sequence[float], rounded: Value) -> Value:
    """The entries that the lowest bits of `rounded` pick."""
    f, index = rounded.f, rounded.convert("bitcast", "i32")
    low, high = (f.vector("float", table[at : at + _LANES]) for at in (0, _LANES))
    return f.call("float", "llvm.x86.avx512.vpermi2var.ps.512", low, index, high, lanes=_LANES)


def _scaled(x: Value, power: Value, wanted: Value | None = None) -> Value:
    """`x * 2**floor(power)`, or 0 in the lanes that are not wanted."""
    f = x.f
    mask = f.emit("i16", 1, f"bitcast {wanted} to i16") if wanted else f.constant("i16", -1)
    operands = x, power, x.like(0), mask, f.constant("i32", _CURRENT_ROUNDING)
    return f.call("float", "llvm.x86.avx512.mask.scalef.ps.512", *operands, lanes=_LANES)


def _split(x: Value, sign: int = 1, factor: float = 1) -> tuple[Value, Value, Value]:
    """`n`, `factor * 2**(n % 1)` and a tiny `r`, such that `x` is `sign * n * log(2) + r`."""
    shifted = fma(x, sign / math.log(2), ROUNDER / _ENTRIES)
    n = shifted - ROUNDER / _ENTRIES
    r = fma(n, -sign * _LN2_LOW, fma(n, -sign * _LN2_HIGH, x))
    return n, _look_up([factor * 2 ** (k / _ENTRIES) for k in range(_ENTRIES)], shifted), r


@_by_register
def exp_of_nonpositive(x: Value) -> Value:
    """Masked scores are hugely negative; computing an underflow for each would be slow."""
    n, root, r = _split(x)
    return _scaled(fma(root * r, fma(r, 0.5, _EXP_SLOPE), root), n, x.compare("uge", -104.0))


@_by_register
def _sigmoid(x: Value) -> Value:
    n, root, r = _split(at_most(x, 40.0), sign=-1, factor=_LUCKY)
    power = _scaled(root, n)
    total = fma(power, r * fma(r, 0.5, -_EXP_SLOPE), _LUCKY) + power
    return x.compare("uge", -88.5).select(_LUCKY / total, 0.0)  # below that, the power overflows


@functools.cache
def _erf_pieces() -> list[list[float]]:
    """For each power, its factor in the polynomial around each multiple of the step."""
    nodes = np.cos(np.pi * (np.arange(8) + 0.5) / 8) * _ERF_STEP / 2  # Chebyshev's
    centres = np.arange(_ENTRIES) * _ERF_STEP
    slopes = [[(math.erf(x + t) - math.erf(x)) / t for x in centres] for t in nodes]
    return [[*map(math.erf, centres)], *np.polyfit(nodes, slopes, 4)[::-1].tolist()]


@_by_register
def _erf(x: Value) -> Value:
    magnitude = at_most(x.f.intrinsic("fabs", x), (_ENTRIES - 1) * _ERF_STEP)
    shifted = fma(magnitude, 1 / _ERF_STEP, ROUNDER)
    r = fma(shifted - ROUNDER, -_ERF_STEP, magnitude)
    total, *lower = (_look_up(row, shifted) for row in _erf_pieces()[::-1])
    for factor in lower:
        total = fma(total, r, factor)
    return x.f.intrinsic("copysign", total, x)


LOOKED_UP: dict[str, Callable[[Value], Value]] = {
    "exp": lambda x: exp_of_nonpositive(at_most(x, 89.0)),
    "sigmoid": _sigmoid,
    "erf": _erf,
}
