"""Vectors for maps whose last axes are short, such as points or pixels.

A patch is a few whole rows of those axes, which lie together in the output. Its vectors run through
it in that order, and each input is shuffled to match.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from congeal.kernels import expressions as ex
from congeal.kernels.cpu.builder import Int, blocks
from congeal.kernels.cpu.lanes import MOST_WINDOWS, first_lanes, windows_over
from congeal.kernels.cpu.site import Site, patch_places
from congeal.kernels.layouts import dense_strides, is_below
from congeal.kernels.loops import Loops
from congeal.runtime.sizes import product

_MOST_VECTORS = 9  # in a patch; each has its own code
_MOST_INSTRUCTIONS = 400
_FEW_ELEMENTS = 4096  # fewer would not repay the time to compile


class Patch(NamedTuple):
    """`shape[0]` positions of `axis`, and all of the later axes."""

    axis: int
    shape: tuple[int, ...]
    lanes: int

    def vectors(self) -> Iterator[dict[int, Sequence[int]]]:
        """The `Site.patch` of each."""
        places = list(itertools.product(*map(range, self.shape)))
        for first in range(0, len(places), self.lanes):
            yield dict(enumerate(zip(*places[first : first + self.lanes], strict=True), self.axis))

    def loop(self, site: Site, start: Int, stop: Int) -> Iterator[Site]:
        """Write a loop over whole patches, and one over the single rows that are left."""
        f, rows = site.f, self.shape[0]
        end = stop - (stop - start) % rows if rows > 1 else stop
        single = self._replace(shape=(1, *self.shape[1:]))
        for patch, low, high in [(self, start, end), (single, end, stop)][: 1 + (rows > 1)]:
            with f.loop(low, high, patch.shape[0]) as first:
                for distances in patch.vectors():
                    count = len(distances[self.axis])
                    mask = first_lanes(f, count, self.lanes) if count < self.lanes else None
                    corner = dict.fromkeys(distances, 0) | {self.axis: first}
                    yield site.at(corner, lanes=self.lanes, mask=mask, patch=distances)

    def price(self, kernel: Loops, cost: int) -> float:
        """Instructions for each element, where a vector with plain loads takes `cost`."""
        total = 0
        for distances in self.vectors():
            total += cost
            for load in (part for part in kernel.parts if part.op == "load"):
                places = patch_places(distances, load.args[0].attr[1])
                windows = len(windows_over(places + places[-1:] * (self.lanes - len(places))))
                total += 2 * (windows - 1 if windows <= MOST_WINDOWS else self.lanes)
        return total / math.prod(self.shape)


def _can_patch(kernel: Loops, axis: int) -> bool:
    rank = len(kernel.outer)

    def strides(index: ex.Expr) -> Any:
        return ex.strides_of(index, rank)[axis:]

    dense = dense_strides(kernel.outer)[axis:]
    indirect = [arg for part in kernel.parts if part.op == "load" for arg in part.args[1:]]
    return (
        all(strides(s.at) == dense and s.shift is ex.NO_SHIFT for s in kernel.stores)
        and all(type(n) is int for x in kernel.parts if x.op == "index" for n in strides(x))
        and all(arg in (ex.NO_SHIFT, ex.TRUE) for arg in indirect)
    )


def patches_for(kernel: Loops, lanes: int, cost: int) -> Iterator[Patch]:
    """Those that a map could use."""
    outer = kernel.outer
    if kernel.inner or is_below(product(outer), _FEW_ELEMENTS) or not is_below(outer[-1], lanes):
        return
    most = min(_MOST_VECTORS, _MOST_INSTRUCTIONS // cost)
    for axis in range(len(outer) - 1):
        length = product(outer[axis + 1 :])
        if isinstance(length, int) and blocks(length, lanes) <= most and _can_patch(kernel, axis):
            rows = lanes // math.gcd(length, lanes)
            if rows * length > most * lanes or is_below(outer[axis], 4 * rows):
                rows = max(lanes // length, 1)
            yield Patch(axis, (rows, *outer[axis + 1 :]), lanes)  # type: ignore[arg-type]
