"""Renders `Product`: matrix products and convolutions, in register tiles.

A unit of work is a block of rows by a few panels of columns. It sums into a scratch block on the
stack, one stretch of the depth at a time, so that the stretch of the panel stays in the first-level
cache while every tile of rows uses it. The epilogue then reads the scratch block.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cpu import formats
from congeal.kernels.cpu.builder import Int, Value
from congeal.kernels.cpu.frame import KernelFrame, blocks
from congeal.kernels.cpu.site import Site, first_lanes, load_lanes
from congeal.kernels.layouts import estimate
from congeal.kernels.loops import Product
from congeal.runtime.sizes import Sizes, product

_TILE_ROWS = 6
_MAX_BLOCK_ROWS = 192


class _Tiles:
    def __init__(self, kernel: Product, frame: KernelFrame) -> None:
        self.kernel, self.frame, machine = kernel, frame, frame.machine
        self.dtype = kernel.left.buffer.dtype
        self.element, self.lanes = formats.register_type(self.dtype), machine.lanes(self.dtype)
        *others, self.column_axis = range(len(kernel.outer))
        self.row_axes = [a for a in others if kernel.right.outer[a] == 0 and kernel.outer[a] != 1]
        self.batch_axes = [axis for axis in others if axis not in self.row_axes]
        self.rows = product(kernel.outer[axis] for axis in self.row_axes)
        self.columns = kernel.outer[-1]
        self.panels = self._panels_per_tile()
        self.width = self.panels * kernel.panel
        self.block_rows = self._block_rows()
        self.stretch = machine.level1_bytes // 2 // (kernel.panel * self.dtype.itemsize)
        self.stretch = max(self.stretch, 128)

    def _panels_per_tile(self) -> int:
        """Few rows take more columns, so that enough sums are in flight to hide their latency."""
        if not isinstance(self.rows, int) or self.rows > 3:
            return 1
        wanted = 8 * self.lanes // self.kernel.panel if self.rows == 1 else 2
        return max(1, min(wanted, blocks(estimate(self.columns), self.kernel.panel)))

    def _block_rows(self) -> int:
        """As many rows as stay in the second-level cache, in blocks of equal height."""
        row_bytes = estimate(product(self.kernel.depth)) * self.dtype.itemsize
        most = min(max(self.frame.machine.level2_bytes // 2 // row_bytes, 72), _MAX_BLOCK_ROWS)
        if isinstance(self.rows, int):
            others = [self.kernel.outer[axis] for axis in self.batch_axes]
            units = estimate(product(others)) * blocks(estimate(self.columns), self.width)
            most = blocks(self.rows, max(blocks(self.rows, most), blocks(4, units)))
        return blocks(most, _TILE_ROWS) * _TILE_ROWS

    def write(self) -> None:
        kernel = self.kernel

        def grid(site: Site) -> list[Int]:
            batch = [site.size(kernel.outer[axis]) for axis in self.batch_axes]
            tall, wide = site.size(self.rows), site.size(self.columns)
            return [*batch, blocks(tall, self.block_rows), blocks(wide, self.width)]

        # Cycles: loading the right side counts as much as three more rows.
        others = product(kernel.outer[axis] for axis in self.batch_axes) * self.columns
        work = others * (self.rows + 3) * product(kernel.depth)
        with self.frame.body(grid, work, per_cycle=2 * self.lanes) as top:
            f = self.f = top.f
            top.hoist(kernel.exprs)
            self.scratch = f.stack(self.element, self.block_rows * self.width)
            self.starts = f.stack("ptr", self.block_rows + _TILE_ROWS)
            with self.frame.units(top) as (*batch, row_block, column_block):
                site = top.at(dict(zip(self.batch_axes, batch, strict=True)))
                first, rows = row_block * self.block_rows, site.size(self.rows)
                if isinstance(rows, int) and rows <= self.block_rows:
                    first = 0
                count = f.smaller(rows - first, self.block_rows)
                self._multiply(site, first, count, column_block * self.panels)
                self._epilogue(site, first, count, column_block * self.width)

    def _row_position(self, site: Site, row: Int) -> dict[int, Int]:
        position = {}
        for axis in self.row_axes[:0:-1]:
            size = site.size(self.kernel.outer[axis])
            position[axis], row = row % size, row // size
        return position | dict.fromkeys(self.row_axes[:1], row)

    def _offset(self, site: Site, strides: Sizes, position: dict[int, Int]) -> Any:
        return sum(site.size(strides[a]) * at for a, at in position.items() if strides[a] != 0)

    def _multiply(self, site: Site, first: Int, count: Int, first_panel: Int) -> None:
        f, kernel, left, right = self.f, self.kernel, self.kernel.left, self.kernel.right
        base = site.size(left.offset) + self._offset(site, left.outer, site.position)
        with f.loop(0, count + 1) as row:  # a tile may overhang by one row, which repeats the last
            position = self._row_position(site, first + f.smaller(row, count - 1))
            start = base + self._offset(site, left.outer, position)
            self.starts.store(site.operand(left.buffer).at(start, self.element), row)
        base = site.size(right.offset) + self._offset(site, right.outer, site.position)
        columns = site.size(self.columns)
        self.sources: list[tuple[Value, Value | None]] = []
        for number in range(self.panels):
            panel = f.smaller(first_panel + number, blocks(columns, kernel.panel) - 1)
            start = base + panel * site.size(right.outer[-1])
            for skip in range(0, kernel.panel, self.lanes):
                is_safe = kernel.is_padded or (
                    isinstance(columns, int) and columns % kernel.panel == 0
                )
                left_over = f.smaller(columns - panel * kernel.panel - skip, self.lanes)
                mask = None if is_safe else first_lanes(f, left_over, self.lanes)
                self.sources.append(
                    (site.operand(right.buffer).at(start + skip, self.element), mask)
                )
        depth = kernel.depth
        is_single = isinstance(product(depth), int) and estimate(product(depth)) <= self.stretch
        if not is_single:
            with f.loop(0, count + 1) as row, f.when(row < self.block_rows):
                self.scratch.store(f.constant(self.element, 0, self.width), row * self.width)
        with self._stretches(site) as ranges:
            for row, height in self._row_tiles(count):
                self._tile(site, row, height, ranges, is_single)

    @contextmanager
    def _stretches(self, site: Site) -> Iterator[list[tuple[Int, Int]]]:
        """Loop over stretches of the depth, giving the range of each depth axis within one."""
        f, depth = self.f, self.kernel.depth
        ranges: list[tuple[Int, Int]] = []
        with ExitStack() as loops:
            for axis, size in enumerate(depth):
                length = site.size(size)
                step = max(self.stretch // estimate(product(depth[axis + 1 :])), 1)
                if isinstance(length, int):
                    step = blocks(length, blocks(length, step))
                start = loops.enter_context(f.loop(0, length, step))
                ranges.append((start, f.smaller(start + step, length)))
            yield ranges

    def _row_tiles(self, count: Int) -> Iterator[tuple[Int, int]]:
        """The first row and the height of each tile."""
        f = self.f
        if isinstance(self.rows, int):
            spare = self.rows % _TILE_ROWS
            end = count - count % _TILE_ROWS
            if self.rows >= _TILE_ROWS:
                with f.loop(0, end, _TILE_ROWS) as row:
                    yield row, _TILE_ROWS
            if spare:
                with f.when(end < count):
                    yield end, spare
        else:
            end = (count + 1) // _TILE_ROWS * _TILE_ROWS
            with f.loop(0, end, _TILE_ROWS) as row:
                yield row, _TILE_ROWS
            with f.loop(end, count, 2) as row:
                yield row, 2

    def _tile(
        self, site: Site, row: Int, height: int, ranges: Sequence[tuple[Int, Int]], is_single: bool
    ) -> None:
        f, element, lanes, kernel = self.f, self.element, self.lanes, self.kernel
        rows = [self.starts.load("ptr", row + number) for number in range(height)]
        sums = [[f.cell(f.constant(element, 0, lanes)) for _ in self.sources] for _ in rows]
        with ExitStack() as loops:
            position = dict(enumerate(loops.enter_context(f.loop(*bounds)) for bounds in ranges))
            across = self._offset(site, kernel.left.depth, position)
            down = self._offset(site, kernel.right.depth, position)
            vectors = [
                load_lanes(at.at(down, element), element, lanes, m) for at, m in self.sources
            ]
            for start, cells in zip(rows, sums, strict=True):
                factor = start.load(element, across).splat(lanes)
                for cell, vector in zip(cells, vectors, strict=True):
                    cell.value = f.intrinsic("fmuladd", factor, vector, cell.value)
        corner = self.scratch.at(row * self.width, element)
        for offset, cell in enumerate(cell for cells in sums for cell in cells):
            target = corner.at(offset * lanes, element)
            target.store(cell.value if is_single else cell.value + target.load(element, 0, lanes))

    def _epilogue(self, site: Site, first: Int, count: Int, column: Int) -> None:
        f, kernel, columns = self.f, self.kernel, site.size(self.columns)
        if isinstance(columns, int) and columns <= self.width:
            column = 0
        lanes = math.gcd(2 * self.lanes, self.width)
        is_even = isinstance(columns, int) and columns % lanes == 0
        is_whole = isinstance(columns, int) and columns % self.width == 0
        width = self.width if is_whole else f.smaller(columns - column, self.width)
        with f.loop(0, count) as row:
            line = site.at(self._row_position(site, first + row))
            line.hoist(kernel.exprs)
            for vector in line.vectors(self.column_axis, 0, width, lanes, is_even):
                skip = vector.position[self.column_axis]
                vector.position[self.column_axis] = column + skip
                total = self.scratch.load(self.element, row * self.width + skip, lanes)
                vector.known[ex.make("accumulated", self.dtype)] = total
                vector.store(kernel.stores)


def render_product(kernel: Product, frame: KernelFrame) -> None:
    """Write the kernel into the frame."""
    _Tiles(kernel, frame).write()
