"""The error function on arrays, which NumPy lacks."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

_KNOTS_PER_UNIT = 128
_SATURATION = 6  # erf rounds to 1 in float64 from here on


@functools.cache
def _taylor_table(order: int) -> Any:
    """Row k holds the k-th Taylor coefficient at each knot; derivatives are Hermite functions."""
    knots = np.arange(_SATURATION * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    rows = [np.array([math.erf(knot) for knot in knots])]
    previous, derivative = np.zeros_like(knots), 2 / math.sqrt(math.pi) * np.exp(-knots * knots)
    for k in range(1, order + 1):
        rows.append(derivative / math.factorial(k))
        previous, derivative = derivative, -2 * knots * derivative - 2 * (k - 1) * previous
    return np.array(rows)


def array_erf(x: Any) -> Any:
    """erf of each element, to within a few units in the last place."""
    table = _taylor_table(7 if x.itemsize == 8 else 3)
    distance = np.minimum(np.abs(x).astype(np.float64), _SATURATION)
    knot = np.rint(np.fmax(distance, 0) * _KNOTS_PER_UNIT).astype(np.intp)
    offset = distance - knot / _KNOTS_PER_UNIT
    total = table[-1][knot]
    for row in table[-2::-1]:
        total = total * offset + row[knot]
    return np.copysign(total, x.astype(np.float64)).astype(x.dtype)
