"""Margins around a tensor."""

from __future__ import annotations

from typing import Any

from congeal.nn.functional.arguments import (
    CHANNELS_FIRST,
    check_choice,
    check_rank,
    clamped,
    has_channels_last,
    numbers_per_axis,
)
from congeal.ops import layout
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import as_tensor
from congeal.runtime.numbers import as_size, is_staged, larger, require
from congeal.runtime.tensor import Tensor

__all__ = ["pad"]

PAD_MODES = ("constant", "reflect", "replicate", "circular")

Margins = dict[int, tuple[Any, Any]]


def _margins(x: Tensor, pad: Any, mode: str, data_format: str | None, from_left: bool) -> Margins:
    """What comes before and after each axis that is padded."""
    numbers = numbers_per_axis("pad", pad, len(pad))
    if len(numbers) % 2 or len(numbers) > 2 * x.ndim:
        raise ValueError(f"pad: {len(numbers)} numbers are not pairs for axes of {list(x.sizes)}")
    pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
    is_spatial = len(pairs) == x.ndim - 2 and x.ndim in (3, 4, 5)
    if mode == "constant" and not is_spatial:
        if from_left and len(pairs) == x.ndim:
            return dict(enumerate(pairs))
        return {x.ndim - 1 - back: pair for back, pair in enumerate(pairs)}
    check_rank("pad", x, 3, 4, 5)
    if not is_spatial:
        raise ValueError(f"pad: the mode {mode!r} takes a pair for each of {x.ndim - 2} axes")
    is_last = has_channels_last("pad", (data_format or CHANNELS_FIRST[x.ndim]).upper(), x.ndim)
    return {x.ndim - 1 - is_last - back: pair for back, pair in enumerate(pairs)}


def _filled(x: Tensor, margins: Margins, value: Any) -> Tensor:
    before, after = [0] * x.ndim, [0] * x.ndim
    for axis, (low, high) in margins.items():
        if (low >= 0) is not True or (high >= 0) is not True:  # a negative margin cuts
            start = larger(-low, 0)
            size = x.shape[axis] - start - larger(-high, 0)
            require(size >= 0, ValueError, "pad: cannot cut more than a size of {}", x.shape[axis])
            x = layout.part(x, axis, start, size)
        before[axis], after[axis] = larger(low, 0), larger(high, 0)
    sides = {"before": tuple(map(as_size, before)), "after": tuple(map(as_size, after))}
    if not (is_staged(value) or isinstance(value, Tensor)):
        return prims.pad(x, fill=dtypes.python_type(x.dtype)(value), **sides)
    is_margin = prims.pad(prims.zeros(x.sizes, dtypes.bool_), fill=True, **sides)
    return prims.where(is_margin, as_tensor(value, x.dtype), prims.pad(x, fill=0, **sides))


def _continued(x: Tensor, axis: int, low: Any, high: Any, mode: str) -> Tensor:
    """Extend an axis with its own elements."""
    length = x.shape[axis]
    fits = (low < length) & (high < length) if mode == "reflect" else length > 0
    message = "pad: margins of {} and {} are too wide for a size of {} in the mode " + repr(mode)
    require(fits, ValueError, message, low, high, length)
    places = prims.iota(size=as_size(low + length + high)) - low
    if mode == "reflect":
        places = length - 1 - abs(length - 1 - abs(places))
    elif mode == "circular":
        places = places % length
    else:
        places = clamped(places, length)
    return prims.take(x, places, axis=axis)


def pad(
    x: Tensor,
    pad: Any,
    mode: str = "constant",
    value: Any = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Add margins, given as (before, after) pairs in one flat list; a negative one cuts.

    A pair for each spatial axis starts from the last of them: [left, right, top, bottom]. In the
    constant mode a pair for every axis starts from the first axis, unless `pad_from_left_axis` is
    False, and any other number of pairs starts from the last axis.
    """
    check_choice("pad", "mode", mode, PAD_MODES)
    x = as_tensor(x)
    margins = _margins(x, pad, mode, data_format, pad_from_left_axis)
    if mode == "constant":
        return _filled(x, margins, value)
    for axis, (low, high) in sorted(margins.items()):  # whole rows first, which needs no copy
        x = _continued(x, axis, low, high, mode)
    return x
