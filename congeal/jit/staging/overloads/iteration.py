"""Stand-ins for the built-ins that iterate."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator
from typing import Any

from congeal.jit.staging import logic, prelude
from congeal.jit.staging.cursors import Counting, Cursor, Zipped, iterate
from congeal.jit.staging.overloads.registry import Function, call, overloads
from congeal.jit.staging.overloads.scalars import as_int
from congeal.jit.staging.protocols import users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.values import (
    Choice,
    StagedRange,
    has_run,
    holds_symbolic,
    is_optional,
    list_length,
    make_range,
    range_length,
)
from congeal.runtime.numbers import (
    is_staged,
    kind_of,
    larger,
    require,
    smaller,
)
from congeal.runtime.tensor import Tensor


@overloads(len)
def _length(items: Any, /) -> Any:
    if isinstance(items, Tensor) and items.ndim:
        return items.shape[0]
    if method := users_special(items, "__len__"):
        return method()
    if has_run(items) or type(items) is StagedRange:
        return list_length(items) if has_run(items) else range_length(items)
    if isinstance(items, dict) and any(map(is_optional, items.values())):
        return sum(+logic.contains(items, key) for key in items)
    return len(items)


@overloads(range)
def _range(*bounds: Any) -> Any:
    bounds = tuple(map(as_int, bounds))
    if not any(map(is_staged, bounds)) or len(bounds) > 3:
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    require(step != 0, ValueError, "range() arg 3 must not be zero")
    return make_range(start, stop, step)


@overloads(iter, splits=False)
def _iter(items: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(current().callee(items), *sentinel)
    method = users_special(items, "__iter__")
    return method() if method else iterate(items)


@overloads(next)
def _next(iterator: Any, *default: Any) -> Any:
    session = current()
    if users_special(iterator, "__next__"):
        return call(prelude.first, call(prelude.drain, iterator), *default)
    if isinstance(iterator, Cursor):
        return session.branch(iterator.has_next(), iterator.take, lambda: next(iter(()), *default))
    if inspect.isgenerator(iterator) and iterator.gi_code.co_name == "<genexpr>":
        is_new = inspect.getgeneratorstate(iterator) == inspect.GEN_CREATED
        if is_new and not session.existing()(iterator):
            return call(prelude.first, iterator, *default)
    if isinstance(iterator, Iterator):
        session.advance(iterate(iterator))
    return next(iterator, *default)


@overloads(list, splits=False)
def to_list(items: Any = (), /) -> Any:
    """`list(items)`."""
    if type(items) is Choice:
        return items.each(to_list)
    is_plain = isinstance(items, (list, tuple)) and not users_special(items, "__iter__")
    return list(items) if is_plain else call(prelude.collect, items)


@overloads(tuple)
def _tuple(items: Any = (), /) -> Any:
    return items if type(items) is tuple else tuple(to_list(items))


def _in_step(groups: Any, function: Any, native: Function, strict: bool = False) -> Any:
    iterators = list(map(iterate, groups))
    others = [at for at, iterator in enumerate(iterators) if not isinstance(iterator, Cursor)]
    if not others and len(set(map(id, iterators))) == len(iterators):
        return Zipped(iterators, function, strict)  # type: ignore[arg-type]
    if len(others) == 1 and not strict:
        at = others[0]
        return call(
            prelude.zip_around, iterators[:at], iterators[at], iterators[at + 1 :], function
        )
    return native(*iterators)


@overloads(zip, splits=False)
def _zip(*groups: Any, strict: bool = False) -> Any:
    return _in_step(groups, None, functools.partial(zip, strict=strict), strict)


@overloads(map, splits=False)
def map_(function: Any, *groups: Any) -> Any:
    """`map`."""
    return _in_step(groups, function, functools.partial(map, current().callee(function)))


@overloads(enumerate, splits=False)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return _zip(Counting(as_int(start)), iterable)


def _fold(original: Function, staged: Function) -> None:
    @overloads(original)
    def fold(items: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Python's own is used on plain numbers, since it may compensate for rounding."""
        if inspect.isgenerator(items) or isinstance(items, Tensor | Cursor):
            return call(staged, items, *args, **kwargs)
        items = to_list(items)
        is_plain = all(type(x) in (int, float, bool) for x in (*items, *args, *kwargs.values()))
        return (
            original(items, *args, **kwargs) if is_plain else call(staged, items, *args, **kwargs)
        )


def _extreme(original: Function, pairwise: Function) -> None:
    @overloads(original)
    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        if isinstance(items, (list, tuple)) and "key" not in kwargs:
            if all(type(x) in (int, float, bool, str) for x in items):
                return original(*args, **kwargs)
            if (
                all(isinstance(x, (int, float)) for x in items)
                and len(set(map(kind_of, items))) == 1
            ):
                return functools.reduce(pairwise, items)
        return call(prelude.extreme, items, original is max, **kwargs)


_fold(sum, prelude.total)
_fold(math.prod, prelude.product)
_extreme(max, larger)
_extreme(min, smaller)


@overloads(sorted)
def sort(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    """`sorted`."""
    items = to_list(items)
    keys = items if key is None else to_list(map_(key, items))
    if holds_symbolic(keys):
        return call(prelude.sort_by_staged_keys, items, keys, reverse)
    current().guards.expose(keys)
    return [items[at] for at in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]
