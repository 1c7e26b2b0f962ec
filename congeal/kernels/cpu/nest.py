"""Renders `Loops`: elementwise maps, reductions, scans and scatters.

One axis becomes vectors. If it is an inner one, a row's lanes are combined at its end; if it is an
outer one, each lane is a row of its own. A row takes one pass for each level of reductions.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from functools import reduce
from itertools import combinations
from typing import NamedTuple

from congeal.kernels import expressions as ex
from congeal.kernels.cpu.accumulator import Accumulator, results_of
from congeal.kernels.cpu.arithmetic import instruction_count
from congeal.kernels.cpu.builder import Function, Int, Value, blocks
from congeal.kernels.cpu.fission import PIECE, arguments, cuts_in, in_stages
from congeal.kernels.cpu.formats import register_type
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.cpu.jamming import SUMS, choose_jam, jammed
from congeal.kernels.cpu.schedule import Schedule, cost_of
from congeal.kernels.cpu.searching import search
from congeal.kernels.cpu.site import Site
from congeal.kernels.cpu.traffic import Traffic
from congeal.kernels.cpu.transposing import Block, Bounds, block_sides
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import estimate, is_below
from congeal.kernels.loops import Loops, Store
from congeal.runtime.dtypes import FLOATS, float32
from congeal.runtime.sizes import product

_UNIT = 2048  # elements of a map in one unit of work
_SHORT_ROW = _UNIT // 8
_SUM_STEPS = 64  # a float sum moves to a float64 total after this many, which keeps it accurate
_MAX_KEPT_LENGTH = 4096  # of a row whose values are kept on the stack from pass to pass
_MAX_KEPT_VALUES = 4
_CHEAP = 5  # instructions; such a value is computed again in each pass
_FAR = 128  # from this length on, stopping a search early is worth a mispredicted branch


class _Pass(NamedTuple):
    """One loop over a row."""

    reductions: list[Expr]
    stores: list[Store]

    @property
    def roots(self) -> list[Expr]:
        elements = [reduction.args[0] for reduction in self.reductions]
        return elements + [expr for store in self.stores for expr in store.exprs]


def _passes(kernel: Loops) -> list[_Pass]:
    reductions = [part for part in kernel.parts if part.op == "reduce"]
    levels = {store: max(store.value.level, store.shift.level) for store in kernel.stores}
    passes = (
        _Pass(
            [reduction for reduction in reductions if reduction.level == level + 1],
            [store for store in kernel.stores if not store.per_row and levels[store] == level],
        )
        for level in range(max(levels.values()) + 1)
    )
    return [one for one in passes if one.roots]


def _slowest(passes: list[_Pass]) -> list[_Pass]:
    """The two later passes with the most new arithmetic, to hide the next row's loads behind."""
    costs = [cost_of([r for one in passes[:n] for r in one.roots]) for n in range(len(passes) + 1)]
    later = sorted(range(1, len(passes)), key=lambda n: costs[n] - costs[n + 1])
    return [passes[n] for n in later[:2]]


def _with_and_without_nan(site: Site, kernel: Loops) -> Iterator[Site]:
    """A kernel that clips by several scalars has a quicker version for when none of them is NaN."""
    clips = (x for x in kernel.parts if x.op in ("maximum", "minimum") and x.dtype in FLOATS)
    limits = dict.fromkeys(arg for x in clips if x.axes for arg in x.args if arg.op == "variable")
    if len(limits) < 2:
        yield site
        return
    are_numbers = reduce(operator.and_, (x.eq(x) for x in map(site.value, limits)))
    for is_usual in site.f.either(are_numbers):
        yield site.at({}, numbers=limits if is_usual else ())


class _Nest:
    def __init__(self, kernel: Loops, frame: KernelFrame) -> None:
        self.kernel, self.frame, self.split = kernel, frame, len(kernel.outer)
        self.schedule = Schedule(kernel, frame.machine)
        self.axis, self.lanes = self.schedule.axis, self.schedule.lanes
        self.jam = 1
        if jam := choose_jam(kernel, self.schedule):
            self.kernel, self.jam = jammed(kernel, jam), jam.rows
            register = frame.machine.lanes(kernel.stores[0].value.dtype)
            sums = SUMS if self.schedule.is_inner else frame.machine.registers // 2
            self.lanes = min(self.lanes, register << (sums // self.jam).bit_length() - 1)
        self.passes = _passes(self.kernel)
        self.slowest = _slowest(self.passes)
        is_map = not kernel.inner and self.schedule.cross is None
        self.cuts = cuts_in(kernel.exprs, self.axis) if is_map and self.axis is not None else []
        self.traffic = Traffic(kernel, self.schedule, frame.machine)
        self.spans = self._spans()
        self.kept: dict[Expr, Value] = {}  # where the stack holds a value for the whole row
        self.stored: dict[Expr, Expr] = {}  # the load of each that an earlier pass has written

    def _spans(self) -> dict[int, int]:
        """The outer axes of which a unit takes more than one position, and how many."""
        outer, axis, cross = self.kernel.outer, self.axis, self.schedule.cross
        if patch := self.schedule.patch:
            span = _UNIT // math.prod(patch.shape) * patch.shape[0]
            return dict(enumerate((span, *patch.shape[1:]), patch.axis))
        if axis is None or self.schedule.is_inner:
            return {}
        if cross is not None:
            along, across = block_sides(outer[cross], self.schedule.crossing, self.lanes)
            return {axis: along, cross: across}
        if self.kernel.inner:
            return {axis: self.lanes}
        spans = {axis: PIECE if self.cuts else _UNIT}
        # Finding a unit's place takes divisions, so short rows go several at a time.
        if axis and axis == len(outer) - 1 and is_below(outer[axis], _SHORT_ROW + 1):
            spans[axis - 1] = _UNIT // estimate(outer[axis])
        return spans

    def write(self) -> None:
        kernel, spans = self.kernel, self.spans

        def grid(site: Site) -> list[Int]:
            return [blocks(site.size(n), spans.get(a, 1)) for a, n in enumerate(kernel.outer)]

        lanes = self.schedule.patch.lanes if self.schedule.patch else self.lanes
        per_cycle = 2 * min(lanes, self.frame.machine.lanes(float32))
        work = product(kernel.shape) * self.jam * self.schedule.cost
        with self.frame.body(grid, work, per_cycle) as top:
            top.f.hides_counters = self.schedule.is_inner
            top.hoist(kernel.exprs)
            self.traffic.begin(top)
            for version in _with_and_without_nan(top, kernel):
                self._units(version)
            self.traffic.end(top)

    def _units(self, top: Site) -> None:
        kernel, spans = self.kernel, self.spans
        with self.frame.units(top, alternates=self.jam > 1) as place:
            site = top.at({a: position for a, position in enumerate(place) if a not in spans})
            site.hoist(kernel.exprs)
            bounds = {}
            for a, span in spans.items():
                start = 0 if is_below(kernel.outer[a], span + 1) else place[a] * span
                bounds[a] = start, site.f.smaller(start + span, site.size(kernel.outer[a]))
            if patch := self.schedule.patch:
                rows = patch.loop(site, *bounds[patch.axis])
            else:
                rows = (row for x in self._lines(site, bounds) for row in self._rows(x, bounds))
            for row in rows:
                self._row(row)

    def _lines(self, site: Site, bounds: dict[int, Bounds]) -> Iterator[Site]:
        """Loop over the axis of a unit that has no part in its vectors, if there is one."""
        if not (others := bounds.keys() - {self.axis, self.schedule.cross}):
            yield site
            return
        (axis,) = others
        with site.f.loop(*bounds[axis]) as position:
            line = site.at({axis: position})
            line.hoist(self.kernel.exprs)
            yield line

    def _rows(self, site: Site, bounds: dict[int, Bounds]) -> Iterator[Site]:
        """Loop over the rows of one unit."""
        axis, cross, lanes, outer = self.axis, self.schedule.cross, self.lanes, self.kernel.outer
        if axis is None or not bounds:
            yield site
        elif cross is None:

            def vectors(stage: int) -> Iterator[Site]:
                for vector in site.vectors(axis, *bounds[axis], lanes, outer[axis]):
                    self.traffic.fetch_ahead(vector, stage, max(len(self.cuts), 1))
                    yield vector

            yield from in_stages(self.kernel.exprs, self.cuts, bounds[axis][0], vectors)
        else:
            yield from self._transposed_rows(site, axis, cross, bounds)

    def _transposed_rows(
        self, site: Site, axis: int, cross: int, bounds: dict[int, Bounds]
    ) -> Iterator[Site]:
        outer, lanes, along, across = self.kernel.outer, self.lanes, bounds[axis], bounds[cross]
        block = Block(site.f, self.schedule.crossing, [self.spans[axis], self.spans[cross]], lanes)
        is_even = isinstance(size := outer[cross], int) and size % lanes == 0
        for vector in site.vectors(axis, *along, lanes, outer[axis]):
            block.fill(vector, along, cross, across, is_even)
        with site.f.loop(*across) as row:
            line = site.at({cross: row})
            line.hoist(self.kernel.exprs)
            for vector in line.vectors(axis, *along, lanes, outer[axis]):
                block.read(vector, row - across[0], vector.position[axis] - along[0])
                yield vector

    def _row(self, site: Site) -> None:
        """A row of dynamic length that repeats slow work has a short and a long version."""
        length, *others = self.kernel.inner or (0,)
        can_keep = self.schedule.is_inner and not others
        if can_keep and not isinstance(length, int) and self._repeats_slow_work():
            for is_short in site.f.either(site.size(length) <= _MAX_KEPT_LENGTH):
                self._all_passes(site.at({}), _MAX_KEPT_LENGTH * is_short)
        else:
            is_short = can_keep and is_below(length, _MAX_KEPT_LENGTH + 1)
            self._all_passes(site, estimate(length) * is_short)

    def _repeats_slow_work(self) -> bool:
        found = [set(ex.walk(one.roots)) for one in self.passes]
        repeated = (part for a, b in combinations(found, 2) for part in a & b)
        return any(x.axes >> self.split and instruction_count(x.op) > 8 for x in repeated)

    def _all_passes(self, site: Site, room: int) -> None:
        """`room` is the length of row that the stack should keep values for, or 0."""
        self.kept, self.stored, self.room = {}, {}, blocks(room, self.lanes) * self.lanes
        for number, current in enumerate(self.passes):
            site.hoist(self.kernel.exprs)
            later = [root for other in self.passes[number + 1 :] for root in other.roots]
            if self._is_search(current):
                (wanted,), length = current.reductions, site.size(self.kernel.inner[0])
                row = self._with_kept(self._innermost(site, self.split, 0, length), current.roots)
                site.known[wanted] = search(site, wanted, row)
            else:
                self._pass(site, current, later)
        site.store([store for store in self.kernel.stores if store.per_row])

    def _is_search(self, current: _Pass) -> bool:
        inner, (reductions, stores) = self.kernel.inner, current
        is_long = self.schedule.is_inner and len(inner) == 1 and not is_below(inner[0], _FAR)
        is_alone = len(reductions) == 1 and not stores
        return is_long and is_alone and ex.is_first_position(reductions[0], inner[0])

    def _with_kept(self, loop: Iterator[Site], roots: list[Expr]) -> Iterator[Site]:
        """A loop over the row, in which what earlier passes have kept is known."""
        for inner in loop:
            needed = arguments(roots, {*inner.known, *self.kept, *self.stored})
            position = inner.position[self.split]
            for part, load in self.stored.items():
                if part in needed:
                    inner.known[part] = inner.value(load)
            for part, space in self.kept.items():
                if part in needed:
                    inner.known[part] = space.load(register_type(part.dtype), position, self.lanes)
            yield inner

    def _pass(self, site: Site, current: _Pass, later: list[Expr]) -> None:
        f, lanes, count, roots = site.f, self.lanes, product(self.kernel.inner), current.roots
        is_long = not is_below(count, 2 * _SUM_STEPS * (lanes if self.schedule.is_inner else 1) + 1)
        scans = [part for part in ex.walk(roots) if part.op == "scan"]
        totals = [
            Accumulator(f, expr, lanes, is_long, self.schedule.is_inner)
            for expr in current.reductions + scans
        ]
        stored = {
            s.value: ex.load(s.buffer, s.at) for s in current.stores if self._rereads(site, s)
        }
        known = {*site.known, *self.kept, *self.stored}
        keeping = [part for part in self._worth_keeping(roots, later, known) if part not in stored]
        spaces = self._spaces_for(f, keeping, arguments(later, {*known, *keeping}))
        axes = sorted(range(self.split, len(self.kernel.shape)), key=lambda axis: axis == self.axis)
        loops = self._inner_loops(site, axes, roots, [t for t in totals if t.total])
        for inner in self._with_kept(loops, roots):
            if current in self.slowest:
                self.traffic.fetch_next_row(inner, self.slowest.index(current), len(self.slowest))
            for total in totals:
                running = total.add(inner)
                if total.expr.op == "scan":
                    inner.known[total.expr] = running
            for part, space in spaces.items():
                space.store(inner.value(part).splat(lanes), inner.position[self.split])
            inner.store(current.stores)
        self.kept = {p: x for p, x in self.kept.items() if x not in spaces.values()} | spaces
        self.stored |= stored
        site.known |= results_of(totals[: len(current.reductions)], self.frame.machine.vector_bytes)

    def _spaces_for(self, f: Function, parts: list[Expr], needed: set[Expr]) -> dict[Expr, Value]:
        """A value that is no longer `needed` hands on its space, so the row stays in the cache."""
        taken = [space for part, space in self.kept.items() if part in needed]
        free = {space: part.dtype for part, space in self.kept.items() if space not in taken}
        spaces = {}
        for part in parts:
            space = next((space for space, dtype in free.items() if dtype == part.dtype), None)
            spaces[part] = space or f.stack(register_type(part.dtype), self.room)
            free.pop(spaces[part], None)
        return spaces

    def _rereads(self, site: Site, store: Store) -> bool:
        """Whether a later pass that needs the stored value should load it from there."""
        if not self.schedule.is_inner or self.kernel.ordered or store.buffer in site.streaming:
            return False
        is_plain = store.shift is ex.NO_SHIFT and not store.adds
        step = ex.strides_of(store.at, len(self.kernel.shape))[self.axis or 0]
        return is_plain and step == 1 and cost_of([store.value]) > _CHEAP

    def _worth_keeping(self, roots: list[Expr], later: list[Expr], known: set[Expr]) -> list[Expr]:
        """The values of this pass that a later one would otherwise compute again."""
        if not self.room:
            return []
        now = dict.fromkeys(ex.walk(roots, known))
        wanted = arguments(later, {*now, *known})
        varying = (part for part in now if part in wanted and part.axes >> self.split)
        costly = [
            part for part in varying if part.dtype in FLOATS and cost_of([part], known) > _CHEAP
        ]
        return costly[:_MAX_KEPT_VALUES]

    def _inner_loops(
        self, site: Site, axes: list[int], roots: list[Expr], sums: list[Accumulator]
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
            yield from site.vectors(axis, start, stop, self.lanes, self.kernel.shape[axis])
        else:
            with site.f.loop(start, stop) as position:
                yield site.at({axis: position})


def render_loops(kernel: Loops, frame: KernelFrame) -> None:
    """Write the kernel into the frame."""
    _Nest(kernel, frame).write()
