"""Maxima and means over windows of an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from congeal.nn.functional.arguments import (
    as_column,
    check_rank,
    floating,
    from_channels_first,
    has_channels_last,
    kept,
    numbers_per_axis,
    per_axis,
    to_channels_first,
    zero_unless,
)
from congeal.nn.functional.sliding import Slide, slides, with_margins
from congeal.ops.arguments import widened
from congeal.runtime import dtypes, prims, views
from congeal.runtime.creation import cast, scalar
from congeal.runtime.dtypes import float_info
from congeal.runtime.numbers import as_size, require
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor

__all__ = ["adaptive_avg_pool2d", "avg_pool2d", "max_pool2d"]


def _images(operation: str, x: Tensor, data_format: str) -> tuple[Tensor, bool]:
    x = floating(operation, x)
    check_rank(operation, x, 4)
    is_last = has_channels_last(operation, data_format, 4)
    return to_channels_first(x, is_last), is_last


def _windows(
    operation: str,
    x: Tensor,
    geometry: tuple[Any, Any, Any],
    ceil_mode: bool,
    is_last: bool,
    fill: float,
) -> tuple[Tensor, list[Slide]]:
    """The [batch, channels, rows, columns, height, width] windows, and how they slid."""
    kernel_size, stride, padding = geometry
    kernel = per_axis(operation, "kernel_size", kernel_size, 2)
    stride = kernel if stride is None else per_axis(operation, "stride", stride, 2)
    ways = slides(operation, x, kernel, stride, padding, is_last)
    if ceil_mode and isinstance(padding, str) and padding.upper() == "VALID":
        raise ValueError(f"{operation}: ceil_mode needs padding, so it cannot go with 'VALID'")
    count = tuple(as_size(way.count(operation, ceil_mode)) for way in ways)
    reach = [way._replace(after=way.after + way.stride - 1) for way in ways] if ceil_mode else ways
    padded = with_margins(x, reach, fill)
    return prims.windows(padded, kernel=kernel, stride=stride, dilation=(1, 1), count=count), ways


def _starts(way: Slide, count: Any) -> Tensor:
    return prims.iota(size=count) * way.stride - way.before


def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The maximum of each window; where several tie, the first gets the gradient.

    `return_mask` adds that element's position in its flattened image, as int32.
    """
    x, is_last = _images("max_pool2d", x, data_format)
    geometry = kernel_size, stride, padding
    # With `ceil_mode` a window can lie wholly in the margin, and its result should be finite.
    lowest = float(float_info(x.dtype).min) if ceil_mode else -math.inf
    windows, (down, across) = _windows("max_pool2d", x, geometry, ceil_mode, is_last, lowest)
    wants_gradient = state.grad_enabled and not windows.stop_gradient
    if not (wants_gradient or return_mask):
        return from_channels_first(prims.reduce_max(windows, axes=(4, 5)), is_last)
    flat = prims.reshape(windows, shape=(*windows.sizes[:4], down.span * across.span))
    first = prims.argmax(flat, axis=4)
    chosen = as_column(first) == prims.iota(size=flat.sizes[4])
    y = prims.reduce_sum(zero_unless(chosen, flat), axes=(4,))
    if state.tracer is not None:  # a program that is never differentiated drops the search
        y = prims.with_gradient_of(prims.reduce_max(prims.detach(windows), axes=(4, 5)), y)
    if not return_mask:
        return from_channels_first(y, is_last)
    rows = as_column(_starts(down, y.sizes[2])) + first // across.span
    columns = _starts(across, y.sizes[3]) + first % across.span
    mask = cast(rows * across.length + columns, dtypes.int32)
    return from_channels_first(y, is_last), from_channels_first(mask, is_last)


def _covered(way: Slide, count: Any, exclusive: bool) -> Tensor:
    """How many places each window has inside the image, or inside the image and its margins."""
    starts = _starts(way, count)
    low, high = (0, way.length) if exclusive else (-way.before, way.length + way.after)
    ends = prims.minimum(starts + way.span, scalar(high, dtypes.int64))
    return ends - prims.maximum(starts, scalar(low, dtypes.int64))


def avg_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window, not counting the padding if `exclusive`.

    `divisor_override` multiplies that mean by the window's area and divides it by this number.
    """
    x, is_last = _images("avg_pool2d", x, data_format)
    geometry = kernel_size, stride, padding
    windows, (down, across) = _windows("avg_pool2d", widened(x), geometry, ceil_mode, is_last, 0.0)
    sums, area = prims.reduce_sum(windows, axes=(4, 5)), down.span * across.span
    has_margins = any(as_size(n) for way in (down, across) for n in (way.before, way.after))
    if ceil_mode or (exclusive and has_margins):
        rows = as_column(_covered(down, sums.sizes[2], exclusive))
        places = rows * _covered(across, sums.sizes[3], exclusive)
        y = sums / prims.maximum(places, scalar(1, dtypes.int64))
    else:
        y = sums / area
    if divisor_override is not None:
        require(divisor_override > 0, ValueError, "avg_pool2d: divisor_override must be positive")
        y = y * (area / divisor_override)
    return from_channels_first(cast(y, x.dtype), is_last)


def _adaptive_mean(x: Tensor, axis: int, count: Any) -> Tensor:
    """Means over `count` ranges of an axis, which overlap where it does not divide evenly."""
    length = x.shape[axis]
    if (length % count == 0) is True:
        shape = replace_at(x.sizes, axis, as_size(count), as_size(length // count))
        return prims.reduce_sum(prims.reshape(x, shape=shape), axes=(axis + 1,)) / (length // count)
    cells = prims.iota(size=as_size(count))
    starts, ends = cells * length // count, ((cells + 1) * length + count - 1) // count
    places = as_column(starts) + prims.iota(size=as_size((length + count - 1) // count + 1))
    inside = places < as_column(ends)
    taken = prims.take(x, zero_unless(inside, places), axis=axis)
    trailing = (1,) * (x.ndim - axis - 1)
    taken = zero_unless(prims.reshape(inside, shape=inside.sizes + trailing), taken)
    widths = prims.reshape(ends - starts, shape=cells.sizes + trailing)
    return prims.reduce_sum(taken, axes=(axis + 1,)) / widths


def adaptive_means(operation: str, x: Tensor, counts: Sequence[Any]) -> Tensor:
    """Shrink or grow the spatial axes to `counts` by averaging; None keeps an axis."""
    y = widened(x)
    if all((count == 1) is True for count in counts):
        means = kept(prims.reduce_sum, y, *range(2, x.ndim)) / math.prod(x.shape[2:])
        return cast(means, x.dtype)
    for axis, count in enumerate(counts, 2):
        if count is not None:
            require(count > 0, ValueError, operation + ": cannot make an output of size {}", count)
        y = _adaptive_mean(y, axis, count) if count is not None else views.clone(y)
    return cast(y, x.dtype)


def adaptive_avg_pool2d(
    x: Tensor, output_size: Any, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Means over windows chosen to give `output_size`, where None keeps the input's size."""
    operation = "adaptive_avg_pool2d"
    x, is_last = _images(operation, x, data_format)
    y = adaptive_means(operation, x, numbers_per_axis(operation, output_size, 2))
    return from_channels_first(y, is_last)
