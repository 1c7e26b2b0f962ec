"""Finds the first position of a row at which a condition holds, and reads no further."""

from __future__ import annotations

from collections.abc import Iterator

from congeal.kernels.cpu.arithmetic import any_lane
from congeal.kernels.cpu.builder import Value
from congeal.kernels.cpu.site import Site
from congeal.kernels.expressions import Expr


def search(site: Site, reduction: Expr, vectors: Iterator[Site]) -> Value:
    """The value of a reduction that `first_position` made; `vectors` is the loop over the row."""
    f, (hit, _, last) = site.f, reduction.args[0].args
    found, done = f.cell(site.value(last)), f.label()
    for vector in vectors:
        assert vector.axis is not None
        hits = vector.value(hit).splat(vector.lanes)
        hits = hits & vector.mask if vector.mask else hits
        with f.when(any_lane(hits)):
            bits = f.emit(f"i{hits.lanes}", 1, f"bitcast {hits} to i{hits.lanes}")
            lane = f.call(
                "i64", "llvm.cttz.i64", bits.convert("zext", "i64"), f.constant("i1", True)
            )
            position = lane + vector.position[vector.axis]
            found.value = position.convert("trunc", found.value.element)
            f.jump(done)
    f.place(done)
    return found.value
