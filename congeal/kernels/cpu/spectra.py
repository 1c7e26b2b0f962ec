"""Renders `Spectra`, and finds the patches of an image for both of Winograd's kernels."""

from __future__ import annotations

from typing import Any

from congeal.kernels.cpu import formats
from congeal.kernels.cpu.builder import Int, Value, blocks
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.cpu.interpolation import image_spectrum
from congeal.kernels.cpu.lanes import first_lanes, load_lanes
from congeal.kernels.cpu.site import Site
from congeal.kernels.loops import Factor
from congeal.kernels.winograd import Spectra, Tiles
from congeal.runtime.sizes import product

_CYCLES_PER_VECTOR = 6


def corner_of(site: Site, tiles: Tiles, tile: Int) -> tuple[Any, Any, Any]:
    """The image, and the first row and column of the result, that a tile stands for."""
    down, across = map(site.size, tiles.grid[1:])
    line, (height, width) = tile // across, tiles.tiling.tile
    return line // down, line % down * height, tile % across * width


def pixel_at(
    site: Site, tiles: Tiles, image: Factor, place: tuple[Int, Int, Int]
) -> tuple[Value, Value]:
    """The address of a pixel's channels, and whether it is inside the image."""
    f, number = site.f, place[0]
    row, column = (
        f.integer(at) - site.size(n) for at, n in zip(place[1:], tiles.margin, strict=True)
    )
    height, width = map(site.size, tiles.area)
    steps = zip((number, row, column), image.outer, strict=True)
    offset = sum((at * site.size(step) for at, step in steps), site.size(image.offset))
    address = site.operand(image.buffer).at(offset, formats.register_type(image.buffer.dtype))
    return address, row.compare("ult", height) & column.compare("ult", width)


def render_spectra(kernel: Spectra, frame: KernelFrame) -> None:
    """Write the kernel into the frame. The last tile is repeated to fill the last group."""
    tiles, count = kernel.tiles, product(kernel.tiles.grid)
    tiling, depth, dtype = tiles.tiling, tiles.problem.depth, tiles.problem.dtype
    element, lanes = formats.register_type(dtype), frame.machine.lanes(dtype)
    (height, width), slab = tiling.patch, tiling.group * tiling.chunk
    work = count * tiling.points * blocks(depth, lanes) * _CYCLES_PER_VECTOR
    with frame.body(lambda s: [blocks(s.size(count), tiling.group), tiling.group], work) as site:
        f = site.f
        blank, halfway = f.stack(element, lanes), f.stack(element, tiling.points * lanes)
        blank.store(f.constant(element, 0, lanes))
        # Outside the image, a pixel is `blank`, and a mask of 0 keeps its channel from moving.
        starts, masks = f.stack("ptr", tiling.points), f.stack("i64", tiling.points)
        with frame.units(site) as (group, member):
            tile = f.smaller(group * tiling.group + member, site.size(count) - 1)
            number, top, left = corner_of(site, tiles, tile)
            with f.loop(0, width) as column, f.loop(0, height) as row:
                place = number, top + row, left + column
                address, is_inside = pixel_at(site, tiles, kernel.image, place)
                starts.store(is_inside.select(address, blank), column * height + row)
                masks.store(is_inside.convert("sext", "i64"), column * height + row)
            first = group * tiling.group_size(depth) + member * tiling.chunk
            with f.loop(0, depth, lanes) as channel:
                present = first_lanes(f, depth - channel, lanes) if depth % lanes else None
                with f.loop(0, width) as column:
                    pixels = []
                    for point in (column * height + row for row in range(height)):
                        skip = masks.load("i64", point) & channel
                        address = starts.load("ptr", point).at(skip, element)
                        pixels.append(load_lanes(address, element, lanes, present))
                    for row, value in enumerate(image_spectrum(pixels, tiles.problem.taps[0])):
                        halfway.store(value, (row * width + column) * lanes)
                chunk, within = channel // tiling.chunk, channel % tiling.chunk
                start = first + chunk * tiling.points * slab + within
                with f.loop(0, tiling.points, width) as point:
                    source = halfway.at(point * lanes, element)
                    target = site.operand(tiles.spectra).at(start + point * slab, element)
                    line = [source.load(element, n * lanes, lanes) for n in range(width)]
                    for column, value in enumerate(image_spectrum(line, tiles.problem.taps[1])):
                        target.store(value, column * slab)
