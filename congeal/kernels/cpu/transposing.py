"""Reads square tiles along one axis and hands them out along another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from congeal.kernels.cpu import formats
from congeal.kernels.cpu.builder import Int, Value
from congeal.kernels.cpu.site import Site, first_lanes, load_lanes
from congeal.kernels.expressions import Expr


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


def across_tile(
    site: Site, stop: Int, cross: int, start: Int, count: Int, loads: Sequence[Expr]
) -> Iterator[Site]:
    """Loop over `count` positions of `cross`, at most one for each lane, with `loads` known.

    `stop` is where the site's own axis ends.
    """
    f, lanes, axis = site.f, site.lanes, site.axis
    assert axis is not None
    mask = None if count == lanes else first_lanes(f, count, lanes)
    places = [site.position[axis] + lane for lane in range(lanes)]
    if site.mask is not None:
        places = [f.smaller(place, stop - 1) for place in places]
    lines = [site.at({axis: place, cross: start}, axis=None, lanes=1) for place in places]
    tiles = []
    for load in loads:
        element = formats.memory_type(load.dtype)
        addresses = [line.address(load.attr, *load.args[:2])[0] for line in lines]
        tiles.append(f.stack(element, lanes * lanes))
        rows = transposed([load_lanes(address, element, lanes, mask) for address in addresses])
        for number, row in enumerate(rows):
            tiles[-1].store(row, number * lanes)
    with f.loop(0, count) as number:
        inner = site.at({cross: start + number})
        for load, tile in zip(loads, tiles, strict=True):
            raw = tile.load(formats.memory_type(load.dtype), number * lanes, lanes)
            inner.known[load] = formats.from_memory(raw, load.dtype)
        yield inner
