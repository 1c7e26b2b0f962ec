"""Collectives and messages. Every rank of a group makes the same calls in the same order.

`src` and `dst` are ranks of the job, not positions in the group. With `sync_op=False`, or the older
`use_calc_stream=False`, a call returns a task. Outside its group, a call does nothing.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy import ndarray

from congeal.distributed import calls
from congeal.distributed.calls import Call, Task, overwrite, perform
from congeal.distributed.groups import Group, group_or_world, position_in
from congeal.nn.watching import callee
from congeal.runtime import dtypes, prims, views
from congeal.runtime.creation import stack, to_tensor
from congeal.runtime.numbers import as_size, require
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor, wrap


class ReduceOp(enum.IntEnum):
    """How values are combined. On bools, SUM and MAX mean "any", and PROD and MIN mean "all"."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


_OP_NAMES = {op: op.name.lower() for op in ReduceOp}


def _op_name(op: ReduceOp, x: Tensor) -> str:
    if (name := _OP_NAMES.get(op)) is None:
        raise ValueError(f"`op` must be a ReduceOp, not {op!r}")
    if name == "avg" and x.dtype not in dtypes.FLOATS:
        raise TypeError(f"ReduceOp.AVG needs floats, not {x.dtype}")
    return name


def _enter(
    group: Group | None, sync_op: bool, use_calc_stream: bool, tensor: Any
) -> tuple[Group, Any, bool]:
    """The group, its ranks if this process is one of them, and whether the call blocks."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"a collective takes a Tensor, not {type(tensor).__name__}")
    group = group_or_world(group)
    return group, group.process_group, sync_op and use_calc_stream


def _skipped(blocks: bool) -> Task | None:
    return None if blocks else Task()


def _one_for_each(name: str, tensors: Any, count: int) -> list[Tensor]:
    if not isinstance(tensors, (list, tuple)) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"{name} takes a list of tensors")
    if len(tensors) != count:
        raise ValueError(f"{name} takes a tensor for each of {count} ranks, not {len(tensors)}")
    for x in tensors:
        _same_dtype(name, tensors[0], x)
    return list(tensors)


def _same_dtype(name: str, out: Tensor, x: Tensor) -> None:
    if not isinstance(out, Tensor) or out.dtype != x.dtype:
        found = out.dtype if isinstance(out, Tensor) else type(out).__name__
        raise TypeError(f"{name} needs tensors of one dtype, but has {found} and {x.dtype}")


def _rows(name: str, given: Any, like: Tensor, count: int) -> Tensor:
    """A part like `like` for each rank, stacked: from a list, a stack, or a join along axis 0."""
    if not isinstance(given, Tensor):
        given = stack(_one_for_each(name, given, count))
    _same_dtype(name, like, given)
    if like.ndim and given.ndim == like.ndim:
        given = prims.fit(given, (count * like.sizes[0], *like.sizes[1:]), name)
        return prims.reshape(given, shape=(count, *like.sizes))
    return prims.fit(given, (count, *like.sizes), name)


def _refill(target: list[Tensor], rows: Tensor) -> None:
    parts = [views.clone(rows[index]) for index in range(rows.shape[0])]
    callee(target.clear)()  # so that a trace sees the list change
    callee(target.extend)(parts)


def barrier(group: Group | None = None) -> None:
    """Wait until every rank has called it."""
    if (members := group_or_world(group).process_group) is None:
        return
    if state.tracer is None:
        members.barrier()
    else:
        calls.host_call("barrier", members.barrier, [])


def all_reduce(
    tensor: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """Overwrite `tensor` with its reduction over the ranks. Gradients do not see the change."""
    _, members, blocks = _enter(group, sync_op, use_calc_stream, tensor)
    if members is None:
        return _skipped(blocks)
    name = _op_name(op, tensor)
    if blocks and state.tracer is None and tensor._base is None:  # where microseconds count
        is_own = name == "sum" and type(tensor._data) is ndarray and views.owns_memory(tensor)
        array = tensor._data
        if not (is_own and members.sum_in_place(array)):
            array = members.all_reduce(array, name, True).result()
        views.store(tensor, array)
        return None
    return perform(calls.reduced(members, tensor, name), tensor, partial(overwrite, tensor), blocks)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """As `all_reduce`, but only the `tensor` of rank `dst` changes."""
    group, members, blocks = _enter(group, sync_op, use_calc_stream, tensor)
    if members is None:
        return _skipped(blocks)
    root = position_in(group, dst, "dst")
    begin = partial(members.reduce, op=_op_name(op, tensor), root=root)
    deliver = partial(overwrite, tensor) if members.rank == root else lambda _: None
    return perform(Call("reduce", begin, [tensor], tensor.sizes), tensor, deliver, blocks)


def broadcast(
    tensor: Tensor,
    src: int,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """Overwrite `tensor` with that of rank `src`."""
    group, members, blocks = _enter(group, sync_op, use_calc_stream, tensor)
    if members is None:
        return _skipped(blocks)
    call = calls.copied_from(members, tensor, position_in(group, src, "src"))
    return perform(call, tensor, partial(overwrite, tensor), blocks)


def all_gather(
    tensor_list: list[Tensor] | Tensor,
    tensor: Tensor,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """Refill a list with each rank's `tensor`, or overwrite a tensor with them joined on axis 0.

    The gradient of `tensor` is the sum of those that its copies get on all ranks.
    """
    _, members, blocks = _enter(group, sync_op, use_calc_stream, tensor)
    if members is None:
        return _skipped(blocks)
    call, out = calls.gathered(members, tensor), tensor_list
    if isinstance(out, list):
        return perform(call, out, partial(_refill, out), blocks)
    _same_dtype("all_gather", out, tensor)
    _rows("all_gather", out, tensor, members.size)
    return perform(
        call, out, lambda rows: views.assign(out, prims.reshape(rows, shape=out.sizes)), blocks
    )


def reduce_scatter(
    tensor: Tensor,
    tensor_list: Sequence[Tensor] | Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """Overwrite `tensor` with the reduction of this rank's entry in each rank's `tensor_list`.

    That may also be one tensor, which is split along axis 0. SUM and AVG have gradients.
    """
    _, members, blocks = _enter(group, sync_op, use_calc_stream, tensor)
    if members is None:
        return _skipped(blocks)
    rows = _rows("reduce_scatter", tensor_list, tensor, members.size)
    call = calls.scattered(members, rows, _op_name(op, tensor))
    return perform(call, tensor, partial(views.assign, tensor), blocks)


def scatter(
    tensor: Tensor,
    tensor_list: Sequence[Tensor] | Tensor | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """Overwrite `tensor` with this rank's entry in the `tensor_list` of rank `src`."""
    group, members, blocks = _enter(group, sync_op, use_calc_stream, tensor)
    if members is None:
        return _skipped(blocks)
    root, count = position_in(group, src, "src"), members.size
    if is_root := members.rank == root:
        rows = _rows("scatter", tensor_list, tensor, count)
    else:
        rows = prims.reshape(tensor, shape=(1, *tensor.sizes))[:0]
    received = [int(rank == root) for rank in range(count)]
    begin = partial(members.all_to_all, sent=[int(is_root)] * count, received=received)
    call = Call("scatter", begin, [rows], (1, *tensor.sizes))
    return perform(call, tensor, lambda row: overwrite(tensor, row[0]), blocks)


def alltoall(
    out_tensor_list: list[Tensor],
    in_tensor_list: Sequence[Tensor],
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """Send each rank its entry of `in_tensor_list`, and refill the other list with what arrives.

    All entries have one shape. Gradients go back the way that the tensors came.
    """
    members, blocks = group_or_world(group).process_group, sync_op and use_calc_stream
    if members is None:
        return _skipped(blocks)
    if not isinstance(out_tensor_list, list):
        raise TypeError(f"alltoall fills a list, not a {type(out_tensor_list).__name__}")
    rows = stack(_one_for_each("alltoall", in_tensor_list, members.size))
    ones = to_tensor([1] * members.size, dtypes.int64)
    call = calls.exchanged(members, rows, ones, ones, rows.sizes)
    return perform(call, out_tensor_list, partial(_refill, out_tensor_list), blocks)


def _counts(name: str, given: Any, x: Tensor, ranks: int) -> Tensor:
    """How many rows of `x` are each rank's."""
    if not x.ndim:
        raise ValueError("alltoall_single splits along axis 0, which a 0-d tensor does not have")
    rows = x.shape[0]
    if given is None or (not isinstance(given, Tensor) and not len(given)):
        require(rows % ranks == 0, ValueError, "{} rows do not split over {} ranks", rows, ranks)
        given = [rows // ranks] * ranks
    counts = prims.fit(to_tensor(given, dtypes.int64), (ranks,), f"alltoall_single's {name}")
    fits = (counts.sum() == rows) & (counts.min() >= 0)
    require(fits, ValueError, name + " must be counts that add up to the {} rows", rows)
    return counts


def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    in_split_sizes: Sequence[int] | Tensor | None = None,
    out_split_sizes: Sequence[int] | Tensor | None = None,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """Send each rank some rows of `in_tensor`, and overwrite `out_tensor` with those that arrive.

    The sizes count rows for each rank, and are equal by default. They may depend on data.
    """
    _, members, blocks = _enter(group, sync_op, use_calc_stream, in_tensor)
    if members is None:
        return _skipped(blocks)
    _same_dtype("alltoall_single", out_tensor, in_tensor)
    sent = _counts("in_split_sizes", in_split_sizes, in_tensor, members.size)
    received = _counts("out_split_sizes", out_split_sizes, out_tensor, members.size)
    sizes = (as_size(out_tensor.shape[0]), *in_tensor.sizes[1:])
    prims.fit(out_tensor, sizes, "alltoall_single")
    call = calls.exchanged(members, in_tensor, sent, received, sizes)
    return perform(call, out_tensor, partial(views.assign, out_tensor), blocks)


def send(
    tensor: Tensor,
    dst: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """Send `tensor` to rank `dst`. Messages between two ranks arrive in order."""
    group, members, blocks = _enter(group, sync_op, use_calc_stream, tensor)
    if members is None:
        return _skipped(blocks)
    begin = partial(members.send, peer=position_in(group, dst, "dst"))
    if state.tracer is not None:
        calls.host_call("send", (lambda x: begin(x).result()) if blocks else begin, [tensor])
        return _skipped(blocks)
    pending = begin(calls.array_of(tensor))
    return pending.result() if blocks else Task(pending.result, pending.is_done)


def recv(
    tensor: Tensor,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = True,
) -> Task | None:
    """Overwrite `tensor` with the next message from rank `src`, which has its dtype and shape."""
    group, members, blocks = _enter(group, sync_op, use_calc_stream, tensor)
    if members is None:
        return _skipped(blocks)
    begin = partial(members.receive, peer=position_in(group, src, "src"))
    if state.tracer is not None:
        end = Call("recv", lambda x, blocks: begin(x), [tensor], tensor.sizes).record_beginning()
        task = Task(lambda: overwrite(tensor, end()), target=tensor)
    else:
        pending = begin(tensor._read())
        task = Task(lambda: overwrite(tensor, wrap(pending.result())), pending.is_done, tensor)
    if not blocks:
        return task
    task.wait()
    return None


def isend(tensor: Tensor, dst: int, group: Group | None = None) -> Task | None:
    """`send` with `sync_op=False`. The tensor may be changed at once."""
    return send(tensor, dst, group, sync_op=False)


def irecv(tensor: Tensor, src: int, group: Group | None = None) -> Task | None:
    """`recv` with `sync_op=False`."""
    return recv(tensor, src, group, sync_op=False)


def wait(
    tensor: Tensor | list[Tensor], group: Group | None = None, use_calc_stream: bool = True
) -> None:
    """Wait for the tasks that write to `tensor`, in whichever group and on whichever stream."""
    calls.wait_for(tensor)
