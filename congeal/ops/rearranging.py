"""Copies with elements repeated, reversed or shifted."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from congeal.ops.arguments import (
    Name,
    Out,
    agree,
    axes_of,
    axis_of,
    check_rank,
    fresh,
    integers,
    into,
    positions_of,
    sizes_of,
    stretched,
)
from congeal.ops.declaration import operation
from congeal.ops.joining import concat
from congeal.ops.layout import flat, part, shaped
from congeal.ops.sorting import tally
from congeal.runtime import dtypes, prims
from congeal.runtime.numbers import as_size, larger, require
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.sizes import Size
from congeal.runtime.tensor import Tensor

__all__ = ["diff", "flip", "repeat_interleave", "roll", "tile"]


def _repeated(x: Tensor, axis: int, times: Size, whole: bool) -> Tensor:
    """Repeat the whole of an axis, or each element of it."""
    size = x.sizes[axis]
    before, after = ((1, size), (times, size)) if whole else ((size, 1), (size, times))
    spread = prims.broadcast(
        shaped(x, replace_at(x.sizes, axis, *before)), shape=replace_at(x.sizes, axis, *after)
    )
    return prims.reshape(spread, shape=replace_at(x.sizes, axis, size * times))


@operation
def tile(x: Tensor, repeat_times: Any, name: Name = None) -> Tensor:
    """`x` repeated along each axis; the shorter of its shape and the counts gets leading ones."""
    counts = sizes_of("tile", repeat_times)
    result = shaped(x, (1,) * (len(counts) - x.ndim) + x.sizes)
    for axis, times in enumerate(counts, result.ndim - len(counts)):
        if times != 1:
            result = _repeated(result, axis, times, whole=True)
    return fresh(result, x)


@operation
def repeat_interleave(
    x: Tensor, repeats: Any, axis: Any = None, name: Name = None, *, output_size: Any = None
) -> Tensor:
    """Each slice along `axis`, or each element, repeated: all alike, or each by its own count."""
    label = "repeat_interleave"
    along = 0 if axis is None else axis_of(label, x, axis)
    x = flat(x) if axis is None or not x.ndim else x
    if isinstance(repeats, Tensor) and repeats.sizes not in ((), (1,)):
        check_rank(label, repeats, 1, 1)
        agree(label, (repeats.size == x.shape[along]) | (repeats.size == 1), x, repeats)
        counts = stretched(label, positions_of(label, repeats), (x.sizes[along],))
        require((counts >= 0).all(), ValueError, label + ": a count is negative")
        total = as_size(prims.reduce_sum(counts, axes=(0,)))
        ends = tally(prims.cumsum(counts, axis=0), None, total + 1)
        result = prims.take(x, part(prims.cumsum(ends, axis=0), 0, 0, total), axis=along)
    else:
        result = _repeated(x, along, sizes_of(label, [repeats])[0], whole=False)
    if output_size is None:
        return result
    return prims.fit(result, replace_at(x.sizes, along, as_size(output_size)), label)


@operation
def flip(x: Tensor, axis: int | Sequence[int], name: Name = None) -> Tensor:
    """`x` in reverse order along the given axes."""
    axes = axes_of("flip", x, axis)
    starts = tuple(size - 1 if i in axes else 0 for i, size in enumerate(x.sizes))
    steps = tuple(-1 if i in axes else 1 for i in range(x.ndim))
    return prims.slice(x, starts=starts, sizes=x.sizes, steps=steps)


@operation
def roll(x: Tensor, shifts: Any, axis: Any = None, name: Name = None) -> Tensor:
    """Move the elements forward along axes, or in the flattened tensor, wrapping round."""
    shifts = integers("roll", shifts)
    axes = [0] if axis is None else [axis_of("roll", x, i) for i in integers("roll", axis)]
    if len(shifts) != len(axes):
        raise ValueError(f"roll: {len(shifts)} shift(s) do not go with the axes {axis}")
    result = flat(x) if axis is None or not x.ndim else x
    for along, shift in zip(axes, shifts, strict=True):
        sources = (prims.iota(size=result.sizes[along]) - shift) % result.shape[along]
        result = prims.take(result, sources, axis=along)
    return fresh(shaped(result, x.sizes), x)


@operation
def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Each element less the one before it, `n` times over, once the two ends are joined on."""
    check_rank("diff", x, 1)
    if n < 1:
        raise ValueError(f"diff: n must be positive, not {n}")
    axis = axis_of("diff", x, axis)
    if prepend is not None or append is not None:
        x = concat([piece for piece in (prepend, x, append) if piece is not None], axis)
    difference = operator.ne if x.dtype == dtypes.bool_ else operator.sub
    for _ in range(n):
        length = larger(x.shape[axis] - 1, 0)
        x = difference(part(x, axis, 1, length), part(x, axis, 0, length))
    return into(out, x)
