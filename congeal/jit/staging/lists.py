"""Lists and tuples whose length, or whose index, only the run knows."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from congeal import ops
from congeal.jit.staging.elements import Home, is_mutable
from congeal.jit.staging.joining import Joiner
from congeal.jit.staging.session import current
from congeal.jit.staging.transport import element_builder, pack
from congeal.jit.staging.values import Run, has_run, is_symbolic, list_length
from congeal.runtime import dtypes
from congeal.runtime.indexing import slice_bounds
from congeal.runtime.numbers import is_staged, larger, number_from, require, select, smaller
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor
from congeal.runtime.tensor_list import TensorList

_MOST_BRANCHES = 16  # a longer list of numbers or tensors is packed before a staged index reads it


def touch_contents(container: Any) -> None:
    """Announce a write to a list, dict or set."""
    session = current()
    session.touch(session.guards.content_slot(container))


def as_index(index: Any) -> Any:
    """A tensor as the number that `__index__` would give; slices with all their parts so."""
    if isinstance(index, slice):
        return slice(*map(as_index, (index.start, index.stop, index.step)))
    if isinstance(index, Tensor) and index.dtype not in dtypes.FLOATS:
        return +number_from(index)
    return index


def is_staged_access(items: Any, index: Any) -> bool:
    """Whether Python cannot do `items[index]` itself."""
    parts = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
    return has_run(items) or any(map(is_staged, parts))


def as_run(items: Any) -> Run:
    """All the elements of a list that is not empty, as one run."""
    if len(items) == 1 and type(items[0]) is Run:
        return items[0]
    session = current()
    snapshots = list(map(session.snapshots_by_value(), items))
    form = Joiner(set(session.blocks)).run(snapshots)
    assert form.element is not None
    run = Run(form.element, pack(snapshots, form))
    session.aliases.link([run, *form.origins.values()], None)
    return run


def _part(run: Run, start: Any, count: Any, step: int = 1) -> Run:
    part = run.part(start, count, step)
    current().aliases.link([part, run], None)
    return part


def _static_position(items: Any, index: Any) -> int | None:
    """Where `index` is in the real list, if no run lies between it and the end it counts from."""
    if is_staged(index):
        return None
    index = operator.index(index)
    passed = items[: index + 1] if index >= 0 else items[index:]
    return index if -len(items) <= index < len(items) and not has_run(passed) else None


def _position(items: Any, index: Any, message: str) -> Any:
    if isinstance(index, float):
        raise TypeError(f"{type(items).__name__} indices must be integers or slices, not float")
    if not items:
        raise IndexError(message)
    length = list_length(items)
    require((index >= -length) & (index < length), IndexError, message)
    return select(index < 0, index + length, index)


def among(position: Any, start: int, stop: int, use: Callable[[int], Any]) -> Any:
    """`use` of a staged position that is known to be in `range(start, stop)`."""
    if stop - start == 1:
        return use(start)
    middle = (start + stop) // 2
    low, high = (
        (lambda: among(position, start, middle, use)),
        (lambda: among(position, middle, stop, use)),
    )
    return current().branch(position < middle, low, high)


def get(items: Any, index: Any) -> Any:
    """`items[index]`."""
    kind = tuple if isinstance(items, tuple) else list
    if not has_run(items):
        current().needs_python_loop()
    if isinstance(index, slice):
        if not items:
            return kind()
        run = as_run(items)
        start, count, step = slice_bounds(index, run.length)
        return kind([_part(run, start, count, step)])
    if (at := _static_position(items, index)) is not None:
        return items[at]
    position = _position(items, index, f"{kind.__name__} index out of range")
    is_data = all(isinstance(item, (Tensor, int, float)) for item in items)
    if has_run(items) or (len(items) > _MOST_BRANCHES and is_data):
        return _element(items, position)
    return among(position, 0, len(items), items.__getitem__)


def _element(items: Any, position: Any) -> Any:
    def replace() -> None:
        cut = splice(items, position, position + 1, [element])
        elements.cuts.update(dict.fromkeys(copies, cut))

    builder, elements = element_builder(as_run(items), position), current().elements
    element = builder.build()
    copies = [
        id(x)
        for x in builder.built.values()
        if id(x) in elements.aliases.copies and not is_symbolic(x)
    ]
    if type(items) is list:
        elements.homes.update(dict.fromkeys(copies, Home(items, list(items), element, replace)))
    return element


def repeat(items: Any, count: Any) -> Any:
    """`items * count`."""
    current().needs_python_loop()
    if not items:
        return items[:]
    run, columns = as_run(items), list[TensorList]()
    for column in run.columns:
        *shared, rows = column.parts
        times = [larger(+count, 0), *[1] * (rows.ndim - 1)]
        with grad_mode(True):
            columns.append(column.with_parts([*shared, ops.tile(rows, times)]))
    current().aliases.link([repeated := Run(run.element, columns), run], None)
    if is_mutable(run.element):
        current().elements.repeated.append(repeated)
    return [repeated] if isinstance(items, list) else (repeated,)


def splice(items: list[Any], start: Any, stop: Any, new: list[Any]) -> object:
    """`items[start:stop] = new`, for `0 <= start <= stop <= len(items)`; gives its mark."""
    touch_contents(items)
    if not items:
        items[:] = new
        return None
    run = as_run(items)
    before, after = (0, start), (stop, run.length - stop)
    kept = [
        [] if (count == 0) is True else [_part(run, at, count)] for at, count in (before, after)
    ]
    items[:] = [*kept[0], *new, *kept[1]]
    current().elements.cuts.update(dict.fromkeys(map(id, kept[0] + kept[1]), id(run)))
    return id(run)


def put(items: list[Any], index: Any, *value: Any) -> None:
    """`items[index] = value`; or, without a value, `del items[index]`."""
    if not has_run(items):
        current().needs_python_loop()
    if isinstance(index, slice):
        if index.step is not None:
            Run.refuse(items[0] if has_run(items[:1]) else as_run(items))
        start, count, _ = slice_bounds(index, list_length(items))
        first = smaller(current().number_of(start), list_length(items))
        new = current().callee(list)(*value)
        splice(items, first, first + current().number_of(count), new)
    elif (at := _static_position(items, index)) is not None:
        touch_contents(items)
        items[at : at + 1 or None] = value
    else:
        position = _position(items, index, "list assignment index out of range")
        if value and not has_run(items) and len(items) <= _MOST_BRANCHES:
            among(position, 0, len(items), lambda at: put(items, at, *value))
        else:
            splice(items, position, position + 1, list(value))


def pop(items: list[Any], index: Any = -1, /) -> Any:
    """`items.pop(index)`."""
    index = as_index(index)
    touch_contents(items)
    if not is_staged_access(items, index) or _static_position(items, index) is not None:
        return items.pop(index)
    require(list_length(items) > 0, IndexError, "pop from empty list")
    items[:] = [as_run(items)]
    position = _position(items, index, "pop index out of range")
    value = element_builder(items[0], position).build()
    splice(items, position, position + 1, [])
    return value


def insert(items: list[Any], index: Any, value: Any, /) -> None:
    """`items.insert(index, value)`."""
    index = as_index(index)
    touch_contents(items)
    if not is_staged_access(items, index) or (index == 0) is True:
        items.insert(index, value)
        return
    length = list_length(items)
    position = select(index < 0, larger(index + length, 0), smaller(index, length))
    splice(items, position, position, [value])


def reverse(items: list[Any], /) -> None:
    """`items.reverse()`."""
    touch_contents(items)
    items[:] = [_part(x, x.length - 1, x.length, -1) if type(x) is Run else x for x in items[::-1]]
