"""Calling a finished Program from inside a trace."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from congeal.runtime import prims
from congeal.runtime.control import traced
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.folding import FoldingReplay, constant_of
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.state import active_tracer, state
from congeal.runtime.tensor import Tensor
from congeal.runtime.tracer import Tracer


def inline(program: Program, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Copy `program` into the active trace, and return its outputs as eager code would."""
    tracer = active_tracer()
    args = [tracer.value_of(x) for x in inputs]
    if [(v.dtype, v.ndim) for v in args] != [(v.dtype, v.ndim) for v in program.inputs]:
        wanted, given = ([value.type for value in values] for values in (program.inputs, args))
        raise ValueError(f"{program.name} takes {wanted}, not {given}")
    block, start = tracer.blocks[-1], len(tracer.blocks[-1].ops)
    results = _Inliner(tracer).block(program.body, args)
    sources = [arg for arg, x in zip(args, inputs, strict=True) if not x.stop_gradient]
    tracked = _reached_by_gradients(Block(ops=block.ops[start:]), sources)
    if not state.grad_enabled:
        results = [tracer.emit(prims.detach, v)[0] if v in tracked else v for v in results]
    return [traced(value, value in tracked) for value in results]


class _Inliner(FoldingReplay):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__(tracer)
        self.outermost = tracer.blocks[-1]

    def leaf(self, op: Op, inputs: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        """A check that is sure to fail raises now, as it does when static sizes are traced."""
        if op.primitive is prims.check and self.tracer.blocks[-1] is self.outermost:
            arrays = [constant_of(value) for value in inputs]
            if all(array is not None for array in arrays):
                return prims.check.reference(*arrays, **attrs)
        return super().leaf(op, inputs, attrs)


def _reached_by_gradients(block: Block, sources: Sequence[Value]) -> set[Value]:
    """The values whose gradient would flow to one of `sources`."""
    users: dict[Value, list[Value]] = {}
    for op in block.walk():
        for source, target in _flows(op):
            if target.dtype in FLOATS:
                users.setdefault(source, []).append(target)
    reached, stack = set(sources), list(sources)
    while stack:
        fresh = set(users.get(stack.pop(), ())) - reached
        reached |= fresh
        stack += fresh
    return reached


def _flows(op: Op) -> Iterator[tuple[Value, Value]]:
    if op.primitive is prims.if_:
        for region in op.regions:
            yield from zip(region.results, op.outputs, strict=True)
    elif op.primitive is prims.while_:
        (body,) = op.regions
        yield from zip(op.inputs[1:], body.params, strict=True)
        yield from zip(body.results[1:], body.params, strict=True)
        yield from zip(body.params, op.outputs, strict=True)
    elif op.primitive in (prims.call, prims.recur):
        body = op.attrs["function"].body
        yield from zip(op.inputs, body.params, strict=True)
        yield from zip(body.results, op.outputs, strict=True)
    elif op.primitive is prims.custom_gradient:
        yield from itertools.product(op.inputs[op.attrs["count"] :], op.outputs)
    else:
        inputs = [value for i, value in enumerate(op.inputs) if op.primitive.rule(i)]
        yield from itertools.product(inputs, op.outputs)
