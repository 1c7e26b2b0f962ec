"""Renders `Winograd`. A unit of work is one panel of filters over a span of tiles.

Rounding errors are relative to the largest result of a tile, and an infinity or a NaN spreads over
all of it. So a tile that is not finite, or has a pixel far below the rest, is summed again plainly.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cpu import formats
from congeal.kernels.cpu.arithmetic import any_lane
from congeal.kernels.cpu.builder import Int, Module, Value, blocks
from congeal.kernels.cpu.frame import KernelFrame, shared_function, site_with, store_operand
from congeal.kernels.cpu.interpolation import filter_spectrum, interpolated
from congeal.kernels.cpu.lanes import first_lanes
from congeal.kernels.cpu.machine import Machine
from congeal.kernels.cpu.prefetching import LINE_BYTES, prefetch
from congeal.kernels.cpu.site import Site
from congeal.kernels.cpu.spectra import corner_of, pixel_at
from congeal.kernels.cpu.tiling import few_tiles
from congeal.kernels.winograd import Winograd
from congeal.runtime.sizes import product

_FAINT = 2.0**-8  # of a tile's total magnitude; a pixel below it for every filter is not trusted
_AHEAD = 1536  # bytes by which the spectra are fetched before they are used

_units: dict[tuple[Machine, Any], tuple[str, str]] = {}  # the name and the IR of each


class _Unit:
    """Writes `void (operands, span, panel, epilogue, the epilogue's operands)`."""

    def __init__(self, kernel: Winograd, machine: Machine, site: Site) -> None:
        self.kernel, self.tiles, self.site, self.f = kernel, kernel.tiles, site, site.f
        self.problem, self.tiling = kernel.tiles.problem, kernel.tiles.tiling
        self.element = formats.register_type(self.problem.dtype)
        self.lanes = machine.lanes(self.problem.dtype)
        self.few = min(few_tiles(machine, self.tiling.patch), self.tiling.group)
        self.count, self.taps = product(kernel.tiles.grid), math.prod(self.problem.taps)
        self.is_one_stretch = self.problem.depth <= self.tiling.stretch
        self.stretch = min(self.tiling.stretch, self.problem.depth)
        # An odd number of panels from point to point keeps them in different sets of the cache.
        self.pitch = (self.stretch | 1) * self.tiling.panel

    def write(self) -> None:
        kernel, tiling, depth, element = self.kernel, self.tiling, self.problem.depth, self.element
        sums_size = tiling.points * tiling.group * tiling.panel
        f, site, count = self.f, self.site, self.site.size(self.count)
        span, panel = f.params[1:3]
        self.evaluated = f.stack(element, tiling.points * self.pitch)
        all_sums = f.stack(element, sums_size * (1 if self.is_one_stretch else tiling.span))
        self.halfway = f.stack(element, tiling.points * tiling.panel)
        self.results = f.stack(element, math.prod(tiling.tile) * tiling.panel)
        start = site.size(kernel.right.offset) + panel * depth * self.taps * tiling.panel
        self.filters = site.operand(kernel.right.buffer).at(start, element)
        first = span * tiling.span
        groups = f.smaller(blocks(count, tiling.group) - first, tiling.span)
        with f.loop(0, depth, self.stretch) as channel:
            is_even = depth % self.stretch == 0
            length = self.stretch if is_even else f.smaller(depth - channel, self.stretch)
            is_few = count <= self.few if self.few else False
            if is_few is not True:
                with f.when(count > self.few):
                    self._evaluate_filters(channel, length)
            with f.loop(0, groups) as group:
                sums = all_sums.at(0 if self.is_one_stretch else group * sums_size, element)
                tile = (first + group) * tiling.group
                members = f.smaller(count - tile, tiling.group)
                spectra = self._spectra(first + group, channel)
                if not self.is_one_stretch:
                    self._clear(sums, channel)
                for in_registers in f.either(is_few):
                    if in_registers:
                        self._multiply_few(spectra, channel, length, sums)
                    else:
                        self._multiply(spectra, group, members, channel, length, sums)
                with f.when(channel + self.stretch >= depth), f.loop(0, members) as member:
                    own = sums.at(member * tiling.panel, element)
                    self._finish(tile + member, panel * tiling.panel, own)

    def _down_columns(self, source: Value) -> list[list[Value]]:
        """The spectrum of each column of taps, for one channel and one vector of filters."""
        wide, panel = self.problem.taps[1], self.tiling.panel
        taps = [source.load(self.element, tap * panel, self.lanes) for tap in range(self.taps)]
        return [filter_spectrum(taps[at::wide], self.tiling.patch[0]) for at in range(wide)]

    def _evaluate_filters(self, first: Int, length: Int) -> None:
        f, element, lanes, panel = self.f, self.element, self.lanes, self.tiling.panel
        width = self.tiling.patch[1]
        with f.loop(0, length) as channel, f.loop(0, panel, lanes) as skip:
            source = self.filters.at((first + channel) * self.taps * panel + skip, element)
            target = self.evaluated.at(channel * panel + skip, element)
            for row, line in enumerate(zip(*self._down_columns(source), strict=True)):
                for column, value in enumerate(filter_spectrum(line, width)):
                    target.store(value, (row * width + column) * self.pitch)

    def _spectra(self, group: Int, channel: Int) -> Value:
        tiling = self.tiling
        chunk, within = channel // tiling.chunk, channel % tiling.chunk
        start = chunk * (tiling.points * tiling.group * tiling.chunk) + within
        start += group * tiling.group_size(self.problem.depth)
        return self.site.operand(self.tiles.spectra).at(start, self.element)

    def _clear(self, sums: Value, channel: Int) -> None:
        f, tiling = self.f, self.tiling
        with f.when(f.integer(channel).eq(0)), f.loop(0, tiling.points * tiling.group) as row:
            sums.store(f.constant(self.element, 0, tiling.panel), row * tiling.panel)

    def _multiply_few(self, spectra: Value, first: Int, length: Int, sums: Value) -> None:
        """Storing a filter's spectrum for so few tiles would take longer than using it."""
        f, tiling, element, lanes = self.f, self.tiling, self.element, self.lanes
        (height, width), size = tiling.patch, self.taps * tiling.panel
        filters, zero = self.filters.at(first * size, element), f.constant(element, 0, lanes)
        share = blocks(self.taps * lanes * self.problem.dtype.itemsize, height)
        upcoming = f.cell(filters.at(self.stretch * size, element))
        with f.loop(0, tiling.panel, lanes) as skip:
            for row in range(height):
                points = range(row * width, (row + 1) * width)
                slots = [point * tiling.group + n for point in points for n in range(self.few)]
                places = [sums.at(skip, element).at(n * tiling.panel, element) for n in slots]
                cells = [
                    f.cell(zero if self.is_one_stretch else at.load(element, 0, lanes))
                    for at in places
                ]
                with f.loop(0, length) as channel:
                    for byte in range(0, share, LINE_BYTES):
                        prefetch(upcoming.value.at(byte, "i8"))
                    upcoming.value = upcoming.value.at(share, "i8")
                    columns = self._down_columns(filters.at(channel * size + skip, element))
                    values = filter_spectrum([column[row] for column in columns], width)
                    across = spectra.at(channel, element)
                    for number, (slot, cell) in enumerate(zip(slots, cells, strict=True)):
                        factor = across.load(element, slot * tiling.chunk)
                        value = values[number // self.few]
                        cell.value = f.intrinsic("fmuladd", factor, value, cell.value)
                for place, cell in zip(places, cells, strict=True):
                    place.store(cell.value)

    def _multiply(
        self, spectra: Value, group: Int, members: Int, channel: Int, length: Int, sums: Value
    ) -> None:
        """Add one stretch of the channels to a group's sums. The last group may be lower."""
        f, tiling, element = self.f, self.tiling, self.element
        upcoming = self.filters.at((channel + self.stretch) * self.taps * tiling.panel, element)
        low = self.count % tiling.group if isinstance(self.count, int) else tiling.group * 2 // 3
        for is_low in f.either(f.integer(members) <= low) if low else [False]:
            with f.loop(0, tiling.points) as point:
                self._fetch_filters(upcoming, group * tiling.points + point)
                self._tile(
                    spectra.at(point * tiling.group * tiling.chunk, element),
                    self.evaluated.at(point * self.pitch, element),
                    sums.at(point * tiling.group * tiling.panel, element),
                    low if is_low else tiling.group,
                    length,
                )

    def _fetch_filters(self, upcoming: Value, point: Int) -> None:
        """Ask for the next stretch a little at a time, so that memory works while we multiply."""
        total = self.stretch * self.taps * self.tiling.panel * self.problem.dtype.itemsize
        share = blocks(total, self.tiling.points * self.tiling.span * LINE_BYTES) * LINE_BYTES
        for byte in range(0, 0 if self.is_one_stretch else share, LINE_BYTES):
            prefetch(upcoming.at(point * share, "i8").at(byte, "i8"))

    def _tile(self, left: Value, right: Value, sums: Value, height: int, length: Int) -> None:
        f, element, lanes, tiling = self.f, self.element, self.lanes, self.tiling
        unrolled = (
            8
            if self.stretch == 8 and self.problem.depth % 8 == 0
            else math.gcd(self.problem.depth, 4)
        )
        places, zero = range(0, height * tiling.panel, lanes), f.constant(element, 0, lanes)
        cells = [
            f.cell(zero if self.is_one_stretch else sums.load(element, n, lanes)) for n in places
        ]
        with f.loop(0, length, unrolled) as first:
            across, down = left.at(first, element), right.at(first * tiling.panel, element)
            for byte in range(0, unrolled * tiling.group * self.problem.dtype.itemsize, LINE_BYTES):
                ahead = left.at(first * tiling.group, element).at(_AHEAD + byte, "i8")
                prefetch(ahead, locality=3)
            for step in range(unrolled):
                skips = range(step * tiling.panel, (step + 1) * tiling.panel, lanes)
                vectors = [down.load(element, skip, lanes) for skip in skips]
                for row in range(height):
                    factor = across.load(element, row * tiling.chunk + step).splat(lanes)
                    for cell, vector in zip(cells[row * len(vectors) :], vectors, strict=False):
                        cell.value = f.intrinsic("fmuladd", factor, vector, cell.value)
        for place, cell in zip(places, cells, strict=True):
            sums.store(cell.value, place)

    def _finish(self, tile: Int, first_filter: Int, sums: Value) -> None:
        """Interpolate one tile's results, and run the epilogue on those that exist."""
        f, site, kernel, tiling = self.f, self.site, self.kernel, self.tiling
        corner = corner_of(site, self.tiles, tile)
        rows, columns = (
            side if isinstance(n, int) and n % side == 0 else f.smaller(site.size(n) - at, side)
            for n, at, side in zip(kernel.outer[1:3], corner[1:], tiling.tile, strict=True)
        )
        total = self._interpolate(sums)
        is_bright, faint = f.cell(f.constant("i1", True)), total * _FAINT
        with f.loop(0, rows) as row, f.loop(0, columns) as column:
            is_bright.value &= any_lane(f.intrinsic("fabs", self._result(row, column)) > faint)
        is_finite = ~any_lane(total.compare("uge", math.inf))
        is_trusted = is_finite & (is_bright.value | ~any_lane(total > 0))
        with f.when(~is_trusted), f.loop(0, rows) as row:
            self._sum_plainly(corner, row)
        f.call("void", f.params[3], f.params[4], self.results, *corner, first_filter, rows, columns)

    def _result(self, row: Int, column: Int) -> Value:
        place = (row * self.tiling.tile[1] + column) * self.tiling.panel
        return self.results.load(self.element, place, self.tiling.panel)

    def _interpolate(self, sums: Value) -> Value:
        """Fill in `results`, and return the sum of their magnitudes."""
        f, element, tiling, panel = self.f, self.element, self.tiling, self.tiling.panel
        (height, width), (tall, wide), step = tiling.patch, tiling.tile, tiling.group * panel
        with f.loop(0, width) as column:
            source, target = (
                sums.at(column * step, element),
                self.halfway.at(column * panel, element),
            )
            line = [source.load(element, row * width * step, panel) for row in range(height)]
            for row, value in enumerate(interpolated(line, tall)):
                target.store(value, row * width * panel)
        total = f.cell(f.constant(element, 0, panel))
        with f.loop(0, tall) as row:
            source = self.halfway.at(row * width * panel, element)
            values = interpolated(
                [source.load(element, n * panel, panel) for n in range(width)], wide
            )
            for column, value in enumerate(values):
                self.results.at(row * wide * panel, element).store(value, column * panel)
            total.value += reduce(add, (f.intrinsic("fabs", value) for value in values))
        return total.value

    def _sum_plainly(self, corner: tuple[Any, Any, Any], row: Int) -> None:
        """One row of `results`, from the taps that the filter really has."""
        f, element, problem, panel = self.f, self.element, self.problem, self.tiling.panel
        (number, top, left), (down, across), wide = corner, problem.stride, self.tiling.tile[1]
        with f.loop(0, wide) as column:
            total = f.cell(f.constant(element, 0, panel))
            with f.loop(0, problem.kernel[0]) as p, f.loop(0, problem.kernel[1]) as q:
                place = number, top + row + p // down, left + column + q // across
                pixel, is_inside = pixel_at(self.site, self.tiles, self.kernel.left, place)
                blank = f.stack(element)
                blank.store(f.constant(element, 0))
                first = (p % down * across + q % across) * problem.channels
                tap = p // down * problem.taps[1] + q // across
                with f.loop(first, first + problem.channels) as channel:
                    value = is_inside.select(pixel.at(channel, element), blank).load(element)
                    weights = self.filters.load(element, (channel * self.taps + tap) * panel, panel)
                    total.value = f.intrinsic("fmuladd", value, weights, total.value)
            self.results.store(total.value, (row * wide + column) * panel)


def _write_epilogue(kernel: Winograd, module: Module) -> None:
    """It stores the part of one tile that exists, for one panel of filters."""
    f = module.function("epilogue", "void", "ptr", "ptr", *["i64"] * 6, internal=True)
    _, results, number, top, left, first, rows, columns = f.params
    problem, panel, wide = kernel.tiles.problem, kernel.panel, kernel.tiles.tiling.tile[1]
    is_even = problem.filters % panel == 0
    mask = None if is_even else first_lanes(f, f.smaller(problem.filters - first, panel), panel)
    site = site_with(f, kernel.signature[1]).at(
        {0: number, 3: first}, axis=3, lanes=panel, mask=mask
    )
    site.hoist(kernel.exprs)
    with f.loop(0, rows) as row, f.loop(0, columns) as column:
        pixel = site.at({1: top + row, 2: left + column})
        total = results.load(
            formats.register_type(problem.dtype), (row * wide + column) * panel, panel
        )
        pixel.known[ex.make("accumulated", problem.dtype)] = total
        pixel.store(kernel.stores)


def render_winograd(kernel: Winograd, frame: KernelFrame) -> None:
    """Write the kernel into the frame. Layers that differ only in the epilogue share the rest."""
    bare, machine = replace(kernel, stores=()), frame.machine
    (key, operands), problem, tiling = bare.signature, kernel.tiles.problem, kernel.tiles.tiling
    if (machine, key) not in _units:
        f = Module().function("unit", "void", "ptr", "i64", "i64", "ptr", "ptr")
        _Unit(bare, machine, site_with(f, operands)).write()
        _units[machine, key] = shared_function(f)
    name, source = _units[machine, key]
    frame.shared[name], count = source, product(kernel.tiles.grid)
    _write_epilogue(kernel, frame.module)

    def grid(site: Site) -> list[Int]:
        spans = blocks(site.size(count), tiling.group * tiling.span)
        return [spans, blocks(problem.filters, tiling.panel)]

    work = count * tiling.points * problem.depth * problem.filters
    with frame.body(grid, work, per_cycle=machine.lanes(problem.dtype)) as site:
        f, words = site.f, site.f.stack("i64", len(operands))
        for position, operand in enumerate(operands):
            store_operand(words, position, operand, site.operand(operand))
        with frame.units(site) as place:
            f.call("void", name, words, *place, f.address_of("epilogue"), f.params[0])
