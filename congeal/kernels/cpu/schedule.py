"""How a `Loops` kernel meets the vector unit: along which axis, and how many lanes at a time."""

from __future__ import annotations

from collections.abc import Container, Sequence

from congeal.kernels import expressions as ex
from congeal.kernels.cpu.arithmetic import instruction_count
from congeal.kernels.cpu.builder import blocks
from congeal.kernels.cpu.lanes import MOST_WINDOWS
from congeal.kernels.cpu.machine import Machine
from congeal.kernels.cpu.patches import Patch, patches_for
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import estimate, is_below, is_broadcast_step
from congeal.kernels.loops import Loops
from congeal.runtime.dtypes import float32
from congeal.runtime.sizes import Size, Sizes, product

_LIGHT = 24  # instructions, which take less time than a gather and a scatter do
_LONG = 160  # instructions in a loop body, beyond which four vectors at once compile too slowly


def cost_of(exprs: Sequence[Expr], known: Container[Expr] = ()) -> int:
    """Roughly how many instructions one vector of these takes."""
    return sum(
        3 if expr.op == "load" else instruction_count(expr.op)
        for expr in ex.walk(exprs, known)
        if expr.axes and expr.args
    )


def _is_scattered(stride: Size) -> bool:
    return stride not in (0, 1) and not is_broadcast_step(stride)


class Schedule:
    """The choices for one kernel.

    Attributes:
        axis: the axis whose positions are the lanes, or None for scalar code and for patches.
        cross: an outer axis along which the loads in `crossing` are adjacent instead. They are
            read in square tiles, which are transposed in registers.
    """

    def __init__(self, kernel: Loops, machine: Machine) -> None:
        self._kernel, self._machine = kernel, machine
        self._loads = [part for part in kernel.parts if part.op == "load" and part.axes]
        self.cost = cost_of(kernel.exprs) + 3 * len(kernel.stores)
        split, shape = len(kernel.outer), kernel.shape
        free = [a for a in range(len(shape)) if not split <= a < split + kernel.ordered]
        self.axis = min((a for a in free if shape[a] != 1), key=self._price, default=None)
        self.patch = None if self.axis is None else self._cheaper_patch(self.axis)
        if self.patch or (self.axis is not None and self._is_quicker_in_scalars(self.axis)):
            self.axis = None
        self.is_inner = self.axis is not None and self.axis >= split
        self.cross, self.crossing = self._crossing(self.axis)
        self.lanes = 1 if self.axis is None else self._lanes(self.axis)

    def _strides(self, at: Expr) -> Sizes:
        return ex.strides_of(at, len(self._kernel.shape))

    def _gathered(self, axis: int) -> list[Expr]:
        return [
            load
            for load in self._loads
            if _is_scattered(self._strides(load.args[0])[axis]) or load.args[1].axes >> axis & 1
        ]

    def _scatters(self, axis: int) -> float:
        """How many stores go lane by lane. One in short steps, under masks, counts for less."""
        steps = [self._strides(store.at)[axis] for store in self._kernel.stores]
        is_masked = self._kernel.ordered and self._machine.has_avx512
        near = range(2, MOST_WINDOWS + 1) if is_masked else ()
        moved = sum(store.shift.axes >> axis & 1 for store in self._kernel.stores)
        return max(moved, sum(0.25 if step in near else _is_scattered(step) for step in steps))

    def _is_quicker_in_scalars(self, axis: int) -> bool:
        """A scan or a scatter along the last axis would gather its rows and scatter them again."""
        is_across_rows = self._kernel.ordered > 0 and axis < len(self._kernel.outer)
        return is_across_rows and self._scatters(axis) >= 1 and self.cost <= _LIGHT

    def _price(self, axis: int) -> tuple[float, int]:
        """Instructions for each element; of equal axes the last wins."""
        kernel, width = self._kernel, self._machine.lanes(float32)
        scattered = self._scatters(axis)
        length = max(estimate(kernel.shape[axis]), 1)
        each = self.cost + 2 * width * (len(self._gathered(axis)) + 2 * scattered)
        ending = 8 / max(estimate(product(kernel.inner)), 1) if axis >= len(kernel.outer) else 0
        return each * blocks(length, width) / length + ending, -axis

    def _cheaper_patch(self, axis: int) -> Patch | None:
        patches = patches_for(self._kernel, self._register_lanes(), self.cost)
        prices = {patch: patch.price(self._kernel, self.cost) for patch in patches}
        best = min(prices, key=prices.__getitem__, default=None)
        return best if best and prices[best] < self._price(axis)[0] else None

    def _crossing(self, axis: int | None) -> tuple[int | None, list[Expr]]:
        kernel = self._kernel
        if axis is None or kernel.inner or is_below(kernel.outer[axis], 8):
            return None, []
        plain = [x for x in self._gathered(axis) if x.args[1:] == (ex.NO_SHIFT, ex.TRUE)]
        for cross, length in enumerate(kernel.outer):
            loads = [load for load in plain if self._strides(load.args[0])[cross] == 1]
            if loads and not is_below(length, 8):
                return cross, loads
        return None, []

    def _register_lanes(self, is_inner: bool = False) -> int:
        stored = [s.buffer.dtype for s in self._kernel.stores if not (is_inner and s.per_row)]
        widest = max([4, *(dtype.itemsize for dtype in stored + [x.dtype for x in self._loads])])
        return self._machine.vector_bytes // widest

    def _lanes(self, axis: int) -> int:
        """Several registers at once, to hide the latency of sums and polynomials."""
        kernel = self._kernel
        lanes, length = self._register_lanes(self.is_inner), kernel.shape[axis]
        most = 1 if self._gathered(axis) else 4 if self.cost <= _LONG else 2
        if not isinstance(length, int):  # a row may well be short
            return lanes * min(most, 4 if len(kernel.shape) == 1 else 2)
        fewest = 2 if kernel.inner and not self.is_inner else 8  # there, each vector is a pass
        wider = (n * lanes for n in (4, 2) if n <= most)
        return next((n for n in wider if length % n == 0 or length > fewest * n), lanes)
