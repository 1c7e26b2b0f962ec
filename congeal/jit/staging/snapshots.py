"""Takes the form of a value on one path, with the tensors that it holds there."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from congeal.jit.staging.forms import (
    DIFFERS,
    Form,
    atom,
    is_visible,
    number_form,
    tensor_form,
)
from congeal.jit.staging.structures import (
    MUTABLE,
    SEQUENCES,
    Parts,
    is_plain_instance,
    take_apart,
    view_parts,
)
from congeal.jit.staging.values import KEYS, VALUES, Choice, Run, has_run
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Block
from congeal.runtime.numbers import Number
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import Tensor

_ORDINARY_TUPLE = ("tuple", tuple)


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
        self._is_in_alternative = False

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
            form.origins, form.is_outside = {id(value): value}, self._is_outside(value)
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
        if local._base is not None and not has_own_gradient:
            if self._may_not_fit(local):
                return atom(tensor) if is_old else self._structure(view_parts(local))
            if not is_old and self.keeps_view(local):
                return self._structure(view_parts(local))
        value = self.session.value_of(local)
        form = tensor_form(value.dtype, value.shape, not local._stop_gradient)
        form.payload, form.origins = value, {id(local._root()): local._root()}
        form.same, form.is_outside = tensor if is_old else DIFFERS, self._is_outside(tensor)
        return form

    def _may_not_fit(self, view: Tensor) -> bool:
        """A run that has another alternative has an empty base here, so reading could fail."""
        is_unread = self._is_in_alternative and view._is_out_of_scope()
        return is_unread and any(type(size) is not int for size in view._root().sizes)

    def _is_outside(self, value: Any) -> bool:
        return self.session.guards.is_outside(value) or id(value) in self.session.aliases.picks

    def _choice(self, choice: Choice) -> Form:
        possible = self.session.paths.possible(choice)
        before = self._is_in_alternative
        self._is_in_alternative |= len(possible) > 1
        forms = {tag: self(value) for tag, value in possible.items()}
        self._is_in_alternative = before
        return self._one_of(choice.tag, forms)

    def _one_of(self, tag: Any, possible: dict[int, Form]) -> Form:
        forms, tags = list(possible.values()), list(possible)
        if len(forms) == 1:
            return forms[0]
        keys = _alternative_keys(forms)
        return Form("choice", ("choice",), None, forms, keys, payload=tags, tag=self(tag))


def _alternative_keys(forms: list[Form]) -> tuple[Any, ...]:
    return tuple((f.key, sum(f.key == x.key for x in forms[:i])) for i, f in enumerate(forms))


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
