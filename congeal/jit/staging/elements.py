"""Lets a list or object that is an element of a run be changed in place.

Reading such an element makes a copy. Before the first write to the copy, the run is cut in two and
the copy is put between the parts, so that it is the element. That is wrong only if the list holds
one object twice, which packing notices.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from congeal.jit.staging.aliases import Aliases, Machinery
from congeal.jit.staging.forms import Form
from congeal.jit.staging.structures import MUTABLE
from congeal.runtime.errors import Location, StagingError, user_location


@dataclass(eq=False)
class Home:
    """Where a copy was read from. `replace` puts it there."""

    container: list[Any]
    contents: list[Any]  # of the container, at that time
    element: Any
    replace: Callable[[], None]


def is_mutable(form: Form) -> bool:
    """Whether a value of this form holds something, other than a tensor, that can be changed."""
    return any(node.kind in MUTABLE for node in form.nodes())


def _mutable_origins(form: Form) -> Iterator[Any]:
    if form.kind in MUTABLE:
        yield from form.origins.values()
    for child in form.children:
        yield from _mutable_origins(child)


class Elements(Machinery):
    """The copies of elements that one trace has made."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        self.homes: dict[int, Home] = {}
        self.cuts: dict[int, object] = {}  # equal for the pieces that one cut has made of a run
        self.repeated: list[Any] = []  # objects and runs that a list may hold more than once
        self._changed: list[tuple[Any, Location | None]] = []

    def put_back(self, item: Any) -> bool:
        """Make `item` part of the list that it was read from, unless that has changed since."""
        home = self.homes[id(item)]
        if not any(x is home.element for x in home.container):
            if list(map(id, home.container)) != list(map(id, home.contents)):
                return False
            home.replace()
        self._changed.append((item, user_location()))
        return True

    def note_packed(self, items: list[Form]) -> None:
        """Look for an object that is in more than one of these snapshots."""
        related: dict[Any, list[tuple[int, Any]]] = defaultdict(list)
        for at, item in enumerate(items):
            runs = [item.payload] if item.element and is_mutable(item.element) else []
            for x in runs if item.element else _mutable_origins(item):
                related[self.aliases.groups.get(id(x), id(x))].append((at, x))
        for found in related.values():
            places, objects = {at for at, _ in found}, {id(x): x for _, x in found}
            cuts = {self.cuts.get(key) for key in objects}
            are_parts = len(cuts) == 1 and None not in cuts
            are_originals = objects.keys().isdisjoint(self.aliases.copies)
            is_twice = len({(at, id(x)) for at, x in found}) > len(objects)
            if is_twice or (len(places) > 1 and not (are_parts or are_originals)):
                self.repeated += objects.values()

    def check(self) -> None:
        """Make sure that no changed element may have been in its list twice."""
        doubtful = {self.aliases.groups.get(id(x)) for x in self.repeated}
        for item, location in self._changed:
            if self.aliases.groups[id(item)] in doubtful:
                raise StagingError(
                    f"this {type(item).__name__} may be in its list more than once",
                    "make a new one for each place, or assign a changed copy to its place",
                    location,
                )
