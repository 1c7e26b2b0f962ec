"""Reading and writing `owner[index]`: guarded if outside, logged if written."""

from __future__ import annotations

import operator
from collections import deque
from typing import Any

import numpy as np

from congeal.jit.staging import lists, tables
from congeal.jit.staging.origins import is_library
from congeal.jit.staging.protocols import users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import (
    CONTAINERS,
)
from congeal.jit.staging.values import (
    UNBOUND,
    Choice,
    as_choice,
    as_python,
    has_run,
    is_symbolic,
    plain_like,
    range_length,
)
from congeal.nn import Layer, LayerList
from congeal.runtime import dtypes
from congeal.runtime.creation import to_tensor
from congeal.runtime.errors import StagingError
from congeal.runtime.numbers import is_staged, number_from, require, select
from congeal.runtime.tensor import Tensor


def _first_choice(owner: Any, index: Any) -> Choice | None:
    parts = index if type(index) is tuple else (index,)
    ends = [
        end for part in parts if type(part) is slice for end in (part.start, part.stop, part.step)
    ]
    return next((x for x in (owner, *parts, *ends) if type(x) is Choice), None)


def _with_known_step(index: Any) -> Any:
    step = as_choice(index.step) if type(index) is slice else None
    return index if step is None else slice(index.start, index.stop, step)


def _tensor_index(index: Any) -> Any:
    """An index with a tensor in place of each list of staged length."""
    if type(index) is tuple:
        return tuple(map(_tensor_index, index))
    return current().callee(to_tensor)(index, "int64") if has_run(index) else index


def _substitute(item: Any, old: Any, new: Any) -> Any:
    if type(item) is slice:
        return slice(*_substitute((item.start, item.stop, item.step), old, new))
    if type(item) is tuple:
        return tuple(_substitute(part, old, new) for part in item)
    return new if item is old else item


def get_item(owner: Any, index: Any, /) -> Any:
    """`owner[index]`."""
    session = current()
    if session.is_idle:
        return owner[index]
    index = tuple(map(_with_known_step, index)) if type(index) is tuple else _with_known_step(index)
    if (choice := _first_choice(owner, index)) is not None:
        return choice.each(
            lambda x: get_item(x if owner is choice else owner, _substitute(index, choice, x))
        )
    if isinstance(owner, Tensor):
        return owner[_tensor_index(index)]
    if method := users_special(owner, "__getitem__"):
        return method(index)
    if isinstance(owner, dict):
        return tables.get(owner, index)
    if isinstance(owner, type):
        return operator.getitem(owner, index)  # type: ignore[call-overload]
    index = lists.as_index(index)
    if (
        isinstance(owner, range)
        and not isinstance(index, slice)
        and (is_symbolic(owner) or is_staged(index))
    ):
        length = range_length(owner)
        require(
            (index >= -length) & (index < length), IndexError, "range object index out of range"
        )
        return owner.start + select(index < 0, index + length, index) * owner.step
    if isinstance(owner, range) and (is_symbolic(owner) or lists.is_staged_access(owner, index)):
        return lists.get(session.callee(list)(owner), index)
    if isinstance(owner, np.ndarray) and is_staged(index) and owner.dtype in dtypes.ALL:
        session.needs_python_loop()
        session.check_progress(owner)
        return number_from(to_tensor(owner)[index]) if owner.ndim == 1 else to_tensor(owner)[index]
    if isinstance(owner, deque) and lists.is_staged_access(owner, index):
        return lists.get(list(owner), index)
    if isinstance(owner, (list, tuple)):
        get: Any = lists.get if lists.is_staged_access(owner, index) else operator.getitem
        return get(owner, index)
    is_staged_part = isinstance(owner, LayerList) and lists.is_staged_access(owner, index)
    if is_staged_part or (is_staged(index) and isinstance(owner, (Layer, str))):
        return lists.get(list(owner), index)
    if hasattr(owner, "__getitem__"):
        return session.callee(owner.__getitem__)(index)
    return as_python(operator.getitem, owner, index)


def set_item(owner: Any, index: Any, value: Any, /) -> None:
    """`owner[index] = value`, or `del owner[index]` for UNBOUND."""
    session, arguments = current(), () if value is UNBOUND else (value,)
    name = "__setitem__" if arguments else "__delitem__"
    if session.is_idle:
        return getattr(operator, name)(owner, index, *arguments)
    if (choice := _first_choice(owner, index)) is not None:
        return choice.each(
            lambda x: set_item(
                x if owner is choice else owner, _substitute(index, choice, x), value
            )
        )
    if isinstance(owner, Tensor) and type(value) is Choice:
        return value.each(lambda alternative: set_item(owner, index, alternative))
    if method := users_special(owner, name):
        return method(index, *arguments)
    if isinstance(owner, list):
        index = lists.as_index(index)
        if isinstance(index, slice) and arguments:
            arguments = (session.callee(list)(value),)
        if lists.is_staged_access(owner, index):
            return lists.put(owner, index, *arguments)
    if isinstance(owner, dict):
        return tables.put(owner, index, value)
    if isinstance(owner, Tensor):
        index = _tensor_index(index)
    elif isinstance(owner, CONTAINERS) and not has_run(owner):
        lists.touch_contents(owner)
    elif hasattr(owner, name):
        if is_library(type(owner)) or not isinstance(owner, np.ndarray):
            return session.callee(getattr(owner, name))(index, *arguments)
        change_array(owner)
    getattr(operator, name)(plain_like(owner), index, *arguments)


def change_array(array: np.ndarray) -> None:
    """Announce a write to an ndarray, which only works on one that the trace has made."""
    session = current()
    while isinstance(array.base, np.ndarray) and not session.guards.is_outside(array):
        array = array.base
    if session.guards.is_outside(array):
        raise StagingError(
            "this changes a NumPy array from outside the compiled function",
            "keep the data in a tensor, or pass the array as an argument",
        )
    session.advance(array)
