"""Storage that several flat tensors share."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from congeal.distributed import calls
from congeal.ops.layout import part
from congeal.runtime import prims
from congeal.runtime.memory import CACHE_LINE, aligned_copy
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor


def align(x: Tensor) -> None:
    """Let the elements of a tensor start on a cache line, as the results of programs do."""
    if state.tracer is None and type(x._data) is np.ndarray and x._data.ctypes.data % CACHE_LINE:
        x._data = aligned_copy(x._data)


class Fused:
    """A flat tensor for each of some parameters, all side by side in `storage`."""

    def __init__(self, parts: Mapping[Tensor, Tensor]) -> None:
        widths = [part.size for part in parts.values()]
        starts = [0, *accumulate(widths[:-1])]
        self.spans = dict(zip(parts, zip(starts, widths, strict=True), strict=True))
        with grad_mode(False):
            self.storage = prims.concat(*parts.values(), axis=0)
        align(self.storage)

    def __contains__(self, parameter: Tensor) -> bool:
        return parameter in self.spans

    def __getitem__(self, parameter: Tensor) -> Tensor:
        """The part of a parameter. A write to it leaves the storage as it is."""
        return self.part_of(self.storage, parameter)

    def part_of(self, alike: Tensor, parameter: Tensor) -> Tensor:
        """The same part of any tensor whose last axis is laid out as the storage is."""
        return part(alike, alike.ndim - 1, *self.spans[parameter])

    def update(self, parts: Mapping[Tensor, Tensor]) -> None:
        """Replace some parts, in one write."""
        if parts:
            joined = [parts[x] if x in parts else self[x] for x in self.spans]
            calls.overwrite(self.storage, prims.concat(*joined, axis=0))
            align(self.storage)
