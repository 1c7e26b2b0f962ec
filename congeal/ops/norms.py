"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

from congeal.ops.arguments import Name, Out, as_float, axes_of, dtype_or, into, widened
from congeal.ops.declaration import operation
from congeal.ops.layout import counting, part, permuted
from congeal.ops.reductions import Axes, kept, peak
from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import cast, scalar
from congeal.runtime.tensor import Tensor

_MOST_SWEEPS = 40  # Jacobi's method converges quadratically, in about ten


def _root(total: Tensor, p: float) -> Tensor:
    """The `p`th root, with no gradient at zero in place of an infinite one."""
    is_zero = total == 0
    safe = prims.where(is_zero, scalar(1, total.dtype), total)
    root = prims.sqrt(safe) if p == 2 else safe ** (1 / p)
    return prims.where(is_zero, scalar(0 if p > 0 else math.inf, total.dtype), root)


def vector_norm(x: Tensor, p: float, axes: Axes) -> Tensor:
    """The `p`-norm over `axes`. A vector of zeros gets a zero gradient, not NaN."""
    if p == math.inf:
        return peak(abs(x), axes, -1, keepdim=False)
    if p == -math.inf:
        return prims.reduce_min(abs(x), axes=axes)
    if p in (0, 1):
        return prims.reduce_sum(abs(x) if p else cast(x != 0, x.dtype), axes=axes)
    return _root(prims.reduce_sum(x * x if p == 2 else abs(x) ** p, axes=axes), p)


def _orthogonalising_rotation(x: Tensor) -> Tensor:
    """A `v` for which `x @ v` has orthogonal columns, by one-sided Jacobi rotations.

    Each pass rotates every column with a partner; in a round robin, all pairs meet.
    """
    (*batch, height, width), down, across = x.shape, x.ndim - 2, x.ndim - 1
    place = prims.iota(size=x.sizes[-1])
    identity = cast(counting(width, 0, 2) == place, x.dtype)
    both = prims.concat(x, prims.broadcast(identity, shape=(*batch, width, width)), axis=down)

    def rotate(both: Tensor, passes: Tensor, calm: Tensor) -> list[Tensor]:
        partner = (passes - place) % width
        others = prims.take(both, partner, axis=across)
        own, other = part(both, down, 0, height), part(others, down, 0, height)
        a, b, overlap = (z.sum(down, keepdim=True) for z in (own * own, other * other, own * other))
        skewed = (partner != place) & (abs(overlap) > 1e-14 * prims.sqrt(a * b))
        angle = prims.atan(2 * overlap / (a - b)) * 0.5
        angle = prims.where(a == b, cast(prims.sign(partner - place), x.dtype) * math.pi / 4, angle)
        angle = prims.where(skewed, angle, scalar(0, x.dtype))
        both = both * prims.cos(angle) + others * prims.sin(angle)
        return [both, passes + 1, prims.where(skewed.any(), scalar(0, calm.dtype), calm + 1)]

    def unfinished(both: Tensor, passes: Tensor, calm: Tensor) -> Tensor:
        return (calm < width) & (passes < _MOST_SWEEPS * width)

    zero = scalar(0, dtypes.int64)
    return part(control.while_loop(unfinished, rotate, [both, zero, zero])[0], down, height, width)


def _spectral_norm(x: Tensor, p: Any) -> Tensor:
    """A norm of the singular values. The rotation is a constant, as first derivatives allow."""
    wide = cast(x, dtypes.float64)
    rotated = wide @ _orthogonalising_rotation(prims.detach(wide))
    values, last = vector_norm(rotated, 2, (x.ndim - 2,)), x.ndim - 2
    # A wide matrix has fewer singular values than columns; the others came out as zeros.
    rank = prims.argsort(
        prims.argsort(values, axis=last, descending=True), axis=last, descending=False
    )
    filler = scalar(math.inf if p == -2 else 0, values.dtype)
    values = prims.where(rank < x.shape[-2], values, filler)
    return cast(vector_norm(values, 1 if p == "nuc" else p * math.inf, (last,)), x.dtype)


def _matrix_norm(x: Tensor, p: Any, axes: Axes) -> Tensor:
    x = permuted(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])
    if p in ("nuc", 2, -2):
        return _spectral_norm(x, p)
    if p not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"norm: a matrix has no norm of order {p!r}")
    sums = vector_norm(x, 1, (x.ndim - (2 if abs(p) == 1 else 1),))
    return vector_norm(sums, p * math.inf, (x.ndim - 2,))


@operation
def norm(
    x: Tensor,
    p: Any = None,
    axis: Any = None,
    keepdim: bool = False,
    out: Out = None,
    dtype: Any = None,
    name: Name = None,
) -> Tensor:
    """A vector norm along one axis or over all elements, or a matrix norm over two axes.

    For a matrix, `p` is "fro", "nuc", 1, 2 or infinity, or a negative of those numbers; of "nuc", 2
    and -2, only first derivatives are exact. As in Paddle, the default is 2 even for a matrix.
    """
    x = as_float(cast(x, dtype_or(dtype, x.dtype)))
    axes = tuple(range(x.ndim)) if axis is None else axes_of("norm", x, axis)
    is_matrix = len(axes) == 2 and (axis is not None or p == "nuc")
    if (axis is not None and len(axes) > 2) or (
        isinstance(p, str) and p != "fro" and not is_matrix
    ):
        raise ValueError(f"norm: p={p!r} does not go with axes {list(axes)} of {list(x.sizes)}")
    order = 2 if p in (None, "fro") else p
    if is_matrix and p != "fro":
        result = _matrix_norm(widened(x), order, axes)
    else:
        result = vector_norm(widened(x), order, tuple(sorted(axes)))
    return into(out, cast(kept(result, x, axes) if keepdim else result, x.dtype))
