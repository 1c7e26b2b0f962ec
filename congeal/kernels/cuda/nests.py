"""Renders `Loops`: kernels without rows, scans, and those that must run in sequence."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cuda import arithmetic
from congeal.kernels.cuda.rows import render_rows, runs_across_rows
from congeal.kernels.cuda.writer import THREADS, Rendered, Site, Writer, launch_threads, pack_width
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import is_below
from congeal.kernels.loops import Loops
from congeal.runtime.sizes import product

_FEW_ELEMENTS = 4096  # below this, more threads are worth more than wider loads


def render_loops(kernel: Loops, writer: Writer) -> Rendered:
    """Choose a form for the kernel, and write it."""
    if not kernel.inner:
        return _pointwise(kernel, writer)
    if not kernel.ordered:
        return render_rows(kernel, writer)
    scans = [expr for expr in ex.walk(kernel.exprs) if expr.op == "scan"]
    is_long = len(kernel.inner) == 1 and not is_below(kernel.inner[0], 32)
    if len(scans) == 1 and is_long and not runs_across_rows(kernel):
        return _scan(kernel, scans[0], writer)
    return _in_sequence(kernel, scans, writer)


def _pointwise(kernel: Loops, writer: Writer) -> Rendered:
    shape, last = kernel.outer, len(kernel.outer) - 1
    is_small = is_below(product(shape), _FEW_ELEMENTS)
    width = 1 if is_small else pack_width(kernel.exprs, kernel.stores, last, shape[-1])
    site = writer.thread_position(shape, width)
    with writer.pack(site, last, shape[-1] if shape else 1, width, (), kernel.stores):
        pass
    return Rendered(writer.text(THREADS), launch_threads(width), shape)


def _in_sequence(kernel: Loops, scans: list[Expr], writer: Writer) -> Rendered:
    """A thread for each row."""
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
    return Rendered(writer.text(THREADS), launch_threads(), kernel.outer)


def _scan(kernel: Loops, scan: Expr, writer: Writer) -> Rendered:
    """A block for each row, which it takes a piece at a time."""
    threads = 32 if is_below(kernel.inner[0], 129) else THREADS
    how, kind, axis = scan.attr[0], arithmetic.register_type(scan.dtype), len(kernel.outer)
    start, length = arithmetic.identity(how, scan.dtype), writer.size(kernel.inner[0])

    def combined(earlier: str, later: str) -> str:
        return arithmetic.compute(how, scan.dtype, earlier, later)

    row = Site(writer.unravel("blockIdx.x", kernel.outer, 0) | {axis: "at"})
    writer.line(f"__shared__ {kind} totals[{threads // 32}];\n{kind} carry = {start};")
    with writer.block(f"for (i64 first = 0; first < {length}; first += {threads})"):
        writer.line(f"const i64 at = first + threadIdx.x;\n{kind} running = {start};")
        with writer.block(f"if (at < {length})"):
            writer.line(f"running = {writer.value(scan.args[0], row.at({}))};")
        writer.line(f"""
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
__syncthreads();""")
        with writer.block(f"if (at < {length})"):
            writer.store(kernel.stores, Site(row.positions, {scan: "running"}))

    def launch(work: Any, function: Any, arguments: tuple[int, ...], rows: int) -> None:
        if rows:
            work.queue(function, (rows,), (threads,), arguments)

    return Rendered(writer.text(threads), launch, (product(kernel.outer),))
