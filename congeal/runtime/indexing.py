"""`x[index]` and `x[index] = value`, with NumPy's meaning."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from congeal.runtime import dtypes, gpu, prims, tape, views
from congeal.runtime.creation import as_tensor, cast
from congeal.runtime.numbers import (
    as_size,
    is_staged,
    larger,
    number_from,
    require,
    select,
    smaller,
)
from congeal.runtime.sizes import Size, Sizes, product
from congeal.runtime.state import state
from congeal.runtime.tensor import Step, Tensor, method, wrap

_WHOLE = slice(None)


@dataclass
class _Selection:
    """An index, split into a view and the index tensors that then pick from that view."""

    steps: list[Step] = field(default_factory=list)
    contiguous: bool = True
    picks: dict[int, Tensor] = field(default_factory=dict)  # by axis of the view
    picks_are_adjacent: bool = True


def _normalise(item: Any) -> Any:
    if type(item) in (int, slice) or item is None or item is ...:
        return item
    if isinstance(item, (list, tuple, range, np.ndarray, bool, np.bool_)):
        is_empty = isinstance(item, (list, tuple, range)) and not item
        item = as_tensor(
            list(item) if isinstance(item, range) else item, "int64" if is_empty else None
        )
    if isinstance(item, Tensor):
        if item.dtype in dtypes.FLOATS:
            raise IndexError(f"an index must hold integers or bools, not {item.dtype}")
        if item.dtype == dtypes.bool_:
            return item
        return cast(item, dtypes.int64) if item.ndim else number_from(item)
    if isinstance(item, float) or not hasattr(item, "__index__"):
        raise IndexError(f"a {item.__class__.__name__} cannot index a tensor")
    return item if is_staged(item) else operator.index(item)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == dtypes.bool_


def _expand(index: Any, x: Tensor) -> list[Any]:
    """The items of an index, with `...` and missing axes spelled out."""
    items = [_normalise(item) for item in (index if isinstance(index, tuple) else (index,))]
    used = sum(i.ndim if _is_mask(i) else i is not None and i is not ... for i in items)
    dots = [position for position, item in enumerate(items) if item is ...]
    if used > x.ndim or len(dots) > 1:
        raise IndexError(f"too many indices for a tensor of shape {list(x.sizes)}")
    at = dots[0] if dots else len(items)
    # A `...` that stands for no axis stays, because it still parts the index tensors around it.
    return items[:at] + ([slice(None)] * (x.ndim - used) or items[at : at + 1]) + items[at + 1 :]


def wrap_position(position: Any, length: Any) -> Size:
    """A position that may count from the end as one that does not; out of range is an error."""
    inside = (position >= -length) & (position < length)
    require(inside, IndexError, "index {} is out of range for a size of {}", position, length)
    return as_size(select(position < 0, position + length, position))


def slice_bounds(item: slice, length: Any) -> tuple[Size, Size, int]:
    """The start, size and step of a Python slice over `length` elements."""
    start, stop, step = (
        number_from(bound) if isinstance(bound, Tensor) else bound
        for bound in (item.start, item.stop, item.step)
    )
    if not any(map(is_staged, (start, stop, length))):
        chosen = range(*slice(start, stop, step).indices(length))
        return chosen.start, len(chosen), chosen.step
    step = 1 if step is None else operator.index(step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if isinstance(start, float) or isinstance(stop, float):
        raise TypeError("slice indices must be integers or None")

    def place(bound: Any, default: Any, low: Any, high: Any) -> Any:
        """Only the side that could lengthen the slice is clipped, which keeps sizes provable."""
        if bound is None:
            return default
        if not is_staged(bound) or bound.poly is None:  # so that `sys.maxsize` cannot overflow
            bound = larger(smaller(bound, 2**61), -(2**61))
        if (bound < 0) is True:
            return bound + length if low is None else larger(bound + length, low)
        ahead = bound if high is None else smaller(bound, high)
        if (bound < 0) is False:
            return ahead
        return select(
            bound < 0, bound + length if low is None else larger(bound + length, low), ahead
        )

    if step > 0:
        first = place(start, 0, 0, None)
        span = place(stop, length, None, length) - first
    else:
        first = place(start, length - 1, None, length - 1)
        span = first - place(stop, -1, -1, None)
        first = first if start is None else larger(first, 0)
    size = larger(span, 0) if abs(step) == 1 else (larger(span, 0) + abs(step) - 1) // abs(step)
    return as_size(first), as_size(size), step


def _mask_positions(mask: Tensor, lengths: list[Any]) -> list[Tensor]:
    message = "a mask of shape {} does not fit axes of sizes {}"
    require(mask.shape == lengths, IndexError, message, mask.shape, lengths)
    flat = prims.nonzero(prims.reshape(mask, shape=(product(mask.sizes),)))
    positions = []
    for length in lengths[:0:-1]:
        positions.append(flat % length)
        flat = flat // length
    return [flat, *positions[::-1]]


def _select(x: Tensor, index: Any) -> _Selection:
    items, lengths, sizes = _expand(index, x), x.shape, x.sizes
    selection, windows, shape = _Selection(), list[tuple[Size, Size, int]](), list[Size]()
    has_range = False
    for item in items:
        axis = len(windows)
        if item is ...:
            continue
        if item is None:
            shape.append(1)
        elif isinstance(item, Tensor):
            is_mask = _is_mask(item)
            covered = item.ndim if is_mask else 1
            picks = _mask_positions(item, lengths[axis : axis + covered]) if is_mask else [item]
            selection.picks.update(enumerate(picks, len(shape)))
            windows += [(0, size, 1) for size in sizes[axis : axis + covered]]
            shape += sizes[axis : axis + covered] or [1]
        elif isinstance(item, slice):
            is_whole = item.start is None and item.stop is None and item.step is None
            windows.append((0, sizes[axis], 1) if is_whole else slice_bounds(item, lengths[axis]))
            shape.append(windows[-1][1])
            selection.contiguous &= is_whole or (not has_range and windows[-1][2] == 1)
            has_range = True
        else:
            windows.append((wrap_position(item, lengths[axis]), 1, 1))
            selection.contiguous &= not has_range
    starts, kept, steps = tuple(zip(*windows, strict=True)) or ((), (), ())
    if windows != [(0, size, 1) for size in sizes]:
        selection.steps.append(views.step(prims.slice, starts=starts, sizes=kept, steps=steps))
    if tuple(shape) != kept or not selection.steps:
        selection.steps.append(views.step(prims.reshape, shape=tuple(shape)))
    if selection.picks:
        at = [i for i, item in enumerate(items) if isinstance(item, (int, Tensor))]
        selection.picks_are_adjacent = at[-1] - at[0] == len(at) - 1
    return selection


def _gathered(x: Tensor, selection: _Selection) -> tuple[Tensor, Sizes, Tensor, int]:
    """`x` with the picked axes side by side, its shape once they are one, the index, the axis."""
    axes = list(selection.picks)
    if not selection.picks_are_adjacent:
        x = views.transpose(x, axes + [axis for axis in range(x.ndim) if axis not in axes])
        axes = list(range(len(axes)))
    first, end = axes[0], axes[-1] + 1
    index, *rest = selection.picks.values()
    if rest:
        index = prims.wrap_index(index, size=x.sizes[first])
        for axis, pick in zip(axes[1:], rest, strict=True):
            index = index * x.shape[axis] + prims.wrap_index(pick, size=x.sizes[axis])
    return x, (*x.sizes[:first], product(x.sizes[first:end]), *x.sizes[end:]), index, first


def _fitted(value: Any, dtype: dtypes.DType, shape: Sizes) -> Tensor:
    value = as_tensor(value, dtype)
    extra = value.ndim - len(shape)
    if extra > 0 and all(size == 1 for size in value.sizes[:extra]):
        value = prims.reshape(value, shape=value.sizes[extra:])
    return value if value.sizes == shape else prims.broadcast(value, shape=shape)


def _plain_view(x: Tensor, index: Any) -> Tensor | None:
    """An eager index of ints and slices, ten times faster than `_select`; None for any other."""
    array = x._read()
    items = index if type(index) is tuple else (index,)
    lengths, rest = array.shape, array.ndim - len(items)
    if rest < 0 or x._root()._external:
        return None
    starts, sizes, steps = [0] * array.ndim, list(lengths), [1] * array.ndim
    contiguous, has_range = True, False
    for axis, item in enumerate(items):
        if type(item) is int and -lengths[axis] <= item < lengths[axis]:
            starts[axis], sizes[axis] = item % lengths[axis], 1
            contiguous &= not has_range
        elif type(item) is slice:
            chosen = range(lengths[axis])[item]
            starts[axis], sizes[axis], steps[axis] = chosen.start, len(chosen), chosen.step
            contiguous &= item == _WHOLE or (not has_range and chosen.step == 1)
            has_range = True
        else:
            return None
    out = wrap(array[(*items, ...)])
    window = {"starts": tuple(starts), "sizes": tuple(sizes), "steps": tuple(steps)}
    shape, follows = {"shape": out._data.shape}, state.grad_enabled
    if not x._stop_gradient and follows and array.dtype in dtypes.FLOATS:
        cut = wrap(out._data.reshape(sizes))
        tape.record(prims.slice, (x,), window, cut)
        tape.record(prims.reshape, (cut,), shape, out)
    path = Step(prims.slice, window), Step(prims.reshape, shape)
    return views.tie(out, x, path, contiguous, follows)


@method
def __getitem__(x: Tensor, index: Any) -> Tensor:
    if state.tracer is None:
        if type(index) is not Tensor:
            if (plain := _plain_view(x, index)) is not None:
                return plain
        elif index._data.dtype == dtypes.int64 and index._data.ndim and x._data.ndim:
            return prims.take(x, index, axis=0)
    selection = _select(x, index)
    x = views.view(x, *selection.steps, contiguous=selection.contiguous)
    if not selection.picks:
        return x
    x, merged, positions, axis = _gathered(x, selection)
    return prims.take(prims.reshape(x, shape=merged), positions, axis=axis)


@method
def __setitem__(x: Tensor, index: Any, value: Any) -> None:
    x = x._local()
    selection = _select(x, index)
    if not selection.picks:
        attrs = selection.steps[-1].attrs
        value = _fitted(value, x.dtype, attrs["shape" if "shape" in attrs else "sizes"])
        if state.tracer is None and value._base is x._root() and value._stop_gradient:
            value = wrap(gpu.copy(value._read()))
        views.write_through(x, selection.steps, value)
        return
    target, merged, positions, axis = _gathered(views.view(x, *selection.steps), selection)
    value = _fitted(value, x.dtype, (*merged[:axis], *positions.sizes, *merged[axis + 1 :]))
    new = prims.scatter(prims.reshape(target, shape=merged), positions, value, axis=axis, add=False)
    views.assign(target, prims.reshape(new, shape=target.sizes))


@method
def __len__(x: Tensor) -> int:
    if not x.ndim:
        raise TypeError("len() of a 0-d tensor")
    return operator.index(x.shape[0])


@method
def __iter__(x: Tensor) -> Iterator[Tensor]:
    if not x.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return (x[row] for row in range(len(x)))
