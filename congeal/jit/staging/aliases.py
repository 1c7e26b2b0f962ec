"""Notices when the copy that a merge made of a mutable object is not as good as the object.

After `y = x if c else z`, `y` is a new tensor. That is right until one of the three is written to
while another can still be seen. The trace then starts again, and that merge makes a choice.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from congeal.jit.staging.values import Run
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


def reachable(roots: Iterable[Any], stop: Any) -> dict[int, Any]:
    """By id, the objects that `roots` lead to, not looking inside those whose id is in `stop`."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        item = pending.pop()
        if type(item) in _PLAIN or id(item) in found:
            continue
        found[id(item)] = item
        if isinstance(item, Tensor):
            pending += item._base, item._grad
        elif isinstance(item, FunctionType):
            pending += item.__closure__, item.__defaults__, item.__kwdefaults__
        elif not (
            id(item) in stop
            or isinstance(item, (type, ModuleType, Tracer, Machinery, Run, np.ndarray))
        ):
            pending += gc.get_referents(item)
    return found


@dataclass(eq=False)
class Group:
    """Objects of which several may really be one, and the merges that made it so."""

    members: dict[int, Any] = field(default_factory=dict)
    sites: set[Any] = field(default_factory=set)


class Aliases(Machinery):
    """The groups of one trace. Linked to this object itself, a member always counts as seen."""

    def __init__(self) -> None:
        self.groups: dict[int, Group] = {}

    def link(self, objects: list[Any], site: Any) -> None:
        """Record that the objects may be one."""
        known = {self.groups[id(item)] for item in objects if id(item) in self.groups}
        group = max(known, key=lambda g: len(g.members), default=None) or Group()
        added = {id(item): item for item in objects}
        for other in known - {group}:
            added |= other.members
            group.sites |= other.sites
        group.members |= added
        group.sites.add(site)
        self.groups.update(dict.fromkeys(added, group))
