"""Reads square tiles along one axis and hands them out along another."""

from __future__ import annotations

from collections.abc import Sequence

from congeal.kernels.cpu import formats
from congeal.kernels.cpu.builder import Function, Int, Value, blocks
from congeal.kernels.cpu.lanes import first_lanes, load_lanes
from congeal.kernels.cpu.site import Site
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import estimate, is_below
from congeal.runtime.sizes import Size

Bounds = tuple[Int, Int]
_SIDE = 64
_WHOLE_SIDE = 192  # a side of the source that is no longer is read from end to end
_BLOCK_BYTES = 36 << 10


def swapped(a: Value, b: Value, half: int) -> tuple[Value, Value]:
    """In each run of `2 * half` lanes, the second half of `a` trades with the first of `b`."""
    width = a.lanes
    low = [lane + width - half if lane & half else lane for lane in range(width)]
    high = [lane + width if lane & half else lane + half for lane in range(width)]
    return a.shuffle(low, b), a.shuffle(high, b)


def transposed(rows: list[Value]) -> list[Value]:
    """Each round swaps the two off-diagonal quarters of every block, and then halves the blocks."""
    rows, half = list(rows), len(rows) // 2
    while half:
        for n in (n for n in range(len(rows)) if not n & half):
            rows[n], rows[n + half] = swapped(rows[n], rows[n + half], half)
        half //= 2
    return rows


def block_sides(across: Size, loads: Sequence[Expr], lanes: int) -> tuple[int, int]:
    """How far a block reaches along the output's rows, and across them."""
    each = sum(load.dtype.itemsize for load in loads)
    is_whole = is_below(across, _WHOLE_SIDE + 1) and each <= 8
    height = estimate(across) if is_whole else _SIDE
    fitting = 1 << max(_BLOCK_BYTES // (max(height, 1) * each), 1).bit_length() - 1
    return max(min(fitting, 2 * _SIDE), lanes), height


class Block:
    """Part of each load, transposed onto the stack.

    Memory is then read and written in runs. Without that, rows whose pitch is a power of two
    would push one another out of the cache.
    """

    def __init__(
        self, f: Function, loads: Sequence[Expr], sides: Sequence[int], lanes: int
    ) -> None:
        self._pitch, size = sides[0] + lanes, (sides[0] + lanes) * blocks(sides[1], lanes) * lanes
        self._spaces = {x: f.stack(formats.memory_type(x.dtype), size) for x in loads}

    def fill(self, site: Site, along: Bounds, cross: int, across: Bounds, is_even: bool) -> None:
        """Read the source's rows that belong to one vector. `is_even` if whole tiles cover them."""
        f, lanes, axis = site.f, site.lanes, site.axis
        assert axis is not None
        places = [site.position[axis] + lane for lane in range(lanes)]
        if site.mask is not None:
            places = [f.smaller(place, along[1] - 1) for place in places]
        with f.loop(*across, lanes) as start:
            mask = None if is_even else first_lanes(f, f.smaller(across[1] - start, lanes), lanes)
            lines = [site.at({axis: place, cross: start}, axis=None, lanes=1) for place in places]
            corner = (start - across[0]) * self._pitch + site.position[axis] - along[0]
            for load, space in self._spaces.items():
                element = formats.memory_type(load.dtype)
                addresses = [line.address(load.attr, *load.args[:2])[0] for line in lines]
                rows = transposed([load_lanes(at, element, lanes, mask) for at in addresses])
                for number, row in enumerate(rows):
                    space.at(corner, element).store(row, number * self._pitch)

    def read(self, site: Site, row: Int, column: Int) -> None:
        """Tell a site the loads at a place in the block."""
        for load, space in self._spaces.items():
            raw = space.load(
                formats.memory_type(load.dtype), row * self._pitch + column, site.lanes
            )
            site.known[load] = formats.from_memory(raw, load.dtype)
