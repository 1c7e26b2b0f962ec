"""Data parallelism in which each rank keeps only its slice of what training needs."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from congeal.distributed import calls
from congeal.distributed.buckets import USUAL_BYTES
from congeal.distributed.clipping import ClipAcrossRanks
from congeal.distributed.groups import Group, members_of
from congeal.distributed.parallel import Reducer, Replica
from congeal.distributed.slices import SliceReducer, Slices
from congeal.nn import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue, Layer
from congeal.nn.watching import refuse_in_trace
from congeal.optimizer import Optimizer, groups
from congeal.runtime import gradients
from congeal.runtime.state import Watched, state, untraced
from congeal.runtime.tensor import Tensor, wrap

__all__ = ["group_sharded_parallel"]

_LEVELS = ("os", "os_g", "p_g_os")


class ShardedLayer(Replica):
    """The model that `group_sharded_parallel` returns."""

    def __init__(self, layers: Layer, level: str, group: Group | None) -> None:
        members = members_of(group, "group_sharded_parallel")
        super().__init__(layers, members, USUAL_BYTES)
        self._slices = slices = Slices(layers.parameters(), members, USUAL_BYTES)
        if level == "os":
            self._reducer = Reducer(slices.parameters, members, USUAL_BYTES)
        else:
            self._reducer = SliceReducer(slices, USUAL_BYTES)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        with self._slices.gathered():
            return super().forward(*inputs, **kwargs)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Clear the gradients of the parameters, and of their slices."""
        super().clear_gradients(set_to_zero)
        for x in self._slices.parameters:
            self._slices[x].clear_gradient(set_to_zero)

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """The whole state, as the unsharded layer gives it. Every rank must call it."""
        refuse_in_trace("the `state_dict` of a sharded layer")
        with self._slices.gathered():
            entries = super().state_dict(*args, **kwargs)
            released = [key for key in entries if self._slices.are_released]
            entries.update({key: wrap(entries[key]._read()) for key in released})
        return entries

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Load a whole state, saved at any world size. Every rank must call it."""
        refuse_in_trace("loading a sharded layer")
        with self._slices.gathered():
            result = self._layers.set_state_dict(state_dict, use_structured_name)
            self._slices.cut()
        return result

    set_dict = load_dict = set_state_dict


class ShardedOptimizer(Watched):
    """The optimizer that `group_sharded_parallel` returns: a copy of one, which steps on slices.

    The original is left without state, and only translates checkpoints.
    """

    def __init__(self, whole: Optimizer, slices: Slices, level: str) -> None:
        self._whole, self._slices, self._level = whole, slices, level
        self._sliced = copy.copy(whole)
        self._sliced._groups = [
            groups.Group(
                [groups.Member(slices[x], {}, own) for x, _, own in members],
                options | {"grad_clip": self._clip_for(options["grad_clip"])},
            )
            for members, options in whole._groups
        ]
        self.get_lr, self.set_lr = self._sliced.get_lr, self._sliced.set_lr
        self._take_state()

    def _clip_for(self, clip: Any) -> Any:
        is_by_norm = isinstance(clip, (ClipGradByGlobalNorm, ClipGradByNorm))
        return ClipAcrossRanks(clip, self._slices.members) if is_by_norm else clip

    def _pairs(self) -> list[tuple[groups.Member, groups.Member]]:
        return list(zip(self._whole._members(), self._sliced._members(), strict=True))

    def _take_state(self) -> None:
        """Move this rank's share of the original's state to the slices."""
        for (x, whole, _), sliced in self._pairs():
            if whole:
                self._sliced._make_state([sliced])
            for slot, value in whole.items():
                is_cut = sliced.state[slot].sizes == sliced.parameter.sizes
                calls.overwrite(
                    sliced.state[slot], self._slices.mine(x, value) if is_cut else value
                )
            whole.clear()

    def set_lr_scheduler(self, scheduler: Any) -> None:
        """Take the learning rate from `scheduler` from now on."""
        self._whole.set_lr_scheduler(scheduler)
        self._sliced.set_lr_scheduler(scheduler)

    def step(self) -> None:
        """Update this rank's slices, and from all ranks' slices the parameters that are kept."""
        self._watch()
        slices = self._slices
        if state.tracer is not None:
            self._whole._watch()  # and with it the parameters' settings
        with untraced():
            slices.copy_settings()
        if not slices.are_released:
            slices.cut()  # the parameters may have been written to
        for x in slices.parameters if self._level == "os" else ():
            grad, present = gradients.stored_grad(x)
            gradients.set_grad(slices[x], None if grad is None else slices.mine(x, grad), present)
        self._sliced.step()
        for x, whole in () if slices.are_released else slices.wholes():
            calls.overwrite(x, whole)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Drop the gradients."""
        self._watch()
        self._sliced.clear_grad()
        for x, *_ in self._whole._members():
            gradients.set_grad(x, None)

    clear_gradients = clear_grad

    def state_dict(self) -> dict[str, Any]:
        """The whole state, as the unsharded optimizer gives it. Every rank must call it."""
        refuse_in_trace("an optimizer's `state_dict`")
        try:
            for (x, whole, _), (part, sliced, _) in self._pairs():
                for slot, value in sliced.items():
                    is_cut = value.sizes == part.sizes
                    whole[slot] = self._slices.joined([x], [value])[0] if is_cut else value
            return self._whole.state_dict()
        finally:
            self._drop_whole_state()

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a whole state, saved at any world size. Every rank must call it."""
        try:
            with self._slices.gathered():
                self._whole.set_state_dict(state_dict)
            self._take_state()
        finally:
            self._drop_whole_state()

    def _drop_whole_state(self) -> None:
        for member in self._whole._members():
            member.state.clear()


def group_sharded_parallel(
    model: Layer, optimizer: Optimizer, level: str, scaler: Any = None, group: Group | None = None
) -> tuple[ShardedLayer, ShardedOptimizer, None]:
    """A model and an optimizer to use in place of the given ones, and None for the scaler.

    Each rank keeps only its slice: of the optimizer's state at the level "os", also of the
    gradients at "os_g", and also of the parameters at "p_g_os". There the parameters read as NaN
    outside the returned model's `forward`; its `state_dict` has their values.
    """
    if level not in _LEVELS:
        raise ValueError(f"`level` must be one of {_LEVELS}, not {level!r}")
    if scaler is not None:
        raise NotImplementedError("gradient scalers are not supported")
    if not isinstance(model, Layer) or not isinstance(optimizer, Optimizer):
        raise TypeError("group_sharded_parallel takes a Layer and an Optimizer")
    own = set(map(id, model.parameters()))
    if not all(id(member.parameter) in own for member in optimizer._members()):
        raise ValueError("the optimizer has a parameter that is not the model's")
    known = (ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue, type(None))
    if not all(type(options["grad_clip"]) in known for _, options in optimizer._groups):
        raise NotImplementedError("a `grad_clip` of your own would see only slices of gradients")
    layer = ShardedLayer(model, level, group)
    sharded = ShardedOptimizer(optimizer, layer._slices, level)
    if level == "p_g_os":
        layer._slices.release()
    return layer, sharded, None
