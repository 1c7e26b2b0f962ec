"""How a `Product` is cut up for the registers, the caches and the threads."""

from __future__ import annotations

from congeal.kernels.cpu.frame import blocks
from congeal.kernels.cpu.machine import Machine
from congeal.kernels.layouts import estimate, is_below
from congeal.kernels.loops import Product
from congeal.runtime.sizes import product

TILE_ROWS = 6
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 72, 192
_MAX_BLOCK_COLUMNS = 256
_SCRATCH_BYTES = 64 << 10
_ENOUGH_UNITS = 16  # blocks grow wider only while this many are left for the threads


class Blocking:
    """A unit of work is a block of rows and columns, which is computed in register tiles.

    Attributes:
        row_axes: the outer axes along which the right side does not vary; they count as one.
        tile_columns: a whole number of panels.
        stretch: how much of the depth is summed at a time, for all the tiles of one column.
    """

    def __init__(self, kernel: Product, machine: Machine) -> None:
        dtype, others = kernel.left.buffer.dtype, range(len(kernel.outer) - 1)
        self.lanes = machine.lanes(dtype)
        self.row_axes = [a for a in others if kernel.right.outer[a] == 0 and kernel.outer[a] != 1]
        self.batch_axes = [axis for axis in others if axis not in self.row_axes]
        self.rows = product(kernel.outer[axis] for axis in self.row_axes)
        self.stretch = max(machine.level1_bytes // 2 // (kernel.panel * dtype.itemsize), 128)
        rows, columns = estimate(self.rows), estimate(kernel.outer[-1])
        batches = estimate(product(kernel.outer[axis] for axis in self.batch_axes))

        # Few rows take more columns, so that enough sums are in flight to hide their latency.
        panels = 8 * self.lanes // kernel.panel if rows == 1 else 2 if is_below(self.rows, 4) else 1
        self.tile_columns = kernel.panel * max(1, min(panels, blocks(columns, kernel.panel)))

        # Each side's part should fit half of the second-level cache.
        fitting = machine.level2_bytes // 2 // (estimate(product(kernel.depth)) * dtype.itemsize)
        tallest = min(max(fitting, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)

        def height(width: int) -> int:
            most = min(tallest, _SCRATCH_BYTES // (width * dtype.itemsize))
            if isinstance(self.rows, int):  # blocks of one height, and at least a few of them
                count = max(blocks(rows, most), blocks(4, batches * blocks(columns, width)))
                most = blocks(rows, count)
            return int(blocks(most, TILE_ROWS)) * TILE_ROWS

        # Wide blocks let the epilogue run along memory, which matters when the depth is small.
        width = self.tile_columns
        while isinstance(self.rows, int) and 2 * width <= min(fitting, _MAX_BLOCK_COLUMNS):
            units = batches * blocks(rows, height(2 * width)) * blocks(columns, 2 * width)
            if kernel.outer[-1] != columns or columns % (2 * width) or units < _ENOUGH_UNITS:
                break
            width *= 2
        self.block_rows, self.block_columns = height(width), width
