"""Renders `Product`: matrix products and convolutions, in register tiles.

A unit of work sums into a scratch block on the stack, one stretch of the depth at a time, so that
the stretch of a panel stays in the first-level cache while every tile of rows uses it. The epilogue
then reads the scratch block.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cpu import formats
from congeal.kernels.cpu.blocking import TILE_ROWS, Blocking
from congeal.kernels.cpu.builder import Int, Value
from congeal.kernels.cpu.frame import KernelFrame, blocks
from congeal.kernels.cpu.site import Site, first_lanes, load_lanes
from congeal.kernels.layouts import estimate, is_below
from congeal.kernels.loops import Product
from congeal.runtime.sizes import Sizes, product

_Sources = Sequence[tuple[Value, Value | None]]  # the address and the mask of each vector of a tile
_Ranges = Sequence[tuple[Int, Int]]  # of each depth axis, within one stretch


def _offset(site: Site, strides: Sizes, position: dict[int, Int]) -> Any:
    return sum(site.size(strides[axis]) * at for axis, at in position.items() if strides[axis] != 0)


class _Tiles:
    def __init__(self, kernel: Product, frame: KernelFrame) -> None:
        self.kernel, self.frame, self.cut = kernel, frame, Blocking(kernel, frame.machine)
        self.dtype, self.columns = kernel.left.buffer.dtype, kernel.outer[-1]
        self.element, self.lanes = formats.register_type(self.dtype), self.cut.lanes
        self.is_one_stretch = is_below(product(kernel.depth), self.cut.stretch + 1)

    def _divides_columns(self, width: int) -> bool:
        return isinstance(self.columns, int) and self.columns % width == 0

    def write(self) -> None:
        kernel, cut = self.kernel, self.cut
        batch_sizes = [kernel.outer[axis] for axis in cut.batch_axes]

        def grid(site: Site) -> list[Int]:
            tall = blocks(site.size(cut.rows), cut.block_rows)
            wide = blocks(site.size(self.columns), cut.block_columns)
            return [*map(site.size, batch_sizes), tall, wide]

        # Loading the right side takes about as long as three more rows.
        work = product([*batch_sizes, cut.rows + 3, self.columns, *kernel.depth])
        with self.frame.body(grid, work, per_cycle=2 * self.lanes) as top:
            f = self.f = top.f
            top.hoist(kernel.exprs)
            self.scratch = f.stack(self.element, cut.block_rows * cut.block_columns)
            self.starts = f.stack("ptr", cut.block_rows + 1)
            with self.frame.units(top) as (*batch, row_block, column_block):
                site = top.at(dict(zip(cut.batch_axes, batch, strict=True)))
                is_one_block = is_below(cut.rows, cut.block_rows + 1)
                first = 0 if is_one_block else row_block * cut.block_rows
                count = f.smaller(site.size(cut.rows) - first, cut.block_rows)
                is_one_block = is_below(self.columns, cut.block_columns + 1)
                column = 0 if is_one_block else column_block * cut.block_columns
                self._find_rows(site, first, count)
                with f.loop(0, cut.block_columns, cut.tile_columns) as skip:
                    sources = self._sources(site, column + skip)
                    self._multiply(site, count, sources, self.scratch.at(skip, self.element))
                self._epilogue(site, first, count, column)

    def _row_position(self, site: Site, row: Int) -> dict[int, Int]:
        position, axes = {}, self.cut.row_axes
        for axis in axes[:0:-1]:
            size = site.size(self.kernel.outer[axis])
            position[axis], row = row % size, row // size
        return position | dict.fromkeys(axes[:1], row)

    def _find_rows(self, site: Site, first: Int, count: Int) -> None:
        """Note where each row of the left side starts. A tile may overhang by one row."""
        f, left = self.f, self.kernel.left
        base = site.size(left.offset) + _offset(site, left.outer, site.position)
        with f.loop(0, count + 1) as row:
            position = self._row_position(site, first + f.smaller(row, count - 1))
            start = base + _offset(site, left.outer, position)
            self.starts.store(site.operand(left.buffer).at(start, self.element), row)

    def _sources(self, site: Site, column: Int) -> _Sources:
        """A tile that overhangs the columns by whole panels repeats the last one."""
        f, kernel, right = self.f, self.kernel, self.kernel.right
        base = site.size(right.offset) + _offset(site, right.outer, site.position)
        columns, sources = site.size(self.columns), []
        is_readable = kernel.is_padded or self._divides_columns(kernel.panel)
        for number in range(self.cut.tile_columns // kernel.panel):
            panel = f.smaller(column // kernel.panel + number, blocks(columns, kernel.panel) - 1)
            start = base + panel * site.size(right.outer[-1])
            for skip in range(0, kernel.panel, self.lanes):
                left_over = f.smaller(columns - panel * kernel.panel - skip, self.lanes)
                mask = None if is_readable else first_lanes(f, left_over, self.lanes)
                sources.append((site.operand(right.buffer).at(start + skip, self.element), mask))
        return sources

    def _multiply(self, site: Site, count: Int, sources: _Sources, sums: Value) -> None:
        f, cut = self.f, self.cut
        if not self.is_one_stretch:
            with f.loop(0, f.smaller(count + 1, cut.block_rows)) as row:
                sums.store(f.constant(self.element, 0, cut.tile_columns), row * cut.block_columns)
        with self._stretches(site) as ranges:
            for row, height in self._row_tiles(count):
                corner = sums.at(row * cut.block_columns, self.element)
                self._tile(site, row, height, sources, ranges, corner)

    @contextmanager
    def _stretches(self, site: Site) -> Iterator[_Ranges]:
        """Loop over stretches of the depth, giving each one's ranges."""
        f, depth = self.f, self.kernel.depth
        ranges = []
        with ExitStack() as loops:
            for axis, size in enumerate(depth):
                length = site.size(size)
                step = max(self.cut.stretch // estimate(product(depth[axis + 1 :])), 1)
                if isinstance(length, int):
                    step = blocks(length, blocks(length, step))
                start = loops.enter_context(f.loop(0, length, step))
                ranges.append((start, f.smaller(start + step, length)))
            yield ranges

    def _row_tiles(self, count: Int) -> Iterator[tuple[Int, int]]:
        """The first row and the height of each tile."""
        f, rows = self.f, self.cut.rows
        end = (count if isinstance(rows, int) else count + 1) // TILE_ROWS * TILE_ROWS
        if not is_below(rows, TILE_ROWS):
            with f.loop(0, end, TILE_ROWS) as row:
                yield row, TILE_ROWS
        if not isinstance(rows, int):
            with f.loop(end, count, 2) as row:
                yield row, 2
        elif rows % TILE_ROWS:
            with f.when(end < count):
                yield end, rows % TILE_ROWS

    def _tile(
        self, site: Site, row: Int, height: int, sources: _Sources, ranges: _Ranges, corner: Value
    ) -> None:
        f, element, lanes, kernel = self.f, self.element, self.lanes, self.kernel
        rows = [self.starts.load("ptr", row + number) for number in range(height)]
        sums = [[f.cell(f.constant(element, 0, lanes)) for _ in sources] for _ in rows]
        with ExitStack() as loops:
            position = dict(enumerate(loops.enter_context(f.loop(*bounds)) for bounds in ranges))
            across = _offset(site, kernel.left.depth, position)
            down = _offset(site, kernel.right.depth, position)
            vectors = [load_lanes(at.at(down, element), element, lanes, m) for at, m in sources]
            for start, cells in zip(rows, sums, strict=True):
                factor = start.load(element, across).splat(lanes)
                for cell, vector in zip(cells, vectors, strict=True):
                    cell.value = f.intrinsic("fmuladd", factor, vector, cell.value)
        for number, cells in enumerate(sums):
            for place, cell in enumerate(cells):
                target = corner.at(number * self.cut.block_columns + place * lanes, element)
                before = None if self.is_one_stretch else target.load(element, 0, lanes)
                target.store(cell.value + before if before else cell.value)

    def _epilogue(self, site: Site, first: Int, count: Int, column: Int) -> None:
        f, kernel, width, lanes = self.f, self.kernel, self.cut.block_columns, 2 * self.lanes
        axis, is_even = len(kernel.outer) - 1, self._divides_columns(lanes)
        left_over = f.smaller(site.size(self.columns) - column, width)
        stop = width if self._divides_columns(width) else left_over
        with f.loop(0, count) as row:
            line = site.at(self._row_position(site, first + row))
            line.hoist(kernel.exprs)
            for vector in line.vectors(axis, 0, stop, lanes, is_even):
                skip = vector.position[axis]
                vector.position[axis] = column + skip
                total = self.scratch.load(self.element, row * width + skip, lanes)
                vector.known[ex.make("accumulated", self.dtype)] = total
                vector.store(kernel.stores)


def render_product(kernel: Product, frame: KernelFrame) -> None:
    """Write the kernel into the frame."""
    _Tiles(kernel, frame).write()
