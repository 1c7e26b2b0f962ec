"""Guards on Layers and optimizers, whose own methods are not converted."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from congeal.jit.staging.origins import is_library
from congeal.jit.staging.slots import LAYER_REGISTRIES
from congeal.nn import Layer
from congeal.runtime.errors import StagingError
from congeal.runtime.state import Watched
from congeal.runtime.tensor import Tensor

if TYPE_CHECKING:
    from congeal.jit.staging.guards import Guards

# All that calling a layer reads, if the rest of it is the user's and so converted.
_CALL_ATTRIBUTES = frozenset({"forward", "_forward_pre_hooks", "_forward_post_hooks"})
_PARAMETER_SETTINGS = ("_regularizer", "_need_clip", "_optimize_attr", "name")


class Watchlist:
    """The library objects that one trace has used."""

    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.entries: dict[int, tuple[Watched, Collection[str] | None, Any]] = {}

    def add(self, owner: Watched, fully: bool) -> None:
        library_class = next(base for base in type(owner).__mro__ if is_library(base))
        only = _CALL_ATTRIBUTES if library_class is Layer and not fully else None
        previous = self.entries.get(id(owner))
        if previous is None or only is None:
            self.guards.known(owner, type(owner).__name__)
            self.entries[id(owner)] = owner, only, previous[2] if previous else _member_names(owner)

    def seal(self) -> None:
        """Add the guards, once the trace's own writes are undone."""
        checks = self.guards.checks
        for owner, only, members in self.entries.values():
            if members != _member_names(owner):
                problem = f"the function changes the members of a {type(owner).__name__}"
                raise StagingError(problem, "do that outside the compiled function")
            arguments = owner, only, frozenset(self.guards.stored.get(id(owner), ()))
            now = f"{checks.constant(fingerprint)}({', '.join(map(checks.constant, arguments))})"
            expected = checks.constant(fingerprint(*arguments))
            checks.require(f"same_items({now}, {expected})", self.guards.known(owner).label, True)


def _member_names(owner: Watched) -> list[list[str]]:
    return [list(vars(owner).get(registry, ())) for registry in LAYER_REGISTRIES]


def fingerprint(
    owner: Watched, only: Collection[str] | None, skipped: Collection[str]
) -> list[Any]:
    """What a library object holds under the names `only`, or under all, as a flat list."""
    found: list[Any] = [type(owner)]
    for name, value in vars(owner).items():
        if (only is None or name in only) and name not in skipped and name.isidentifier():
            if name in LAYER_REGISTRIES:
                value = {key: member for key, member in value.items() if key not in skipped}
            found += name, *_leaves(value, {id(owner)})
    return found


def _leaves(value: Any, seen: set[int]) -> Iterator[Any]:
    if isinstance(value, (list, tuple, dict, deque)) and id(value) not in seen:
        seen.add(id(value))
        yield len(value)
        for item in itertools.chain(*value.items()) if isinstance(value, dict) else value:
            yield from _leaves(item, seen)
        return
    yield value
    if isinstance(value, Tensor):
        settings = {name: x for name, x in vars(value).items() if name in _PARAMETER_SETTINGS}
        yield from _leaves(settings, set(seen))
    elif isinstance(value, Watched) and not isinstance(value, Layer) and id(value) not in seen:
        seen.add(id(value))
        yield from _leaves(dict(vars(value)), set(seen))
