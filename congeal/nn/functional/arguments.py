"""Checks on arguments, and the small tensor idioms that the functions here share."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from congeal.ops.arguments import positions_of
from congeal.ops.reductions import reduce
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import as_tensor, scalar
from congeal.runtime.numbers import number_from, require
from congeal.runtime.tensor import Tensor

CHANNELS_FIRST = {2: "NC", 3: "NCL", 4: "NCHW", 5: "NCDHW"}
CHANNELS_LAST = {3: "NLC", 4: "NHWC", 5: "NDHWC"}


def check_choice(operation: str, name: str, value: Any, choices: Collection[Any]) -> None:
    """An argument is one of a few."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{operation}: {name} must be one of {listed}, not {value!r}")


def check_rank(operation: str, x: Tensor, *ranks: int, what: str = "the input") -> None:
    """A tensor has one of these numbers of axes."""
    if x.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise ValueError(f"{operation}: {what} must have {wanted} axes, not {list(x.sizes)}")


def floating(operation: str, x: Any) -> Tensor:
    """A tensor that must hold floating-point numbers."""
    x = as_tensor(x)
    if x.dtype not in dtypes.FLOATS:
        raise TypeError(f"{operation}: expected a floating-point tensor, not {x.dtype}")
    return x


def positions(operation: str, x: Any) -> Tensor:
    """A tensor of integers as int64."""
    return positions_of(operation, as_tensor(x))


def require_all(holds: Tensor, error: type[Exception], message: str, *values: Any) -> None:
    """Raise `error` unless every element of `holds` is set."""
    require(prims.reduce_all(holds, axes=tuple(range(holds.ndim))), error, message, *values)


def kept(reduction: Any, x: Tensor, *axes: int) -> Tensor:
    """A reduction whose axes stay, with a size of 1."""
    return reduce(reduction, x, axes, keepdim=True)


def total(x: Tensor) -> Tensor:
    """The sum of all elements."""
    return prims.reduce_sum(x, axes=tuple(range(x.ndim)))


def along(operation: str, vector: Tensor, x: Tensor, axis: int) -> Tensor:
    """A vector with an element for each place on an axis of `x`, shaped to broadcast against it."""
    vector = prims.fit(vector, (x.sizes[axis],), operation)
    trailing = x.ndim - axis - 1
    return prims.reshape(vector, shape=vector.sizes + (1,) * trailing) if trailing else vector


def as_column(x: Tensor) -> Tensor:
    """`x` with one more axis at the end."""
    return prims.reshape(x, shape=(*x.sizes, 1))


def clamped(places: Tensor, length: Any) -> Tensor:
    """The nearest positions on an axis of this length."""
    places = prims.maximum(places, scalar(0, places.dtype))
    return prims.minimum(places, scalar(length - 1, places.dtype))


def zero_unless(mask: Tensor, x: Tensor) -> Tensor:
    """`x` where `mask` is set and zero elsewhere, even where `x` is infinite."""
    return prims.where(mask, x, prims.zeros((), x.dtype))


def per_axis(operation: str, name: str, value: Any, count: int, least: int = 1) -> tuple[int, ...]:
    """An int, or one for each of `count` axes, as a tuple."""
    items = value if isinstance(value, Sequence) else [value]
    numbers = tuple(map(operator.index, items)) * (count if len(items) == 1 else 1)
    if len(numbers) != count or min(numbers) < least:
        raise ValueError(
            f"{operation}: {name} must be one or {count} integers of at least {least}, not {value}"
        )
    return numbers


def has_channels_last(operation: str, data_format: str, rank: int | None = None) -> bool:
    """Whether a layout, which must be one for `rank` axes if that is given, ends in channels."""
    layouts = [*CHANNELS_FIRST.values(), *CHANNELS_LAST.values()]
    fitting = [layout for layout in layouts if rank in (None, len(layout))]
    check_choice(operation, "data_format", data_format, fitting)
    return data_format[1] != "C"


def to_channels_first(x: Tensor, is_last: bool) -> Tensor:
    """Move the channels to axis 1 if they are last."""
    return prims.transpose(x, perm=(0, x.ndim - 1, *range(1, x.ndim - 1))) if is_last else x


def from_channels_first(x: Tensor, is_last: bool) -> Tensor:
    """Undo `to_channels_first`."""
    return prims.transpose(x, perm=(0, *range(2, x.ndim), 1)) if is_last else x


def numbers_per_axis(operation: str, value: Any, count: int) -> list[Any]:
    """A number, a tensor or a list of either, as `count` numbers that may be staged."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    is_several = isinstance(value, Sequence) or isinstance(value, Tensor) and value.ndim > 0
    items = list(value) if is_several else [value] * count
    if len(items) != count:
        raise ValueError(f"{operation}: expected {count} numbers, not {len(items)}")
    return [number_from(item) if isinstance(item, Tensor) else item for item in items]
