"""Pipeline parallelism: each rank holds one stage of a model, and micro-batches flow through."""

from __future__ import annotations

import json
import operator
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from congeal import autograd
from congeal.distributed import calls, collectives
from congeal.distributed.clipping import ClipAcrossStages
from congeal.distributed.groups import Group, group_or_world, members_of
from congeal.nn import ClipGradByGlobalNorm, Layer
from congeal.optimizer import Optimizer
from congeal.runtime import dtypes, prims, views
from congeal.runtime.creation import as_tensor, cast, to_tensor
from congeal.runtime.modes import refuse_in_trace
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor

__all__ = ["PipelineParallel", "allgather_partial", "recv_partial", "send_partial"]


def _is_split(tensor: Tensor, nranks: int, rank_id: int) -> bool:
    if not 0 <= rank_id < nranks:
        raise ValueError(f"there is no slice {rank_id} among {nranks}")
    return nranks > 1 and tensor.size % nranks == 0


def _rows(tensor: Tensor, nranks: int) -> Tensor:
    with grad_mode(False):
        return prims.reshape(tensor, shape=(nranks, tensor.size // nranks))


def _part(tensor: Tensor, nranks: int, rank_id: int) -> Tensor:
    return _rows(tensor, nranks)[rank_id] if _is_split(tensor, nranks, rank_id) else tensor


def send_partial(
    tensor: Tensor,
    dst: int = 0,
    nranks: int = 1,
    rank_id: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> calls.Task | None:
    """Send slice `rank_id` of the elements; all of them if `nranks` does not divide their count."""
    return collectives.send(_part(tensor, nranks, rank_id), dst, group, sync_op)


def recv_partial(
    tensor: Tensor, src: int = 0, nranks: int = 1, rank_id: int = 0, group: Group | None = None
) -> None:
    """Receive what `send_partial` sent, into the same slice of `tensor`."""
    if not _is_split(tensor, nranks, rank_id):
        collectives.recv(tensor, src, group)
        return
    rows = _rows(tensor, nranks)
    collectives.recv(rows[rank_id], src, group)
    calls.overwrite(tensor, prims.reshape(rows, shape=tensor.sizes))


def allgather_partial(
    tensor: Tensor, nranks: int = 1, rank_id: int = 0, group: Group | None = None
) -> None:
    """Complete `tensor`, of which each rank of the group has received one slice."""
    members = group_or_world(group).process_group
    if members is not None and _is_split(tensor, nranks, rank_id):
        if (nranks, rank_id) != (members.size, members.rank):
            raise ValueError(
                f"allgather_partial: this is rank {members.rank} of {members.size} in the group, "
                f"not {rank_id} of {nranks}"
            )
        rows = calls.gathered(members, _rows(tensor, nranks)[rank_id]).run()
        calls.overwrite(tensor, prims.reshape(rows, shape=tensor.sizes))


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list)) else [value]


class _Link:
    """The way to a neighbouring stage, for a tensor or a tuple of tensors and None."""

    def __init__(self, group: Group, position: int, model_parallel_group: Group | None) -> None:
        self.group, self.peer, self.sharing = group, group.ranks[position], model_parallel_group
        sharing = model_parallel_group
        self.share = (1, 0) if sharing is None else (sharing.nranks, sharing.rank)

    def send(self, value: Any) -> None:
        """Does not wait, or two stages that both send would wait for each other."""
        items = _items(value)
        if not all(x is None or isinstance(x, Tensor) for x in items):
            raise TypeError("a stage must return a tensor, or a tuple of tensors")
        types = [None if x is None else (x.dtype.name, x.shape, x.stop_gradient) for x in items]
        text = json.dumps([isinstance(value, (tuple, list)), types]).encode()
        members, position = members_of(self.group, "a stage"), self.group.ranks.index(self.peer)
        members.send(np.array(len(text), dtypes.int64), position)
        members.send(np.frombuffer(text, np.uint8), position)
        for x in items:
            if x is not None:
                members.send(calls.array_of(_part(x, *self.share)), position)

    def receive(self) -> Any:
        members, position = members_of(self.group, "a stage"), self.group.ranks.index(self.peer)
        length = members.receive(np.empty((), dtypes.int64), position).result()
        text = members.receive(np.empty(length, np.uint8), position).result()
        is_tuple, types = json.loads(text.tobytes())
        items = [entry and self._receive_one(*entry) for entry in types]
        return tuple(items) if is_tuple else items[0]

    def _receive_one(self, dtype: str, shape: list[int], stop_gradient: bool) -> Tensor:
        x = to_tensor(np.zeros(shape, dtypes.as_dtype(dtype)))
        recv_partial(x, self.peer, *self.share, self.group)
        allgather_partial(x, *self.share, self.sharing)
        x.stop_gradient = stop_gradient
        return x


def _micro_batches(data: Any, count: int) -> list[tuple[Any, float]]:
    """Nearly equal parts of a tensor or of a tuple of tensors, each with its share of the rows."""
    tensors = list(map(as_tensor, _items(data)))
    lengths = {x.shape[0] if x.ndim else 0 for x in tensors}
    if len(lengths) != 1 or (rows := min(lengths)) < count:
        raise ValueError(
            f"{count} micro-batches need at least that many rows, alike in all tensors"
        )
    bounds = [rows * index // count for index in range(count + 1)]
    return [
        (parts if isinstance(data, (tuple, list)) else parts[0], (stop - start) / rows)
        for start, stop in zip(bounds, bounds[1:], strict=False)
        for parts in [tuple(x[start:stop] for x in tensors)]
    ]


class PipelineParallel(Layer):
    """One stage of a model, whose stages follow the ranks of `group`. The stage may be compiled.

    Args:
        stage: called with what the stage before returned; a tuple becomes several arguments.
        loss_fn: `loss_fn(output, labels)`, a mean over the rows. Only the last stage calls it.
        model_parallel_group: ranks that run this stage on the same data. Each sends only its
            slice of a tensor, and the next stage's ranks put the slices together.
    """

    def __init__(
        self,
        stage: Layer,
        loss_fn: Callable[..., Tensor] | None,
        micro_batches: int,
        group: Group | None = None,
        model_parallel_group: Group | None = None,
    ) -> None:
        super().__init__()
        group, self._members = group_or_world(group), members_of(group, "PipelineParallel")
        if operator.index(micro_batches) < 1:
            raise ValueError(f"micro_batches must be at least 1, not {micro_batches}")
        if model_parallel_group is not None:
            members_of(model_parallel_group, "model_parallel_group")
        self._members.agree("the number of micro-batches", str(micro_batches))
        self.stage, self.loss_fn, self.micro_batches = stage, loss_fn, micro_batches
        self._before, self._after = (
            _Link(group, position, model_parallel_group) if 0 <= position < group.nranks else None
            for position in (group.rank - 1, group.rank + 1)
        )
        if self._after is None and not callable(loss_fn):
            raise TypeError("the last stage needs a `loss_fn`")

    def train_batch(self, data: Sequence[Any], optimizer: Optimizer) -> Tensor:
        """Take one step on `(inputs, labels)`, and return the loss on every stage.

        The first stage reads only the inputs and the last only the labels; the rest may be None.
        A stage holds the activations of at most as many micro-batches as stages remain.
        """
        refuse_in_trace("`train_batch`")
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"train_batch takes an Optimizer, not {type(optimizer).__name__}")
        inputs, labels = data
        count, members = self.micro_batches, self._members
        feed = [] if self._before else _micro_batches(inputs, count)
        targets = [] if self._after else _micro_batches(labels, count)
        in_flight: deque[tuple[Any, Any]] = deque()
        loss = to_tensor(0.0, dtypes.float32)
        for index in range(count):
            given = self._before.receive() if self._before else feed[index][0]
            # Clones, so that the stage may change its arguments in place.
            output = self.stage(*(x if x is None else views.clone(x) for x in _items(given)))
            if self._after:
                self._after.send(output)
            else:
                target, share = targets[index]
                output = self.loss_fn(output, target) * share  # type: ignore[misc]
                loss = loss + cast(prims.reshape(output.detach(), shape=()), loss.dtype)
            in_flight.append((given, output))
            if len(in_flight) == members.size - members.rank:
                self._backward(*in_flight.popleft())
        while in_flight:
            self._backward(*in_flight.popleft())
        members.flush()
        self._step(optimizer)
        return calls.copied_from(members, loss, members.size - 1).run()

    def _backward(self, given: Any, output: Any) -> None:
        if self._after is None:
            output.backward()
        else:
            pairs = zip(_items(output), self._after.receive(), strict=True)
            if reached := [(views.clone(y), grad) for y, grad in pairs if grad is not None]:
                autograd.backward([y for y, _ in reached], [grad for _, grad in reached])
        if self._before:
            self._before.send(tuple(x if x is None else x.grad for x in _items(given)))

    def _step(self, optimizer: Optimizer) -> None:
        """A global norm is that of all stages' gradients."""
        clips = [(options, options["grad_clip"]) for _, options in optimizer._groups]
        try:
            for members, options in optimizer._groups:
                if type(clip := options["grad_clip"]) is ClipGradByGlobalNorm:
                    parameters = [member.parameter for member in members]
                    options["grad_clip"] = ClipAcrossStages(clip, parameters, self._members)
            optimizer.step()
        finally:
            for options, clip in clips:
                options["grad_clip"] = clip
        optimizer.clear_grad()
