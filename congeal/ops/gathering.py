"""Reading elements by position or by mask. A negative position counts from the end."""

from __future__ import annotations

from typing import Any

from congeal.ops.arguments import (
    Name,
    Out,
    agree,
    axis_of,
    check_rank,
    into,
    positions_of,
    stretched,
)
from congeal.ops.declaration import operation
from congeal.ops.layout import flat, shaped, take_along
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import as_tensor, cast, stack, unify
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.sizes import product
from congeal.runtime.tensor import Tensor

__all__ = [
    "gather", "gather_nd", "index_select", "masked_fill", "masked_select", "nonzero",
    "take_along_axis", "where",
]  # fmt: skip


def _mask_of(label: str, mask: Any) -> Tensor:
    mask = as_tensor(mask)
    if mask.dtype != dtypes.bool_:
        raise TypeError(f"{label}: the mask must be bool, not {mask.dtype}")
    return mask


@operation
def nonzero(x: Tensor, as_tuple: bool = False, *, out: Out = None) -> Any:
    """The positions of the non-zero elements: a row for each, or a tuple of a vector per axis."""
    check_rank("nonzero", x, 1)
    rest, columns = prims.nonzero(flat(cast(x, dtypes.bool_))), list[Tensor]()
    for length in x.shape[:0:-1]:
        columns.insert(0, rest % length)
        rest = rest // length
    if not as_tuple:
        return into(out, stack([rest, *columns], axis=1))
    if out is not None:
        raise ValueError("nonzero: a tuple cannot be written to `out`")
    return (rest, *columns)


@operation
def where(
    condition: Tensor, x: Any = None, y: Any = None, name: Name = None, *, out: Out = None
) -> Any:
    """`x` where the condition holds and `y` elsewhere; with neither, `nonzero` as a tuple."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True, out=out)
    if x is None or y is None:
        raise ValueError("where: give both `x` and `y`, or neither")
    return into(out, prims.where(_mask_of("where", condition), *unify(x, y)))


@operation
def masked_fill(x: Tensor, mask: Tensor, value: Any, name: Name = None) -> Tensor:
    """`x` with `value`, a number or a tensor, wherever `mask` is non-zero."""
    return prims.where(as_tensor(mask, dtypes.bool_), as_tensor(value, x.dtype), x)


@operation
def masked_select(x: Tensor, mask: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """A vector of the elements where `mask`, which broadcasts with `x`, is set."""
    mask = _mask_of("masked_select", mask)
    if mask.sizes != x.sizes:
        x = prims.where(mask, x, x)
        mask = stretched("masked_select", mask, x.sizes)
    return into(out, prims.take(flat(x), prims.nonzero(flat(mask)), axis=0))


def row_numbers(label: str, index: Tensor) -> Tensor:
    """An index that is a scalar, a vector or a column, as an int64 scalar or vector."""
    index = positions_of(label, index)
    if index.ndim < 2:
        return index
    if index.sizes[1:] != (1,):
        raise ValueError(f"{label}: the index must be a vector, not of shape {list(index.sizes)}")
    return flat(index)


@operation
def gather(
    x: Tensor, index: Tensor, axis: Any = None, name: Name = None, out: Out = None
) -> Tensor:
    """The slices at `index` along `axis`, by default the first. A 0-d index drops the axis."""
    if isinstance(index, int) and isinstance(axis, Tensor):  # PyTorch's order, and its meaning
        return take_along_axis(x, axis, index, broadcast=False, out=out)
    check_rank("gather", x, 1)
    axis = axis_of("gather", x, 0 if axis is None else axis)
    return into(out, prims.take(x, row_numbers("gather", index), axis=axis))


@operation
def index_select(
    x: Tensor, index: Tensor, axis: Any = 0, name: Name = None, *, out: Out = None
) -> Tensor:
    """The slices at the vector `index` along `axis`."""
    if isinstance(index, int) and isinstance(axis, Tensor):  # PyTorch's order
        index, axis = axis, index
    check_rank("index_select", x, 1)
    rows = flat(row_numbers("index_select", index))
    return into(out, prims.take(x, rows, axis=axis_of("index_select", x, axis)))


def merged_rows(label: str, x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with the axes that the last axis of `index` addresses merged, and positions on that."""
    check_rank(label, index, 1)
    index, depth = positions_of(label, index), int(index.shape[-1])
    agree(label, depth <= x.ndim, x, index)
    rows = prims.zeros(index.sizes[:-1], dtypes.int64)
    for axis in range(depth):
        along = prims.wrap_index(index[..., axis], size=x.sizes[axis])
        rows = rows * x.shape[axis] + along if axis else along
    return shaped(x, (product(x.sizes[:depth]), *x.sizes[depth:])), rows


@operation
def gather_nd(x: Tensor, index: Tensor, name: Name = None) -> Tensor:
    """The slices of `x` whose leading positions are the rows of `index`."""
    return prims.take(*merged_rows("gather_nd", x, index), axis=0)


def fitted_index(label: str, x: Tensor, index: Tensor, axis: int, broadcast: bool) -> Tensor:
    """An index of the rank of `x` that reaches beyond it on no other axis than `axis`."""
    index = positions_of(label, index)
    agree(label, x.ndim == index.ndim, x, index)
    for other, (length, available) in enumerate(zip(index.shape, x.shape, strict=True)):
        if other != axis:
            fits = (length == available) | (length == 1) if broadcast else length <= available
            agree(label, fits, x, index)
    if broadcast and x.ndim:
        return stretched(label, index, replace_at(x.sizes, axis, index.sizes[axis]))
    return index


@operation
def take_along_axis(
    arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True, *, out: Out = None
) -> Tensor:
    """For each element of `indices`, the one of `arr` in its place but there along `axis`."""
    axis = axis_of("take_along_axis", arr, axis)
    if broadcast and arr.ndim == indices.ndim:
        pairs = enumerate(zip(arr.sizes, indices.sizes, strict=True))
        arr = stretched(
            "take_along_axis", arr, [b if a == 1 and i != axis else a for i, (a, b) in pairs]
        )
    index = fitted_index("take_along_axis", arr, indices, axis, broadcast)
    return into(out, take_along(arr, index, axis))
