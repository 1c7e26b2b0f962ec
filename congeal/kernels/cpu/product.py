"""Renders `Product`: matrix products and convolutions, in register tiles.

A unit of work sums into a scratch block on the stack, one stretch of the depth at a time, so that
the stretch of a panel stays in the first-level cache while every tile of rows uses it, and that of
the rows in the second. In the last stretch the epilogue follows each tile, while its sums are still
in the first-level cache and so that its waits for memory overlap with the next tile.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import NamedTuple

from congeal.kernels import expressions as ex
from congeal.kernels.cpu import formats
from congeal.kernels.cpu.blocking import SIDE, TILE_ROWS, Blocking
from congeal.kernels.cpu.builder import Int, Value, blocks
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.cpu.panels import Panels, Ranges, offset_at
from congeal.kernels.cpu.prefetching import prefetch_streams, streams
from congeal.kernels.cpu.register_tiles import UNROLL, Operands, Sums, TileShape, shared_tiles
from congeal.kernels.cpu.site import Site
from congeal.kernels.layouts import estimate, is_below
from congeal.kernels.loops import Product
from congeal.runtime.sizes import product

_FETCHING_ROWS = 24  # with fewer, there is too little arithmetic to hide memory behind
_FEW_TAPS = 5
_FAR_ELEMENTS = 1 << 16  # an epilogue with less output than this finds its operands in the cache


class _Strip(NamedTuple):
    """One column of a block's tiles, in one stretch."""

    first: Int  # the block's first row
    rows: Int  # how many it has
    column: Int
    skip: Int  # the columns of the block that come before
    ranges: Ranges
    is_last: Value


def shared_functions(kernel: Product, cut: Blocking) -> dict[int, tuple[str, str]]:
    """By height, the name and the IR of each tile that prefetches. Other tiles are not shared."""
    is_contiguous = kernel.is_padded or kernel.across is not None
    if not is_contiguous or is_below(cut.rows, _FETCHING_ROWS) or len(kernel.depth) != 1:
        return {}
    (length,), (step,) = kernel.depth, kernel.left.depth
    element, functions = formats.register_type(kernel.left.buffer.dtype), {}
    static_step = step if isinstance(step, int) else None
    for height in cut.heights:
        is_unrolled = height == cut.tile_rows
        is_even = is_unrolled and isinstance(length, int) and length % UNROLL == 0
        shape = element, cut.lanes, height, kernel.panel, static_step, is_unrolled, is_even
        functions[height] = shared_tiles(TileShape(*shape))
    return functions


class _Tiles:
    def __init__(self, kernel: Product, frame: KernelFrame) -> None:
        self.kernel, self.frame, self.cut = kernel, frame, Blocking(kernel, frame.machine)
        self.dtype, self.columns = kernel.left.buffer.dtype, kernel.outer[-1]
        self.element, self.lanes = formats.register_type(self.dtype), self.cut.lanes
        self.is_one_stretch = is_below(product(kernel.depth), self.cut.stretch + 1)
        self.scratch_rows, self.pitch = self.cut.block_rows, self.cut.block_columns
        if self.is_one_stretch:
            self.scratch_rows, self.pitch = TILE_ROWS, self.cut.tile_columns
        self.shared = shared_functions(kernel, self.cut)
        frame.shared.update(self.shared.values())
        rank, is_near = len(kernel.outer), is_below(product(kernel.outer), _FAR_ELEMENTS)
        self.streams = [] if is_near else streams(kernel, rank)

    def _divides_columns(self, width: int) -> bool:
        return isinstance(self.columns, int) and self.columns % width == 0

    def write(self) -> None:
        kernel, cut = self.kernel, self.cut
        batch_sizes = [kernel.outer[axis] for axis in cut.batch_axes]

        def grid(site: Site) -> list[Int]:
            tall = blocks(site.size(cut.rows), cut.height(site))
            wide = blocks(site.size(self.columns), cut.block_columns)
            return [*map(site.size, batch_sizes), tall, wide]

        # Loading the right side takes about as long as three more rows.
        work = product([*batch_sizes, cut.rows + 3, self.columns, *kernel.depth])
        with self.frame.body(grid, work, per_cycle=2 * self.lanes) as top:
            f = self.f = top.f
            f.hides_counters = bool(self.shared)
            top.hoist(kernel.exprs)
            self.scratch = f.stack(self.element, self.scratch_rows * self.pitch)
            self.starts, height = f.stack("ptr", cut.block_rows + 3), cut.height(top)
            with self.frame.units(top, alternates=cut.rows == 1) as place:
                *batch, row_block, column_block = place
                site = top.at(dict(zip(cut.batch_axes, batch, strict=True)))
                is_one_block = isinstance(height, int) and is_below(cut.rows, height + 1)
                first = 0 if is_one_block else row_block * height
                count = f.smaller(site.size(cut.rows) - first, height)
                is_one_block = is_below(self.columns, cut.block_columns + 1)
                column = 0 if is_one_block else column_block * cut.block_columns
                width: Int = cut.block_columns
                if not self._divides_columns(cut.block_columns):
                    width = f.smaller(site.size(self.columns) - column, width)
                self._find_rows(site, first, count)
                self._multiply(site, first, count, column, width)

    def _row_position(self, site: Site, row: Int) -> dict[int, Int]:
        position, axes = {}, self.cut.row_axes
        for axis in axes[:0:-1]:
            size = site.size(self.kernel.outer[axis])
            position[axis], row = row % size, row // size
        return position | dict.fromkeys(axes[:1], row)

    def _find_rows(self, site: Site, first: Int, count: Int) -> None:
        """Note where each row of the left side starts. A tile may overhang by three rows."""
        f, left = self.f, self.kernel.left
        base = site.size(left.offset) + offset_at(site, left.outer, site.position)
        with f.loop(0, count + 3) as row:
            position = self._row_position(site, first + f.smaller(row, count - 1))
            start = base + offset_at(site, left.outer, position)
            self.starts.store(site.operand(left.buffer).at(start, self.element), row)

    def _multiply(self, site: Site, first: Int, count: Int, column: Int, width: Int) -> None:
        f, cut = self.f, self.cut
        self.panels = Panels(self.kernel, cut, site)
        with self._stretches(site) as ranges, f.loop(0, width, cut.tile_columns) as skip:
            self.panels.select(column + skip, ranges)
            ends = zip(ranges, map(site.size, self.kernel.depth), strict=True)
            is_last = reduce(operator.and_, (f.integer(stop) >= end for (_, stop), end in ends))
            if self.shared:  # the next panel, or else the next stretch, or else the next unit
                (start, stop), beside = ranges[0], f.integer(skip + cut.tile_columns)
                onward = (beside < width).select(beside, is_last.select(beside, 0))
                depth = (beside < width).select(start, is_last.select(0, stop))
                self.upcoming = self.panels.upcoming(column + onward, depth)
            columns: Int = cut.tile_columns
            if not self._divides_columns(cut.tile_columns):
                columns = f.smaller(width - skip, columns)
            self._strip(site, _Strip(first, count, column + skip, skip, ranges, is_last), columns)

    def _strip(self, site: Site, strip: _Strip, width: Int) -> None:
        """Go down a column of tiles."""
        f, runs, next_row = self.f, self._runs_of_tiles(strip.rows), self.f.cell(0)
        with f.repeat() as done:
            row = next_row.value
            f.leave_unless(row < strip.rows, done)
            corner = self.scratch
            if not self.is_one_stretch:
                corner = corner.at(row * self.pitch + strip.skip, self.element)
            for is_first_run in f.either(len(runs) == 1 or row < runs[0][0]):
                end, height = runs[not is_first_run]
                self._prefetch(site, strip, row, height)
                if self.shared:  # one call does the whole run, unless epilogues come between
                    next_row.value = stop = strip.is_last.select(row + height, end)
                    self._shared_tiles(site, (row, stop), height, strip.ranges, corner)
                else:
                    next_row.value = row + height
                    self._tile(site, row, height, strip.ranges, corner)
            with f.when(strip.is_last), f.loop(row, f.smaller(next_row.value, strip.rows)) as at:
                sums = corner.at((at - row) * self.pitch, self.element)
                self._epilogue(
                    site.at(self._row_position(site, strip.first + at)), strip, width, sums
                )

    def _prefetch(self, site: Site, strip: _Strip, row: Value, height: int) -> None:
        """Ask for the operands of a tile's epilogue."""
        if self.streams:
            with self.f.when(strip.is_last), self.f.loop(row, row + height) as number:
                place = self._row_position(site, strip.first + number)
                place[len(self.kernel.outer) - 1] = strip.column
                prefetch_streams(site.at(place), self.streams, self.cut.tile_columns)

    @contextmanager
    def _stretches(self, site: Site) -> Iterator[Ranges]:
        """Loop over stretches of the depth, giving each one's ranges. An empty depth has one."""
        f, depth = self.f, self.kernel.depth
        ranges = []
        with ExitStack() as loops:
            for axis, size in enumerate(depth):
                length = site.size(size)
                step = max(self.cut.stretch // estimate(product(depth[axis + 1 :])), 1)
                if isinstance(length, int):  # of one length, but in whole squares and passes
                    even = blocks(length, blocks(length, step))
                    step = min(blocks(even, SIDE) * SIDE, step)
                start = loops.enter_context(f.loop(0, f.larger(length, 1), step))
                ranges.append((start, f.smaller(start + step, length)))
            yield ranges

    def _runs_of_tiles(self, count: Int) -> list[tuple[Int, int]]:
        """Where each run of rows stops, and the height of its tiles.

        Two rows alone would wait for their sums, so 6 + 2 become 4 + 4; an odd count overhangs.
        """
        if len(self.cut.heights) == 1:
            return [(count, self.cut.heights[0])]
        even = self.f.larger((count + 1) // 2 * 2, 4)
        end = even - 4 * (even * 2 % TILE_ROWS // 2)  # the last that leaves a multiple of 4
        return list(zip((end, count), self.cut.heights, strict=True))

    def _tile(self, site: Site, row: Int, height: int, ranges: Ranges, corner: Value) -> None:
        f, element = self.f, self.element
        rows = [self.starts.load("ptr", row + number) for number in range(height)]
        sums = Sums(f.constant(element, 0, self.lanes), height, len(self.panels.sources))
        with ExitStack() as loops:
            # The taps along a window's row are too few for a loop.
            *others, (low, high) = ranges
            taps = high if others and isinstance(high, int) and high <= _FEW_TAPS else 0
            outer = [loops.enter_context(f.loop(*bounds)) for bounds in others]
            for last in range(taps) or [loops.enter_context(f.loop(low, high))]:
                position = dict(enumerate([*outer, last]))
                across = offset_at(site, self.kernel.left.depth, position)
                sums.add([at.at(across, element) for at in rows], self.panels.vectors(position))
        sums.store(corner, self.pitch, self._adds(ranges))

    def _shared_tiles(
        self, site: Site, rows: tuple[Int, Int], height: int, ranges: Ranges, corner: Value
    ) -> None:
        f, kernel, ((start, stop),) = self.f, self.kernel, ranges
        step, (name, _) = site.size(kernel.left.depth[0]), self.shared[height]
        right = self.panels.sources[0][0].at(start * kernel.panel, self.element)
        target = corner, self.pitch, self._adds(ranges) or f.constant("i1", False)
        fetch = self.upcoming, *self.panels.steps_to_fetch()
        given = Operands(self.starts, *rows, right, start, stop - start, step, *target, *fetch)
        f.call("void", name, *given)

    def _adds(self, ranges: Ranges) -> Value | bool:
        """Whether an earlier stretch has left its sums in the scratch block."""
        return not self.is_one_stretch and self.f.integer(sum(start for start, _ in ranges)) > 0

    def _epilogue(self, line: Site, strip: _Strip, width: Int, sums: Value) -> None:
        kernel, axis = self.kernel, len(self.kernel.outer) - 1
        lanes = next(
            n * self.lanes for n in (4, 2, 1) if self.cut.tile_columns % (n * self.lanes) == 0
        )
        line.hoist(kernel.exprs)
        for vector in line.vectors(axis, 0, width, lanes, self.columns):
            skip = vector.position[axis]
            vector.position[axis] = strip.column + skip
            vector.known[ex.make("accumulated", self.dtype)] = sums.load(self.element, skip, lanes)
            vector.store(kernel.stores)


def render_product(kernel: Product, frame: KernelFrame) -> None:
    """Write the kernel into the frame."""
    _Tiles(kernel, frame).write()
