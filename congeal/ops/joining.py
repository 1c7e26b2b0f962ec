"""Joining tensors, and cutting them up."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence
from typing import Any

from congeal.ops.arguments import Name, Out, agree, axes_of, axis_of, check_rank, integers, into
from congeal.ops.declaration import operation
from congeal.ops.layout import part, window
from congeal.runtime import creation, prims, views
from congeal.runtime.creation import unify
from congeal.runtime.numbers import require
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.tensor import Tensor

__all__ = ["chunk", "concat", "slice", "split", "stack", "unbind", "unstack"]


def _parts(label: str, x: Sequence[Tensor]) -> list[Tensor]:
    parts = list(x)
    if not parts:
        raise ValueError(f"{label}: there must be at least one tensor")
    return parts if len({item.dtype for item in parts}) == 1 else unify(*parts)


@operation
def concat(x: Sequence[Tensor], axis: Any = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Join tensors along an axis that they have."""
    parts = _parts("concat", x)
    check_rank("concat", parts[0], 1)
    return into(out, prims.concat(*parts, axis=axis_of("concat", parts[0], axis)))


@operation
def stack(x: Sequence[Tensor], axis: Any = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Join tensors of one shape along a new axis."""
    first, *rest = parts = _parts("stack", x)
    for other in rest:
        if other.sizes != first.sizes:
            agree("stack", other.shape == first.shape, first, other)
    return into(out, creation.stack(parts, axis_of("stack", first, axis, extra=1)))


def _split(label: str, x: Tensor, sections: Any, axis: Any) -> list[Tensor]:
    check_rank(label, x, 1)
    axis = axis_of(label, x, axis)
    total = x.shape[axis]
    message = label + ": cannot cut axis {} of the shape {} into {}"
    if isinstance(sections, int):
        count = operator.index(sections)
        divides = count > 0 and total % count == 0
        require(divides, ValueError, message + " equal parts", axis, x.shape, count)
        lengths = [total // count] * count
    else:
        asked = integers(label, sections)
        rest = total - sum(n for n in asked if (n == -1) is not True)
        lengths = [rest if (n == -1) is True else n for n in asked]
        for holds in (sum(lengths) == total, *(n >= 0 for n in lengths)):
            require(holds, ValueError, message, axis, x.shape, asked)
    pieces, start = [], 0
    for length in lengths:
        pieces.append(part(x, axis, start, length))
        start = start + length
    return pieces


@operation
def split(x: Tensor, num_or_sections: Any, axis: Any = 0, name: Name = None) -> list[Tensor]:
    """Copies of that many equal parts, or of parts of the given sizes, of which one may be -1."""
    return _split("split", x, num_or_sections, axis)


@operation
def chunk(x: Tensor, chunks: int, axis: Any = 0, name: Name = None) -> list[Tensor]:
    """Copies of `chunks` equal parts."""
    return _split("chunk", x, chunks, axis)


def _rows(label: str, x: Tensor, axis: Any, count: int | None) -> list[Tensor]:
    check_rank(label, x, 1)
    axis = axis_of(label, x, axis)
    count = operator.index(x.shape[axis] if count is None else count)
    message = label + ": axis {} of the shape {} does not have {} elements"
    require(x.shape[axis] == count, ValueError, message, axis, x.shape, count)
    drop = views.step(prims.reshape, shape=replace_at(x.sizes, axis))
    cuts = (views.step(prims.slice, **window(x, axis, row, 1)) for row in range(count))
    return [views.view(x, cut, drop, contiguous=axis == 0) for cut in cuts]


@operation
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """A view of each position along `axis`, whose size must be static."""
    return _rows("unbind", input, axis, None)


@operation
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """A copy of each position along `axis`, whose size must be static or given as `num`."""
    return [views.clone(row) for row in _rows("unstack", x, axis, num)]


@operation
def slice(input: Tensor, axes: Sequence[int], starts: Any, ends: Any) -> Tensor:
    """The view `start:end` along each of `axes`."""
    axes = axes_of("slice", input, axes)
    starts, ends = integers("slice", starts), integers("slice", ends)
    if not len(axes) == len(starts) == len(ends):
        raise ValueError(f"slice: each of the axes {list(axes)} needs one start and one end")
    index = [builtins.slice(None)] * input.ndim
    for axis, start, end in zip(axes, starts, ends, strict=True):
        index[axis] = builtins.slice(start, end)
    return input[tuple(index)]
