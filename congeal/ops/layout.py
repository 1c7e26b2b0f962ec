"""Small rearrangements that the operations are built from. None of them gives a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.runtime import prims
from congeal.runtime.numbers import as_size
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.sizes import product
from congeal.runtime.tensor import Tensor


def shaped(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    """`x` in a shape with as many elements."""
    sizes = tuple(sizes)
    return x if x.sizes == sizes else prims.reshape(x, shape=sizes)


def flat(x: Tensor) -> Tensor:
    """`x` as a vector."""
    return shaped(x, (product(x.sizes),))


def permuted(x: Tensor, perm: Sequence[int]) -> Tensor:
    """`x` with its axes in another order."""
    return x if list(perm) == sorted(perm) else prims.transpose(x, perm=tuple(perm))


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    """`x` with one axis in another place."""
    perm = [axis for axis in range(x.ndim) if axis != source]
    perm.insert(destination, source)
    return permuted(x, perm)


def window(x: Tensor, axis: int, start: Any, size: Any, step: int = 1) -> dict[str, Any]:
    """The attributes of a `slice` along one axis."""
    return {
        "starts": replace_at((0,) * x.ndim, axis, as_size(start)),
        "sizes": replace_at(x.sizes, axis, as_size(size)),
        "steps": replace_at((1,) * x.ndim, axis, step),
    }


def part(x: Tensor, axis: int, start: Any, size: Any, step: int = 1) -> Tensor:
    """`size` elements along one axis."""
    return prims.slice(x, **window(x, axis, start, size, step))


def counting(size: Any, axis: int, ndim: int) -> Tensor:
    """0, 1, 2, ... along one of `ndim` axes, ready to broadcast along the others."""
    return shaped(prims.iota(size=as_size(size)), (as_size(size),) + (1,) * (ndim - axis - 1))


def flat_positions(sizes: Sequence[Any], index: Tensor, axis: int) -> Tensor:
    """Where each element of `index` points in a flattened tensor of `sizes`.

    The element gives the position along `axis`; its own place gives those along the other axes.
    """
    total: Tensor | None = None
    for other, size in enumerate(sizes):
        if other == axis:
            along = prims.wrap_index(index, size=size)
        else:
            along = counting(index.sizes[other], other, index.ndim)
        total = along if total is None else total * prims.size_value(size=size) + along
    return index if total is None else total


def take_along(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """An element of `x` for each of `index`, which is no longer than `x` on the other axes."""
    positions = index if x.ndim == 1 else flat_positions(x.sizes, index, axis)
    return prims.take(flat(x), positions, axis=0)
