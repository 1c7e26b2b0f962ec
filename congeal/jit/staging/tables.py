"""Dicts whose keys depend on tensors.

A key that only some paths set has a choice for its value, with UNBOUND among the alternatives.
Once a key is itself staged, the dict is a table: it holds two lists, under KEYS and VALUES, and
is searched from the front.
"""

from __future__ import annotations

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any, cast

from congeal.jit.staging import lists, prelude
from congeal.jit.staging.protocols import special
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import GlobalSlot
from congeal.jit.staging.standard import mappings
from congeal.jit.staging.values import (
    KEYS,
    UNBOUND,
    VALUES,
    Choice,
    Direct,
    Opaque,
    is_optional,
    is_staged_key,
    is_table,
    list_length,
)
from congeal.runtime.numbers import is_staged


class View(Opaque):
    """`keys()`, `values()` or `items()` of a dict whose keys depend on tensors."""

    what = "the keys of a dict"
    remedy = "loop over the dict, or set every key before the branch or loop"

    def __init__(self, table: dict[Any, Any], part: str) -> None:
        self.table, self.part = table, part


def is_set(value: Any) -> Any:
    """Whether the run has a value here."""
    if not is_optional(value):
        return value is not UNBOUND
    return current().paths.tag_test(value, lambda alternative: alternative is not UNBOUND)


def without_unbound(value: Any) -> Any:
    """A value on a path where it is known to be set."""
    if not is_optional(value):
        return value
    kept = {tag: x for tag, x in value.alternatives.items() if x is not UNBOUND}
    return Choice(value.tag, kept) if len(kept) > 1 else next(iter(kept.values()))


def _read_key(table: dict[Any, Any], key: Any) -> None:
    guards = current().guards
    guards.use_as_key(key)
    if id(table) in guards.namespaces:
        guards.read_slot(GlobalSlot(table, key))


def _columns(table: dict[Any, Any]) -> tuple[list[Any], list[Any]]:
    return (table[KEYS], table[VALUES]) if is_table(table) else (list(table), list(table.values()))


def _at(column: list[Any], position: Any) -> Any:
    return (
        lists.get(column, position)
        if lists.is_staged_access(column, position)
        else column[position]
    )


def _find(table: dict[Any, Any], key: Any) -> Any:
    session = current()
    session.needs_python_loop()
    keys, values = _columns(table)
    return session.callee(mappings.find)(keys, key, Direct(lambda at: is_set(_at(values, at))))


def contains(table: dict[Any, Any], key: Any) -> Any:
    """`key in table`."""
    if is_table(table) or is_staged_key(key):
        return _find(table, key) >= 0
    _read_key(table, key)
    return is_set(dict.get(table, key, UNBOUND))


def value_at(table: dict[Any, Any], key: Any) -> Any:
    """The value of a key that the run has."""
    if is_table(table):
        return without_unbound(_at(table[VALUES], _find(table, key)))
    if is_staged_key(key):
        return current().callee(prelude.look_up)(table, key)
    return without_unbound(dict.__getitem__(table, key))


def get(table: dict[Any, Any], key: Any) -> Any:
    """`table[key]`."""
    session, factory = current(), table.default_factory if isinstance(table, defaultdict) else None

    def missing() -> Any:
        if not hasattr(type(table), "__missing__") or isinstance(table, defaultdict):
            raise KeyError(key)
        return special(table, "__missing__")(key)

    if factory is None:
        return session.branch(contains(table, key), lambda: value_at(table, key), missing)
    session.branch(
        contains(table, key), lambda: None, lambda: _add(table, key, session.callee(factory)())
    )
    return value_at(table, key)


def _store(table: dict[Any, Any], key: Any, value: Any) -> None:
    session, base = current(), cast(Any, OrderedDict if isinstance(table, OrderedDict) else dict)
    if id(table) in session.guards.namespaces:
        session.guards.before_write(GlobalSlot(table, key))
        session.touch(GlobalSlot(table, key))
    else:
        lists.touch_contents(table)
    if value is not UNBOUND:
        base.__setitem__(table, key, value)
    elif dict.__contains__(table, key):
        base.__delitem__(table, key)


def _add(table: dict[Any, Any], key: Any, value: Any) -> None:
    """Put a key that the run does not have after all the others."""
    if not (is_table(table) or is_staged_key(key)):
        _store(table, key, UNBOUND)
        _store(table, key, value)
        return
    keys, values = _columns(table)
    _set_columns(table, [*keys, key], [*values, value])


def _set_columns(table: dict[Any, Any], keys: list[Any], values: list[Any]) -> None:
    current().needs_order(table)
    lists.touch_contents(table)
    table.clear()
    table[KEYS], table[VALUES] = keys, values


def _changed(column: list[Any], position: Any, *item: Any) -> list[Any]:
    with current().holding(list(column)) as result:
        lists.put(result, position, *item)
    return result


def put(table: dict[Any, Any], key: Any, value: Any) -> None:
    """`table[key] = value`, or `del table[key]` for UNBOUND."""
    session = current()
    is_searched = is_table(table) or is_staged_key(key)
    position: Any = _find(table, key) if is_searched else None

    def replace() -> None:
        if not is_searched:
            return _store(table, key, value)
        keys, values = _columns(table)
        if value is UNBOUND:
            return _set_columns(table, _changed(keys, position), _changed(values, position))
        _set_columns(table, keys, _changed(values, position, value))

    def add() -> None:
        if value is UNBOUND:
            raise KeyError(key)
        _add(table, key, value)

    flag = position >= 0 if is_searched else contains(table, key)
    if not is_searched and value is not UNBOUND and is_staged(flag):
        # Only the key's place depends on whether it was there.
        flag = True if next(reversed(table)) == key or session.doubt_order([key]) else flag
    session.branch(flag, replace, add)


def iterate(table: dict[Any, Any], part: str = "keys") -> Iterator[Any]:
    """The keys, values or items that the run has."""
    session = current()
    session.needs_order(table)
    keys, values = _columns(table)

    def entry(at: Any) -> Any:
        key = _at(keys, at)
        if part == "keys":
            return key
        value = without_unbound(_at(values, at) if is_table(table) else table[key])
        return value if part == "values" else (key, value)

    return session.callee(mappings.entries)(
        list_length(keys), Direct(lambda at: is_set(_at(values, at))), Direct(entry)
    )


def length(table: dict[Any, Any]) -> Any:
    """`len(table)`."""
    if not is_table(table):
        return sum(+is_set(value) for value in table.values())
    return current().callee(sum)(current().callee(map)(Direct(lambda _: 1), iterate(table)))


def duplicate(table: dict[Any, Any]) -> dict[Any, Any]:
    """`table.copy()`."""
    made = table.copy() if isinstance(table, (OrderedDict, defaultdict)) else dict(table)
    if is_table(table):
        made[KEYS], made[VALUES] = map(copy.copy, _columns(table))
    return made
