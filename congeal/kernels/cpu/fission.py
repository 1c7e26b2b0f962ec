"""Cuts a long elementwise formula into several loops, which hand on values through the stack.

Each step of a polynomial waits for the one before. A processor hides that by starting on the next
vectors, but it looks only so far ahead: the body of a loop should hold one such function.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator

from congeal.kernels import expressions as ex
from congeal.kernels.cpu.arithmetic import POLYNOMIALS
from congeal.kernels.cpu.builder import Int, Value
from congeal.kernels.cpu.formats import register_type
from congeal.kernels.cpu.site import Site
from congeal.kernels.expressions import Expr
from congeal.runtime.dtypes import FLOATS

PIECE = 512  # elements that go through all the loops together
_MAX_CUTS = 8
_LONG_LEAD = 5  # operations


def arguments(roots: list[Expr], known: Container[Expr]) -> set[Expr]:
    """The roots, and what computing them asks for without looking inside what is known."""
    return {*roots, *(arg for part in ex.walk(roots, known) for arg in part.args)}


def cuts_in(roots: list[Expr], axis: int) -> list[Expr]:
    """The slow functions, if there are several, and the long formulas that lead up to them."""
    parts = (part for part in ex.walk(roots) if part.axes >> axis & 1)
    slow = [part for part in parts if part.op in POLYNOMIALS]
    cuts: list[Expr] = []
    for part in slow[:_MAX_CUTS] if len(slow) > 1 else ():
        lead = [x for x in ex.walk(part.args, cuts) if x.axes >> axis & 1 and x.dtype in FLOATS]
        if sum(x.op != "load" for x in lead) >= _LONG_LEAD:
            cuts.append(part.args[0])
        cuts.append(part)
    return cuts


def in_stages(
    roots: list[Expr], cuts: list[Expr], start: Int, vectors: Callable[[int], Iterator[Site]]
) -> Iterator[Site]:
    """Write a loop for each cut, and yield from the last. `vectors(n)` is the loop of stage `n`."""
    spaces: dict[Expr, Value] = {}
    for number, cut in enumerate([*cuts, None]):
        fresh: dict[Expr, Value] = {}
        for site in vectors(number):
            assert site.axis is not None
            at, known = site.position[site.axis] - start, site.known | spaces
            needed = arguments(roots if cut is None else [cut], known)
            for part in (part for part in spaces if part in needed):
                site.known[part] = spaces[part].load(register_type(part.dtype), at, site.lanes)
            if cut is None:
                yield site
                continue
            now = [p for p in ex.walk([cut], known) if p.dtype in FLOATS and p.op != "load"]
            later = arguments(roots, {*now, *known})
            for part in now:
                if part in later:
                    space = fresh.get(part) or site.f.stack(register_type(part.dtype), PIECE)
                    space.store(site.value(part).splat(site.lanes), at)
                    fresh[part] = space
        spaces |= fresh
