"""The innermost loop of a product. It is slow to compile, so products share it where they can."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from congeal.kernels.cpu.builder import BITS, Function, Int, Module, Value, blocks
from congeal.kernels.cpu.frame import shared_function
from congeal.kernels.cpu.prefetching import LINE_BYTES, prefetch

UNROLL = 4
_POSITIONS_PER_FETCH = 8  # of the depth; any fewer would ask for more than memory delivers


class Sums:
    """A tile of sums in registers."""

    def __init__(self, zero: Value, height: int, count: int) -> None:
        self._lanes = zero.lanes
        self._cells = [[zero.f.cell(zero) for _ in range(count)] for _ in range(height)]

    def add(self, addresses: Sequence[Value], vectors: Sequence[Value]) -> None:
        """To each row, add the vectors times the number at that row's address."""
        factor = functools.cache(lambda n: addresses[n].load(vectors[0].element).splat(self._lanes))
        places = itertools.product(range(len(addresses)), range(len(vectors)))
        # Whichever are fewer stay in registers, while the others pass through.
        for row, column in sorted(places, key=lambda at: at[len(addresses) < len(vectors)]):
            cell = self._cells[row][column]
            cell.value = cell.value.f.intrinsic("fmuladd", factor(row), vectors[column], cell.value)

    def store(self, corner: Value, pitch: Int, adds: Value | bool) -> None:
        """Write the tile, or add it to what is there."""
        for is_added in corner.f.either(adds):
            for number, cells in enumerate(self._cells):
                values = [cell.value for cell in cells]
                row = corner.at(number * pitch, values[0].element)
                for column, value in enumerate(values):
                    place = column * self._lanes
                    before = row.load(value.element, place, self._lanes) if is_added else None
                    row.store(value + before if before else value, place)


class TileShape(NamedTuple):
    """What the code of a shared tile depends on. Its right side is one contiguous panel."""

    element: str
    lanes: int
    height: int
    width: int
    left_step: int | None  # along the depth; None if it is dynamic
    is_unrolled: bool  # and prefetches
    is_even: bool  # whether the count is a multiple of UNROLL


class Operands(NamedTuple):
    """The parameters of a shared function, which does a column of tiles for one stretch."""

    starts: Any  # of each row of the left side
    first_row: Any
    stop_row: Any
    right: Any
    first: Any  # of the stretch, along the depth
    count: Any
    left_step: Any
    scratch: Any  # at the first row
    pitch: Any  # of the scratch
    adds: Any  # whether the scratch has sums already
    upcoming: Any  # the next stretch to be used, in pieces of the panel's width
    near_step: Any  # from piece to piece
    far_step: Any  # for each piece, from one run of as many as the panel is wide to the next


_TYPES = Operands(
    "ptr", "i64", "i64", "ptr", "i64", "i64", "i64", "ptr", "i64", "i1", "ptr", "i64", "i64"
)


@functools.cache
def shared_tiles(shape: TileShape) -> tuple[str, str]:
    """The name and the IR of the function."""
    f = Module().function("tile", "void", *_TYPES)
    given, f.hides_counters = Operands(*f.params), True
    with f.loop(given.first_row, given.stop_row, shape.height) as row:
        _tile(f, shape, given, row)
    return shared_function(f)


def _tile(f: Function, shape: TileShape, given: Operands, row: Value) -> None:
    element, lanes, width, count = shape.element, shape.lanes, shape.width, given.count
    step = given.left_step if shape.left_step is None else shape.left_step
    starts = (given.starts.at(row).load("ptr", n) for n in range(shape.height))
    rows = [start.at(given.first * step, element) for start in starts]
    sums = Sums(f.constant(element, 0, lanes), shape.height, width // lanes)

    def multiply(position: Value, further: int) -> None:
        down, across = given.right.at(position * width, element), position * step
        vectors = [down.load(element, further * width + n, lanes) for n in range(0, width, lanes)]
        sums.add([start.at(across, element).at(further * step, element) for start in rows], vectors)

    end: Int = (count if shape.is_even else count & -UNROLL) if shape.is_unrolled else 0
    if shape.is_unrolled:
        upcoming, onward = _share_to_fetch(shape, given, row // shape.height)
        with f.loop(0, end, UNROLL) as position:
            piece = upcoming.at(position // _POSITIONS_PER_FETCH * onward, element)
            for byte in range(0, width * BITS[element] // 8, LINE_BYTES):
                prefetch(piece.at(byte, "i8"))
            for further in range(UNROLL):
                multiply(position, further)
    if end is not count:
        with f.loop(end, count) as position:
            multiply(position, 0)
    sums.store(
        given.scratch.at((row - given.first_row) * given.pitch, element), given.pitch, given.adds
    )


def _share_to_fetch(shape: TileShape, given: Operands, tile: Value) -> tuple[Value, Value]:
    """A tile's first piece of the upcoming stretch, and the step on; 0 once all is fetched."""
    fetched = tile * blocks(given.count, _POSITIONS_PER_FETCH)
    number = tile.f.smaller(fetched, given.count - 1)
    near = number % shape.width
    skip = near * given.near_step + (number - near) * given.far_step
    onward = (fetched < given.count).select(given.near_step, 0)
    return given.upcoming.at(skip, shape.element), onward
