"""Forms: what a Python value looks like, as a tree with tensors at its leaves.

A snapshot is the form of one value on one path, and holds its tensors. Joining snapshots gives a
form that all of them fit. `transport` then moves values through that form's leaves.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from congeal.jit.staging.structures import (
    MUTABLE,
    SEQUENCES,
    Parts,
    is_plain_instance,
    take_apart,
    view_parts,
)
from congeal.jit.staging.values import KEYS, UNBOUND, VALUES, Choice, Run, has_run
from congeal.runtime import dtypes
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Block
from congeal.runtime.numbers import Number
from congeal.runtime.sizes import symbols_in
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import Tensor

DIFFERS: Any = object()  # the `same` of a form whose paths do not all hold one object
_BY_VALUE = (str, bytes, complex, int, frozenset, np.generic, np.dtype)
_ORDINARY_TUPLE = ("tuple", tuple)


class Varying:
    """A size that differs between paths. Those that are one object are equal on each path."""


@dataclass(eq=False, repr=False)
class Form:
    """One node. `kind` is atom, number, tensor, choice, run, or a kind of `structures.Parts`.

    Attributes:
        key: forms with equal keys merge; others become alternatives of a choice.
        keys: the children's names, for a dict, an object or a choice.
        same: the one object that all paths hold, which therefore needs no leaves.
        origins: by id, the mutable objects that a value of this form may really be.
        payload: in a snapshot, the Value, Number or Run; for a choice, its alternatives' tags.
    """

    kind: str
    key: Any
    meta: Any = None
    children: list[Form] = field(default_factory=list)
    keys: tuple[Any, ...] | None = None
    same: Any = DIFFERS
    origins: dict[int, Any] = field(default_factory=dict)
    payload: Any = None
    shape: tuple[Any, ...] = ()  # of a tensor, whose dtype is `meta`
    wants_gradient: bool = False
    tag: Form | None = None  # of a choice
    element: Form | None = None  # of a run, whose children are the parts of its columns

    def nodes(self, seen: set[int] | None = None) -> Iterator[Form]:
        """Each node once, without those below one that is the same on all paths."""
        seen = set() if seen is None else seen
        if id(self) not in seen:
            seen.add(id(self))
            yield self
            if self.same is DIFFERS:
                for child in [self.tag] * bool(self.tag) + self.children:
                    yield from child.nodes(seen)  # type: ignore[union-attr]

    def leaves(self) -> list[Form]:
        """The tensors and numbers that carry a value of this form."""
        return [n for n in self.nodes() if n.kind in ("tensor", "number") and n.same is DIFFERS]

    def held_objects(self) -> list[Any]:
        """The objects that a value of this form holds as they are."""
        held = [node.same for node in self.nodes() if node.same is not DIFFERS]
        return held + [x for n in self.nodes() if n.element for x in n.element.held_objects()]

    def signature(self) -> list[Any]:
        """Equal for two forms that have the same leaves in the same places."""
        nodes = list(self.nodes())
        index = {id(node): position for position, node in enumerate(nodes)}
        sizes: dict[Any, int] = {}

        def entry(node: Form) -> tuple[Any, ...]:
            if node.same is not DIFFERS:
                return node.key, True
            shape = [
                [sizes.setdefault(n, len(sizes))] if type(n) is Varying else n for n in node.shape
            ]
            children = [index[id(child)] for child in node.children]
            element = node.element and node.element.signature()
            return node.key, node.keys, node.wants_gradient, children, shape, element

        return list(map(entry, nodes))


def number_form(kind: type, payload: Any = None, same: Any = DIFFERS) -> Form:
    """The form of a Python number."""
    return Form("number", ("number", kind), kind, payload=payload, same=same)


def tensor_form(dtype: dtypes.DType, shape: tuple[Any, ...], wants_gradient: bool = False) -> Form:
    """The form of a tensor."""
    return Form(
        "tensor", ("tensor", dtype, len(shape)), dtype, shape=shape, wants_gradient=wants_gradient
    )


def atom(value: Any) -> Form:
    """The form of something that is only ever itself."""
    by_value = isinstance(value, _BY_VALUE)
    return Form("atom", (type(value), value) if by_value else ("is", id(value)), same=value)


def is_visible(size: Any, blocks: Collection[Block]) -> bool:
    """Whether a size is known in `blocks`."""
    return type(size) is not Varying and all(
        s.origin and s.origin.block in blocks for s in symbols_in(size)
    )


class Snapshots:
    """Takes the snapshots of one path; an object that is reached twice gets one node.

    Args:
        is_old: whether an object existed before the paths parted.
        outer: the blocks that enclose all the paths.
        by_identity: the kinds of old object for which no copy may stand in.
        keeps_view: whether a view must stay one.
    """

    def __init__(
        self,
        is_old: Callable[[Any], bool],
        outer: Collection[Block] = (),
        by_identity: Collection[type] = (),
        keeps_view: Callable[[Tensor], bool] | None = None,
    ) -> None:
        self.session: Any = active_tracer()
        self.is_old, self.outer, self.by_identity = is_old, outer, by_identity
        self.keeps_view = keeps_view or (lambda view: Tensor in by_identity)
        self.memo: dict[int, tuple[Any, Form | None]] = {}

    def __call__(self, value: Any) -> Form:
        if type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63):
            return number_form(type(value), value, same=value)
        if id(value) not in self.memo:
            self.memo[id(value)] = value, None
            self.memo[id(value)] = value, self._take(value)
        form = self.memo[id(value)][1]
        if form is None and not self.is_old(value):
            raise StagingError(
                f"a {type(value).__name__} that contains itself is made under tensor control",
                "make it before the branch or loop",
            )
        return form or atom(value)

    def _take(self, value: Any) -> Form:
        if type(value) is Number:
            known = (
                is_visible(value.poly, self.outer)
                if value.poly
                else value.tensor._data.block in self.outer
            )
            return number_form(value.kind, value, value if known else DIFFERS)
        if type(value) is Choice:
            return self._choice(value)
        if type(value) is Run:
            element = self._element(value.element)
            return Form("run", ("run",), payload=value, element=element, origins={id(value): value})
        is_old = self.is_old(value)
        if isinstance(value, Tensor):
            return (
                atom(value)
                if is_old and Tensor in self.by_identity
                else self._tensor(value, is_old)
            )
        if type(value) is np.ndarray and not is_old:
            self.session.check_progress(value)
        parts = take_apart(value)
        has_identity = self.by_identity or parts is None or parts.kind not in ("list", "dict")
        if parts is None or (
            is_old and has_identity and parts.kind not in ("tuple", "range", "text")
        ):
            return atom(value)
        form = self._structure(parts)
        if parts.kind in MUTABLE:
            form.origins = {id(value): value}
        if is_old:
            form.same = value
        return form

    def _structure(self, parts: Parts) -> Form:
        key: tuple[Any, ...] = parts.kind, parts.meta
        stretches = has_run(parts.children) or (
            key == _ORDINARY_TUPLE and self.session.lessons.tuples_grow
        )
        if parts.kind == "tuple" and not stretches:
            key += (len(parts.children),)
        is_packed = parts.kind in SEQUENCES and has_run(parts.children) and not self.by_identity
        take = self._for_packing() if is_packed else self
        children = [(self if type(x) in (Choice, Run) else take)(x) for x in parts.children]
        if parts.kind == "exception":  # it cannot be made from a choice of arguments or of causes
            key += (children[0].key, children[2].key)
        if parts.kind == "view":  # views of different bases are alternatives
            key += (children[0].key,)
        return Form(parts.kind, key, parts.meta, children, parts.keys)

    def _for_packing(self) -> Snapshots:
        """Objects that join a run are copied, or each pass of a loop would add an alternative."""
        is_outside = self.session.guards.is_outside
        return Snapshots(
            lambda x: self.is_old(x) and (is_outside(x) or not is_plain_instance(x)), self.outer
        )

    def _element(self, form: Form) -> Form:
        """A run's element, with a snapshot in place of each held object that is not an old one."""
        if form.same is not DIFFERS:
            taken = form if form.kind != "atom" or self.is_old(form.same) else self(form.same)
            return form if taken.kind == "atom" else taken
        parts = [form.element] if form.element else form.children
        if (new := list(map(self._element, parts))) == parts:
            return form
        if form.element:
            return replace(form, meta=form.meta or form, element=new[0])  # `meta` fits its columns
        keys = _alternative_keys(new) if form.kind == "choice" else form.keys
        key = (*form.key[:-1], new[0].key) if form.kind == "view" else form.key
        return replace(form, key=key, children=new, keys=keys)

    def _tensor(self, tensor: Tensor, is_old: bool) -> Form:
        local = self.session.twin(tensor)
        has_own_gradient = not (local._follows_base or local._stop_gradient)
        if local._base is not None and not (is_old or has_own_gradient) and self.keeps_view(local):
            return self._structure(view_parts(local))
        value = self.session.value_of(local)
        form = tensor_form(value.dtype, value.shape, not local._stop_gradient)
        form.payload, form.origins = value, {id(local._root()): local._root()}
        form.same = tensor if is_old else DIFFERS
        return form

    def _choice(self, choice: Choice) -> Form:
        possible = self.session.paths.possible(choice)
        return self._one_of(choice.tag, {tag: self(value) for tag, value in possible.items()})

    def _one_of(self, tag: Any, possible: dict[int, Form]) -> Form:
        forms, tags = list(possible.values()), list(possible)
        if len(forms) == 1:
            return forms[0]
        keys = _alternative_keys(forms)
        return Form("choice", ("choice",), None, forms, keys, payload=tags, tag=self(tag))


def _alternative_keys(forms: list[Form]) -> tuple[Any, ...]:
    return tuple((f.key, sum(f.key == x.key for x in forms[:i])) for i, f in enumerate(forms))


def alternatives(form: Form | None) -> dict[Any, Form]:
    """The alternatives of a choice by key; any other form is its only one."""
    if form is None:
        return {}
    return children_by_key(form) if form.kind == "choice" else {(form.key, 0): form}


def children_by_key(form: Form) -> dict[Any, Form]:
    """The children of a dict, object or choice."""
    return dict(zip(form.keys or (), form.children, strict=True))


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


def leaf_dtype(leaf: Form) -> dtypes.DType:
    """The dtype of the tensor that carries a leaf."""
    return leaf.meta if leaf.kind == "tensor" else dtypes.OF_PYTHON_TYPE[leaf.meta]


def holds_run(form: Form) -> bool:
    """Whether the form is of a list or tuple of staged length."""
    return any(child.kind == "run" for child in form.children)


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


def as_table(form: Form) -> Form:
    """The form of a dict as two lists, with its keys and its values."""
    if KEYS in (keys := form.keys or ()):
        return form
    take = Snapshots(lambda key: not isinstance(key, tuple))
    take.session.needs_order(keys)
    columns = [
        Form("list", ("list", list), list, x) for x in (list(map(take, keys)), form.children)
    ]
    return replace(form, children=columns, keys=(KEYS, VALUES), same=DIFFERS)
