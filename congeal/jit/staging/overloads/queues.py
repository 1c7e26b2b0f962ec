"""Stand-ins for `deque`, which holds runs as a list does."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

from congeal.jit.staging import lists, logic
from congeal.jit.staging.overloads.iteration import to_list
from congeal.jit.staging.overloads.registry import call, overloads, when
from congeal.jit.staging.session import current
from congeal.jit.staging.standard import ordering
from congeal.jit.staging.values import has_run, list_length
from congeal.runtime.numbers import require


def _refill(queue: deque[Any], items: list[Any], keeps_front: bool = False) -> None:
    if queue.maxlen is not None:
        part = (
            slice(queue.maxlen) if keeps_front or not queue.maxlen else slice(-queue.maxlen, None)
        )
        items = lists.get(items, part) if has_run(items) and queue.maxlen else items[part]
    lists.touch_contents(queue)
    queue.clear()
    queue.extend(items)


@overloads(deque)
def _deque(iterable: Any = (), maxlen: Any = None) -> deque[Any]:
    _extend(made := deque[Any](maxlen=maxlen), iterable)
    return made


@overloads((deque, "extend"))
def _extend(queue: deque[Any], items: Any, /) -> None:
    _refill(queue, [*queue, *to_list(items)])


@overloads((deque, "append"), splits=False)
def _append(queue: deque[Any], item: Any, /) -> None:
    _refill(queue, [*queue, item])


@overloads((deque, "appendleft"), splits=False)
def _append_left(queue: deque[Any], item: Any, /) -> None:
    _refill(queue, [item, *queue], keeps_front=True)


def _popping(index: int) -> Callable[[deque[Any]], Any]:
    def pop(queue: deque[Any], /) -> Any:
        require(list_length(items := list(queue)) > 0, IndexError, "pop from an empty deque")
        item = lists.pop(items, index)
        _refill(queue, items)
        return item

    return pop


overloads((deque, "pop"))(_popping(-1))
overloads((deque, "popleft"))(_popping(0))


@overloads((deque, "extendleft"))
def _extend_left(queue: deque[Any], items: Any, /) -> None:
    lists.reverse(added := to_list(items))
    _refill(queue, [*added, *queue], keeps_front=True)


@overloads((deque, "rotate"))
def _rotate(queue: deque[Any], steps: Any = 1, /) -> None:
    _refill(queue, call(ordering.rotated, list(queue), steps))


def _as_for_a_list(name: str, queue: deque[Any], /, *args: Any) -> Any:
    with current().holding(list(queue)) as items:
        result = call(getattr(items, name), *args)
    if name in ("remove", "reverse"):
        _refill(queue, items)
    return result


for _name in ("count", "index", "remove", "reverse"):
    when(logic.needs_conversion, (deque, _name))(functools.partial(_as_for_a_list, _name))
