"""Stand-ins for dicts and sets."""

from __future__ import annotations

import functools
from collections import Counter, OrderedDict
from typing import Any

from congeal.jit.staging import logic, sets, tables
from congeal.jit.staging.overloads.registry import Function, call, converted, overloads, when
from congeal.jit.staging.session import current
from congeal.jit.staging.standard import mappings
from congeal.jit.staging.values import UNBOUND, Choice, Direct, for_each, has_staged_keys

overloads((dict, "copy"))(tables.duplicate)
overloads(Counter.update)(converted(mappings.count))
overloads(Counter.most_common)(converted(mappings.most_common))
overloads(Counter.__missing__)(lambda counter, key: 0)

_REWRITTEN: dict[Any, Function] = {
    (dict, "fromkeys"): mappings.from_keys,
    (dict, "popitem"): mappings.pop_item,
    (OrderedDict, "move_to_end"): mappings.move_to_end,
    (set, "isdisjoint"): mappings.is_disjoint,
    (set, "issubset"): mappings.is_subset,
    (set, "issuperset"): mappings.is_superset,
    (set, "symmetric_difference"): mappings.in_only_one,
    Counter.elements: mappings.elements,
    Counter.subtract: mappings.subtract,
    Counter.total: mappings.total,
}
for _original, _function in _REWRITTEN.items():
    when(logic.needs_conversion, _original)(converted(_function))


def _filled(kind: Any, *args: Any, **kwargs: Any) -> Any:
    with current().holding(kind()) as made:
        call(made.update, *args, **kwargs)
    return made


for _kind in (dict, OrderedDict, Counter):
    overloads(_kind)(functools.partial(_filled, _kind))


@overloads((dict, "update"))
def _update(table: dict[Any, Any], other: Any = (), /, **more: Any) -> None:
    def put(key: Any, value: Any) -> None:
        for_each(lambda known: tables.put(table, known, value), key)

    call(mappings.update, Direct(put), other, more)


@overloads((dict, "get"), splits=False)
def _get(table: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    if type(key) is Choice:
        return key.each(lambda known: _get(table, known, default))
    is_there = tables.contains(table, key)
    return logic.choose(is_there, lambda: tables.value_at(table, key), lambda: default)


@overloads((dict, "pop"))
def _pop(table: dict[Any, Any], key: Any, default: Any = UNBOUND) -> Any:
    def take() -> Any:
        value = tables.value_at(table, key)
        tables.put(table, key, UNBOUND)
        return value

    def missing() -> Any:
        return default if default is not UNBOUND else tables.put(table, key, UNBOUND)  # raises

    return logic.choose(tables.contains(table, key), take, missing)


@overloads((dict, "setdefault"))
def _set_default(table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    logic.or_(tables.contains(table, key), lambda: tables.put(table, key, default))
    return tables.value_at(table, key)


def _view(part: str, table: dict[Any, Any], /) -> Any:
    current().needs_order(table)
    return tables.View(table, part) if has_staged_keys(table) else getattr(table, part)()


for _part in ("keys", "values", "items"):
    overloads((dict, _part))(functools.partial(_view, _part))

overloads(set)(sets.collect)
overloads((set, "add"), splits=False)(lambda target, item, /: sets.change("or", target, [item]))
overloads((set, "discard"))(lambda target, item, /: sets.change("sub", target, [item]))
overloads((set, "copy"))(set.copy)


@overloads((set, "remove"))
def _remove(target: set[Any], item: Any, /) -> None:
    def fail() -> None:
        raise KeyError(item)

    logic.choose(logic.contains(target, item), lambda: sets.change("sub", target, [item]), fail)


def _with_each(name: str, is_in_place: bool, target: set[Any], /, *others: Any) -> Any:
    target = target if is_in_place else target.copy()
    for other in others:
        sets.change(name, target, other)
    return None if is_in_place else target


for _name, _method, _in_place in [
    ("or", "union", "update"),
    ("and", "intersection", "intersection_update"),
    ("sub", "difference", "difference_update"),
]:
    overloads((set, _method))(functools.partial(_with_each, _name, False))
    overloads((set, _in_place))(functools.partial(_with_each, _name, True))
