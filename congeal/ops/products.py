"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

from congeal.ops.arguments import Name, Out, agree, check_rank, into, stretched
from congeal.ops.arithmetic import scaled
from congeal.ops.declaration import operation
from congeal.ops.layout import flat, shaped
from congeal.runtime import operators, prims
from congeal.runtime.tensor import Tensor

__all__ = ["addmm", "bmm", "dot", "matmul", "mm", "mv", "outer"]


@operation
def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """`x @ y`, with either's last two axes swapped first. Axes before those two broadcast."""
    if transpose_x and x.ndim > 1:
        x = prims.swap_last(x)
    if transpose_y and y.ndim > 1:
        y = prims.swap_last(y)
    return into(out, operators.matmul(x, y))


@operation
def mm(input: Tensor, mat2: Tensor, name: Name = None) -> Tensor:
    """`input @ mat2`."""
    return operators.matmul(input, mat2)


@operation
def bmm(x: Tensor, y: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """The products of two equally long batches of matrices."""
    agree("bmm", x.ndim == y.ndim == 3 and x.shape[0] == y.shape[0], x, y)
    return into(out, x @ prims.fit(y, (x.sizes[0], *y.sizes[1:]), "bmm"))


@operation
def mv(x: Tensor, vec: Tensor, name: Name = None) -> Tensor:
    """A matrix times a vector."""
    agree("mv", (x.ndim, vec.ndim) == (2, 1) and x.shape[1] == vec.shape[0], x, vec)
    return x @ vec


@operation
def dot(x: Tensor, y: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """The inner product of two vectors, or of each pair of rows of two matrices."""
    check_rank("dot", x, 1, 2)
    agree("dot", x.shape == y.shape, x, y)
    return into(out, prims.reduce_sum(x * prims.fit(y, x.sizes, "dot"), axes=(x.ndim - 1,)))


@operation
def outer(x: Tensor, y: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """The matrix of the products of each element of `x` with each of `y`."""
    return into(out, shaped(x, (*flat(x).sizes, 1)) * flat(y))


@operation
def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: Any = 1.0, alpha: Any = 1.0, name: Name = None
) -> Tensor:
    """`beta * input + alpha * (x @ y)`, for matrices."""
    agree("addmm", x.ndim == y.ndim == 2 and x.shape[1] == y.shape[0], x, y)
    product = scaled(x @ y, alpha)
    return product + stretched("addmm", scaled(input, beta), product.sizes)
