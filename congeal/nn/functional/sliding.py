"""The geometry that convolution and pooling share: margins, and how many windows fit."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from congeal.nn.functional.arguments import check_choice
from congeal.runtime import prims
from congeal.runtime.numbers import as_size, larger, require
from congeal.runtime.tensor import Tensor


class Slide(NamedTuple):
    """A window's way along one axis. `length` and the margins may be staged numbers."""

    length: Any
    span: int  # of one window, with the gaps of a dilated one
    stride: int
    before: Any
    after: Any

    def count(self, operation: str, ceil_mode: bool = False) -> Any:
        """The number of windows; `ceil_mode` adds a last one that hangs over the end."""
        padded = self.length + self.before + self.after
        room = padded - self.span + (self.stride - 1 if ceil_mode else 0)
        message = operation + ": a window of {} does not fit a padded size of {}"
        require(room >= 0, ValueError, message, self.span, padded)
        return room // self.stride + 1


def explicit_margins(
    operation: str, padding: Any, rank: int, is_last: bool
) -> list[tuple[int, int]]:
    """The margins before and after each of `rank` spatial axes, from any numeric spelling."""
    items = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(items) == rank + 2 and all(isinstance(item, Sequence) for item in items):
        if any(items.pop(-1 if is_last else 1)) or any(items.pop(0)):
            raise ValueError(f"{operation}: the batch and channel axes cannot be padded")
        items = [number for pair in items for number in pair]
    numbers = [operator.index(item) for item in items] * (rank if len(items) == 1 else 1)
    if len(numbers) not in (rank, 2 * rank) or min(numbers) < 0:
        raise ValueError(
            f"{operation}: padding must be 'SAME', 'VALID', or 1, {rank} or {2 * rank} integers "
            f"that are not negative, not {padding}"
        )
    if len(numbers) == rank:
        return [(number, number) for number in numbers]
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def slides(
    operation: str,
    x: Tensor,
    spans: Sequence[int],
    strides: Sequence[int],
    padding: Any,
    is_last: bool,
) -> list[Slide]:
    """A slide for each spatial axis of `x`, whose channels come first by now."""
    axes = list(zip(x.shape[2:], spans, strides, strict=True))
    if isinstance(padding, str):
        check_choice(operation, "padding", padding.upper(), ("SAME", "VALID"))
        margins = [_same_margins(*axis) if padding.upper() == "SAME" else (0, 0) for axis in axes]
    else:
        margins = explicit_margins(operation, padding, len(axes), is_last)
    return [Slide(*axis, *margin) for axis, margin in zip(axes, margins, strict=True)]


def _same_margins(length: Any, span: int, stride: int) -> tuple[Any, Any]:
    """Just enough for `ceil(length / stride)` windows, with the odd one at the end."""
    needed = larger(span - 1 - (length - 1) % stride, 0)
    return needed // 2, needed - needed // 2


def with_margins(x: Tensor, ways: Sequence[Slide], fill: float) -> Tensor:
    """`x` with the margins of its spatial axes filled."""
    before = (0, 0, *(as_size(way.before) for way in ways))
    after = (0, 0, *(as_size(way.after) for way in ways))
    return prims.pad(x, before=before, after=after, fill=fill) if any(before + after) else x
