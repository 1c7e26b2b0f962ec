"""Renders kernels that reduce rows, such as sums, softmax and layer norm.

A team of threads takes each row: part of a warp, a warp, a block, or, where rows lie side by side
in memory, one thread of each warp of a block. There is a pass over the row for each level of
reduction, and one for what is stored. A short row stays in registers between the passes.

If a launch has too few rows to fill the device, each is cut into pieces. The kernel then runs once
for each pass, as its `stage`, and leaves the results of the pieces in `partials`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cuda import arithmetic
from congeal.kernels.cuda.arithmetic import register_type
from congeal.kernels.cuda.writer import ENOUGH_BLOCKS, THREADS, Rendered, Site, Writer, pack_width
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import is_below
from congeal.kernels.loops import Loops, Store
from congeal.runtime.dtypes import DType, float32, float64
from congeal.runtime.sizes import product

_WARP = 32
_LEAST_TRIPS = 8  # of a thread over its piece
_MOST_KEPT = 48  # registers of a thread for its share of a row
_MOST_FLOAT_TERMS = 32  # a thread sums more than these as doubles


def runs_across_rows(kernel: Loops) -> bool:
    """Whether neighbours in memory belong to neighbouring rows, and there are enough of those."""
    if is_below(product(kernel.outer), 16):
        return False
    loads = [expr.args[0] for expr in ex.walk(kernel.exprs) if expr.op == "load"]
    widest = max(loads, key=lambda at: at.axes.bit_count(), default=ex.NO_SHIFT)
    strides = ex.strides_of(widest, len(kernel.shape))
    return strides[len(kernel.outer) - 1] == 1 and strides[-1] != 1


def render_rows(kernel: Loops, writer: Writer) -> Rendered:
    """Write a kernel that has inner axes in no particular order."""
    return _Rows(kernel, writer).render()


class _Rows:
    def __init__(self, kernel: Loops, writer: Writer) -> None:
        self.kernel, self.writer, self.last = kernel, writer, len(kernel.shape) - 1
        self.stores = [store for store in kernel.stores if not store.per_row]
        self.reductions = [expr for expr in ex.walk(kernel.exprs) if expr.op == "reduce"]
        depth = max((reduction.level for reduction in self.reductions), default=0)
        self.levels = [[r for r in self.reductions if r.level == n + 1] for n in range(depth)]
        self.passes = [[reduction.args[0] for reduction in level] for level in self.levels]
        self.passes.append([expr for store in self.stores for expr in store.exprs])
        self._choose_teams()
        self.kept = self._worth_keeping()
        self.is_cut = bool(
            self.levels
            and not self.kept
            and (self.trips is None or self.trips >= 2 * _LEAST_TRIPS)
            and not (isinstance(self.rows, int) and self.rows >= ENOUGH_BLOCKS * self.teams)
        )

    def _choose_teams(self) -> None:
        kernel = self.kernel
        self.rows, length = product(kernel.outer), product(kernel.inner)
        self.is_across, self.width = runs_across_rows(kernel), 1
        has_few_rows = is_below(self.rows, THREADS)
        if is_below(length, 33 if self.is_across else 10):
            self.is_across, self.members = False, 1
        elif self.is_across:
            self.members = THREADS // _WARP
        else:
            every = [expr for exprs in self.passes for expr in exprs]
            self.width = pack_width(every, self.stores, self.last, kernel.inner[-1])
            self.members = THREADS if has_few_rows else _WARP
            if isinstance(length, int):
                wanted = -(-length // (self.width * (1 if has_few_rows else 2)))
                self.members = min(1 << (wanted - 1).bit_length(), THREADS)
        self.threads = self.members if self.members > _WARP else THREADS
        self.teams = self.threads // self.members
        self.trips = None
        if isinstance(length, int):
            self.trips = -(-self._packs(*kernel.inner) // self.members)  # type: ignore[arg-type]

    def _packs(self, *inner: int) -> int:
        return math.prod(inner[:-1]) * -(-inner[-1] // self.width)

    def _worth_keeping(self) -> dict[Expr, str]:
        """The values that one pass computes and a later one needs, if they fit in registers."""
        done: set[Expr] = set(self.reductions)
        needed: list[Expr] = []
        for exprs in self.passes:
            new = list(ex.walk(exprs, done))
            used = [*exprs, *(arg for expr in new for arg in expr.args)]
            needed += [expr for expr in used if expr in done and expr.op != "reduce"]
            done.update(e for e in new if e.buffers and e.axes >> len(self.kernel.outer))
        kept = dict.fromkeys(needed)
        if self.trips is None or not 0 < self.trips * self.width * len(kept) <= _MOST_KEPT:
            return {}
        return {expr: self.writer.fresh("kept") for expr in kept}

    def _dtype_of(self, reduction: Expr) -> DType:
        is_long = self.trips is None or self.trips * self.width > _MOST_FLOAT_TERMS
        is_sum = reduction.attr[0] == "add" and reduction.dtype == float32
        return float64 if is_sum and is_long else reduction.dtype

    def render(self) -> Rendered:
        writer, rows = self.writer, self.writer.size(self.rows)
        share, rest = "threadIdx.x / {}", "threadIdx.x % {}"
        team, member = (rest, share) if self.is_across else (share, rest)
        divisor = self.teams if self.is_across else self.members
        writer.line(f"const int team = {team.format(divisor)}, member = {member.format(divisor)};")
        # A team beyond the last row repeats it and stores nothing, so that it meets the barriers.
        writer.line(f"const i64 wanted = (i64)blockIdx.x * {self.teams} + team;")
        writer.line(f"const bool is_real = wanted < {rows};")
        writer.line(f"const i64 row = is_real ? wanted : {rows} - 1; (void)row;")
        self.site = Site(writer.unravel("row", self.kernel.outer, 0))
        self.filled: set[Expr] = set()
        for expr, name in self.kept.items():
            writer.line(f"{register_type(expr.dtype)} {name}[{self.trips}][{self.width}];")
        for stage, level in enumerate(self.levels):
            self._reduce(stage, level)
        writer.line("if (!is_real) return;")
        if self.stores:
            self._sweep(self.passes[-1], self.stores, {})
        with writer.block("if (member == 0 && blockIdx.y == 0)"):
            writer.store([s for s in self.kernel.stores if s.per_row], self.site.at({}))
        more = ["i64 stage", "i64 pieces", "i64* partials"] if self.is_cut else []
        sizes = (self.rows, *self.kernel.inner)
        return Rendered(writer.text(self.threads, *more), self._launch, sizes)

    def _combine(self, reduction: Expr, total: str, other: str) -> None:
        dtype = self._dtype_of(reduction)
        self.writer.line(f"{total} = {arithmetic.compute(reduction.attr[0], dtype, total, other)};")

    def _partial(self, reduction: Expr, piece: str) -> str:
        slot = f"(row * {len(self.reductions)} + {self.reductions.index(reduction)}) * pieces"
        return f"(*({register_type(self._dtype_of(reduction))}*)(partials + {slot} + {piece}))"

    def _reduce(self, stage: int, level: list[Expr]) -> None:
        writer = self.writer
        totals = {reduction: writer.fresh("total") for reduction in level}
        for reduction, total in totals.items():
            dtype = self._dtype_of(reduction)
            start = arithmetic.identity(reduction.attr[0], dtype)
            writer.line(f"{register_type(dtype)} {total} = {start};")
        with writer.block(f"if (pieces == 1 || stage == {stage})" if self.is_cut else ""):
            self._sweep(self.passes[stage], (), totals)
        if self.is_cut:
            with writer.block(
                f"else for (i64 piece = member; piece < pieces; piece += {self.members})"
            ):
                for reduction, total in totals.items():
                    self._combine(reduction, total, self._partial(reduction, "piece"))
        self._share(totals)
        if self.is_cut:
            with writer.block(f"if (pieces > 1 && stage == {stage})"):
                for reduction, total in totals.items():
                    partial = self._partial(reduction, "blockIdx.y")
                    writer.line(f"if (is_real && member == 0) {partial} = {total};")
                writer.line("return;")
        for reduction, total in totals.items():
            kind = register_type(reduction.dtype)
            self.site.known[reduction] = writer.let(kind, f"({kind}){total}")

    def _share(self, totals: dict[Expr, str]) -> None:
        """Give every member the result of the whole team."""
        writer = self.writer
        kinds = {reduction: register_type(self._dtype_of(reduction)) for reduction in totals}
        if not self.is_across and self.members > 1:
            reach = min(self.members, _WARP) // 2
            with writer.block(f"for (int reach = {reach}; reach; reach /= 2)", unrolled=True):
                for reduction, total in totals.items():
                    other = f"({kinds[reduction]})__shfl_xor_sync(WARP, {total}, reach)"
                    self._combine(reduction, total, writer.let(kinds[reduction], other))
        if not self.is_across and self.members <= _WARP:
            return
        warps = self.threads // _WARP
        writes = "" if self.is_across else f"if (member % {_WARP} == 0) "
        for reduction, total in totals.items():
            writer.line(f"__shared__ {kinds[reduction]} {total}_of[{warps}][{self.teams}];")
            writer.line(f"{writes}{total}_of[threadIdx.x / {_WARP}][team] = {total};")
        writer.line("__syncthreads();")
        for reduction, total in totals.items():
            writer.line(f"{total} = {total}_of[0][team];")
            with writer.block(f"for (int warp = 1; warp < {warps}; ++warp)", unrolled=True):
                self._combine(reduction, total, f"{total}_of[warp][team]")

    def _sweep(self, exprs: list[Expr], stores: Sequence[Store], totals: dict[Expr, str]) -> None:
        """One pass over a member's share of its row."""
        writer, inner = self.writer, self.kernel.inner
        count = " * ".join(writer.units(inner, self.width))
        if self.kept:
            head = f"for (int trip = 0; trip < {self.trips}; ++trip)"
        elif self.is_cut:
            first, step = f"(i64)blockIdx.y * {self.members} + member", f"pieces * {self.members}"
            head = f"for (i64 pack = {first}; pack < {count}; pack += {step})"
        else:
            head = f"for (i64 pack = member; pack < {count}; pack += {self.members})"
        with writer.block(head, unrolled=bool(self.kept)):
            if self.kept:
                writer.line(f"const int pack = trip * {self.members} + member;")
                writer.line(f"if (pack >= {count}) continue;")
            site = self.site.at(writer.unravel("pack", inner, len(self.kernel.outer), self.width))
            site.known |= {expr: f"{self.kept[expr]}[trip][lane]" for expr in self.filled}
            new = [expr for expr in ex.walk(exprs, site.known) if expr in self.kept]
            with writer.pack(site, self.last, inner[-1], self.width, exprs, stores) as lane:
                for expr in new:
                    writer.line(f"{self.kept[expr]}[trip][lane] = {writer.value(expr, lane)};")
                for reduction, total in totals.items():
                    self._combine(reduction, total, writer.value(reduction.args[0], lane))
        self.filled.update(new)

    def _launch(
        self, work: Any, function: Any, given: tuple[int, ...], rows: int, *inner: int
    ) -> None:
        blocks, block = -(-rows // self.teams), (self.threads,)
        if not blocks:
            return
        if not self.is_cut:
            return work.queue(function, (blocks,), block, given)
        pieces = min(ENOUGH_BLOCKS // blocks, self._packs(*inner) // (self.members * _LEAST_TRIPS))
        if pieces < 2:
            return work.queue(function, (blocks,), block, (*given, 0, 1, 0))
        partials = work.allocate(8 * rows * len(self.reductions) * pieces)
        for stage in range(len(self.passes)):
            height = pieces if stage < len(self.levels) or self.stores else 1
            work.queue(function, (blocks, height), block, (*given, stage, pieces, partials.address))
        work.release(partials)
