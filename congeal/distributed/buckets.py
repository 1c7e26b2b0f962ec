"""Tensors that travel together: grouping them, joining them, and taking them apart again."""

from __future__ import annotations

from collections.abc import Sequence

from congeal.distributed import calls
from congeal.distributed.process_group import ProcessGroup
from congeal.runtime import gpu, gradients, prims, views
from congeal.runtime.creation import cast, scalar
from congeal.runtime.placement import beside
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor

MEGABYTE = 1 << 20
USUAL_BYTES = 128 * MEGABYTE


def in_buckets(tensors: Sequence[Tensor], limit: float) -> list[list[Tensor]]:
    """Lists of one dtype and at most `limit` bytes, or of one tensor that is larger."""
    buckets: list[list[Tensor]] = []
    newest: dict[object, tuple[list[Tensor], int]] = {}
    for x in tensors:
        size = x.size * (dtype := x.dtype).itemsize
        bucket, used = newest.get(dtype, ([], 0))
        if not bucket or used + size > limit:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(x)
        newest[dtype] = bucket, used + size
    return buckets


def flat(x: Tensor) -> Tensor:
    """The elements along one axis."""
    return prims.reshape(x, shape=(x.size,))


def columns(whole: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """Adjacent parts of the last axis."""
    parts, start = [], 0
    for width in widths:
        parts.append(whole[..., start : start + width])
        start += width
    return parts


def broadcast_from_first(members: ProcessGroup, tensors: Sequence[Tensor], limit: float) -> None:
    """Give every rank the values of the first, or raise if their types differ."""
    members.agree("the parameters and buffers", *(f"{x.dtype}{x.shape}" for x in tensors))
    if members.size == 1:
        return
    with grad_mode(False):
        for bucket in in_buckets(tensors, limit):
            whole = calls.copied_from(members, prims.concat(*map(flat, bucket), axis=0), 0).run()
            for x, part in zip(bucket, columns(whole, [x.size for x in bucket]), strict=True):
                views.assign(x, to_own(prims.reshape(part, shape=x.sizes)))


def to_own(part: Tensor) -> Tensor:
    """Part of a bucket, in memory that does not keep the bucket alive."""
    own = views.clone(part)
    if state.tracer is None:
        own._data = gpu.copy(own._data)
    return own


def gradient_and_flag(parameter: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient, or zeros; and an element of the same dtype that is 1 if there is one."""
    grad, present = gradients.stored_grad(parameter)
    dtype = parameter.dtype
    flag = scalar(grad is not None, dtype) if present is None else cast(present, dtype)
    if grad is None:
        grad = beside(prims.zeros(parameter.sizes, dtype), parameter)
    return grad, beside(flat(flag), parameter)


def is_flagged(flags: Tensor, position: int) -> Tensor | bool:
    """Whether any rank has a gradient, from the mean of their flags; a tensor in a program."""
    found = flags[position] > 0
    return bool(found) if state.tracer is None else found
