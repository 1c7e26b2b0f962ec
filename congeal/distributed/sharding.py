"""Data parallelism in which each rank keeps only its slice of what training needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from congeal.distributed import buckets, calls, traced_gathering
from congeal.distributed.eager_gathering import EagerGatherer
from congeal.distributed.groups import Group, members_of
from congeal.distributed.lending import Lender
from congeal.distributed.parallel import Replica
from congeal.distributed.reducer import Bucket, Reducer
from congeal.distributed.sharded_optimizer import ShardedOptimizer
from congeal.distributed.slices import Slices
from congeal.nn import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue, Layer
from congeal.optimizer import Optimizer
from congeal.runtime import gradients, prims
from congeal.runtime.modes import in_static_mode, refuse_in_trace
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor, wrap

__all__ = ["group_sharded_parallel"]

_LEVELS = ("os", "os_g", "p_g_os")


class SliceReducer(Reducer):
    """Adds the mean gradient to each unit's slices, and drops the whole one as it leaves."""

    takes_gradients = True

    def __init__(self, slices: Slices, gatherer: EagerGatherer | None) -> None:
        super().__init__(slices.parameters, slices.members, buckets.USUAL_BYTES)
        self.slices, self.gatherer = slices, gatherer

    def buckets(self) -> list[Bucket]:
        units = [unit.parameters for unit in reversed(self.slices.units)]
        return [unit for unit in units if not all(x.stop_gradient for x in unit)]

    def before_waiting(self) -> None:
        if self.gatherer is None:
            return
        if state.tracer is None:
            self.gatherer.drop()
            self.gatherer.lender.serve()
        else:
            traced_gathering.after_backward(state.tracer, self.gatherer.lender)

    def call_for(self, bucket: Bucket) -> calls.Call:
        grads, flags = zip(*map(buckets.gradient_and_flag, bucket), strict=True)
        for x in bucket:
            gradients.set_grad(x, None)
        rows = map(self.slices.unit_of[bucket[0]].rows, bucket, grads)
        shape = self.members.size, len(bucket)
        to_all = prims.broadcast(prims.concat(*flags, axis=0), shape=shape)
        return calls.scattered(self.members, prims.concat(*rows, to_all, axis=1), "avg")

    def unpack(self, bucket: Bucket, result: Tensor) -> None:
        parts = buckets.columns(result, [result.size - len(bucket), len(bucket)])
        self.slices.unit_of[bucket[0]].add_gradients(*parts)


class ShardedLayer(Replica):
    """The model that `group_sharded_parallel` returns."""

    def __init__(self, layers: Layer, level: str, group: Group | None) -> None:
        members = members_of(group, "group_sharded_parallel")
        super().__init__(layers, members, buckets.USUAL_BYTES)
        self._slices = slices = Slices(layers, members)
        self._gatherer = EagerGatherer(layers, Lender(slices)) if level == "p_g_os" else None
        if level == "os":
            self._reducer = Reducer(layers.parameters(), members, buckets.USUAL_BYTES)
        else:
            self._reducer = SliceReducer(slices, self._gatherer)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        gatherer, tracer = self._gatherer, state.tracer
        if gatherer is None or in_static_mode():
            return super().forward(*inputs, **kwargs)
        with traced_gathering.running(tracer, gatherer.lender) if tracer else gatherer.running():
            return super().forward(*inputs, **kwargs)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Clear the gradients of the parameters, and of their slices."""
        self._clear_slices(set_to_zero)
        super().clear_gradients(set_to_zero)

    def _clear_slices(self, set_to_zero: bool = False) -> None:
        if state.tracer is None:
            self._reducer.settle()
        for unit in self._slices.units:
            unit.clear_gradients(set_to_zero)

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """The whole state, as the unsharded layer gives it. Every rank must call it."""
        refuse_in_trace("the `state_dict` of a sharded layer")
        with self._slices.all_gathered():
            entries = super().state_dict(*args, **kwargs)
            released = [key for key in entries if self._slices.are_released]
            entries.update({key: wrap(entries[key]._read()) for key in released})
        return entries

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Load a whole state, saved at any world size. Every rank must call it."""
        refuse_in_trace("loading a sharded layer")
        with self._slices.all_gathered():
            result = self._layers.set_state_dict(state_dict, use_structured_name)
            for unit in self._slices.units:
                unit.cut()
        return result

    set_dict = load_dict = set_state_dict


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
    sharded = ShardedOptimizer(optimizer, layer._slices, level, layer._clear_slices)
    if level == "p_g_os":
        layer._slices.release()
    return layer, sharded, None
