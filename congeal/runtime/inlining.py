"""Calling a finished Program from inside a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.runtime import prims
from congeal.runtime.control import traced
from congeal.runtime.folding import FoldingReplay, constant_of
from congeal.runtime.ir import Op, Program, Value
from congeal.runtime.reverse.flow import Flow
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
    results = _Inliner(tracer).block(program.body, args)
    sources = [arg for arg, x in zip(args, inputs, strict=True) if not x.stop_gradient]
    tracked = Flow(results, stops=set(args).__contains__).active(sources)
    if not state.grad_enabled:
        results = [tracer.emit(prims.detach, v)[0] if v in tracked else v for v in results]
    return [traced(value, value in tracked) for value in results]


class _Inliner(FoldingReplay):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__(tracer)
        self.outermost = tracer.blocks[-1]

    def op(self, op: Op) -> Sequence[Value]:
        """The copy lies in the caller's layers, and then in its own."""
        if op.location is not None and self.tracer.layers:
            layers = self.tracer.layers + op.location.layers
            self.tracer.location = self.location = op.location._replace(layers=layers)
        return super().op(op)

    def leaf(self, op: Op, inputs: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        """A check that is sure to fail raises now, as it does when static sizes are traced."""
        if op.primitive is prims.check and self.tracer.blocks[-1] is self.outermost:
            arrays = [constant_of(value) for value in inputs]
            if all(array is not None for array in arrays):
                return prims.check.reference(*arrays, **attrs)
        return super().leaf(op, inputs, attrs)
