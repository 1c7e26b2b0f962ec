"""The three linear maps of Winograd's convolution, along one axis.

Each is exact but for rounding. The points are 0, then pairs of opposites, and last infinity.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from congeal.kernels.cpu.builder import Value

_FAR = 1.5  # with its reciprocal, it rounds several times better than 1 and 2 would
_FINITE_POINTS = (
    (),
    (0,),
    (0, 1),
    (0, 1, -1),
    (0, 1, -1, 0.5),
    (0, _FAR, -_FAR, 1 / _FAR, -1 / _FAR),
)


def _combined(factors: Sequence[float], values: Sequence[Value]) -> Value:
    terms = [(k, value) for k, value in zip(map(_exact, factors), values, strict=True) if k]
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = total.f.intrinsic("fmuladd", value, factor, total)
    return total


def _applied(matrix: Sequence[Sequence[float]], values: Sequence[Value]) -> list[Value]:
    """The rows for two opposite points share their even and their odd terms."""
    results: list[Value] = []
    for number, row in enumerate(matrix):
        if number < len(results):
            continue
        mirrored = [-factor if power % 2 else factor for power, factor in enumerate(row)]
        if number + 1 < len(matrix) and np.allclose(matrix[number + 1], mirrored):
            even, odd = _combined(row[::2], values[::2]), _combined(row[1::2], values[1::2])
            results += [even + odd, even - odd]
        else:
            results.append(_combined(row, values))
    return results


def _powers(count: int, length: int) -> list[list[float]]:
    finite = [[point**power for power in range(length)] for point in _FINITE_POINTS[count - 1]]
    return [*finite, [0.0] * (length - 1) + [1.0]]


def _gains(count: int, taps: int) -> list[float]:
    """Scaled by these, a filter's factors at a point are those at its reciprocal in reverse."""
    return [
        *(1 / abs(p) ** (taps - 1) if 0 < abs(p) < 1 else 1 for p in _FINITE_POINTS[count - 1]),
        1,
    ]


def _exact(factor: float) -> float:
    """Without the last bits' noise, so that equal factors are equal, and 0 and 1 cost nothing."""
    return (
        round(factor * 1024) / 1024 if abs(factor * 1024 - round(factor * 1024)) < 1e-9 else factor
    )


def filter_spectrum(taps: Sequence[Value], count: int) -> list[Value]:
    """The polynomial whose coefficients are `taps`, at `count` points."""
    rows = zip(_powers(count, len(taps)), _gains(count, len(taps)), strict=True)
    return _applied([[factor * gain for factor in row] for row, gain in rows], taps)


def image_spectrum(pixels: Sequence[Value], taps: int) -> list[Value]:
    """The pixels weighted by the coefficients of each point's Lagrange polynomial."""
    points, rows = _FINITE_POINTS[len(pixels) - 1], []
    for point, gain in zip(points, _gains(len(pixels), taps), strict=False):
        basis = np.atleast_1d(np.poly([other for other in points if other != point]))
        rows.append([*(basis / np.polyval(basis, point) / gain)[::-1], 0])
    return _applied([*rows, list(np.atleast_1d(np.poly(points))[::-1])], pixels)


def interpolated(products: Sequence[Value], length: int) -> list[Value]:
    """`length` results, from the product of the two spectra."""
    points, rows = _FINITE_POINTS[len(products) - 1], _powers(len(products), length)
    terms = [list(products), list(products)]  # for even and for odd powers
    for number in range(1, len(points) - 1):
        if points[number + 1] == -points[number]:
            first, second = products[number : number + 2]
            terms[0][number], terms[1][number] = first + second, first - second
            rows[number + 1] = [0] * length
    return [_combined([row[power] for row in rows], terms[power % 2]) for power in range(length)]
