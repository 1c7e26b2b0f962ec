"""Lets launches that differ only in constant offsets, as in an unrolled loop, share their code."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer, Expr
from congeal.kernels.loops import Kernel, Nest, Product
from congeal.runtime.sizes import terms_of


def rebased(kernel: Kernel) -> tuple[Kernel, dict[Buffer, int]]:
    """The kernel for buffers that start further on, and by how many elements each does."""
    if not isinstance(kernel, Nest):
        return kernel, {}
    factors = {"left": kernel.left, "right": kernel.right} if isinstance(kernel, Product) else {}
    offsets = [(part.attr, part.args[0].attr[0]) for part in kernel.parts if part.op == "load"]
    offsets += [(store.buffer, store.at.attr[0]) for store in kernel.stores]
    offsets += [(factor.buffer, factor.offset) for factor in factors.values()]
    bases = {buffer: dict(terms_of(offset)).get((), 0) for buffer, offset in offsets}
    if not any(bases.values()):
        return kernel, {}

    def moved(at: Expr, buffer: Buffer) -> Expr:
        return ex.index(at.attr[0] - bases[buffer], at.attr[1])

    def update(part: Expr) -> Expr:
        if part.op != "load":
            return part
        return ex.load(part.attr, moved(part.args[0], part.attr), *part.args[1:])

    stores = tuple(replace(s, at=moved(s.at, s.buffer)) for s in kernel.rewritten(update).stores)
    sides: dict[str, Any] = {
        side: replace(factor, offset=factor.offset - bases[factor.buffer])
        for side, factor in factors.items()
    }
    return replace(kernel, stores=stores, **sides), {b: base for b, base in bases.items() if base}
