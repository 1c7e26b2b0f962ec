"""Which objects a call of a staged recursion may give: old ones, its arguments, or new ones.

The body is traced once for all calls. If each result stood for the body's own objects, the results
of two calls would seem to be one object, and neither could be changed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from congeal.jit.staging.aliases import Aliases, Machinery
from congeal.jit.staging.forms import DIFFERS, Form
from congeal.jit.staging.values import Run


class _New:
    """Among origins, an object that the call makes."""


def forget_arguments(result: Form, params: Form) -> None:
    """A result that was an argument of the first call is no longer, once that argument varies."""
    varying = {key for node in params.nodes() if node.same is DIFFERS for key in node.origins}
    for node in result.nodes():
        if node.kind != "run" and not varying.isdisjoint(node.origins):
            node.same = DIFFERS
            node.origins = {key: x for key, x in node.origins.items() if key not in varying}


def shares_new(result: Form) -> bool:
    """Whether two parts of a result may be one new object."""
    new = [x for node in result.nodes() for x in node.origins.values() if type(x) is _New]
    return len(set(new)) < len(new)


class Results(Machinery):
    """Of one recursion. Among origins, this object itself stands for any of the arguments."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        self._new: dict[int, _New] = defaultdict(_New)
        self._kept: list[Any] = []  # so that the keys of `_new` stay unique

    def trace_back(self, snapshot: Form, is_old: Callable[[Any], bool]) -> None:
        """Replace the body's objects among the origins by what they stand for."""
        for node in snapshot.nodes():
            found, seen, pending = list[Any](), set[int](), list(node.origins.values())
            while pending and type(pending[-1]) is not Run:  # its elements keep their own account
                if id(item := pending.pop()) in seen:
                    continue
                seen.add(id(item))
                sources = self.aliases.copies.get(id(item))
                if is_old(item):
                    found.append(item)
                elif sources is None:
                    self._kept.append(item)
                    found.append(self._new[id(item)])
                elif any(source is self.aliases for source in sources):
                    found.append(self)
                else:
                    pending += sources
            if not pending:
                node.origins = {id(item): item for item in found}

    def of_call(self, result: Form, arguments: Form) -> Form:
        """`result`, with the origins that it has in the call that gets this snapshot."""
        made, new = dict[Form, Form](), [_New()] if shares_new(result) else []

        def stands_for(item: Any, kind: str) -> list[Any]:
            if item is self:
                alike = (node for node in arguments.nodes() if node.kind == kind)
                return [x for node in alike for x in node.origins.values()]
            return new if type(item) is _New else [item]

        def copy(form: Form) -> Form:
            if form.same is not DIFFERS or form.kind == "run":
                return form
            if form not in made:
                origins = [x for item in form.origins.values() for x in stands_for(item, form.kind)]
                made[form] = replace(
                    form,
                    children=list(map(copy, form.children)),
                    origins={id(x): x for x in origins},
                )
            return made[form]

        return copy(result)
