"""Averages gradients over the ranks in buckets, each begun as soon as it is complete."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from congeal.distributed import buckets, calls
from congeal.distributed.process_group import Pending, ProcessGroup
from congeal.runtime import dtypes, gradients, prims, views
from congeal.runtime.hooks import Listener
from congeal.runtime.scheduling import hoist_last_call
from congeal.runtime.state import Watched, active_tracer, state
from congeal.runtime.tensor import Tensor, wrap

Bucket = list[Tensor]


class Reducer(Listener, Watched):
    """Averages the `grad` of some parameters in each backward pass that reaches one of them.

    The whole `grad` is averaged, not the pass's share: what earlier passes have averaged is the
    same on all ranks and stays, and what `no_sync` has let accumulate is included.
    """

    takes_gradients = False  # whether a parameter's `grad` goes with its bucket, even on one rank

    def __init__(self, parameters: Sequence[Tensor], members: ProcessGroup, limit: float) -> None:
        self.parameters = [x for x in reversed(parameters) if x.dtype in dtypes.FLOATS]
        # Ranks that use different parameters begin a bucket at different points of the pass. So
        # buckets have a channel to themselves, on which no check makes one rank wait for another.
        self.members, self.limit, self.is_on = members.duplicate(), limit, True
        self.members.checks = False
        self.progress = _Progress()
        super().__init__(self.parameters if members.size > 1 or self.takes_gradients else ())

    def begin(self, leaves: Sequence[Tensor]) -> None:
        self._watch()
        if state.tracer is None:
            self.settle()
            progress = self.progress
            progress.waiting, progress.expected = self._due(), set(map(id, leaves))

    def in_batches(self, leaves: list[Tensor]) -> list[list[Tensor]]:
        reached = set(leaves)
        return [[x for x in bucket if x in reached] for bucket in self.progress.waiting]

    def arrived(self, leaf: Tensor) -> None:
        if (expected := self.progress.expected) is not None:
            expected.discard(id(leaf))
            self._start_those_ready(expected)

    def end(self) -> None:
        if state.tracer is not None:
            self.record(self._due())
            return
        if self.progress.expected is None:  # a pass inside this one has settled its early buckets
            self.begin(())
        for bucket, result in self._finished():
            self.unpack(bucket, result)

    def settle(self) -> None:
        """End an eager pass that has failed, or inside which another one begins."""
        if self.progress.expected is not None:
            for bucket, result in self._finished():
                if self.takes_gradients:  # otherwise the parameters have them, or newer ones
                    self.unpack(bucket, result)

    def _due(self) -> list[Bucket]:
        return self.buckets() if self.is_on else []

    def _start_those_ready(self, expected: set[int]) -> None:
        """Always in order, which is how the ranks' buckets find each other."""
        progress = self.progress
        while progress.waiting and expected.isdisjoint(map(id, progress.waiting[0])):
            calls.advance(pending for _, pending in progress.begun)
            bucket = progress.waiting.pop(0)
            progress.begun.append((bucket, self.call_for(bucket).start(blocks=False)))

    def _finished(self) -> Iterator[tuple[Bucket, Tensor]]:
        self._start_those_ready(set())
        progress = self.progress
        begun, progress.begun, progress.expected = progress.begun, [], None
        self.before_waiting()
        while begun:  # so that each result can go as soon as it is stored
            bucket, pending = begun.pop(0)
            yield bucket, wrap(pending.result())

    def record(self, due: list[Bucket]) -> None:
        """A trace has recorded its whole pass by now, so each beginning is moved back into it."""
        ends = []
        for bucket in due[:-1]:
            ends.append((bucket, self._labelled_call(bucket).record_beginning()))
            hoist_last_call(active_tracer().blocks[-1])
        self.before_waiting()
        for bucket in due[-1:]:  # nothing is left to overlap with, so one call will do
            self.unpack(bucket, self._labelled_call(bucket).run(blocks=False))
        for bucket, end in ends:
            self.unpack(bucket, end())

    def _labelled_call(self, bucket: Bucket) -> calls.Call:
        call = self.call_for(bucket)
        return call._replace(label=f"{call.label} for model {self.order}")

    def buckets(self) -> list[Bucket]:
        """The parameters that travel together, in the order in which a pass tends to reach them."""
        return buckets.in_buckets([x for x in self.parameters if not x.stop_gradient], self.limit)

    def before_waiting(self) -> None:
        """This rank's pass is over, and that of another may not be."""

    def call_for(self, bucket: Bucket) -> calls.Call:
        """The collective for a bucket: its gradients, and then a flag for each."""
        grads, flags = zip(*map(buckets.gradient_and_flag, bucket), strict=True)
        whole = prims.concat(*map(buckets.flat, grads), *flags, axis=0)
        return calls.averaged_in_place(self.members, whole)

    def unpack(self, bucket: Bucket, result: Tensor) -> None:
        """Store what the collective gave."""
        *parts, flags = buckets.columns(result, [*(x.size for x in bucket), len(bucket)])
        for position, (x, part) in enumerate(zip(bucket, parts, strict=True)):
            old, present = gradients.stored_grad(x)
            is_certain = old is not None and present is None
            if (found := is_certain or buckets.is_flagged(flags, position)) is not False:
                grad = prims.reshape(part, shape=x.sizes)
                grad = grad if old is None else views.assign(old, grad)
                gradients.set_grad(x, grad, None if found is True else found)


class _Progress:
    """An eager pass. It is apart from the reducer, on whose attributes programs depend."""

    def __init__(self) -> None:
        self.waiting: list[Bucket] = []
        self.begun: list[tuple[Bucket, Pending]] = []
        self.expected: set[int] | None = None  # in a pass: the parameters that are yet to arrive
