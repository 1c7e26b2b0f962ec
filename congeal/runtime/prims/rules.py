"""Pieces that the primitives' type rules share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from congeal.runtime.dtypes import DType
from congeal.runtime.sizes import Size, Sizes


def shapes_of(*inputs: Any) -> str:
    """The inputs' shapes, for a message."""
    return " and ".join(str(list(x.shape)) for x in inputs)


def common_dtype(name: str, allowed: Collection[DType], *inputs: Any) -> DType:
    """The one dtype of all the inputs."""
    dtype = inputs[0].dtype
    if any(x.dtype != dtype for x in inputs):
        found = " and ".join(x.dtype.name for x in inputs)
        raise TypeError(f"{name}: the inputs must have one dtype, not {found}")
    if dtype not in allowed:
        raise TypeError(f"{name}: {dtype.name} tensors are not supported")
    return dtype


def broadcast_sizes(name: str, shapes: Sequence[Sizes]) -> Sizes:
    """NumPy's broadcasting, for sizes that are provably equal or 1."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                found = " and ".join(str(list(shape)) for shape in shapes)
                raise ValueError(f"{name}: shapes {found} cannot be broadcast together")
    return tuple(result)


def provably_differ(a: Size, b: Size) -> bool:
    """Whether two sizes are unequal whatever the symbols are."""
    difference = 0 if a == b else a - b
    return type(difference) is int and difference != 0


def check_axes(name: str, x: Any, *axes: int) -> None:
    """Axes of a primitive are distinct, and never negative."""
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.ndim for axis in axes):
        raise ValueError(f"{name}: axes {list(axes)} do not fit the shape {list(x.shape)}")


def check_sizes(name: str, sizes: Sizes) -> None:
    """No size is known to be negative."""
    if any(type(size) is int and size < 0 for size in sizes):
        raise ValueError(f"{name}: the shape {list(sizes)} has a negative size")


def replace_at(sizes: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """`sizes` with the entry at `axis` replaced by none, one or several."""
    return (*sizes[:axis], *new, *sizes[axis + 1 :])
