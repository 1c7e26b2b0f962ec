"""Sorting, and what builds on it. Every sort is stable, and NaN is the largest value."""

from __future__ import annotations

from typing import Any, NamedTuple

from congeal.ops.arguments import (
    Name,
    Out,
    agree,
    axis_of,
    check_rank,
    integer,
    into,
    positions_of,
)
from congeal.ops.declaration import operation
from congeal.ops.layout import flat, moved, part, shaped, take_along
from congeal.ops.reductions import index_dtype, peak
from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import cast, scalar, unify
from congeal.runtime.numbers import as_size, larger, number_from, require
from congeal.runtime.sizes import product
from congeal.runtime.tensor import Tensor

__all__ = ["argsort", "bincount", "searchsorted", "sort", "topk", "unique"]


class TopK(NamedTuple):
    """The result of `topk`."""

    values: Tensor
    indices: Tensor


def _order(label: str, x: Tensor, axis: Any, descending: bool) -> tuple[Tensor, Tensor, int]:
    axis, x = axis_of(label, x, axis), x if x.ndim else flat(x)
    return x, prims.argsort(x, axis=axis, descending=bool(descending)), axis


@operation
def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: Name = None
) -> Tensor:
    """The positions that sort `x` along `axis`. Equal elements always keep their order."""
    return shaped(_order("argsort", x, axis, descending)[1], x.sizes)


@operation
def sort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: Name = None
) -> Tensor:
    """`x` sorted along `axis`."""
    return shaped(take_along(*_order("sort", x, axis, descending)), x.sizes)


@operation
def topk(
    x: Tensor,
    k: Any,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: Name = None,
    *,
    out: tuple[Tensor, Tensor] | None = None,
) -> TopK:
    """The `k` largest or least elements along `axis` and their positions, always in order."""
    rows, order, axis = _order("topk", x, -1 if axis is None else axis, largest)
    k = integer("topk", k)
    message = "topk: cannot take {} elements along axis {} of the shape {}"
    require((k >= 0) & (k <= rows.shape[axis]), ValueError, message, k, axis, x.shape)
    indices = part(order, axis, 0, k)
    results = take_along(rows, indices, axis), indices
    results = results if x.ndim else (shaped(results[0], ()), shaped(indices, ()))
    return TopK(*map(into, out or (None, None), results))


def _precedes(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | ((b != b) & (a == a)) if a.dtype in dtypes.FLOATS else a < b


@operation
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: Name = None,
    *,
    side: str | None = None,
    out: Out = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go along the sorted last axis: left of its equals, or `right`."""
    if side not in (None, "left", "right") or (side == "left" and right):
        raise ValueError(f"searchsorted: side={side!r} does not go with right={right}")
    check_rank("searchsorted", sorted_sequence, 1)
    rows, wanted = map(prims.detach, unify(sorted_sequence, values))
    last, length = rows.ndim - 1, rows.shape[-1]
    if last:
        agree("searchsorted", rows.shape[:-1] == wanted.shape[:-1], rows, wanted)
    if sorter is not None:
        agree("searchsorted", sorter.shape == rows.shape, rows, sorter)
        rows = take_along(rows, positions_of("searchsorted", sorter), last)

    def halve(low: Tensor, width: Tensor) -> list[Tensor]:
        """The answer lies from `low` to `low + width`."""
        half = width // 2
        probe = take_along(rows, low + half, last)
        passes = ~_precedes(wanted, probe) if right or side == "right" else _precedes(probe, wanted)
        return [prims.where(passes, low + (width - half), low), half]

    start = [prims.zeros(wanted.sizes, dtypes.int64), scalar(length, dtypes.int64)]
    found, _ = control.while_loop(lambda low, width: width > 0, halve, start)
    return into(out, cast(found, dtypes.int32) if out_int32 else found)


def _lexical_order(rows: Tensor) -> Tensor:
    """The order of the rows of a matrix: stable sorts by each column, from the last."""
    if rows.sizes[1] == 1:
        return prims.argsort(flat(rows), axis=0, descending=False)

    def refine(order: Tensor, left: Tensor) -> list[Tensor]:
        keys = prims.take(prims.take(rows, left - 1, axis=1), order, axis=0)
        return [prims.take(order, prims.argsort(keys, axis=0, descending=False), axis=0), left - 1]

    start = [prims.iota(size=rows.sizes[0]), prims.size_value(size=rows.sizes[1])]
    return control.while_loop(lambda order, left: left > 0, refine, start)[0]


@operation
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    sorted: bool = True,
    name: Name = None,
) -> Any:
    """The distinct elements, or slices along `axis`, always sorted; NaN differs from itself.

    On request there follow where each first occurs, which of them each input is, and their counts.
    """
    dtype, along = index_dtype("unique", dtype), 0 if axis is None else axis_of("unique", x, axis)
    x = prims.detach(flat(x) if axis is None or not x.ndim else x)
    rows = moved(x, along, 0)
    rows = shaped(rows, (rows.sizes[0], product(rows.sizes[1:])))
    order, place = _lexical_order(rows), prims.iota(size=rows.sizes[0])
    ranked = prims.take(rows, order, axis=0)
    differs = prims.reduce_any(ranked != prims.take(ranked, place - 1, axis=0), axes=(1,))
    starts = differs | (place == 0)
    firsts = prims.take(order, prims.nonzero(starts), axis=0)
    groups = prims.cumsum(cast(starts, dtypes.int64), axis=0) - 1
    extras = [firsts] if return_index else []
    if return_inverse:
        extras.append(prims.scatter(place, order, groups, axis=0, add=False))
    if return_counts:
        extras.append(tally(groups, None, firsts.sizes[0]))
    distinct = prims.take(x, firsts, axis=along)
    return (distinct, *(cast(extra, dtype) for extra in extras)) if extras else distinct


def tally(bins: Tensor, weights: Tensor | None, count: Any) -> Tensor:
    """For each of `count` bins, how many elements name it, or the sum of their weights."""
    if weights is None:
        weights = prims.broadcast(scalar(1, dtypes.int64), shape=bins.sizes)
    return prims.scatter(prims.zeros((count,), weights.dtype), bins, weights, axis=0, add=True)


@operation
def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: Any = 0, name: Name = None
) -> Tensor:
    """How often each integer from 0 up occurs in the vector `x`, or the sum of its weights."""
    check_rank("bincount", x, 1, 1)
    bins, minlength = positions_of("bincount", x), integer("bincount", minlength)
    require(minlength >= 0, ValueError, "bincount: minlength cannot be negative")
    require(prims.reduce_all(bins >= 0, axes=(0,)), ValueError, "bincount: an element is negative")
    if weights is not None:
        agree("bincount", weights.shape == x.shape, x, weights)
        weights = cast(weights, dtypes.float32 if weights.dtype == "float32" else dtypes.float64)
    count = larger(number_from(peak(bins, (0,), -1, keepdim=False)) + 1, minlength)
    return tally(bins, weights, as_size(count))
