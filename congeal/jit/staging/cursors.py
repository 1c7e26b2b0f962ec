"""Iterators whose position can be staged, so that a loop over them can become a region."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping, MappingView, Set
from typing import Any

from congeal.jit.staging import prelude, tables
from congeal.jit.staging.protocols import users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import AttributeSlot
from congeal.jit.staging.values import (
    Choice,
    has_run,
    has_staged_keys,
    is_staged_set,
    is_symbolic,
    plain_like,
    range_length,
)
from congeal.runtime.errors import StagingError
from congeal.runtime.numbers import is_staged, require, select
from congeal.runtime.tensor import Tensor


class Cursor:
    """An iterator that can say whether there is another item without making it."""

    position: Any = 0

    def has_next(self) -> Any:
        raise NotImplementedError

    def take(self) -> Any:
        """The next item, of which there is one."""
        raise NotImplementedError

    def remaining(self) -> float:
        """How many items are left, if a staged position would serve as well; or else 0."""
        return 0

    def _move(self, step: Any) -> Any:
        position = self.position
        current().touch(AttributeSlot(self, "position"))
        self.position = position + step
        return position

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        if not self.has_next():
            raise StopIteration
        return self.take()


class Counting(Cursor):
    """Over a range; without a stop, `itertools.count`."""

    def __init__(self, start: Any = 0, step: Any = 1, stop: Any = None) -> None:
        self.position, self.step, self.stop = start, step, stop

    def has_next(self) -> Any:
        if self.stop is None:
            return True
        if is_staged(self.step):
            return select(self.step > 0, self.position < self.stop, self.position > self.stop)
        return self.position < self.stop if self.step > 0 else self.position > self.stop

    def take(self) -> Any:
        return self._move(self.step)

    def remaining(self) -> float:
        if self.stop is None:
            return math.inf
        parts = self.position, self.stop, self.step
        return 0 if any(map(is_staged, parts)) else (self.stop - self.position) // self.step


class Items(Cursor):
    """Over a tensor, or a list that may change meanwhile; backwards if `step` is -1."""

    def __init__(self, source: Any, step: int = 1) -> None:
        self.source, self.step = _by_position(source) if type(source) is Choice else source, step
        length = current().callee(len)(self.source)
        self.position = 0 if step > 0 else length - 1

    def has_next(self) -> Any:
        return (
            self.position >= 0
            if self.step < 0
            else self.position < current().callee(len)(self.source)
        )

    def take(self) -> Any:
        position = self._move(self.step)
        if (
            type(self.source) in (list, tuple)
            and not is_staged(position)
            and not has_run(self.source)
        ):
            return self.source[position]
        return current().callee(prelude.item_at)(self.source, position)

    def remaining(self) -> float:
        if not isinstance(self.source, Tensor):
            return 0
        left = self.position + 1 if self.step < 0 else self.source.shape[0] - self.position
        return 0 if is_staged(left) else left


def _by_position(choice: Choice) -> Any:
    """The same items, in alternatives that a position can index."""
    options = choice.alternatives.values()
    if any(isinstance(x, Iterator) or users_special(x, "__iter__") for x in options):
        choice.refuse()
    keyed = Mapping, MappingView, Set, tables.View
    if not any(isinstance(x, keyed) for x in options):
        return choice
    return choice.each(current().callee(list))


class Zipped(Cursor):
    """Over several cursors in step, giving tuples, or what `function` makes of their items."""

    def __init__(self, cursors: list[Cursor], function: Any = None, strict: bool = False) -> None:
        self.cursors, self.function, self.strict = cursors, function, strict

    def has_next(self) -> Any:
        flags = [cursor.has_next() for cursor in self.cursors]
        for position, flag in enumerate(flags[1:] if self.strict else (), 2):
            others = "argument 1" if position == 2 else f"arguments 1-{position - 1}"
            require(
                flag >= flags[0], ValueError, f"zip() argument {position} is shorter than {others}"
            )
            require(
                flag <= flags[0], ValueError, f"zip() argument {position} is longer than {others}"
            )
        result: Any = bool(flags)
        for position, flag in enumerate(flags):
            if flag is False:
                for earlier in self.cursors[:position] if result is True else ():
                    earlier.take()  # as `zip` does before it finds out
                return False
            result = flag if result is True else result if flag is True else result & flag
        return result

    def take(self) -> Any:
        items = tuple(cursor.take() for cursor in self.cursors)
        return items if self.function is None else current().callee(self.function)(*items)

    def remaining(self) -> float:
        return min(cursor.remaining() for cursor in self.cursors)


def iterate(items: Any) -> Iterator[Any]:
    """`iter(items)`: a cursor where there is one."""
    session = current()
    if session.is_idle or isinstance(items, Cursor):
        return iter(items)
    if method := users_special(items, "__iter__"):
        iterator = method()
        if users_special(iterator, "__next__"):
            return session.callee(prelude.drain)(iterator)
        return iterate(iterator)
    if is_staged(items):
        return iter(plain_like(items))  # raises
    if isinstance(items, range):
        return Counting(items.start, items.step, items.stop)
    if type(items) is tables.View:
        return tables.iterate(items.table, items.part)
    if has_staged_keys(items):
        return tables.iterate(items)
    if is_staged_set(items):
        next(iter(items)).refuse()
    if isinstance(items, deque) and has_run(items):
        return Items(list(items))
    if isinstance(items, (Tensor, list, tuple, Choice)):
        if isinstance(items, Tensor) and not items.ndim:
            raise TypeError("iteration over a 0-d tensor")
        return Items(items)
    if not hasattr(type(items), "__iter__") and users_special(items, "__getitem__"):
        return session.callee(prelude.index_until_error)(items)
    if isinstance(items, Iterator):
        if session.guards.is_outside(items):
            raise StagingError(
                "this advances an iterator that was made outside the compiled function",
                "take the items outside, and pass them in",
            )
        return items
    if isinstance(items, dict):
        session.needs_order(items)
    return iter(items) if type(items) is dict else session.callee(prelude.native_iter)(items)


def backwards(items: Any, /) -> Iterator[Any]:
    """`reversed(items)`."""
    if method := users_special(items, "__reversed__"):
        return method()
    if isinstance(items, range):
        if not is_symbolic(items):
            return iterate(items[::-1])
        last = items.start + (range_length(items) - 1) * items.step
        return Counting(last, -items.step, items.start - items.step)
    if isinstance(items, (Tensor, list, tuple, Choice)) or users_special(items, "__getitem__"):
        return Items(items, -1)
    if has_staged_keys(items) or has_run(items) or type(items) is tables.View:
        return Items(current().callee(list)(items), -1)
    current().needs_order(items if isinstance(items, dict) else ())
    return current().callee(prelude.native_reversed)(items)
