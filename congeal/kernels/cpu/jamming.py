"""Sums several rows in one loop, so that they share the loads of a common vector."""

from __future__ import annotations

from dataclasses import replace

from congeal.kernels import expressions as ex
from congeal.kernels.cpu.builder import blocks
from congeal.kernels.cpu.schedule import Schedule
from congeal.kernels.layouts import reindex
from congeal.kernels.loops import Loops, Store

SUMS = 8  # registers of running sums, shared out among the rows
_LIGHT = 12  # instructions for each row, beyond which the loads no longer set the pace


def rows_at_once(kernel: Loops, schedule: Schedule) -> int:
    """How many rows one pass should take: more than 1 for a matrix times a vector."""
    rows = kernel.outer[-1] if kernel.outer else 1
    if not schedule.is_inner or kernel.ordered or schedule.cost > _LIGHT:
        return 1
    if not isinstance(rows, int) or rows < 2 * SUMS or not all(s.per_row for s in kernel.stores):
        return 1
    split = len(kernel.outer)
    loads = [part for part in kernel.parts if part.op == "load" and part.axes]
    shares = any(not load.axes >> (split - 1) & 1 for load in loads)
    # The last share overlaps the one before it, so it must not read what that one has written.
    can_overlap = all(load.axes >> split for load in loads) and not any(
        s.adds for s in kernel.stores
    )
    counts = (SUMS, SUMS // 2) if shares else ()
    return next((n for n in counts if rows >= 4 * n and (rows % n == 0 or can_overlap)), 1)


def jammed(kernel: Loops, count: int) -> Loops:
    """A kernel whose last outer axis is shorter, and that does `count` rows at each position.

    Those rows are far apart, since memory delivers most to several long streams.
    """
    axis, rank, rows = len(kernel.outer) - 1, len(kernel.shape), kernel.outer[-1]
    assert isinstance(rows, int)
    share = blocks(rows, count)

    def stores_of(row: int) -> tuple[Store, ...]:
        def moved(expr: ex.Expr) -> ex.Expr:
            return reindex(expr, rank, lambda at, by: (at + row * by[axis], by))

        return kernel.rewritten(moved).stores

    firsts = (min(part * share, rows - share) for part in range(count))
    stores = tuple(store for row in firsts for store in stores_of(row))
    return replace(kernel, outer=(*kernel.outer[:-1], share), stores=stores)
