"""The gradient of a recursive function: another recursive function.

It takes the arguments and the gradients of the results, recomputes the body, and recurs where the
body did. Nothing is recorded, so a recursion of depth d computes its forward up to d more times.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from congeal.runtime import dtypes, prims
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.ir import Block, Op, Value
from congeal.runtime.replay import Replay
from congeal.runtime.reverse.recompute import (
    Recompute,
    loose_type,
    outer_shape,
    refuse_host_calls,
    trim,
)
from congeal.runtime.reverse.sums import (
    Gradient,
    absent,
    gradient_param,
    gradients_from,
    values_of,
)
from congeal.runtime.tracer import Tracer

if TYPE_CHECKING:
    from congeal.runtime.reverse.sweep import Sweep


class _Backward(NamedTuple):
    """Gives a gradient and a flag for the arguments at `positions`, then for captured values."""

    function: prims.Function
    positions: list[int]
    captured: list[Value]


def through_call(sweep: Sweep, op: Op, arrived: Sequence[Gradient | None]) -> None:
    """Pass the gradients of a `call` or a `recur` to its arguments and captured values."""
    args = list(op.inputs)
    for output, gradient in zip(op.outputs, arrived, strict=True):
        if output.dtype in FLOATS:
            args += values_of(sweep.sums.settled(gradient) if gradient else absent(output), True)
    if op.primitive is prims.recur:
        function, positions, captured = sweep.backward_functions[op.attrs["function"]]
        outputs = sweep.tracer.emit(prims.recur, *args, function=function)
    else:
        function, positions, captured = _differentiate(sweep, op)
        outputs = sweep.tracer.emit(prims.call, *args, regions=[function.body], function=function)
    targets = [*(op.inputs[i] for i in positions), *captured]
    for value, gradient in zip(
        targets, gradients_from(outputs, [True] * len(targets)), strict=True
    ):
        sweep.send(value, gradient)


def _differentiate(sweep: Sweep, op: Op) -> _Backward:
    forward, tracer = op.attrs["function"], sweep.tracer
    body = forward.body
    positions = [i for i, param in enumerate(body.params) if param in sweep.active]
    captured = sweep.active_captures(op)
    results: list = []
    for like in [*(body.params[i] for i in positions), *captured]:
        results += [(like.dtype, outer_shape(like, body)), (dtypes.bool_, ())]
    backward = _Backward(prims.Function(Block(), results), positions, captured)
    sweep.captured[forward], sweep.backward_functions[forward] = captured, backward

    with tracer.inside(backward.function.body) as block:
        args = Replay(tracer).params_like(body.params, block)
        floats = [value for value in body.results if value.dtype in FLOATS]
        seeds = [(value, gradient_param(block, loose_type(value, body), True)) for value in floats]
        sources = dict.fromkeys([*(args[i] for i in positions), *captured])
        sums, copies = sweep.through_region(body, args, {}, seeds, sources)
        block.results = [v for source in sources for v in values_of(sums.total(source), True)]
    del sweep.captured[forward], sweep.backward_functions[forward]
    trim(block, copies)
    for inner in list(block.walk()):
        if inner.primitive is prims.recur and inner.attrs["function"] is forward:
            _call_a_copy(inner, op)
    return backward


def _call_a_copy(recur: Op, call: Op) -> None:
    """Turn a recomputed `recur`, which is outside its function now, into a call of its own."""
    with Tracer() as tracer:
        Recompute(tracer).op(call)
    copy = tracer.root.ops[-1]
    refuse_host_calls(copy)
    recur.primitive, recur.attrs, recur.regions = copy.primitive, copy.attrs, copy.regions
