"""Stand-ins for the built-ins that iterate."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator
from typing import Any

from congeal.jit.convert.base import RUNTIME
from congeal.jit.staging import logic, prelude, tables
from congeal.jit.staging.cursors import Counting, Cursor, Zipped, iterate
from congeal.jit.staging.overloads.registry import Function, call, overloads
from congeal.jit.staging.overloads.scalars import as_int
from congeal.jit.staging.protocols import users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.sets import in_any_order
from congeal.jit.staging.standard import iterators as standard
from congeal.jit.staging.standard import ordering
from congeal.jit.staging.values import (
    Choice,
    Opaque,
    StagedRange,
    as_python,
    has_run,
    has_staged_keys,
    list_length,
    make_range,
    members_of,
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

_SIZED = (list, tuple, dict, str, Tensor, type, Opaque)


@overloads(len)
def _length(items: Any, /) -> Any:
    if isinstance(items, Tensor) and items.ndim:
        return items.shape[0]
    if method := users_special(items, "__len__"):
        return method()
    if has_run(items) or type(items) is StagedRange:
        return list_length(items) if has_run(items) else range_length(items)
    if has_staged_keys(items) or type(items) is tables.View:
        return tables.length(items if isinstance(items, dict) else items.table)
    if isinstance(items, dict):
        current().guards.read_whole(items)
    if isinstance(items, set):
        return list_length(members_of(items))
    return (
        as_python(len, items)
        if isinstance(items, _SIZED) or not hasattr(items, "__len__")
        else call(items.__len__)
    )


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
        return call(standard.until, items, *sentinel)
    method = users_special(items, "__iter__")
    return method() if method else iterate(items)


@overloads(next, splits=False)
def _next(iterator: Any, *default: Any) -> Any:
    session = current()
    if type(iterator) is Choice:
        return iterator.each(lambda alternative: _next(alternative, *default))
    if users_special(iterator, "__next__"):
        return call(prelude.first, call(prelude.drain, iterator), *default)
    if isinstance(iterator, Cursor):
        return session.branch(iterator.has_next(), iterator.take, lambda: next(iter(()), *default))
    if inspect.isgenerator(iterator) and RUNTIME in iterator.gi_code.co_freevars:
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
    if not others and not strict:
        return call(standard.in_turn, iterators, function)
    if len(others) == 1 and not strict:
        at = others[0]
        return call(
            prelude.zip_around, iterators[:at], iterators[at], iterators[at + 1 :], function
        )
    return native(*iterators)


@overloads(zip, splits=False)
def _zip(*groups: Any, strict: bool = False) -> Any:
    if has_run(groups) and not strict:
        return iterate(call(standard.transposed, list(groups)))
    return _in_step(groups, None, functools.partial(zip, strict=strict), strict)


@overloads(map, splits=False)
def map_(function: Any, *groups: Any) -> Any:
    """`map`."""
    return _in_step(groups, function, functools.partial(map, current().callee(function)))


@overloads(enumerate, splits=False)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return _zip(Counting(as_int(start)), iterable)


def _fold(original: Function, staged: Function) -> None:
    @overloads(original, splits=False)
    def fold(items: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Python's own is used on plain numbers, since it may compensate for rounding."""
        items = in_any_order(items)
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
        items = in_any_order(args[0]) if len(args) == 1 else args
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
    items = to_list(in_any_order(items) if key is None else items)
    keys = items if key is None else to_list(map_(key, items))
    if logic.needs_conversion(keys, items if has_run(items) else (), reverse):
        return call(ordering.sort, items, keys, reverse)
    current().guards.expose(keys)
    return [items[at] for at in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]
