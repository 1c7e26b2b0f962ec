"""Rules for `update_slice`, which is above all the gradient of reading part of a tensor.

Here alone a result may differ in one bit: outside a window no zero is added, so -0.0 stays -0.0.
"""

from __future__ import annotations

from collections.abc import Iterator

from congeal.kernels.passes.layouts import is_whole
from congeal.kernels.passes.rewriting import constant, emit, made_by, rewrites, stretched, uniform
from congeal.runtime import prims
from congeal.runtime.ir import Op, Value
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.sizes import Size, never_negative

_MAX_CHAIN = 16  # looking further back would make a long chain take quadratic time


def _chain(value: Value) -> Iterator[Op]:
    """The updates that led to `value`, the latest first."""
    for _ in range(_MAX_CHAIN):
        if (update := made_by(value, prims.update_slice)) is None:
            return
        yield update
        value = update.inputs[0]


@rewrites(prims.add)
def add_into_window(op: Op) -> Value | None:
    """Adding a tensor that is zero outside a window touches only that window."""
    for total, sparse in (op.inputs, op.inputs[::-1]):
        update = made_by(sparse, prims.update_slice)
        if update and uniform(update.inputs[0]) == 0 and total.shape == sparse.shape:
            part = update.inputs[1]
            window = emit(prims.slice, total, sizes=part.shape, **update.attrs)
            return emit(prims.update_slice, total, emit(prims.add, window, part), **update.attrs)
    return None


@rewrites(prims.slice)
def read_beside_updates(op: Op) -> Value | None:
    """A window that no update touched still holds the fill.

    Only a fill is read from before the updates: anything else would stop them working in place.
    """
    (x,) = op.inputs
    for update in _chain(x):
        if not (_ends_before(update, op) or _ends_before(op, update)):
            return None
        x = update.inputs[0]
    fill = uniform(x)
    return None if fill is None else stretched(constant(fill, x.dtype), op.output.shape)


def _window(op: Op) -> Iterator[tuple[Size, Size, int]]:
    sizes = op.attrs["sizes"] if op.primitive is prims.slice else op.inputs[1].shape
    return zip(op.attrs["starts"], sizes, op.attrs["steps"], strict=True)


def _ends_before(first: Op, second: Op) -> bool:
    """Whether, along some axis, one window provably ends before the other starts."""
    axes = zip(_window(first), _window(second), strict=True)
    return any(
        step == 1 and other_step > 0 and start != other and never_negative(other - start - size)
        for (start, size, step), (other, _, other_step) in axes
    )


@rewrites(prims.update_slice)
def join_covering_updates(op: Op) -> Value | None:
    """Updates that tile the whole tensor along one axis leave nothing of what it held."""
    x, new = op.inputs
    if is_whole(x, op, new):
        return new
    axis = next((i for i, size in enumerate(new.shape) if size != x.shape[i]), None)
    if axis is None:
        return None
    tiles: dict[Size, Value] = {}
    covered: Size = 0
    for update in _chain(op.output):
        part, starts = update.inputs[1], update.attrs["starts"]
        if (
            replace_at(part.shape, axis) != replace_at(x.shape, axis)
            or any(replace_at(starts, axis))
            or {*update.attrs["steps"]} != {1}
            or starts[axis] in tiles
        ):
            return None
        tiles[starts[axis]] = part
        covered += part.shape[axis]
        if covered == x.shape[axis]:
            return _joined(tiles, axis)
    return None


def _joined(tiles: dict[Size, Value], axis: int) -> Value | None:
    parts = []
    end: Size = 0
    while end in tiles:
        parts.append(tiles.pop(end))
        end += parts[-1].shape[axis]
    return None if tiles else emit(prims.concat, *parts, axis=axis)


@rewrites(prims.slice)
def read_back_update(op: Op) -> Value | None:
    """The window that was just written holds what was written."""
    update = made_by(op.inputs[0], prims.update_slice)
    if update and op.attrs == {**update.attrs, "sizes": update.inputs[1].shape}:
        return update.inputs[1]
    return None


@rewrites(prims.update_slice)
def drop_write_of_same_window(op: Op) -> Value | None:
    """Writing back what was read changes nothing."""
    x, new = op.inputs
    read = made_by(new, prims.slice)
    if read and read.inputs[0] is x and read.attrs == {**op.attrs, "sizes": new.shape}:
        return x
    return None
