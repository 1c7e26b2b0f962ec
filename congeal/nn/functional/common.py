"""Linear maps, look-ups and dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.nn.functional.arguments import (
    as_column,
    check_choice,
    check_rank,
    floating,
    positions,
    require_all,
    zero_unless,
)
from congeal.nn.functional.normalization import lengths_along
from congeal.ops.arguments import axis_of, into
from congeal.runtime import dtypes, prims, views
from congeal.runtime.creation import as_tensor, cast
from congeal.runtime.modes import by_mode
from congeal.runtime.numbers import as_size, is_staged, number_from, require, select
from congeal.runtime.random import draw_uniform, generator_key
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor

__all__ = ["dropout", "embedding", "linear", "one_hot"]


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x @ weight + bias`, where `weight` is [inputs, outputs]."""
    return x @ weight if bias is None else x @ weight + bias


def _limit_rows(weight: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    with grad_mode(False):
        rows = prims.take(weight, ids, axis=0)
        norms = lengths_along(rows, norm_type, rows.ndim - 1)
        rows = prims.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
        views.assign(weight, prims.scatter(weight, ids, rows, axis=0, add=False))


def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` that `x` names; `padding_idx` gives zeros and gets no gradient.

    `max_norm` shrinks the rows that are used, in place. `scale_grad_by_freq` divides each row's
    gradient by the number of its uses.
    """
    if sparse:
        raise NotImplementedError("embedding: gradients are always dense; use sparse=False")
    check_rank("embedding", weight, 2, what="the weight")
    ids, count = positions("embedding", x), weight.shape[0]
    message = "embedding: an id is out of range for a table of {} rows"
    require_all((ids >= 0) & (ids < count), IndexError, message, count)
    if max_norm is not None:
        _limit_rows(weight, ids, max_norm, norm_type)
    rows = prims.take(weight, ids, axis=0)
    if scale_grad_by_freq:
        blank, ones = prims.zeros((count,), ids.dtype), prims.zeros(ids.sizes, ids.dtype) + 1
        uses = prims.take(prims.scatter(blank, ids, ones, axis=0, add=True), ids, axis=0)
        rows = prims.with_gradient_of(prims.detach(rows), rows / as_column(uses))
    if padding_idx is None:
        return rows
    inside = (padding_idx >= -count) & (padding_idx < count)
    require(
        inside, ValueError, "embedding: padding_idx {} is not among {} rows", padding_idx, count
    )
    return zero_unless(as_column(ids != padding_idx % count), rows)


def one_hot(x: Tensor, num_classes: Any = -1, name: str | None = None) -> Tensor:
    """float32 rows with a 1 at each id. With -1, the largest id sets the number of classes."""
    ids = positions("one_hot", x)
    if isinstance(num_classes, Tensor):
        num_classes = number_from(num_classes)
    elif not is_staged(num_classes) and num_classes == -1:
        num_classes = number_from(prims.reduce_max(ids, axes=tuple(range(ids.ndim)))) + 1
    message = "one_hot: an id is out of range for {} classes"
    require_all((ids >= 0) & (ids < num_classes), IndexError, message, num_classes)
    return cast(as_column(ids) == prims.iota(size=as_size(num_classes)), dtypes.float32)


def dropout(
    x: Tensor,
    p: Any = 0.5,
    axis: int | Sequence[int] | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero each element with probability `p`, drawing only along `axis` if it is given.

    The survivors grow by `1 / (1 - p)`; with "downscale_in_infer", evaluation shrinks by `1 - p`.
    """
    check_choice("dropout", "mode", mode, ("upscale_in_train", "downscale_in_infer"))
    x, p = as_tensor(x), number_from(p) if isinstance(p, Tensor) else p
    require((p >= 0) & (p <= 1), ValueError, "dropout: p must be between 0 and 1, not {}", p)
    if not is_staged(p) and p == 0:
        return x
    upscales = mode == "upscale_in_train"
    result = by_mode(
        training,
        lambda: _dropped(x, p, axis, upscales),
        lambda: views.clone(x) if upscales else x * (1 - p),
    )
    return into(x if inplace else None, result)


def _dropped(x: Tensor, p: Any, axis: int | Sequence[int] | None, upscales: bool) -> Tensor:
    shape = x.sizes
    if axis is not None:
        axes = [axis_of("dropout", x, a) for a in (axis if isinstance(axis, Sequence) else [axis])]
        shape = tuple(size if a in axes else 1 for a, size in enumerate(shape))
    survivors = floating("dropout", x) * (1 / select(p < 1, 1.0 - p, 1.0)) if upscales else x
    return zero_unless(_draw(shape, p) >= p, survivors)


def _draw(shape: Sequence[Any], p: Any) -> Tensor:
    """Uniform numbers. Eager code draws none when `p` is 0, so then a program must not count it."""
    if not is_staged(p):
        return draw_uniform(shape)
    before = views.clone(generator_key)
    numbers = draw_uniform(shape)
    views.assign(generator_key, prims.where((p == 0).tensor, before, generator_key))
    return numbers
