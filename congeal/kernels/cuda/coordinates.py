"""Positions that are computed, for the layouts that strides cannot describe."""

from __future__ import annotations

from collections.abc import Sequence

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Expr
from congeal.runtime.sizes import Size, Sizes

ORIGIN = ex.index(0)


def combined(offset: Size, strides: Sizes, coordinates: Sequence[Expr]) -> Expr:
    """`offset`, plus each coordinate times its stride."""
    total = ex.index(offset)
    for stride, coordinate in zip(strides, coordinates, strict=False):
        if stride != 0 and coordinate is not ORIGIN:
            term = coordinate if stride == 1 else ex.apply("multiply", coordinate, ex.index(stride))
            total = term if total is ORIGIN else ex.apply("add", total, term)
    return total


def unravelled(number: Expr, shape: Sizes) -> list[Expr]:
    """The coordinates of the element of `shape` that has a row-major number."""
    coordinates = [ORIGIN] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    for axis in axes[:0:-1]:
        coordinates[axis] = ex.apply("remainder", number, ex.index(shape[axis]))
        number = ex.apply("floor_divide", number, ex.index(shape[axis]))
    if axes:
        coordinates[axes[0]] = number
    return coordinates


def element_at(expr: Expr, coordinates: Sequence[Expr]) -> Expr:
    """`expr` at the given position along each of its axes."""

    def moved(part: Expr) -> Expr:
        if part.op != "index" or not part.axes:
            return part
        offset, strides = part.attr
        return combined(offset, strides, coordinates)

    return ex.rewrite([expr], moved)[0]
