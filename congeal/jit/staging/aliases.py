"""Notices when the copy that a merge made of a mutable object is not as good as the object.

After `y = x if c else z`, `y` is a new tensor. That is right until one of the three is written to
while another can still be seen. The trace then starts again, and that merge makes a choice.
"""

from __future__ import annotations

import gc
import inspect
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from congeal.jit.convert.base import RUNTIME
from congeal.jit.staging.values import Choice, Run
from congeal.runtime.numbers import Number
from congeal.runtime.tensor import Tensor
from congeal.runtime.tracer import Tracer

_PLAIN = {
    int,
    float,
    bool,
    str,
    bytes,
    type(None),
    Number,
    CodeType,
    FrameType,
    BuiltinFunctionType,
}


class Machinery:
    """An object of the staging code that holds none of the user's."""


_CLOSED = (type, ModuleType, Tracer, Machinery, np.ndarray)


def reachable(roots: Iterable[Any], stop: Any, paths: Any = None) -> dict[int, Any]:
    """By id, the objects that `roots` lead to, not looking inside those whose id is in `stop`.

    With `paths`, a choice leads only to the alternatives that it can have on the current one.
    """
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        item = pending.pop()
        if (kind := type(item)) in _PLAIN or id(item) in found:
            continue
        found[id(item)] = item
        if issubclass(kind, Tensor):
            pending += item._base, item._grad
        elif kind is FunctionType:
            pending += item.__closure__, item.__defaults__, item.__kwdefaults__
        elif paths and kind is Choice:
            pending += paths.possible(item).values()
        elif kind is Run:
            pending += item.element.held_objects()
        elif not (id(item) in stop or issubclass(kind, _CLOSED) or _is_under_way(item)):
            pending += gc.get_referents(item)
    return found


def _is_under_way(item: Any) -> bool:
    """Such a generator's variables are in its Frame; the rest of it may belong to an ended path."""
    is_converted = type(item) is GeneratorType and RUNTIME in item.gi_code.co_freevars
    return is_converted and inspect.getgeneratorstate(item) != inspect.GEN_CREATED


@dataclass(eq=False)
class Group:
    """Objects of which several may really be one, and the merges that made it so."""

    members: dict[int, Any] = field(default_factory=dict)
    sites: set[Any] = field(default_factory=set)


class Aliases(Machinery):
    """The groups of one trace. Linked to this object itself, a member always counts as seen."""

    def __init__(self) -> None:
        self.groups: dict[int, Group] = {}
        self.copies: dict[int, list[Any]] = {}  # by the id of each, what it may stand for
        self.picks: dict[int, Any] = {}  # the sites of those that stand only for outside objects

    def link(self, objects: list[Any], site: Any) -> None:
        """Record that the first object is a copy that stands for any of the others."""
        self.copies.setdefault(id(objects[0]), []).extend(objects[1:])
        known = {self.groups[id(item)] for item in objects if id(item) in self.groups}
        group = max(known, key=lambda g: len(g.members), default=None) or Group()
        added = {id(item): item for item in objects}
        for other in known - {group}:
            added |= other.members
            group.sites |= other.sites
        group.members |= added
        group.sites.add(site)
        self.groups.update(dict.fromkeys(added, group))

    def pick_sites(self, pick: Any) -> set[Any]:
        """The merges through which an outside object has become this copy."""
        return {self.picks[key] for key in self.groups[id(pick)].members if key in self.picks}


def may_be(member: Any, item: Any) -> bool:
    """Whether a member of the group of `item` is of a kind that could be, or hold, that object."""
    kind = Tensor if isinstance(item, Tensor) else type(item)
    return member is not item and isinstance(member, (kind, Run, Aliases))
