"""Resizing lines, images and volumes, one axis at a time."""

from __future__ import annotations

import math
from typing import Any

from congeal.nn.functional.arguments import (
    CHANNELS_FIRST,
    as_column,
    check_choice,
    check_rank,
    clamped,
    floating,
    from_channels_first,
    has_channels_last,
    kept,
    numbers_per_axis,
    to_channels_first,
    zero_unless,
)
from congeal.nn.functional.pooling import adaptive_means
from congeal.ops.arguments import widened
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import as_tensor, cast
from congeal.runtime.numbers import as_size, larger, require, select
from congeal.runtime.tensor import Shape, Tensor

__all__ = ["interpolate"]

_RANKS = {
    "nearest": (3, 4, 5),
    "area": (3, 4, 5),
    "linear": (3,),
    "bilinear": (4,),
    "bicubic": (4,),
    "trilinear": (5,),
}


def _targets(
    lengths: list[Any], size: Any, scale_factor: Any, recompute: bool | None
) -> list[tuple[Any, Any]]:
    """For each axis, the output's size and the distance in the input between its samples."""
    if (size is None) == (scale_factor is None) or (size is not None and recompute):
        raise ValueError("interpolate: give size alone, or else scale_factor")
    if size is None:
        scales = numbers_per_axis("interpolate", scale_factor, len(lengths))
        counts = [_scaled(length, scale) for length, scale in zip(lengths, scales, strict=True)]
    else:
        counts = numbers_per_axis("interpolate", size, len(lengths))
    for length, count in zip(lengths, counts, strict=True):
        message = "interpolate: cannot turn a size of {} into {}"
        require((length > 0) & (count > 0), ValueError, message, length, count)
    if size is None and not recompute:
        same = Shape(counts) == lengths  # a scale too near 1 to change any size changes nothing
        return [(n, select(same, 1.0, 1 / scale)) for n, scale in zip(counts, scales, strict=True)]
    return [(count, length / count) for count, length in zip(counts, lengths, strict=True)]


def _scaled(length: Any, scale: Any) -> Any:
    if type(scale) is float and scale.is_integer():  # keeps a dynamic size a polynomial
        scale = int(scale)
    return math.floor(length * scale)


def _nearest(x: Tensor, axis: int, count: Any, spacing: Any) -> Tensor:
    # float32, because which neighbour a sample on a border takes depends on Paddle's rounding.
    sources = cast(prims.iota(size=as_size(count)), dtypes.float32) * spacing
    return prims.take(x, clamped(cast(sources, dtypes.int64), x.shape[axis]), axis=axis)


def _tent(distance: Tensor) -> Tensor:
    return zero_unless(distance < 1, 1 - distance)


def _cubic(distance: Tensor, sharpness: float) -> Tensor:
    """Keys's cubic convolution kernel."""
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * sharpness
    return prims.where(distance < 1, near, zero_unless(distance < 2, far))


def _filtered(x: Tensor, axis: int, sources: Tensor, is_cubic: bool, stretch: Any | None) -> Tensor:
    """Weighted sums around the fractional positions `sources`.

    `stretch` widens the filter against aliasing, and it then stops at the border.
    """
    length, radius = x.shape[axis], 2 if is_cubic else 1
    reach = radius if stretch is None else math.ceil(radius * stretch)
    sources = as_column(sources)
    places = cast(prims.floor(sources), dtypes.int64) + (
        prims.iota(size=as_size(2 * reach)) + (1 - reach)
    )
    distance = abs(places - sources) / (1 if stretch is None else stretch)
    weights = _cubic(distance, -0.75 if stretch is None else -0.5) if is_cubic else _tent(distance)
    if stretch is not None:
        weights = zero_unless((places >= 0) & (places < length), weights)
        weights = weights / kept(prims.reduce_sum, weights, 1)
    weights = prims.reshape(
        cast(weights, x.dtype), shape=weights.sizes + (1,) * (x.ndim - axis - 1)
    )
    taken = prims.take(x, clamped(places, length), axis=axis)
    return prims.reduce_sum(taken * weights, axes=(axis + 1,))


def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale_factor`.

    `mode` is "nearest", "area", "linear", "bilinear", "bicubic" or "trilinear". Samples sit at the
    centres of cells; with `align_corners` the first and last ones coincide with the input's, and
    with `align_mode=1` the linear modes put them at the cells' starts.
    """
    operation, mode, x = "interpolate", mode.lower(), as_tensor(x)
    check_choice(operation, "mode", mode, _RANKS)
    check_choice(operation, "align_mode", align_mode, (0, 1))
    check_rank(operation, x, *_RANKS[mode], what=f"the input of the mode {mode!r}")
    if align_corners and mode in ("nearest", "area"):
        raise ValueError(f"{operation}: the mode {mode!r} cannot align corners")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"{operation}: antialias needs the mode 'bilinear' or 'bicubic'")
    layout = (data_format or CHANNELS_FIRST[x.ndim]).upper()
    is_last = has_channels_last(operation, {"NCW": "NCL", "NWC": "NLC"}.get(layout, layout), x.ndim)
    y = to_channels_first(x if mode == "nearest" else widened(floating(operation, x)), is_last)
    targets = _targets(y.shape[2:], size, scale_factor, recompute_scale_factor)
    if mode == "area":
        y = adaptive_means(operation, y, [count for count, _ in targets])
        return from_channels_first(cast(y, x.dtype), is_last)
    is_centred = antialias or not (align_corners or (align_mode == 1 and mode != "bicubic"))
    for axis, (count, spacing) in enumerate(targets, 2):
        if mode == "nearest":
            y = _nearest(y, axis, count, spacing)
            continue
        if align_corners:
            spacing = (y.shape[axis] - 1) / larger(count - 1, 1)
        if align_corners or not antialias:  # as in Paddle, a lone sample sits at the start
            spacing = select(count > 1, spacing, 0.0)
        cells = cast(prims.iota(size=as_size(count)), dtypes.float64)
        sources = (cells + 0.5) * spacing - 0.5 if is_centred else cells * spacing
        stretch = larger(spacing, 1.0) if antialias else None
        y = _filtered(y, axis, sources, mode == "bicubic", stretch)
    return from_channels_first(cast(y, x.dtype), is_last)
