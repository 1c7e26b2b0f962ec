"""Objects that were two in a trace must be two in every call, once it changes or compares one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from congeal.jit.staging.session import Session
from congeal.jit.staging.signals import Retrace
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Value
from congeal.runtime.tensor import Tensor


def _storage(item: Any) -> Any:
    return item._root() if isinstance(item, Tensor) else item


def _is_external(item: Any) -> bool:
    return isinstance(item, Tensor) and item._external


class Separation:
    """Checks the objects that a call fetches against each other and against the constant ones."""

    def __init__(self, changed: Collection[Any], others: Collection[Any]) -> None:
        self.changed, self.others = list(map(_storage, changed)), list(map(_storage, others))
        self.changed_ids = set(map(id, self.changed))
        self.all_ids = self.changed_ids | set(map(id, self.others))
        self.external = [list(filter(_is_external, side)) for side in (self.changed, self.others)]

    def __call__(self, changed: Sequence[Any], others: Sequence[Any]) -> bool:
        changed, others = list(map(_storage, changed)), list(map(_storage, others))
        ids, other_ids = set(map(id, changed)), set(map(id, others))
        if len(ids) < len(changed) or not ids.isdisjoint(self.all_ids):
            return False
        if not (ids.isdisjoint(other_ids) and self.changed_ids.isdisjoint(other_ids)):
            return False
        written = [*filter(_is_external, changed), *self.external[0]]
        shared = written and [*written, *filter(_is_external, others), *self.external[1]]
        return not any(
            a is not b and np.may_share_memory(a._data, b._data) for a in written for b in shared
        )


def guard_separation(session: Session, changed: Sequence[Any]) -> None:
    """Add those guards. Inputs that share a base which is written to are traced as its views."""
    guards, checks, shared = session.guards, session.guards.checks, session.lessons.shared_bases
    # Several sources can have one expression: an array and its tensor, a list and its tail.
    objects = {
        source.expression: source.value
        for source in guards.outside.values()
        if not isinstance(source.value, (tuple, slice)) and not _is_twin(source.value)
    }
    constant = checks.namespace.keys()
    fetched = [name for name in objects if name not in constant]
    if guards.compares_identity and fetched:
        others = checks.constant(frozenset(id(objects[name]) for name in objects.keys() & constant))
        ids = "{" + ", ".join(f"id({name})" for name in fetched) + "}"
        checks.require(f"len({ids} - {others}) == {len(fetched)}", "which inputs are one object")
    if not changed:
        return
    objects = {
        name: x for name, x in objects.items() if _storage(x) is x or id(_storage(x)) not in shared
    }
    names = {guards.outside[id(item)].expression for item in changed}
    users = Counter(id(_storage(item)) for item in objects.values())
    bases = {id(_storage(objects[name])) for name in names & objects.keys()}
    if untried := {base for base in bases if users[base] > 1} - shared:
        shared |= untried
        raise Retrace
    groups: list[list[str]] = [[], [], [], []]  # constant, then fetched; each changed, then not
    for name in objects:
        groups[2 * (name not in constant) + (name not in names)].append(name)
    values = [[objects[name] for name in group] for group in groups]
    separation = Separation(*values[:2])
    if not separation(*values[2:]):
        problem = "the function writes to arrays that overlap in memory"
        raise StagingError(problem, "pass copies, or views of one tensor")
    arguments = ", ".join(f"[{', '.join(group)}]" for group in groups[2:])
    checks.require(f"{checks.constant(separation)}({arguments})", "which inputs are one object")


def _is_twin(value: Any) -> bool:
    return isinstance(value, Tensor) and type(value._data) is Value
