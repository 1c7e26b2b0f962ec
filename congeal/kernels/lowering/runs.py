"""A `take` whose positions are regular needs no gather: rolls, mirrored margins, upsampling."""

from __future__ import annotations

import numpy as np

from congeal.kernels.layouts import Lazy, is_below
from congeal.kernels.lowering.context import Lowering
from congeal.runtime.ir import Value
from congeal.runtime.positions import known_elements
from congeal.runtime.prims.rules import replace_at

_MOST_RUNS = 3
_SHORT_ROW, _FEW_ELEMENTS = 16, 4096  # too little to repay more kernels


def _runs(places: np.ndarray) -> list[tuple[int, int, int]] | None:
    """The start, length and step of each, if there are only a few."""
    runs: list[tuple[int, int, int]] = []
    while places.size and len(runs) < _MOST_RUNS:
        steps = np.diff(places)
        changes = np.flatnonzero(steps != steps[:1])
        length = int(changes[0]) + 1 if changes.size else places.size
        runs.append((int(places[0]), length, int(steps[0]) if steps.size else 1))
        places = places[length:]
    return None if places.size else runs


def regular_copy(lower: Lowering, x: Lazy, index: Value, axis: int) -> Lazy | None:
    """The result, if the positions are known to repeat each element or to form a few runs."""
    length, shape = x.shape[axis], lower.op.output.shape
    if index.ndim != 1 or is_below(shape[axis], _SHORT_ROW) or is_below(x.size, _FEW_ELEMENTS):
        return None
    places = known_elements(index)
    if places is None or not isinstance(length, int) or places.min() < 0 or places.max() >= length:
        return None
    order, repeats, runs = x.preferred_order(), places.size // length, _runs(places)
    is_repeated = np.array_equal(places, np.arange(length).repeat(repeats))
    if not (runs or is_repeated):
        return None
    rows = (x if runs else lower.reusable(x)).transposed(order)
    *others, last = range(len(order))
    if not runs:
        out = lower.copied(rows.placed((*rows.shape, repeats), [*others, last, None]))
        return out.reshaped(replace_at(rows.shape, last, places.size)).restored(order)

    def part(whole: Lazy, start: int, count: int, step: int) -> Lazy:
        zeros, ones = (0,) * last, (1,) * last
        return whole.sliced((*zeros, start), (*whole.shape[:-1], count), (*ones, step))

    out, done = lower.empty(x.expr.dtype, replace_at(rows.shape, last, places.size)), 0
    for start, count, step in runs:
        lower.write(part(out, done, count, 1), part(rows, start, count, step))
        done += count
    return out.restored(order)
