"""Finds a form that the values of several paths all fit."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection
from typing import Any

from congeal.jit.staging.forms import (
    DIFFERS,
    Form,
    Varying,
    alternatives,
    atom,
    children_by_key,
    holds_run,
    is_visible,
    leaf_dtype,
    number_form,
    tensor_form,
)
from congeal.jit.staging.snapshots import as_table
from congeal.jit.staging.structures import (
    SEQUENCES,
)
from congeal.jit.staging.values import KEYS, UNBOUND
from congeal.runtime import dtypes
from congeal.runtime.ir import Block
from congeal.runtime.numbers import Number
from congeal.runtime.state import active_tracer


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is float and type(b) is float:
        return (a == b and math.copysign(1, a) == math.copysign(1, b)) or (a != a and b != b)
    if type(a) is Number and type(b) is Number:
        return a is b or (a.poly is not None and a.poly == b.poly)
    return a is b or (type(a) is type(b) and type(a) is int and a == b)


class Joiner:
    """Joins two forms. What is shared, or equal in size, on both sides stays so."""

    def __init__(self, outer: Collection[Block], by_value: bool = False) -> None:
        self.outer, self.by_value = outer, by_value
        self.memo: dict[tuple[int, int], tuple[Any, Any, Form]] = {}
        self.sizes: dict[Any, Varying] = {}

    def __call__(self, a: Form | None, b: Form | None = None) -> Form:
        """None is a side that never has the value."""
        if (id(a), id(b)) not in self.memo:
            self.memo[id(a), id(b)] = a, b, self._join(a, b)
        return self.memo[id(a), id(b)][2]

    def _join(self, a: Any, b: Any) -> Form:
        sides = [form for form in (a, b) if form is not None]
        first, last = sides[0], sides[-1]
        if first.key == last.key and first.kind == "dict" and _needs_table(first, last):
            return self(as_table(first), as_table(last))
        if first.key != last.key or first.kind == "choice":
            left, right = alternatives(a), alternatives(b)
            keys = tuple(left | right)
            children = [self(left.get(key), right.get(key)) for key in keys]
            return Form("choice", ("choice",), None, children, keys, tag=number_form(int))
        if first.kind == "atom":
            return first
        form = copy.copy(first)
        form.payload, form.origins = None, first.origins | last.origins
        form.is_outside = first.is_outside and last.is_outside and not self.by_value
        is_constant = type(first.same) in (bool, int, float)
        if not _is_same(first.same, last.same) or (self.by_value and not is_constant):
            form.same = DIFFERS
        if form.kind == "tensor":
            columns = zip(
                *(side.shape if side else (None,) * len(form.shape) for side in (a, b)), strict=True
            )
            form.shape = tuple(self._size(*pair) for pair in columns)
            form.wants_gradient = first.wants_gradient or last.wants_gradient
        elif form.kind in SEQUENCES and (
            len(first.children) != len(last.children) or any(map(holds_run, sides))
        ):
            form.children = [self.run([item for side in sides for item in side.children])]
        elif form.keys is not None:
            form.keys = _merged_keys(first.keys, last.keys)
            named = [side and children_by_key(side) for side in (a, b)]
            form.children = [
                self(*(n if n is None else n.get(key) or atom(UNBOUND) for n in named))
                for key in form.keys
            ]
        else:
            pairs = zip(
                *(side.children if side else [None] * len(form.children) for side in (a, b)),
                strict=True,
            )
            form.children = [self(*pair) for pair in pairs]
        return form

    def _size(self, a: Any, b: Any) -> Any:
        size = b if a is None else a
        if b in (None, size) and is_visible(size, self.outer):
            return size
        return self.sizes.setdefault((a, b), Varying())

    def run(self, items: list[Form]) -> Form:
        """The form of a list of staged length that can hold all of `items`."""
        element: Any = None
        origins: dict[int, Any] = {}
        for item in items:
            element = Joiner(self.outer, by_value=True)(element, item.element or item)
            origins |= item.origins
        count = Varying()
        parts = [tensor_form(dtypes.bool_, (count, 0))]
        for leaf in element.leaves():
            dtype = leaf_dtype(leaf)
            if Varying in map(type, leaf.shape):
                parts.append(tensor_form(dtype, (Varying(),), leaf.wants_gradient))
                parts.append(tensor_form(dtypes.int64, (count, 1 + len(leaf.shape))))
            else:
                parts.append(tensor_form(dtype, (count, *leaf.shape), leaf.wants_gradient))
        for node in element.nodes():
            origins |= node.origins
        return Form("run", ("run",), None, parts, origins=origins, element=element)


def _merged_keys(first: tuple[Any, ...], last: tuple[Any, ...]) -> tuple[Any, ...]:
    """All the keys, in an order that agrees with both."""
    merged, at = list(first), 0
    for position, key in enumerate(last):
        if key not in merged:
            later = [merged.index(other) for other in last[position:] if other in merged]
            merged.insert(max(at, min(later, default=len(merged))), key)
        at = merged.index(key) + 1
    return tuple(merged)


def _needs_table(first: Form, last: Form) -> bool:
    """Whether two dicts cannot be joined key by key."""
    mine, theirs = children_by_key(first), children_by_key(last)
    if KEYS in mine or KEYS in theirs:
        return mine.keys() != theirs.keys()
    shared = [key for key in mine if key in theirs]
    session: Any = active_tracer()
    return shared != [key for key in theirs if key in mine] and not session.doubt_order(shared)
