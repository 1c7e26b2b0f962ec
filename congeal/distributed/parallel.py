"""Data parallelism: every rank has the whole model, and gradients are averaged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from congeal.distributed import buckets, calls
from congeal.distributed.groups import Group, members_of
from congeal.distributed.process_group import Pending, ProcessGroup
from congeal.nn import Layer
from congeal.nn.watching import refuse_in_trace
from congeal.runtime import dtypes, gradients, prims, views
from congeal.runtime.hooks import Listener
from congeal.runtime.modes import in_static_mode
from congeal.runtime.state import Watched, grad_mode, state
from congeal.runtime.tensor import Tensor, wrap


class Reducer(Listener, Watched):
    """Averages the `grad` of some parameters in each backward pass that reaches one of them.

    The whole `grad` is averaged, not the pass's share: what earlier passes have averaged is the
    same on all ranks and stays, and what `no_sync` has let accumulate is included.
    """

    is_needed_alone = False

    def __init__(self, parameters: Sequence[Tensor], members: ProcessGroup, limit: float) -> None:
        self.parameters = [x for x in reversed(parameters) if x.dtype in dtypes.FLOATS]
        # Ranks that use different parameters begin a bucket at different points of the pass. So
        # buckets have a channel to themselves, on which no check makes one rank wait for another.
        self.members, self.limit, self.is_on = members.duplicate(), limit, True
        self.members.checks = False
        self.progress = _Progress()
        super().__init__(self.parameters if members.size > 1 or self.is_needed_alone else ())

    def begin(self, leaves: Sequence[Tensor]) -> None:
        self._watch()
        progress = self.progress
        if state.tracer is None:
            if progress.expected is not None:  # this pass is inside another, or after a failed one
                self._start_those_ready(set())
                for _, pending in progress.begun:
                    pending.result()
            progress.waiting, progress.begun = self._buckets(), []
            progress.expected = set(map(id, leaves))

    def arrived(self, leaf: Tensor) -> None:
        if (expected := self.progress.expected) is not None:
            expected.discard(id(leaf))
            self._start_those_ready(expected)

    def end(self) -> None:
        progress = self.progress
        if state.tracer is None and progress.expected is not None:
            self._start_those_ready(set())
            begun, progress.begun, progress.expected = progress.begun, [], None
            for bucket, pending in begun:
                self.unpack(bucket, wrap(pending.result()))
        else:  # a trace, or a pass whose early buckets a pass inside it has thrown away
            for bucket in self._buckets():
                self.unpack(bucket, self.call_for(bucket).run(blocks=False))

    def _buckets(self) -> list[list[Tensor]]:
        trainable = [x for x in self.parameters if not x.stop_gradient] if self.is_on else []
        return buckets.in_buckets(trainable, self.limit)

    def _start_those_ready(self, expected: set[int]) -> None:
        """Always in order, which is how the ranks' buckets find each other."""
        progress = self.progress
        while progress.waiting and expected.isdisjoint(map(id, progress.waiting[0])):
            bucket = progress.waiting.pop(0)
            progress.begun.append((bucket, self.call_for(bucket).start(blocks=False)))

    def call_for(self, bucket: list[Tensor]) -> calls.Call:
        """The collective for a bucket: its gradients, and then a flag for each."""
        grads, flags = zip(*map(buckets.gradient_and_flag, bucket), strict=True)
        whole = prims.concat(*map(buckets.flat, grads), *flags, axis=0)
        return calls.reduced(self.members, whole, "avg")

    def unpack(self, bucket: list[Tensor], result: Tensor) -> None:
        """Store what the collective gave."""
        *parts, flags = buckets.columns(result, [*(x.size for x in bucket), len(bucket)])
        for position, (x, part) in enumerate(zip(bucket, parts, strict=True)):
            if (present := buckets.has_gradient_anywhere(x, flags, position)) is not False:
                old, grad = gradients.stored_grad(x)[0], prims.reshape(part, shape=x.sizes)
                grad = grad if old is None else views.assign(old, grad)
                gradients.set_grad(x, grad, None if present is True else present)


class _Progress:
    """An eager pass. It is apart from the reducer, on whose attributes programs depend."""

    waiting: list[list[Tensor]]
    begun: list[tuple[list[Tensor], Pending]]
    expected: set[int] | None = None  # in a pass: the parameters whose gradients are to come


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


def start_alike(weights: Sequence[Tensor]) -> None:
    """Give every rank the first one's weights."""
    buckets.broadcast_from_first(
        members_of(None, "with_data_parallel"), weights, buckets.USUAL_BYTES
    )


def averaged(gradient: Tensor) -> Tensor:
    """The mean of one gradient over all ranks."""
    members = members_of(None, "with_data_parallel")
    return gradient if members.size == 1 else calls.reduced(members, gradient, "avg").run()
