"""Sums several rows in one loop, so that they share the loads of a common vector."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from congeal.kernels.cpu.builder import blocks
from congeal.kernels.cpu.schedule import Schedule, cost_of
from congeal.kernels.layouts import estimate, is_below, reindex
from congeal.kernels.loops import Loops, Store
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.sizes import Size, Sizes, product

SUMS = 8  # registers of running sums, shared out among the rows
_LIGHT = 12  # instructions for each row, beyond which the loads no longer set the pace
_LIGHT_ENDING = 48  # the same for what follows the sum, since each row repeats that code
_FEW_TERMS = 8


class Jam(NamedTuple):
    """How many positions of which outer axis one pass takes.

    They are far apart, since memory delivers most to several long streams; or they are neighbours,
    whose windows overlap.
    """

    axis: int
    rows: int
    are_neighbours: bool


def choose_jam(kernel: Loops, schedule: Schedule) -> Jam | None:
    """For a matrix times a vector, or a window that slides over channels."""
    split, stores = len(kernel.outer), kernel.stores
    if not kernel.inner or kernel.ordered or not all(store.per_row for store in stores):
        return None
    loads = [part for part in kernel.parts if part.op == "load" and part.axes]
    terms = [part.args[0] for part in kernel.parts if part.op == "reduce"]
    if cost_of(terms) > _LIGHT or schedule.cost > _LIGHT_ENDING or schedule.axis is None:
        return None
    # The last share overlaps the one before it, so it must not read what that one has written.
    can_overlap = all(x.axes >> split for x in loads) and not any(s.adds for s in stores)
    for axis in reversed(range(split)):
        rows = kernel.outer[axis]
        is_shared = any(x.axes >> split and not x.axes >> axis & 1 for x in loads)
        if axis == schedule.axis or not isinstance(rows, int) or not is_shared:
            continue
        if schedule.is_inner:
            others = estimate(product(kernel.outer)) // max(rows, 1)
            counts = [n for n in (SUMS, SUMS // 2) if rows >= max(n, 4 * n // max(others, 1))]
        elif is_below(product(kernel.inner), _FEW_TERMS):
            return None
        else:
            counts = [n for n in range(SUMS, 1, -1) if n <= rows]
        if fitting := [n for n in counts if rows % n == 0 or (can_overlap and rows >= 4 * n)]:
            return Jam(axis, fitting[0], not schedule.is_inner and rows % fitting[0] == 0)
    return None


def jammed(kernel: Loops, jam: Jam) -> Loops:
    """A kernel that is shorter along the jam's axis, and does several rows at each position."""
    (axis, count, are_neighbours), rank, rows = jam, len(kernel.shape), kernel.outer[jam.axis]
    assert isinstance(rows, int)
    share, step = blocks(rows, count), count if are_neighbours else 1

    def stores_of(row: int) -> tuple[Store, ...]:
        def change(at: Size, by: Sizes) -> tuple[Size, Sizes]:
            return at + row * by[axis], replace_at(by, axis, by[axis] * step)

        return kernel.rewritten(lambda expr: reindex(expr, rank, change)).stores

    firsts = (part if are_neighbours else min(part * share, rows - share) for part in range(count))
    stores = tuple(store for row in firsts for store in stores_of(row))
    return replace(kernel, outer=replace_at(kernel.outer, axis, share), stores=stores)
