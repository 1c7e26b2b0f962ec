"""Renders `Loops`: elementwise maps, reductions, scans and scatters.

One axis becomes vectors. If it is an inner one, a row's lanes are combined at its end; if it is an
outer one, each lane is a row of its own. A row takes one pass for each level of reductions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.cpu import formats
from congeal.kernels.cpu.approximations import APPROXIMATIONS
from congeal.kernels.cpu.arithmetic import compute
from congeal.kernels.cpu.builder import Function, Int, Value
from congeal.kernels.cpu.frame import KernelFrame, blocks
from congeal.kernels.cpu.site import Site
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import BroadcastStep, estimate, is_below
from congeal.kernels.loops import Loops, Store
from congeal.runtime.dtypes import FLOATS, DType, bool_, float32
from congeal.runtime.sizes import Size, product

_UNIT = 2048  # elements of a map in one unit of work
_SUM_STEPS = 64  # a float sum moves to a float64 total after this many, which keeps it accurate
_MAX_KEPT = 4096  # the longest row whose values are kept on the stack from pass to pass
_COSTS = dict.fromkeys(APPROXIMATIONS, 16) | {"divide": 6, "sqrt": 8, "load": 3}
_COSTS |= dict.fromkeys(("constant", "variable", "index"), 0)


def cost_of(exprs: Sequence[Expr]) -> int:
    """Roughly how many instructions one vector of these takes."""
    return sum(_COSTS.get(expr.op, 1) for expr in ex.walk(exprs) if expr.axes)


def _identity(f: Function, how: str, dtype: DType) -> Value:
    number: Any = int(how in ("multiply", "minimum"))
    if how in ("maximum", "minimum") and dtype != bool_:
        limits = (
            (-np.inf, np.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        number = limits[number]
    return f.constant(formats.register_type(dtype), number)


class _Accumulator:
    """The running value of a reduction or a scan."""

    def __init__(self, f: Function, expr: Expr, lanes: int, is_long: bool) -> None:
        self.expr, self.how = expr, expr.attr[0]
        self.identity = _identity(f, self.how, expr.dtype)
        self.running = f.cell(self.identity.splat(lanes))
        self.is_float_sum = expr.op == "reduce" and self.how == "add" and expr.dtype in FLOATS
        self.total = (
            f.cell(f.constant("double", 0, lanes)) if self.is_float_sum and is_long else None
        )

    def add(self, site: Site) -> Value:
        (element,), before = self.expr.args, self.running.value
        if self.is_float_sum and element.op == "multiply":
            after = site.f.intrinsic("fmuladd", *map(site.value, element.args), before)
        else:
            after = compute(self.how, self.expr.dtype, before, site.value(element))
        self.running.value = after = site.mask.select(after, before) if site.mask else after
        return after

    def flush(self) -> None:
        if self.total:
            self.total.value += self.running.value.convert("fpext", "double")
            self.running.value = 0

    def result(self, across_lanes: bool) -> Value:
        value = (self.total or self.running).value
        while across_lanes and value.lanes > 1:
            half = value.lanes // 2
            low, high = value.shuffle(range(half)), value.shuffle(range(half, 2 * half))
            value = compute(self.how, self.expr.dtype, low, high)
        return value.convert("fptrunc", self.identity.element)


class _Nest:
    def __init__(self, kernel: Loops, frame: KernelFrame) -> None:
        self.kernel, self.frame, self.split = kernel, frame, len(kernel.outer)
        self.parts = list(ex.walk(kernel.exprs))
        self.cost = cost_of(kernel.exprs) + 3 * len(kernel.stores)
        self.axis = self._vector_axis()
        self.is_inner = self.axis is not None and self.axis >= self.split
        self.lanes = self._lanes()
        self.kept: dict[Expr, Value] = {}

    def _vector_axis(self) -> int | None:
        """The axis along which most memory is adjacent, unless it is too short to fill a vector."""
        kernel, rank = self.kernel, len(self.kernel.shape)
        loads = [ex.strides_of(part.args[0], rank) for part in self.parts if part.op == "load"]
        stores = [ex.strides_of(store.at, rank) for store in kernel.stores]
        shifts = [part.args[1] for part in self.parts if part.op == "load"]

        def cost(axis: int) -> tuple[float, int]:
            scattered = sum(_is_scattered(strides[axis]) for strides in loads + stores + stores)
            scattered += sum(shift.axes >> axis & 1 for shift in shifts)
            width = self.frame.machine.lanes(float32)
            length = estimate(kernel.shape[axis])
            vectors = blocks(length, width) / max(length, 1)
            ending = 8 / max(estimate(product(kernel.inner)), 1) if axis >= self.split else 0
            return (self.cost + 2 * width * scattered) * vectors + ending, -axis

        free = [a for a in range(rank) if not self.split <= a < self.split + kernel.ordered]
        return min((axis for axis in free if kernel.shape[axis] != 1), key=cost, default=None)

    def _lanes(self) -> int:
        """Several registers at once where the work is light, to hide the latency of sums."""
        if self.axis is None:
            return 1
        sizes = [part.dtype.itemsize for part in self.parts if part.op == "load" and part.axes]
        widest = max(
            [
                4,
                *sizes,
                *(store.buffer.dtype.itemsize for store in self.kernel.stores if not self.is_inner),
            ]
        )
        lanes, length = self.frame.machine.vector_bytes // widest, self.kernel.shape[self.axis]
        is_gathered = any(
            part.op == "load"
            and _is_scattered(ex.strides_of(part.args[0], self.axis + 1)[self.axis])
            for part in self.parts
        )
        most = 1 if is_gathered else 4 if self.cost <= 12 else 2
        if not isinstance(length, int):
            return lanes * min(most, 2 if self.kernel.inner else 1)
        fitting = (
            n
            for n in (4, 2)
            if n <= most and (length % (n * lanes) == 0 or length > 16 * n * lanes)
        )
        return lanes * next(fitting, 1)

    def _is_even(self, length: Size) -> bool:
        return isinstance(length, int) and length % self.lanes == 0

    def write(self) -> None:
        kernel, axis = self.kernel, self.axis
        is_outer = axis is not None and not self.is_inner
        span = self.lanes if kernel.inner else _UNIT

        def grid(site: Site) -> list[Int]:
            sizes = [site.size(size) for size in kernel.outer]
            return [blocks(n, span) if a == axis else n for a, n in enumerate(sizes)]

        per_cycle = 2 * min(self.lanes, self.frame.machine.lanes(float32))
        with self.frame.body(grid, product(kernel.shape) * self.cost, per_cycle) as top:
            top.hoist(kernel.exprs)
            with self.frame.units(top) as place:
                site = top.at({a: position for a, position in enumerate(place) if a != axis})
                if axis is None or not is_outer:
                    return self._row(site)
                site.hoist(kernel.exprs)
                length, start = site.size(kernel.outer[axis]), place[axis] * span
                if isinstance(length, int) and length <= span:
                    start = 0
                stop = site.f.smaller(start + span, length)
                for vector in site.vectors(axis, start, stop, self.lanes, self._is_even(length)):
                    self._row(vector)

    def _row(self, site: Site) -> None:
        kernel = self.kernel
        passes = [
            (
                [part for part in self.parts if part.op == "reduce" and part.level == level + 1],
                [s for s in kernel.stores if not s.per_row and _level(s) == level],
            )
            for level in range(max(map(_level, kernel.stores)) + 1)
        ]
        roots = [
            [r.args[0] for r in reductions] + [e for s in stores for e in s.exprs]
            for reductions, stores in passes
        ]
        self.kept = {}
        for level, (reductions, stores) in enumerate(passes):
            if roots[level]:
                site.hoist(kernel.exprs)
                later = [expr for exprs in roots[level + 1 :] for expr in exprs]
                self._pass(site, reductions, stores, roots[level], later)
        for store in kernel.stores:
            if store.per_row:
                site.store(store)

    def _pass(
        self,
        site: Site,
        reductions: list[Expr],
        stores: list[Store],
        roots: list[Expr],
        later: list[Expr],
    ) -> None:
        f, count = site.f, product(self.kernel.inner)
        is_long = not isinstance(count, int) or count > 2 * _SUM_STEPS * (
            self.lanes if self.is_inner else 1
        )
        scans = [part for part in self.parts if part.op == "scan"]
        totals = [_Accumulator(f, expr, self.lanes, is_long) for expr in reductions + scans]
        available = {**site.known, **self.kept}
        reused = [
            part
            for part in self.kept
            if any(part in e.args or e is part for e in [*ex.walk(roots, available), *roots])
        ]
        keeping = self._worth_keeping(roots, later, available)
        length = blocks(estimate(count), self.lanes) * self.lanes
        spaces = {e: f.stack(formats.register_type(e.dtype), length) for e in keeping}
        axes = sorted(range(self.split, len(self.kernel.shape)), key=lambda axis: axis == self.axis)
        for inner in self._inner_loops(site, axes, roots, [t for t in totals if t.total]):
            for part in reused:
                element = formats.register_type(part.dtype)
                inner.known[part] = self.kept[part].load(
                    element, inner.position[self.split], self.lanes
                )
            for total in totals:
                running = total.add(inner)
                if total.expr.op == "scan":
                    inner.known[total.expr] = running
            for part, space in spaces.items():
                space.store(inner.value(part).splat(self.lanes), inner.position[self.split])
            for store in stores:
                inner.store(store)
        self.kept |= spaces
        for total in totals[: len(reductions)]:
            site.known[total.expr] = total.result(self.is_inner)

    def _worth_keeping(
        self, roots: list[Expr], later: list[Expr], known: dict[Expr, Value]
    ) -> list[Expr]:
        """The values of this pass that a later one would otherwise compute again."""
        inner = self.kernel.inner
        if not (self.is_inner and len(inner) == 1 and is_below(inner[0], _MAX_KEPT + 1)):
            return []
        now = dict.fromkeys(ex.walk(roots, known))
        wanted = {*later, *(arg for part in ex.walk(later, now | known) for arg in part.args)}
        return [
            part
            for part in now
            if part in wanted
            and part.dtype in FLOATS
            and part.axes >> self.split
            and cost_of([part]) > 5
        ][:4]

    def _inner_loops(
        self, site: Site, axes: list[int], roots: list[Expr], sums: list[_Accumulator]
    ) -> Iterator[Site]:
        f, (axis, *rest) = site.f, axes
        length = site.size(self.kernel.shape[axis])
        if rest:
            with f.loop(0, length) as position:
                further = site.at({axis: position})
                further.hoist(roots)
                yield from self._inner_loops(further, rest, roots, sums)
        elif sums:
            span = _SUM_STEPS * (self.lanes if axis == self.axis else 1)
            with f.loop(0, length, span) as start:
                yield from self._innermost(site, axis, start, f.smaller(start + span, length))
                for total in sums:
                    total.flush()
        else:
            yield from self._innermost(site, axis, 0, length)

    def _innermost(self, site: Site, axis: int, start: Int, stop: Int) -> Iterator[Site]:
        if axis == self.axis:
            is_even = self._is_even(self.kernel.shape[axis])
            yield from site.vectors(axis, start, stop, self.lanes, is_even)
        else:
            with site.f.loop(start, stop) as position:
                yield site.at({axis: position})


def _level(store: Store) -> int:
    return max(store.value.level, store.shift.level)


def _is_scattered(stride: Size) -> bool:
    return stride not in (0, 1) and not isinstance(getattr(stride, "symbol", None), BroadcastStep)


def render_loops(kernel: Loops, frame: KernelFrame) -> None:
    """Write the kernel into the frame."""
    _Nest(kernel, frame).write()
