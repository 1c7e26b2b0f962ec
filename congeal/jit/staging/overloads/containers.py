"""Stand-ins for methods of lists, and for functions that join a list."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from typing import Any

from congeal import ops
from congeal.jit.staging import lists, logic, prelude
from congeal.jit.staging.overloads.iteration import map_, sort, to_list
from congeal.jit.staging.overloads.registry import Function, call, overloads
from congeal.jit.staging.resolving import resolved
from congeal.jit.staging.session import current
from congeal.jit.staging.values import (
    Text,
    has_run,
    join_text,
)
from congeal.runtime import dtypes, views
from congeal.runtime.creation import as_tensor, to_tensor
from congeal.runtime.numbers import (
    require,
)
from congeal.runtime.tensor_list import EvenList


@overloads((list, "append"), splits=False)
def _append(items: list[Any], item: Any, /) -> None:
    lists.touch_contents(items)
    list.append(items, item)


@overloads((list, "extend"))
def extend(items: list[Any], more: Any, /) -> None:
    """`items.extend(more)`."""
    more = to_list(more)
    lists.touch_contents(items)
    list.extend(items, more)


@overloads((list, "sort"))
def _sort(items: list[Any], /, **options: Any) -> None:
    ordered = sort(items, **options)
    lists.touch_contents(items)
    items[:] = ordered


def _search(kind: type, name: str, staged: Function) -> None:
    @overloads((kind, name))
    def search(items: Any, *args: Any) -> Any:
        if logic.needs_conversion(items, args):
            return call(staged, items, *args)
        if name == "remove":
            lists.touch_contents(items)
        current().guards.expose(items, args)
        return resolved(getattr(kind, name))(items, *args)


for _kind, _name in itertools.product((list, tuple), ("index", "count")):
    _search(_kind, _name, getattr(prelude, f"{_name}_of"))
_search(list, "remove", prelude.remove)


@overloads((list, "clear"), (dict, "clear"), (set, "clear"), (deque, "clear"))
def _clear(container: Any, /) -> None:
    lists.touch_contents(container)
    container.clear()


overloads((list, "copy"))(list.copy)
overloads((deque, "copy"))(deque.copy)


def _joining(original: Function, is_stack: bool) -> None:
    @overloads(original)
    def join(x: Any, axis: Any = 0, name: Any = None, **options: Any) -> Any:
        if not has_run(x):
            return resolved(original)(x, axis, name, **options)
        run = lists.as_run(x)
        require(run.length > 0, ValueError, f"{original.__name__}: the list of tensors is empty")
        if run.element.kind != "tensor" or not isinstance(run.columns[-1], EvenList):
            return call(prelude.join_tensors, [run], axis, is_stack)
        rows = views.clone(run.columns[-1].data)
        if is_stack:
            return views.clone(ops.moveaxis(rows, 0, axis))
        axis = range(rows.ndim - 1)[axis]
        return views.clone(ops.flatten(ops.moveaxis(rows, 0, axis), axis, axis + 1))


_joining(ops.stack, is_stack=True)
_joining(ops.concat, is_stack=False)


@overloads(to_tensor)
def _to_tensor(data: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if has_run(data):
        rows = to_list(map_(functools.partial(as_tensor, dtype=dtype), data))
        empty = functools.partial(to_tensor, [], dtype or dtypes.default_float())
        data = logic.choose(rows, lambda: call(ops.stack, rows), empty)
    return resolved(to_tensor)(data, dtype, *args, **kwargs)


@overloads((str, "join"))
def _join(separator: str, items: Any, /) -> Any:
    def join(pieces: list[Any]) -> Any:
        if Text not in map(type, pieces):
            return separator.join(pieces)
        return join_text(*[x for piece in pieces for x in (separator, piece)][1:])

    return resolved(join, str.join)(to_list(items))
