"""Lets a caller hand over a weight already packed, so that it need not keep the original too."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer
from congeal.kernels.layouts import Lazy, dense_strides, memory_order
from congeal.kernels.loops import Kernel, Loops
from congeal.kernels.plan import Launch, Plan, every_step


class Packing(NamedTuple):
    """Another order for an array's elements: seen as `shape`, its axes are put in `order`."""

    shape: tuple[int, ...]
    order: tuple[int, ...]

    def pack(self, plain: np.ndarray, packed: np.ndarray) -> None:
        """Fill `packed`. Both are row-major and have the weight's own shape."""
        source = plain.reshape(self.shape).transpose(self.order)
        np.copyto(packed.reshape(source.shape), source)

    def unpack(self, packed: np.ndarray, plain: np.ndarray) -> None:
        """Fill `plain`."""
        target = plain.reshape(self.shape).transpose(self.order)
        np.copyto(target, packed.reshape(target.shape))


def _as_packing(kernel: Kernel) -> tuple[Buffer, Packing] | None:
    """The source and its new order, if the kernel only moves each element of an input once."""
    assert isinstance(kernel, Loops)
    (store,), outer = kernel.stores, kernel.outer
    source, rank = Lazy(outer, store.value), len(outer)
    if kernel.inner or not source.is_view or store.at is not ex.index(0, dense_strides(outer)):
        return None
    axes = memory_order(source.strides)
    plain: Any = source.transposed(axes)
    is_whole = plain.pitch() is not None and source.offset == 0
    if (
        not is_whole
        or source.buffer.storage != "input"
        or source.buffer.size != math.prod(plain.shape)
    ):
        return None
    return source.buffer, Packing(plain.shape, tuple(map(axes.index, range(rank))))


def take_packed(plan: Plan, packable: Collection[int]) -> None:
    """Read in place of a derived buffer each `packable` input that serves only to fill it."""
    used = [o for step in every_step(plan.prepare + plan.steps) for o in step.operands]
    buffers = [operand for operand in used if isinstance(operand, Buffer)]
    readers = Counter(buffer.position for buffer in buffers if buffer.storage == "input")
    inputs: dict[int, int] = {}  # from the positions of derived buffers
    for launch in (step for step in plan.prepare if isinstance(step, Launch)):
        if found := _as_packing(launch.kernel):
            (out,), position = launch.kernel.writes, found[0].position
            if position in packable and readers[position] == 1:
                plan.packings[position], inputs[out.position] = found[1], position
    plan.derived = [buffer for buffer in plan.derived if buffer.position not in inputs]
    kept = {buffer.position: number for number, buffer in enumerate(plan.derived)}
    plan.prepare = [step for step in plan.prepare if _target(step).position in kept]
    for buffer in {buffer for buffer in buffers if buffer.storage == "derived"}:
        if buffer.position in inputs:
            buffer.storage, buffer.position = "input", inputs[buffer.position]
        else:
            buffer.position = kept[buffer.position]


def _target(step: Any) -> Buffer:
    """What a step of `prepare` allocates or fills."""
    (buffer,) = step.kernel.writes if isinstance(step, Launch) else [step.buffer]
    return buffer
