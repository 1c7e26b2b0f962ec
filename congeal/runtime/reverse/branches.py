"""The gradient of `if`: another `if`, whose arms recompute the forward arms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from congeal.runtime import prims
from congeal.runtime.ir import Block, Op, Value
from congeal.runtime.reverse.recompute import add_outputs, editing, host_results, outer_shape, trim
from congeal.runtime.reverse.sums import Gradient, gradients_from, values_of

if TYPE_CHECKING:
    from congeal.runtime.reverse.sweep import Sweep


def through_branch(sweep: Sweep, op: Op, arrived: Sequence[Gradient | None]) -> None:
    """Pass the gradients of an `if` to the values that its arms use."""
    tracer = sweep.tracer
    before = {value: sweep.sums.get(value) for value in sweep.active_captures(op)}
    if op not in sweep.records:
        sweep.records[op] = _keep_host_results(op)
    arms = []
    for forward in op.regions:
        with tracer.inside(Block()) as arm:
            seeds = zip(forward.results, arrived, strict=False)
            arms.append((arm, *sweep.through_region(forward, (), sweep.records[op], seeds, before)))

    flagged = {}
    for value, old in before.items():
        after = [sums.get(value) for _, sums, _ in arms]
        if any(gradient is not old for gradient in after):
            flagged[value] = any(g is None or g.present is not None for g in after)
    for arm, sums, copies in arms:
        with tracer.inside(arm):
            for value, has_flag in flagged.items():
                arm.results += values_of(sums.total(value), has_flag)
        trim(arm, copies)
    outputs = tracer.emit(prims.if_, op.inputs[0], regions=[arm for arm, *_ in arms])
    for value, gradient in zip(flagged, gradients_from(outputs, flagged.values()), strict=True):
        sweep.sums.put(value, gradient)


def _keep_host_results(op: Op) -> dict[Value, Value]:
    """Make each result of a host call an output of `op`; the other arm gives zeros."""
    kept = [(value, arm) for arm in op.regions for value in host_results(arm)]
    for value, arm in kept:
        shape = [0 if size is None else size for size in outer_shape(value, arm)]
        for region in op.regions:
            with editing(region):
                region.results.append(
                    value if region is arm else prims.zeros(shape, value.dtype)._data
                )
    return dict(zip((value for value, _ in kept), add_outputs(op), strict=True))
