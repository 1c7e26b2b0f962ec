"""The right side of a `Product`: where a tile finds it, and how it gets into the cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.kernels.cpu import formats
from congeal.kernels.cpu.blocking import SIDE, Blocking
from congeal.kernels.cpu.builder import Int, Value, blocks
from congeal.kernels.cpu.lanes import first_lanes, load_lanes
from congeal.kernels.cpu.prefetching import LINE_BYTES
from congeal.kernels.cpu.site import Site
from congeal.kernels.cpu.transposing import transposed
from congeal.kernels.loops import Product
from congeal.runtime.sizes import Sizes

Ranges = Sequence[tuple[Int, Int]]  # of each depth axis, within one stretch


def offset_at(site: Site, strides: Sizes, position: dict[int, Int]) -> Any:
    """The sum of each position times its stride."""
    return sum(site.size(strides[axis]) * at for axis, at in position.items() if strides[axis] != 0)


class Panels:
    """One stretch of one tile's columns at a time; `select` says which."""

    def __init__(self, kernel: Product, cut: Blocking, site: Site) -> None:
        self.kernel, self.cut, self.site, self.f = kernel, cut, site, site.f
        right, self.lanes = kernel.right, cut.lanes
        self.element = formats.register_type(right.buffer.dtype)
        self.columns = site.size(kernel.outer[-1])
        self.is_whole = isinstance(self.columns, int) and self.columns % kernel.panel == 0
        base = site.size(right.offset) + offset_at(site, right.outer, site.position)
        self.base = site.operand(right.buffer).at(base, self.element)
        self.steps = right.depth if kernel.across is None else (kernel.panel,)
        self.sources: list[tuple[Value, Value | None]] = []  # each vector's address and mask

    def _start(self, panel: Int, depth: Int = 0) -> Value:
        right, size = self.kernel.right, self.site.size
        return self.base.at(
            panel * size(right.outer[-1]) + depth * size(right.depth[0]), self.element
        )

    def _mask(self, column: Int) -> Value | None:
        if self.kernel.is_padded or self.is_whole:
            return None
        return first_lanes(self.f, self.f.smaller(self.columns - column, self.lanes), self.lanes)

    def select(self, column: Int, ranges: Ranges) -> None:
        """A tile that overhangs the columns by whole panels repeats the last one."""
        f, width, skips = self.f, self.kernel.panel, range(0, self.kernel.panel, self.lanes)
        if self.kernel.across is not None:
            ((start, stop),) = ranges
            strip = f.stack(self.element, self.cut.stretch * width)
            copy = self._copy if self.kernel.across == 1 else self._copy_transposed
            copy(self._start(column // width, start), column, stop - start, strip)
            self.sources = [(strip.at(skip - start * width, self.element), None) for skip in skips]
            return
        self.sources = []
        for number in range(self.cut.tile_columns // width):
            panel = f.smaller(column // width + number, blocks(self.columns, width) - 1)
            for skip in skips:
                address = self._start(panel).at(skip, self.element)
                self.sources.append((address, self._mask(panel * width + skip)))

    def vectors(self, position: dict[int, Int]) -> list[Value]:
        """The tile's columns at one position of the depth."""
        down, element = offset_at(self.site, self.steps, position), self.element
        return [load_lanes(at.at(down, element), element, self.lanes, m) for at, m in self.sources]

    def _copy(self, source: Value, column: Int, count: Int, strip: Value) -> None:
        width, element = self.kernel.panel, self.element
        masks = {skip: self._mask(column + skip) for skip in range(0, width, self.lanes)}
        with self.f.loop(0, count) as depth:
            line = source.at(depth * self.site.size(self.kernel.right.depth[0]), element)
            for skip, mask in masks.items():
                vector = load_lanes(line.at(skip, element), element, self.lanes, mask)
                strip.store(vector, depth * width + skip)

    def _copy_transposed(self, source: Value, column: Int, count: Int, strip: Value) -> None:
        """In squares. Past the last column, that one repeats."""
        f, width, element, side = self.f, self.kernel.panel, self.element, min(self.lanes, SIDE)
        across, (length,) = self.site.size(self.kernel.across or 0), self.kernel.depth
        with f.loop(0, width, side) as skip:
            places = [skip + lane for lane in range(side)]
            if not self.is_whole:
                places = [f.smaller(place, self.columns - column - 1) for place in places]
            lines = [source.at(place * across, element) for place in places]
            with f.loop(0, count, side) as depth:
                is_even = isinstance(length, int) and length % side == 0
                mask = None if is_even else first_lanes(f, count - depth, side)
                rows = [load_lanes(at.at(depth, element), element, side, mask) for at in lines]
                for number, row in enumerate(transposed(rows)):
                    strip.store(row, (depth + number) * width + skip)

    def upcoming(self, column: Int, depth: Int) -> Value:
        """Where the stretch starts that should be prefetched. It may lie past the end."""
        start = self._start(column // self.kernel.panel, depth)
        # Rows that do not start on a line end in one that the panel before has not touched.
        return start.at(LINE_BYTES - 1, "i8") if self.kernel.across is not None else start

    def steps_to_fetch(self) -> tuple[Int, Int]:
        """The `near_step` and the `far_step` of `register_tiles.Operands`."""
        kernel, size = self.kernel, self.site.size
        if kernel.across is None or kernel.across == 1:
            return size(kernel.right.depth[0]), size(kernel.right.depth[0])
        return size(kernel.across), 1
