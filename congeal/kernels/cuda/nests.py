"""Renders `Loops`: those without rows here, and the others in `rows` and `scans`."""

from __future__ import annotations

from congeal.kernels.cuda.rows import render_rows
from congeal.kernels.cuda.scans import render_ordered
from congeal.kernels.cuda.writer import THREADS, Rendered, Writer, launch_threads, pack_width
from congeal.kernels.layouts import is_below
from congeal.kernels.loops import Loops
from congeal.runtime.sizes import product

_FEW_ELEMENTS = 4096  # below this, more threads are worth more than wider loads


def render_loops(kernel: Loops, writer: Writer) -> Rendered:
    """Choose a form for the kernel, and write it."""
    if not kernel.inner:
        return _pointwise(kernel, writer)
    return (render_ordered if kernel.ordered else render_rows)(kernel, writer)


def _pointwise(kernel: Loops, writer: Writer) -> Rendered:
    shape, last = kernel.outer, len(kernel.outer) - 1
    is_small = is_below(product(shape), _FEW_ELEMENTS)
    width = 1 if is_small else pack_width(kernel.exprs, kernel.stores, last, shape[-1])
    site = writer.thread_position(shape, width)
    with writer.pack(site, last, shape[-1] if shape else 1, width, (), kernel.stores):
        pass
    return Rendered(writer.text(THREADS), launch_threads(width), shape)
