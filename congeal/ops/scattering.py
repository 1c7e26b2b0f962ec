"""Copies with elements written by position. Where a position repeats, the last write wins."""

from __future__ import annotations

from typing import Any

from congeal.ops.arguments import Name, Out, agree, axis_of, check_rank, into, stretched
from congeal.ops.arithmetic import maximum, minimum, multiply, scaled
from congeal.ops.declaration import operation
from congeal.ops.gathering import fitted_index, merged_rows, row_numbers
from congeal.ops.layout import flat, flat_positions, part, shaped
from congeal.ops.sorting import tally
from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import as_tensor, cast, scalar
from congeal.runtime.operators import Binary
from congeal.runtime.tensor import Tensor

__all__ = ["index_add", "put_along_axis", "scatter", "scatter_nd_add"]

_COMBINERS = {"mul": multiply, "multiply": multiply, "amax": maximum, "amin": minimum}


def _added(label: str, x: Tensor, rows: Tensor, new: Tensor, axis: int) -> Tensor:
    wanted = [*x.shape[:axis], *rows.shape, *x.shape[axis + 1 :]]
    agree(label, new.shape == wanted, x, rows, new)
    return prims.scatter(x, rows, cast(new, x.dtype), axis=axis, add=True)


@operation
def scatter(
    x: Tensor,
    index: Tensor,
    updates: Tensor,
    overwrite: Any = True,
    name: Name = None,
    out: Out = None,
) -> Tensor:
    """`x` with the rows at `index` replaced by `updates`; without `overwrite`, by their sums."""
    if isinstance(index, int) and isinstance(overwrite, (Tensor, float)):  # PyTorch's order
        return into(out, put_along_axis(x, updates, overwrite, index, broadcast=False))
    check_rank("scatter", x, 1)
    rows = row_numbers("scatter", index)
    fits = updates.ndim == x.ndim - 1 + rows.ndim and updates.shape[rows.ndim :] == x.shape[1:]
    agree("scatter", fits, x, index, updates)
    if rows.ndim and updates.sizes[0] != rows.sizes[0]:  # Paddle ignores rows to spare
        agree("scatter", updates.shape[0] >= rows.shape[0], x, index, updates)
        updates = part(updates, 0, 0, rows.sizes[0])
    updates = cast(updates, x.dtype)
    if not overwrite:
        x = prims.scatter(x, rows, prims.zeros(updates.sizes, x.dtype), axis=0, add=False)
    return into(out, prims.scatter(x, rows, updates, axis=0, add=not overwrite))


@operation
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: Name = None) -> Tensor:
    """`x` with `updates` added to the slices whose leading positions are the rows of `index`."""
    merged, rows = merged_rows("scatter_nd_add", x, index)
    return shaped(_added("scatter_nd_add", merged, rows, updates, 0), x.sizes)


@operation
def index_add(
    x: Tensor,
    index: Tensor,
    axis: Any,
    value: Tensor,
    alpha: Any = 1,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """`x` with `alpha * value` added to the slices at the vector `index` along `axis`."""
    if isinstance(index, int) and isinstance(axis, Tensor):  # PyTorch's order
        index, axis = axis, index
    check_rank("index_add", x, 1)
    rows, axis = flat(row_numbers("index_add", index)), axis_of("index_add", x, axis)
    return into(out, _added("index_add", x, rows, scaled(value, alpha), axis))


def _combined_runs(combine: Binary, places: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Both sorted by place, where the last value for each place combines all those for it."""
    order = prims.argsort(places, axis=0, descending=False)
    places, values = (prims.take(x, order, axis=0) for x in (places, values))
    steps = prims.iota(size=places.sizes[0])

    def double(values: Tensor, reach: Tensor) -> list[Tensor]:
        behind = steps - reach  # it wraps round where it is negative, and is then not used
        same = (behind >= 0) & (prims.take(places, behind, axis=0) == places)
        joined = combine(prims.take(values, behind, axis=0), values)
        return [prims.where(same, joined, values), reach * 2]

    start = [values, scalar(1, dtypes.int64)]
    return places, control.while_loop(lambda _, reach: reach < places.size, double, start)[0]


def _put(x: Tensor, places: Tensor, values: Tensor, reduce: str, include_self: bool) -> Tensor:
    if reduce in _COMBINERS:
        places, values = _combined_runs(_COMBINERS[reduce], places, values)
        if include_self:
            values = _COMBINERS[reduce](prims.take(x, places, axis=0), values)
    if reduce not in ("add", "mean"):
        return prims.scatter(x, places, values, axis=0, add=False)
    if not include_self:
        x = prims.scatter(x, places, prims.zeros(values.sizes, x.dtype), axis=0, add=False)
    sums = prims.scatter(x, places, values, axis=0, add=True)
    if reduce == "add":
        return sums
    counts = maximum(tally(places, None, x.sizes[0]) + int(include_self), 1)
    return sums / counts if x.dtype in dtypes.FLOATS else cast(sums // counts, x.dtype)


@operation
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """The inverse of `take_along_axis`: a copy of `arr` with `values` where `indices` point.

    `reduce` is "assign", "add", "mul", "mean", "amax" or "amin"; `include_self` says whether the
    old element takes part in it.
    """
    label = "put_along_axis"
    if reduce not in ("assign", "add", "mean", *_COMBINERS):
        raise ValueError(f"{label}: {reduce!r} is no way to reduce")
    axis, values = axis_of(label, arr, axis), as_tensor(values, arr.dtype)
    index = fitted_index(label, arr, indices, axis, broadcast)
    if not broadcast and any(size != 1 for size in values.sizes):
        agree(label, values.ndim == index.ndim, index, values)
        for length, available in zip(index.shape, values.shape, strict=True):
            agree(label, length <= available, index, values)
        values = prims.slice(
            values, starts=(0,) * index.ndim, sizes=index.sizes, steps=(1,) * index.ndim
        )
    places, values = flat_positions(arr.sizes, index, axis), stretched(label, values, index.sizes)
    return shaped(_put(flat(arr), flat(places), flat(values), reduce, include_self), arr.sizes)
