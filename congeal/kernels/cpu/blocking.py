"""How a `Product` is cut up for the registers, the caches and the threads."""

from __future__ import annotations

from typing import Any

from congeal.kernels.cpu.builder import Int, blocks
from congeal.kernels.cpu.machine import Machine
from congeal.kernels.cpu.site import Site
from congeal.kernels.layouts import estimate, is_below
from congeal.kernels.loops import Product
from congeal.runtime.sizes import Size, product, substitute

TILE_ROWS = 6  # unless the panel is too wide to leave registers for them
_SHORT_TILE = 4
SIDE = 8  # of the squares in which a right side is transposed; a stretch holds whole ones
_MAX_BLOCK_ROWS, _MAX_BLOCK_COLUMNS = 192, 256
_SCRATCH_BYTES = 96 << 10
_FEWEST_UNITS = 4  # the rows are cut finer to make this many
_ENOUGH_UNITS = 8  # blocks grow wider only while this many are left for the threads
_MIN_STRETCH, _LONG_STRETCH = 128, 512
_LONE_ROW_BYTES = 256  # at each position; wider, it splits into streams that the caches serve worse
_PAGE_BYTES = 4096
_FEW_COLUMNS = 128  # what a dynamic number of columns is taken for


def _least(size: Size) -> int:
    return size if isinstance(size, int) else max(substitute(size, lambda _: 1), 1)


class Blocking:
    """A unit of work is a block of rows and columns, which is computed in register tiles.

    Attributes:
        row_axes: the outer axes along which the right side does not vary; they count as one.
        heights: of the tiles that cover a block's rows.
        tile_columns: a whole number of panels.
        stretch: how much of the depth is summed at a time, for all the tiles of the block.
        block_rows: the most rows that a block has.
    """

    def __init__(self, kernel: Product, machine: Machine) -> None:
        dtype, others = kernel.left.buffer.dtype, range(len(kernel.outer) - 1)
        self.lanes = machine.lanes(dtype)
        is_wide = kernel.panel > machine.registers // 8 * self.lanes
        self.tile_rows = _SHORT_TILE if is_wide else TILE_ROWS
        self.row_axes = [a for a in others if kernel.right.outer[a] == 0 and kernel.outer[a] != 1]
        self.batch_axes = [axis for axis in others if axis not in self.row_axes]
        self.rows = product(kernel.outer[axis] for axis in self.row_axes)
        self.heights = self._heights()
        fitting = machine.level1_bytes // 2 // (kernel.panel * dtype.itemsize)
        self.stretch = max(fitting // SIDE * SIDE, _MIN_STRETCH)
        if is_below(self.rows, self.tile_rows) and kernel.across is None:  # no other tile reuses it
            self.stretch = max(self.stretch, _LONG_STRETCH)
        self._batches = _least(product(kernel.outer[axis] for axis in self.batch_axes))

        # Few rows take more columns, so that enough sums are in flight to hide their latency.
        in_flight = 8 * self.lanes
        if len(kernel.depth) == 1:
            in_flight = min(in_flight, _LONE_ROW_BYTES // dtype.itemsize)
        is_few = is_below(2 * self.rows, self.tile_rows + 1)
        panels = in_flight // kernel.panel if self.rows == 1 else 1 + is_few
        panels = min(panels, blocks(estimate(kernel.outer[-1]), kernel.panel))
        self.tile_columns = kernel.panel * (max(panels, 1) if kernel.across is None else 1)

        tall = blocks(_least(self.rows), _MAX_BLOCK_ROWS)
        if tall > 1 and kernel.across is None and self._rows_collide(kernel):
            tall *= 2
        self.block_rows = _MAX_BLOCK_ROWS
        if isinstance(self.rows, int):
            self.block_rows = self._whole_tiles(blocks(self.rows, tall))
        widest = min(_SCRATCH_BYTES // (self.block_rows * dtype.itemsize), _MAX_BLOCK_COLUMNS)
        self.block_columns = self._width(kernel.outer[-1], widest, self._batches * tall)
        wide = blocks(estimate(kernel.outer[-1]), self.block_columns)
        self._fewest_tall = blocks(_FEWEST_UNITS, self._batches * wide)

    def _heights(self) -> list[int]:
        rows, tallest = self.rows, self.tile_rows
        if isinstance(rows, int) and rows < tallest:
            return [rows]
        is_covered = isinstance(rows, int) and rows % tallest in (0, tallest - 1)
        return [tallest] if is_covered or tallest == _SHORT_TILE else [tallest, _SHORT_TILE]

    def _rows_collide(self, kernel: Product) -> bool:
        """Rows that lie whole pages apart compete for a few sets of the cache, so fewer fit."""
        pitch = kernel.left.outer[self.row_axes[-1]] * kernel.left.buffer.dtype.itemsize
        return isinstance(pitch, int) and pitch % _PAGE_BYTES == 0

    def _width(self, columns: Size, widest: int, others: int) -> int:
        """A wide block reads its left side less often, and its epilogue runs along memory."""
        tiles = blocks(columns if isinstance(columns, int) else _FEW_COLUMNS, self.tile_columns)
        for count in range(min(widest // self.tile_columns, tiles), 1, -1):
            units = others * blocks(tiles, count)
            is_balanced = tiles % count == 0 and units % 2 == 0
            if units >= _ENOUGH_UNITS * (1 if is_balanced else 4):
                return count * self.tile_columns
        return self.tile_columns

    def height(self, site: Site) -> Int:
        """The rows of each block but the last, which has about as many."""
        f, rows = site.f, site.f.larger(site.size(self.rows), 1)
        return self._whole_tiles(
            blocks(rows, f.larger(blocks(rows, self.block_rows), self._fewest_tall))
        )

    def _whole_tiles(self, rows: Int) -> Any:
        return blocks(rows, self.tile_rows) * self.tile_rows
