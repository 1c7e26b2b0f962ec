"""An optimizer that keeps, and steps on, only this rank's slices."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from congeal.distributed import calls
from congeal.distributed.clipping import ClipAcrossRanks
from congeal.distributed.fused import Fused
from congeal.distributed.slices import Slices, Unit
from congeal.nn import ClipGradByGlobalNorm, ClipGradByNorm
from congeal.optimizer import Optimizer
from congeal.optimizer.groups import Group, Member, Options, State
from congeal.runtime import gradients
from congeal.runtime.modes import refuse_in_trace
from congeal.runtime.state import Watched, grad_mode, structure_changed, untraced
from congeal.runtime.tensor import Tensor

_SETTINGS = ("regularizer", "need_clip", "optimize_attr")


class ShardedOptimizer(Watched):
    """The optimizer that `group_sharded_parallel` returns.

    The original is left without state, and only says what to train and translates checkpoints.
    """

    def __init__(
        self, whole: Optimizer, slices: Slices, level: str, drop_gradients: Callable[[], None]
    ) -> None:
        self._whole, self._slices, self._level = whole, slices, level
        self._drop_gradients = drop_gradients
        self._rule = rule = copy.copy(whole)  # without parameters, so that it makes no state
        rule._groups = [
            Group([], options | {"grad_clip": self._clip_for(options["grad_clip"])})
            for _, options in whole._groups
        ]
        vars(rule)["_step"] = self._step  # beneath `step`, which a subclass may extend
        self.get_lr, self.set_lr = rule.get_lr, rule.set_lr
        self._group_of = {x: group for group in whole._groups for x, *_ in group.members}
        self._states: dict[Unit, dict[str, Fused]] = {unit: {} for unit in slices.units}
        self._take_state()

    def _clip_for(self, clip: Any) -> Any:
        is_by_norm = isinstance(clip, (ClipGradByGlobalNorm, ClipGradByNorm))
        return ClipAcrossRanks(clip, self._slices.members) if is_by_norm else clip

    def set_lr_scheduler(self, scheduler: Any) -> None:
        """Take the learning rate from `scheduler` from now on."""
        self._whole.set_lr_scheduler(scheduler)
        self._rule.set_lr_scheduler(scheduler)

    def step(self) -> None:
        """Update this rank's slices, and from all ranks' slices the parameters that are kept."""
        for watched in self, self._whole, self._rule:
            watched._watch()
        self._rule.step()

    def _step(self, is_chosen: Callable[[Tensor], bool]) -> None:
        slices, rate = self._slices, self._rule._rate()
        trainable = {x for x, *_ in self._whole._trainable() if is_chosen(x)}
        units = [unit for unit in slices.units if not trainable.isdisjoint(unit.parameters)]
        with untraced():
            self._make_state(units, trainable)
        with grad_mode(False):
            for unit in () if slices.are_released else units:
                unit.cut()  # the parameters may have been written to
            work = dict(self._clipped(units, trainable))
            for unit in units:
                self._update(unit, {x: work.pop(x) for x in unit.parameters if x in work}, rate)
                for x, whole in () if slices.are_released else unit.wholes(unit.values).items():
                    if x in trainable:
                        calls.overwrite(x, whole)

    def _gradients(self, unit: Unit) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        if self._level != "os":
            yield from unit.gradients()
            return
        for x in unit.parameters:
            grad, present = gradients.stored_grad(x)
            if grad is not None:
                yield x, unit.mine(x, grad), present

    def _clipped(
        self, units: list[Unit], trainable: set[Tensor]
    ) -> Iterator[tuple[Tensor, tuple[Member, Tensor, Options]]]:
        """For each parameter with a gradient: its slice, that of the gradient, and its options."""
        pairs = {}
        for unit in units:
            for x, grad, present in self._gradients(unit):
                if x in trainable:
                    part = unit.values[x]
                    vars(part).update({name: getattr(x, name) for name in _SETTINGS})
                    part._grad_present, pairs[x] = present, (part, grad)
        for (members, _), (_, options) in zip(self._whole._groups, self._rule._groups, strict=True):
            chosen = [member for member in members if member.parameter in pairs]
            found = [pairs[member.parameter] for member in chosen]
            if found and options["grad_clip"] is not None:
                found = options["grad_clip"](found)
            for (x, _, own), (part, grad) in zip(chosen, found, strict=True):
                yield x, (Member(part, {}, own), grad, options)

    def _update(
        self, unit: Unit, work: dict[Tensor, tuple[Member, Tensor, Options]], rate: Any
    ) -> None:
        """Each slice is a parameter to the rule, so it keeps its own settings and step count."""
        slots = self._states[unit]
        for x, (member, grad, options) in work.items():
            member.state.update({slot: fused[x] for slot, fused in slots.items()})
            self._rule._apply(member, grad, rate, options)
        unit.values.update({x: member.parameter for x, (member, *_) in work.items()})
        for slot, fused in slots.items():
            fused.update({x: member.state[slot] for x, (member, *_) in work.items()})

    def _make_state(self, units: list[Unit], trainable: set[Tensor]) -> None:
        for unit in units:
            made = {}
            for x in unit.parameters:
                if x in trainable and not any(x in fused for fused in self._states[unit].values()):
                    part = unit.values[x] if self._slices.are_released else unit.mine(x, x)
                    made[x] = self._rule._new_state(part, self._group_of[x])
            self._store(unit, made)

    def _store(self, unit: Unit, states: dict[Tensor, State]) -> None:
        """Storage grows only for a parameter that had none, and programs then compile again."""
        slots = self._states[unit]
        for slot in dict.fromkeys(slot for remembered in states.values() for slot in remembered):
            parts = {x: remembered[slot] for x, remembered in states.items()}
            old = slots.get(slot)
            if old is not None and all(x in old for x in parts):
                old.update(parts)
                continue
            slots[slot] = Fused(({x: old[x] for x in old.spans} if old else {}) | parts)
            slots[slot].storage._floats = True  # so that it follows its parameters to any device
            structure_changed()

    def _take_state(self) -> None:
        """Move this rank's share of the original's state to the slices."""
        wholes = {x: remembered for x, remembered, _ in self._whole._members() if remembered}
        for unit in self._slices.units:
            states = {}
            for x in filter(wholes.__contains__, unit.parameters):
                elementwise = self._elementwise_slots(unit, x)
                states[x] = {
                    slot: unit.mine(x, value) if slot in elementwise else value
                    for slot, value in wholes[x].items()
                }
            self._store(unit, states)
        self._drop_whole_state()

    def _elementwise_slots(self, unit: Unit, parameter: Tensor) -> set[str]:
        """The shape of a whole state does not tell, if the parameter has a single element."""
        made = self._rule._new_state(part := unit.values[parameter], self._group_of[parameter])
        return {slot for slot, value in made.items() if value.sizes == part.sizes}

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Drop the gradients."""
        self._watch()
        self._whole._watch()
        self._drop_gradients()
        for x, *_ in self._whole._members():
            gradients.set_grad(x, None)

    clear_gradients = clear_grad

    def state_dict(self) -> dict[str, Any]:
        """The whole state, as the unsharded optimizer gives it. Every rank must call it."""
        refuse_in_trace("an optimizer's `state_dict`")
        wholes = {x: remembered for x, remembered, _ in self._whole._members()}
        try:
            for unit, slots in self._states.items():
                for slot, fused in slots.items():
                    is_cut = all(width == unit.widths[x] for x, (_, width) in fused.spans.items())
                    values = unit.wholes(fused) if is_cut else {x: fused[x] for x in fused.spans}
                    for x, value in values.items():
                        wholes[x][slot] = value
            return self._whole.state_dict()
        finally:
            self._drop_whole_state()

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a whole state, saved at any world size. Every rank must call it."""
        refuse_in_trace("an optimizer's `set_state_dict`")
        try:
            with self._slices.all_gathered():
                self._whole.set_state_dict(state_dict)
            self._take_state()
        finally:
            self._drop_whole_state()

    def _drop_whole_state(self) -> None:
        for member in self._whole._members():
            member.state.clear()
