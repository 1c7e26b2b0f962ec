"""The state that a loop, or a recursive function, passes to the next run of its body.

The body is traced, what it changed is joined with what it started from, and it is traced again
until that form no longer widens.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from congeal.jit.staging.forms import DIFFERS, Form
from congeal.jit.staging.joining import Joiner
from congeal.jit.staging.merging import snapshot_state
from congeal.jit.staging.paths import Arm
from congeal.jit.staging.session import Session
from congeal.jit.staging.signals import Retrace
from congeal.jit.staging.slots import Slot, TensorSlot
from congeal.jit.staging.snapshots import Snapshots
from congeal.jit.staging.transport import Rebuilder, add_params, as_tensors, either
from congeal.runtime.errors import StagingError, user_location
from congeal.runtime.ir import Block, Value
from congeal.runtime.numbers import select

_MOST_ROUNDS = 12
_ROUNDS_BEFORE_UNITING = 3
_MOST_ALTERNATIVES = 32  # of a choice that late rounds still add to, as to a growing string


class _Uniting(Snapshots):
    """Makes one of the like alternatives that passes have made, or each pass would add another."""

    def _one_of(self, tag: Any, possible: dict[int, Form]) -> Form:
        kept, first, new_tag = dict[int, Form](), dict[Any, int](), tag
        for index, form in possible.items():
            like = first.setdefault(form.key, index) if form.same is DIFFERS else index
            if like == index:
                kept[index] = form
            else:
                kept[like] = either(tag == index, form, kept[like], self.outer)
                new_tag = select(tag == index, like, new_tag)
        return super()._one_of(new_tag, kept)


class Carrier:
    """Carries one value, and the slots of older objects that the body turns out to change."""

    def __init__(self, session: Session, *roots: Any, dead: Collection[Slot] = ()) -> None:
        self.session, self.location = session, user_location()
        self.is_old, self.outer = session.existing(*roots), set(session.blocks)
        self.depth = len(session.paths.levels)
        self.dead = {slot.key for slot in dead}
        self.slots: dict[Any, Slot] = {}
        self.rounds = self._widest = 0
        self._unsettled = "a variable"

    def open(self, form: Form, block: Block, within: Any = None) -> Any:
        """Start a round in `block`, with the state as its parameters; return the value."""
        self.rounds += 1
        widest = max(len(node.children) * (node.kind == "choice") for node in form.nodes())
        keeps_widening = self.rounds > _ROUNDS_BEFORE_UNITING and widest > self._widest
        self._widest = max(widest, _MOST_ALTERNATIVES)
        if self.rounds > _MOST_ROUNDS or keeps_widening:
            self._give_up()
        self.session.paths.open(Arm(block))
        value = self.load(form, add_params(form, block), within)
        leaves = self.session.leaves
        for slot in self.slots.values():
            if isinstance(slot, TensorSlot) and any(slot.owner is leaf for leaf in leaves.values()):
                leaves[slot.owner._data] = slot.owner
        pairs = zip(block.params, form.leaves(), strict=True)
        self.session.carried_gradients |= {
            p for p, leaf in pairs if leaf.wants_gradient and p not in leaves
        }
        return value

    def close(self) -> None:
        """End a round, undoing its writes."""
        for param in self.session.paths.close(None).arm.block.params:
            self.session.leaves.pop(param, None)
            self.session.carried_gradients.discard(param)

    def load(self, form: Form, values: Sequence[Value], within: Any = None) -> Any:
        """Set the slots from the leaves of `form`, and return the value."""
        value, *contents = Rebuilder(form, as_tensors(form, values), self.location, within).build()
        for slot, content in zip(self.slots.values(), contents, strict=False):
            self.session.paths.write(slot, content)
        return value

    def find_slots(self) -> bool:
        """Note what this round has changed so far; say whether any of it is new."""
        changed = self.session.paths.changed(self.depth).items()
        found = {
            key: slot for key, slot in changed if self.is_old(slot.owner) and key not in self.dead
        }
        is_new = not found.keys() <= self.slots.keys()
        self.slots |= found
        return is_new

    def snapshot(self, value: Any) -> Form:
        """The value and the slots, as they are on the current path."""
        by_identity = self.session.lessons.by_identity[self.location]
        kind = Snapshots if by_identity and self.rounds <= _ROUNDS_BEFORE_UNITING else _Uniting
        take = kind(self.is_old, self.outer, by_identity)
        return snapshot_state(take, value, self.slots.values())

    def join(self, a: Form | None, b: Form | None = None) -> Form:
        """A form that both fit."""
        return Joiner(self.outer)(a, b)

    def is_settled(self, before: Form, after: Form) -> bool:
        """Whether a join has changed nothing."""
        for name, old, new in zip(
            ["a result", *self.slots.values()], before.children, after.children, strict=False
        ):
            if old.signature() != new.signature():
                self._unsettled = str(name)
        return before.signature() == after.signature() and self._origins(before) == self._origins(
            after
        )

    def _origins(self, form: Form) -> list[set[int]]:
        return [
            {key for key, item in node.origins.items() if self.is_old(item)}
            for node in form.nodes()
        ]

    def _give_up(self) -> None:
        if not self.session.lessons.tuples_grow:
            self.session.lessons.tuples_grow = True
            raise Retrace
        raise StagingError(
            f"{self._unsettled} takes a new form in every pass of a loop that a tensor ends",
            "keep its rank and nesting the same; collect what grows in a list",
            self.location,
        )
