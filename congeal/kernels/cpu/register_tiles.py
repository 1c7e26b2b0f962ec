"""The innermost loop of a product. It is slow to compile, so products share it where they can."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from congeal.kernels.cpu.builder import BITS, Function, Int, Module, Value
from congeal.kernels.cpu.frame import shared_function
from congeal.kernels.cpu.prefetching import LINE_BYTES, prefetch

UNROLL = 4
POSITIONS_PER_FETCH = 8  # of the depth; any fewer would ask for more than memory delivers


class Sums:
    """A tile of sums in registers."""

    def __init__(self, zero: Value, height: int, count: int) -> None:
        self._lanes = zero.lanes
        self._cells = [[zero.f.cell(zero) for _ in range(count)] for _ in range(height)]

    def add(self, addresses: Sequence[Value], vectors: Sequence[Value]) -> None:
        """To each row, add the vectors times the number at that row's address."""
        for address, cells in zip(addresses, self._cells, strict=True):
            factor = address.load(vectors[0].element).splat(self._lanes)
            for cell, vector in zip(cells, vectors, strict=True):
                cell.value = factor.f.intrinsic("fmuladd", factor, vector, cell.value)

    def store(self, corner: Value, pitch: Int, adds: Value | bool) -> None:
        """Write the tile, or add it to what is there."""
        for is_added in [adds] if isinstance(adds, bool) else corner.f.either(adds):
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


@functools.cache
def shared_tile(shape: TileShape) -> tuple[str, str]:
    """The name and the IR of a function with the parameters that `_write` unpacks."""
    params = "ptr", "i64", "i64", "ptr", "i64", "ptr", "i64", "i1", "ptr", "i64"
    _write(f := Module().function("tile", "void", *params), shape)
    return shared_function(f)


def _write(f: Function, shape: TileShape) -> None:
    starts, first, left_step, right, count, corner, pitch, adds, upcoming, fetch_step = f.params
    element, lanes, width = shape.element, shape.lanes, shape.width
    step: Int = left_step if shape.left_step is None else shape.left_step
    rows = [starts.load("ptr", n).at(first * step, element) for n in range(shape.height)]
    sums = Sums(f.constant(element, 0, lanes), shape.height, width // lanes)

    def multiply(position: Value, further: int) -> None:
        down, across = right.at(position * width, element), position * step
        vectors = [down.load(element, further * width + n, lanes) for n in range(0, width, lanes)]
        sums.add([row.at(across, element).at(further * step, element) for row in rows], vectors)

    end: Int = (count if shape.is_even else count & -UNROLL) if shape.is_unrolled else 0
    if shape.is_unrolled:
        with f.loop(0, end, UNROLL, as_written=True) as position:
            piece = upcoming.at(position // POSITIONS_PER_FETCH * fetch_step, element)
            for byte in range(0, width * BITS[element] // 8, LINE_BYTES):
                prefetch(piece.at(byte, "i8"))
            for further in range(UNROLL):
                multiply(position, further)
    if end is not count:
        with f.loop(end, count, as_written=True) as position:
            multiply(position, 0)
    sums.store(corner, pitch, adds)
