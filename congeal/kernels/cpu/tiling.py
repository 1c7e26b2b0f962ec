"""Chooses between a plain product and Winograd's convolution, and among the sizes of its tiles.

Costs count vector multiply-adds, or what takes as long.
"""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

from congeal.kernels.cpu.builder import blocks
from congeal.kernels.layouts import estimate
from congeal.kernels.winograd import Pair, Problem, Tiling
from congeal.runtime.sizes import Size, Sizes

if TYPE_CHECKING:
    from congeal.kernels.cpu.machine import Machine

MAX_POINTS = 6  # along an axis; more would round noticeably worse than a plain sum does
MIN_COST = 1 << 19  # below this there is too little to gain for the longer compilation
MARGIN = 0.85  # Winograd must promise this share of the plain product's time, or less
_FILTER_COST, _IMAGE_COST, _RESULT_COST = 3, 20, 14  # of the transforms, for each point
_SCRATCH_BYTES = 160 << 10  # for the filters' spectra, and as much again for the sums
_ENOUGH_UNITS = 8
_SPARE_REGISTERS = 8  # for evaluating a filter
_TYPICAL_BATCH = 2  # small, because choices for few tiles cost little when there are many


def _rows_cost(tiles: int, group: int) -> float:
    """Fewer than four rows of sums wait for one another."""
    whole, rest = divmod(tiles, group)
    return whole * (max(group, 4) + 0.3) + (max(rest, 4) + 0.3 if rest else 0)


def few_tiles(machine: Machine, patch: Pair) -> int:
    """Up to this many, the sums of a whole row of points fit the registers; 0 if too few do."""
    most = (machine.registers - _SPARE_REGISTERS) // patch[1]
    return most if machine.registers > 2 * _SPARE_REGISTERS else 0


def _tiling(machine: Machine, problem: Problem, tile: Pair, tiles: int, is_static: bool) -> Tiling:
    patch = tile[0] + problem.taps[0] - 1, tile[1] + problem.taps[1] - 1
    lanes, tallest = machine.lanes(problem.dtype), machine.registers * 3 // 8
    slab = patch[0] * patch[1] * 2 * machine.vector_bytes  # a panel at every point
    heights = range(min(tallest, tiles), 0, -1) if is_static else [tallest]
    group = min(heights, key=lambda height: _rows_cost(tiles, height))
    # Few tiles make little use of the filters' spectra, which must then stay in the first cache.
    is_brief = few_tiles(machine, patch) < tiles <= tallest
    room = machine.level1_bytes * 3 // 4 if is_brief else _SCRATCH_BYTES
    stretch = max(1 << (room // slab).bit_length() - 1, 8)
    stretch = min(stretch, blocks(problem.depth, lanes) * lanes)
    groups = blocks(tiles, group)
    most = groups if stretch >= problem.depth else max(_SCRATCH_BYTES // (slab * group), 1)
    spans = max(blocks(groups, min(most, 32)), blocks(_ENOUGH_UNITS * 2 * lanes, problem.filters))
    span = blocks(groups, spans)
    return Tiling(tile, patch, 2 * lanes, group, span, stretch, max(stretch, lanes))


def choose_tiling(machine: Machine, problem: Problem, batch: Size, count: Sizes) -> Tiling | None:
    """The cheapest tiling, or None if a plain product is about as good."""
    lanes, depth = machine.lanes(problem.dtype), problem.depth
    is_static = all(isinstance(size, int) for size in (batch, *count))
    images, area = batch if isinstance(batch, int) else _TYPICAL_BATCH, [*map(estimate, count)]
    vectors = 2 * blocks(problem.filters, 2 * lanes)
    plain = images * math.prod([*area, *problem.kernel]) * problem.channels * vectors
    if plain <= MIN_COST:
        return None
    best, least = None, plain * MARGIN
    sides = (range(1, 2 if taps == 1 else MAX_POINTS + 2 - taps) for taps in problem.taps)
    for down, across in itertools.product(*sides):
        tiles = images * blocks(area[0], down) * blocks(area[1], across)
        tiling = _tiling(machine, problem, (down, across), tiles, is_static)
        spans = blocks(tiles, tiling.group * tiling.span)
        products = depth * (_rows_cost(tiles, tiling.group) + spans * _FILTER_COST)
        images_cost = tiles * blocks(depth, lanes) * _IMAGE_COST
        cost = tiling.points * (vectors * (products + tiles * _RESULT_COST) + images_cost)
        if cost < least:
            best, least = tiling, cost
    return best
