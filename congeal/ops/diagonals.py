"""Diagonals and triangles. An offset above zero lies above the main diagonal."""

from __future__ import annotations

from typing import Any

from congeal.ops.arguments import Name, Out, axes_of, check_rank, integer, into
from congeal.ops.creation import filled
from congeal.ops.declaration import operation
from congeal.ops.layout import counting, permuted, shaped
from congeal.runtime import prims
from congeal.runtime.numbers import as_size, larger, smaller
from congeal.runtime.tensor import Tensor

__all__ = ["diag", "diagonal", "trace", "tril", "triu"]


def _offsets(label: str, x: Tensor) -> Tensor:
    """The diagonal on which each element of a matrix lies."""
    check_rank(label, x, 2)
    return counting(x.sizes[-1], 1, 2) - counting(x.sizes[-2], 0, 2)


@operation
def tril(x: Tensor, diagonal: Any = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Each matrix with zeros above the given diagonal."""
    kept = _offsets("tril", x) <= integer("tril", diagonal)
    return into(out, prims.where(kept, x, prims.zeros((), x.dtype)))


@operation
def triu(x: Tensor, diagonal: Any = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Each matrix with zeros below the given diagonal."""
    kept = _offsets("triu", x) >= integer("triu", diagonal)
    return into(out, prims.where(kept, x, prims.zeros((), x.dtype)))


def diagonal_of(label: str, x: Tensor, offset: Any, first: int, second: int) -> Tensor:
    """The diagonal of two axes, as the last axis."""
    check_rank(label, x, 2)
    pair, offset = axes_of(label, x, [first, second]), integer(label, offset)
    x = permuted(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    rows, columns = x.shape[-2:]
    row, column = larger(-offset, 0), larger(offset, 0)
    steps = prims.iota(size=as_size(larger(smaller(rows - row, columns - column), 0)))
    merged = shaped(x, (*x.sizes[:-2], x.sizes[-2] * x.sizes[-1]))
    return prims.take(merged, steps * (columns + 1) + (row * columns + column), axis=x.ndim - 2)


@operation
def diagonal(
    x: Tensor, offset: Any = 0, axis1: int = 0, axis2: int = 1, name: Name = None
) -> Tensor:
    """A copy of the diagonal of two axes, which becomes the last axis."""
    return diagonal_of("diagonal", x, offset, axis1, axis2)


@operation
def trace(x: Tensor, offset: Any = 0, axis1: int = 0, axis2: int = 1, name: Name = None) -> Tensor:
    """The sum of the diagonal of two axes."""
    return prims.reduce_sum(diagonal_of("trace", x, offset, axis1, axis2), axes=(x.ndim - 2,))


@operation
def diag(x: Tensor, offset: int = 0, padding_value: Any = 0, name: Name = None) -> Tensor:
    """The diagonal of a matrix; or a matrix of `padding_value` with a vector on that diagonal."""
    check_rank("diag", x, 1, 2)
    if x.ndim == 2:
        return diagonal_of("diag", x, offset, 0, 1)
    line = prims.pad(x, before=(0,), after=(abs(offset),), fill=0) if offset else x
    blank = filled(line.sizes * 2, padding_value, x.dtype)
    line = shaped(line, (*line.sizes, 1)) if offset > 0 else line
    return prims.where(_offsets("diag", blank) == offset, line, blank)
