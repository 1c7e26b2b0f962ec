"""Normalisation by mean and variance, and by length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from congeal.nn.functional.arguments import (
    along,
    check_rank,
    floating,
    from_channels_first,
    has_channels_last,
    kept,
    to_channels_first,
)
from congeal.ops.arguments import axis_of, into, widened
from congeal.ops.norms import vector_norm
from congeal.runtime import dtypes, prims, views
from congeal.runtime.creation import cast, scalar, unify
from congeal.runtime.modes import by_mode
from congeal.runtime.numbers import as_size, require
from congeal.runtime.sizes import product
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor

__all__ = ["batch_norm", "cosine_similarity", "group_norm", "layer_norm", "normalize"]


def _moments(x: Tensor, *axes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the variance, taken in two passes so nothing cancels."""
    shape = x.shape
    count = math.prod(shape[axis] for axis in axes)
    mean = kept(prims.reduce_sum, x, *axes) / count
    centred = x - mean
    return mean, centred, kept(prims.reduce_sum, centred * centred, *axes) / count


def _standardised(x: Tensor, epsilon: float, *axes: int) -> Tensor:
    _, centred, variance = _moments(widened(x), *axes)
    return centred * (1 / prims.sqrt(variance + epsilon))


def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Tensor:
    """Standardise over the last axes, which have `normalized_shape`; then scale and shift."""
    x = floating("layer_norm", x)
    given = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
    tail = tuple(map(as_size, given))
    first = max(x.ndim - len(tail), 0)
    x = prims.fit(x, x.sizes[:first] + tail, "layer_norm")

    def shaped(values: Tensor) -> Tensor:
        if values.sizes == tail:
            return values
        flat = prims.fit(views.reshape(values, [values.size]), (product(tail),), "layer_norm")
        return prims.reshape(flat, shape=tail)

    y = _standardised(x, epsilon, *range(first, x.ndim))
    y = y if weight is None else y * shaped(weight)
    return cast(y if bias is None else y + shaped(bias), x.dtype)


def _with_channels(operation: str, x: Tensor, axis: int, like: Tensor | None) -> Tensor:
    """`x`, checked to have a channel for each element of `like`."""
    if like is None:
        return x
    return prims.fit(x, (*x.sizes[:axis], product(like.sizes), *x.sizes[axis + 1 :]), operation)


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Standardise each channel, by the running statistics or, in training, by the batch's.

    The batch's then enter the running ones with the weight `1 - momentum`. `use_global_stats`, if
    it is given, chooses in place of `training`.
    """
    x = floating("batch_norm", x)
    check_rank("batch_norm", x, 2, 3, 4, 5)
    axis = x.ndim - 1 if has_channels_last("batch_norm", data_format) else 1
    x = _with_channels("batch_norm", x, axis, running_mean)
    y = widened(x)

    def spread(vector: Tensor) -> Tensor:
        return cast(along("batch_norm", vector, x, axis), y.dtype)

    offset = None if bias is None else spread(bias)
    gain = 1 if weight is None else spread(weight)

    def by_running() -> Tensor:
        # One multiply and one add, with factors that a convolution before them can absorb.
        scale = gain / prims.sqrt(spread(prims.detach(running_var)) + epsilon)
        shift = spread(prims.detach(running_mean)) * scale
        return cast(y * scale + (-shift if offset is None else offset - shift), x.dtype)

    def by_batch() -> Tensor:
        mean, centred, variance = _moments(y, *(a for a in range(x.ndim) if a != axis))
        for running, batch in ((running_mean, mean), (running_var, variance)):
            _track(running, batch, momentum, x.size > 0)
        scaled = centred * (gain / prims.sqrt(variance + epsilon))
        return cast(scaled if offset is None else scaled + offset, x.dtype)

    if use_global_stats is None:
        return by_mode(training, by_batch, by_running)
    return by_running() if use_global_stats else by_batch()


def _track(running: Tensor, batch: Tensor, momentum: float, has_samples: Any) -> None:
    """Move a running statistic toward a batch's; that of an empty batch is NaN, and is left out."""
    with grad_mode(False):
        moved = running * momentum + prims.reshape(batch, shape=running.sizes) * (1 - momentum)
        if has_samples is not True:
            flag = scalar(has_samples, dtypes.bool_)
            moved = prims.where(flag, cast(moved, running.dtype), running)
        views.assign(running, moved)


def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-05,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each sample's groups of channels; then scale and shift each channel."""
    x = floating("group_norm", x)
    check_rank("group_norm", x, 2, 3, 4, 5)
    is_last = has_channels_last("group_norm", data_format)
    x = _with_channels("group_norm", to_channels_first(x, is_last), 1, weight)
    channels, message = x.shape[1], "group_norm: {} channels do not make {} equal groups"
    divides = num_groups > 0 and channels % num_groups == 0
    require(divides, ValueError, message, channels, num_groups)
    group = as_size(channels // num_groups) * product(x.sizes[2:])
    y = _standardised(prims.reshape(x, shape=(x.sizes[0], num_groups, group)), epsilon, 2)
    y = prims.reshape(y, shape=x.sizes)
    y = y if weight is None else y * along("group_norm", weight, x, 1)
    y = y if bias is None else y + along("group_norm", bias, x, 1)
    return from_channels_first(cast(y, x.dtype), is_last)


def lengths_along(x: Tensor, p: float, axis: int) -> Tensor:
    """The `p`-norm along an axis, which stays."""
    return kept(lambda x, axes: vector_norm(x, p, axes), x, axis)


def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x` divided by its `p`-norm along `axis`, or by `epsilon` where that is larger."""
    x = floating("normalize", x)
    wide = widened(x)
    norm = lengths_along(wide, p, axis_of("normalize", x, axis))
    return into(out, cast(wide / prims.maximum(norm, scalar(epsilon, norm.dtype)), x.dtype))


def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-08) -> Tensor:
    """The cosine of the angle between vectors along `axis`; their lengths' product is >= `eps`."""
    x1, x2 = unify(x1, x2, floating=True)
    products = widened(x1) * widened(x2)
    axes = (axis_of("cosine_similarity", products, axis),)
    a, b = (prims.broadcast(widened(x), shape=products.sizes) for x in (x1, x2))
    squares = prims.reduce_sum(a * a, axes=axes) * prims.reduce_sum(b * b, axes=axes)
    lengths = prims.sqrt(prims.maximum(squares, scalar(eps * eps, squares.dtype)))
    return cast(prims.reduce_sum(products, axes=axes) / lengths, x1.dtype)
