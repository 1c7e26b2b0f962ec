"""Renders kernels whose rows are ordered: cumulative sums and products, and short scatters.

A thread takes a whole row where rows are short, or many and side by side. Otherwise a block takes
a row, or one piece of it if that leaves the device idle. The kernel then runs twice: `stage` 0
leaves the total of each piece in `partials`, and stage 1 starts from those of the earlier pieces.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cuda import arithmetic
from congeal.kernels.cuda.rows import runs_across_rows
from congeal.kernels.cuda.writer import (
    ENOUGH_BLOCKS,
    THREADS,
    Rendered,
    Site,
    Writer,
    launch_threads,
)
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import is_below
from congeal.kernels.loops import Loops
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.sizes import product

_SHORT_ROW = 32
_LEAST_PIECE = 8 * THREADS
_BY_THREADS = 0  # in place of a number of pieces


def render_ordered(kernel: Loops, writer: Writer) -> Rendered:
    """Write the forms that the sizes may call for; the launch chooses among them."""
    scans = [expr for expr in ex.walk(kernel.exprs) if expr.op == "scan"]
    rows, length, is_across = product(kernel.outer), kernel.inner[0], runs_across_rows(kernel)

    def pieces_for(rows: int, length: int) -> int:
        if length < _SHORT_ROW or (is_across and rows * _SHORT_ROW >= length):
            return _BY_THREADS
        return max(min(ENOUGH_BLOCKS // rows, length // _LEAST_PIECE), 1)

    fixed = pieces_for(rows or 1, length) if type(rows) is int and type(length) is int else None
    can_regroup = len(kernel.inner) == len(scans) == 1 and _is_associative(scans[0])
    if not can_regroup or fixed == _BY_THREADS or is_below(length, _SHORT_ROW):
        _by_threads(kernel, scans, writer)
        return Rendered(writer.text(THREADS), launch_threads(), kernel.outer)
    if fixed is None:
        with writer.block(f"if (pieces == {_BY_THREADS})"):
            _by_threads(kernel, scans, writer)
            writer.line("return;")
    threads = 32 if is_below(length, 129) and fixed else THREADS
    _by_blocks(kernel, scans[0], writer, threads, may_be_cut=fixed != 1)

    def launch(work: Any, function: Any, given: tuple[int, ...], rows: int, length: int) -> None:
        if not rows:
            return
        if (pieces := pieces_for(rows, length)) < 2:
            blocks = rows if pieces else -(-rows // THREADS)
            return work.queue(function, (blocks,), (threads,), (*given, 1, pieces, 0))
        partials = work.allocate(8 * rows * pieces)
        for stage in range(2):
            arguments = (*given, stage, pieces, partials.address)
            work.queue(function, (rows, pieces), (threads,), arguments)
        work.release(partials)

    text = writer.text(threads, "i64 stage", "i64 pieces", "i64* partials")
    return Rendered(text, launch, (rows, length))


def _is_associative(scan: Expr) -> bool:
    """Some floats that follow a zero can overflow among themselves, and would turn it to NaN."""
    return scan.attr[0] == "add" or scan.dtype not in FLOATS


def _by_threads(kernel: Loops, scans: list[Expr], writer: Writer) -> None:
    site = writer.thread_position(kernel.outer)
    running = {scan: writer.fresh("running") for scan in scans}
    for scan, name in running.items():
        start = arithmetic.identity(scan.attr[0], scan.dtype)
        writer.line(f"{arithmetic.register_type(scan.dtype)} {name} = {start};")
    with ExitStack() as loops:
        for axis, size in enumerate(kernel.inner, len(kernel.outer)):
            at = site.positions[axis] = writer.fresh("at")
            loops.enter_context(
                writer.block(f"for (i64 {at} = 0; {at} < {writer.size(size)}; ++{at})")
            )
        for scan, name in running.items():
            element = writer.value(scan.args[0], site)
            writer.line(f"{name} = {arithmetic.compute(scan.attr[0], scan.dtype, name, element)};")
            site.known[scan] = name
        writer.store(kernel.stores, site)


def _by_blocks(kernel: Loops, scan: Expr, writer: Writer, threads: int, may_be_cut: bool) -> None:
    how, kind = scan.attr[0], arithmetic.register_type(scan.dtype)
    start, length = arithmetic.identity(how, scan.dtype), writer.size(kernel.inner[0])

    def combined(earlier: str, later: str) -> str:
        return arithmetic.compute(how, scan.dtype, earlier, later)

    # Each thread's `running` takes in `carry` and those before it, and `carry` takes in them all.
    scan_block = f"""
for (int reach = 1; reach < 32; reach *= 2) {{
  const {kind} earlier = ({kind})__shfl_up_sync(WARP, running, reach);
  if (threadIdx.x % 32 >= reach) running = {combined("earlier", "running")};
}}
if (threadIdx.x % 32 == 31) totals[threadIdx.x / 32] = running;
__syncthreads();
for (int warp = 0; warp < {threads // 32}; ++warp) {{
  if (warp == threadIdx.x / 32) running = {combined("carry", "running")};
  carry = {combined("carry", "totals[warp]")};
}}
__syncthreads();"""
    row = Site(writer.unravel("blockIdx.x", kernel.outer, 0) | {len(kernel.outer): "at"})
    writer.line(f"""
__shared__ {kind} totals[{threads // 32}];
{kind} carry = {start};
const i64 share = (({length} + pieces - 1) / pieces + {threads - 1}) / {threads} * {threads};
const i64 begin = blockIdx.y * share, end = smaller<i64>(begin + share, {length});""")
    if may_be_cut:
        with writer.block("if (pieces > 1)"):
            writer.line(f"{kind}* mine = ({kind}*)partials + blockIdx.x * pieces;")
            writer.line(f"{kind} running = {start};")
            each = f"for (i64 at = begin + threadIdx.x; at < end; at += {threads})"
            with writer.block(f"if (stage == 0) {each}"):
                element = writer.value(scan.args[0], row.at({}))
                writer.line(f"running = {combined('running', element)};")
            with writer.block(f"else for (i64 i = threadIdx.x; i < blockIdx.y; i += {threads})"):
                writer.line(f"running = {combined('running', 'mine[i]')};")
            writer.line(scan_block)
            with writer.block("if (stage == 0)"):
                writer.line("if (threadIdx.x == 0) mine[blockIdx.y] = carry;\nreturn;")
    with writer.block(f"for (i64 first = begin; first < end; first += {threads})"):
        writer.line(f"const i64 at = first + threadIdx.x;\n{kind} running = {start};")
        with writer.block("if (at < end)"):
            writer.line(f"running = {writer.value(scan.args[0], row.at({}))};")
        writer.line(scan_block)
        with writer.block("if (at < end)"):
            writer.store(kernel.stores, Site(row.positions, {scan: "running"}))
