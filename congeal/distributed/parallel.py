"""Data parallelism: every rank has the whole model, and gradients are averaged."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from congeal.distributed import buckets
from congeal.distributed.groups import Group, members_of
from congeal.distributed.process_group import ProcessGroup
from congeal.distributed.reducer import Reducer
from congeal.nn import Layer
from congeal.runtime.gradients import set_grad, stored_grad
from congeal.runtime.modes import in_static_mode, refuse_in_trace
from congeal.runtime.reverse.sums import Gradient
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor, wrap


class Replica(Layer):
    """Wraps a layer that every rank has, and starts it from the first rank's values."""

    _reducer: Reducer

    def __init__(self, layers: Layer, members: ProcessGroup, limit: float) -> None:
        if not isinstance(layers, Layer):
            raise TypeError(f"only a Layer can be trained in parallel, not {type(layers).__name__}")
        refuse_in_trace("wrapping a layer for parallel training")
        if any(x._hooks and x._hooks.listeners() for x in layers.parameters()):
            raise ValueError("this layer is already wrapped for parallel training")
        super().__init__()
        self._layers, self.training = layers, layers.training
        buckets.broadcast_from_first(members, [*layers.parameters(), *layers.buffers()], limit)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if in_static_mode():
            raise RuntimeError("in static mode, use `CompiledProgram(...).with_data_parallel()`")
        return self._layers(*inputs, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let the backward passes in a block accumulate gradients without communicating."""
        self._watch()
        before, self._reducer.is_on = self._reducer.is_on, False
        try:
            yield
        finally:
            self._reducer.is_on = before

    def apply_collective_grads(self) -> None:
        """Average the gradients now, as a backward pass outside `no_sync` does."""
        self._watch()
        before, self._reducer.is_on = self._reducer.is_on, True
        try:
            with grad_mode(False):
                self._reducer.begin(())
                self._reducer.end()
        finally:
            self._reducer.is_on = before

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """That of the wrapped layer, under the same keys."""
        return self._layers.state_dict(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError("a copy of a parallel layer would not communicate; copy the layer inside")


class DataParallel(Replica):
    """A layer whose gradients `backward` averages over the ranks, eagerly or in a compiled step.

    Args:
        comm_buffer_size: the most megabytes of gradients that travel together.
        find_unused_parameters: always so. A parameter without a gradient on some ranks counts as
            zero there, and one without a gradient on any keeps None.
    """

    def __init__(
        self,
        layers: Layer,
        *,
        comm_buffer_size: float = 128,
        find_unused_parameters: bool = True,
        group: Group | None = None,
    ) -> None:
        if not comm_buffer_size > 0:
            raise ValueError(f"comm_buffer_size must be above zero, not {comm_buffer_size}")
        members, limit = members_of(group, "DataParallel"), comm_buffer_size * buckets.MEGABYTE
        super().__init__(layers, members, limit)
        self._reducer = Reducer(layers.parameters(), members, limit)


@functools.cache
def _static_reducer() -> Reducer:
    return Reducer((), members_of(None, "with_data_parallel"), buckets.USUAL_BYTES)


def start_alike(weights: Sequence[Tensor]) -> None:
    """Give every rank the first one's weights."""
    buckets.broadcast_from_first(_static_reducer().members, weights, buckets.USUAL_BYTES)


def averaged(found: Sequence[Gradient]) -> list[Gradient]:
    """The means over all ranks of the gradients of a static program's parameters."""
    reducer = _static_reducer()
    if reducer.members.size == 1:
        return list(found)
    holders = [wrap(gradient.tensor._data) for gradient in found]
    for holder, (tensor, present, _) in zip(holders, found, strict=True):
        set_grad(holder, tensor, present)
    reducer.record(buckets.in_buckets(holders[::-1], buckets.USUAL_BYTES))
    return [Gradient(*stored_grad(holder)) for holder in holders]  # type: ignore[arg-type]
