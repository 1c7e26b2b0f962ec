"""Asks for memory before it is needed, so that waiting for it overlaps with arithmetic."""

from __future__ import annotations

from congeal.kernels import expressions as ex
from congeal.kernels.cpu.builder import Value
from congeal.kernels.cpu.site import Site
from congeal.kernels.expressions import Buffer, Expr
from congeal.kernels.layouts import is_broadcast_step
from congeal.kernels.loops import Nest

LINE_BYTES = 64
Stream = tuple[Buffer, Expr]  # a buffer, and an index that has unit stride along the last axis


def prefetch(address: Value, locality: int = 2) -> None:
    """Fetch a line into the second-level cache, or for 3 the first. No address can fault."""
    f = address.f
    f.call("void", "llvm.prefetch.p0", address, *(f.constant("i32", n) for n in (0, locality, 1)))


def streams(kernel: Nest, rank: int) -> list[Stream]:
    """The accesses that run along the last axis, but for those that every row repeats."""
    loads = (part for part in kernel.parts if part.op == "load")
    found = [(x.attr, x.args[0]) for x in loads if x.args[1:] == (ex.NO_SHIFT, ex.TRUE)]
    found += [(s.buffer, s.at) for s in kernel.stores if s.shift is ex.NO_SHIFT]
    steps = {(buffer, at): ex.strides_of(at, rank)[-1] for buffer, at in found}
    return [
        (buffer, at)
        for (buffer, at), step in steps.items()
        if (step == 1 or is_broadcast_step(step)) and (rank == 1 or at.axes != 1 << rank - 1)
    ]


def prefetch_streams(site: Site, wanted: list[Stream], count: int) -> None:
    """Fetch `count` elements of each stream, from the site's position on."""
    for buffer, at in wanted:
        address, _ = site.address(buffer, at, ex.NO_SHIFT)
        for skip in range(0, count * buffer.dtype.itemsize, LINE_BYTES):
            prefetch(address.at(skip, "i8"))
