"""Solving and factoring. Each is a loop over columns, so it compiles and has gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from congeal.ops.arguments import Name, Out, agree, as_float, into, stretched, widened
from congeal.ops.declaration import operation
from congeal.ops.layout import counting, part, shaped, take_along
from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import cast, scalar, unify
from congeal.runtime.numbers import is_staged, require
from congeal.runtime.prims.broadcasting import joint_shape
from congeal.runtime.tensor import Tensor


def _square(label: str, x: Tensor) -> Tensor:
    message = label + ": expected square matrices, not the shape {}"
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], ValueError, message, x.shape)
    size = x.sizes[-1] if type(x.sizes[-1]) is int else x.sizes[-2]
    return prims.fit(as_float(x), (*x.sizes[:-2], size, size), label)


def _for_each_column(count: Any, step: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
    """Repeat `x = step(x, k)`, where `k` is a vector that holds only the column's number."""
    return control.while_loop(
        lambda x, k: k < count,
        lambda x, k: [step(x, shaped(k, (1,))), k + 1],
        [x, scalar(0, dtypes.int64)],
    )[0]


def _eliminate(label: str, a: Tensor, b: Tensor) -> Tensor:
    """Gauss-Jordan elimination with partial pivoting, which turns [a | b] into [I | solution]."""
    batch, size = joint_shape([a.sizes[:-2], b.sizes[:-2]]), a.sizes[-1]
    down, across = len(batch), len(batch) + 1
    sides = (stretched(label, widened(x), (*batch, size, x.sizes[-1])) for x in (a, b))
    rows = counting(size, 0, 2)

    def step(m: Tensor, k: Tensor) -> Tensor:
        strength = abs(prims.take(prims.detach(m), k, axis=across))
        best = prims.argmax(prims.where(rows >= k, strength, scalar(-1, m.dtype)), axis=down)
        best = shaped(best, (*batch, 1, 1))
        lead = take_along(m, prims.broadcast(best, shape=(*batch, 1, m.sizes[-1])), down)
        pivot = prims.take(lead, k, axis=across)
        require((pivot != 0).all(), ValueError, label + ": a matrix is singular")
        lead, m = lead / pivot, prims.where(rows == best, prims.take(m, k, axis=down), m)
        return prims.where(rows == k, lead, m - prims.take(m, k, axis=across) * lead)

    reduced = _for_each_column(a.shape[-1], step, prims.concat(*sides, axis=across))
    return cast(part(reduced, across, size, b.sizes[-1]), a.dtype)


def _holds_vectors(x: Tensor, y: Tensor) -> bool:
    """Whether `y` is one vector for each matrix, which Paddle tells from the shapes."""
    matches: Any = y.ndim == 1 or y.shape == x.shape[:-1]
    if not is_staged(matches):
        return matches
    likely = type(y.sizes[0]) is not int
    message = "solve: the shapes {} and {} leave open whether `y` holds vectors; give it matrices"
    require(matches == likely, ValueError, message, x.shape, y.shape)
    return likely


@operation
def solve(x: Tensor, y: Tensor, left: bool = True, name: Name = None, *, out: Out = None) -> Tensor:
    """The `z` for which `x @ z` is `y`, or `z @ x` if not `left`. A singular `x` is an error."""
    x, y = unify(_square("solve", x), y)
    agree("solve", y.ndim >= (1 if left else 2), x, y)
    vectors = left and _holds_vectors(x, y)
    a, b = (x, y) if left else (prims.swap_last(x), prims.swap_last(y))
    b = shaped(b, (*b.sizes, 1)) if vectors else b
    agree("solve", a.shape[-1] == b.shape[-2], x, y)
    z = _eliminate("solve", a, b)
    return into(out, shaped(z, z.sizes[:-1]) if vectors else z if left else prims.swap_last(z))


@operation
def inv(x: Tensor, name: Name = None) -> Tensor:
    """The inverse of each matrix. A singular one is an error."""
    x = _square("inv", x)
    identity = counting(x.sizes[-1], 0, 2) == counting(x.sizes[-1], 1, 2)
    return _eliminate("inv", x, cast(identity, x.dtype))


@operation
def inverse(x: Tensor, name: Name = None) -> Tensor:
    """Another name for `linalg.inv`."""
    return inv(x)


@operation
def cholesky(x: Tensor, upper: bool = False, name: Name = None) -> Tensor:
    """The triangular `L` for which `L @ L.T` is the positive definite `x`; `L.T` if `upper`.

    Only that triangle of `x` is read, and the gradient is symmetric.
    """
    x = _square("cholesky", x)
    wide = widened(prims.swap_last(x) if upper else x)
    rows, columns = counting(x.sizes[-1], 0, 2), counting(x.sizes[-1], 1, 2)
    zero = scalar(0, wide.dtype)

    def step(m: Tensor, k: Tensor) -> Tensor:
        """Columns before `k` are finished; the others hold what is left to factor."""
        column = prims.take(m, k, axis=x.ndim - 1)
        pivot = prims.take(column, k, axis=x.ndim - 2)
        require((pivot > 0).all(), ValueError, "cholesky: a matrix is not positive definite")
        column = prims.where(rows >= k, column / prims.sqrt(pivot), zero)
        return prims.where(columns == k, column, m - column * prims.swap_last(column))

    wide = prims.with_gradient_of(wide, (wide + prims.swap_last(wide)) * 0.5)
    factor = cast(_for_each_column(x.shape[-1], step, wide), x.dtype)
    return prims.swap_last(factor) if upper else factor
