"""The walk back over a run of ops."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from congeal.runtime import prims
from congeal.runtime.ir import Block, Op, Value
from congeal.runtime.reverse.branches import through_branch
from congeal.runtime.reverse.calls import through_call
from congeal.runtime.reverse.custom import through_custom_gradient
from congeal.runtime.reverse.flow import Flow, running_ops
from congeal.runtime.reverse.loops import through_loop
from congeal.runtime.reverse.recompute import Recompute
from congeal.runtime.reverse.sums import Gradient, Sums, either
from congeal.runtime.tensor import Tensor, wrap
from congeal.runtime.tracer import Tracer

_CONTROL = {
    prims.if_: through_branch,
    prims.while_: through_loop,
    prims.call: through_call,
    prims.recur: through_call,
    prims.custom_gradient: through_custom_gradient,
}


class Sweep:
    """Records into the tracer's current block the gradients of the `active` values.

    Attributes:
        sums: the gradients so far. Those of the seeds go in before `run`.
        inlines_hooks: hooks are traced here and now, instead of being called when the program runs.
        records: what forward ops have been made to keep, so that no sweep asks for it twice.
        captured, backward_functions: for each function whose backward is being built, the active
            values that it captures, and that backward.
    """

    def __init__(
        self, tracer: Tracer, active: set[Value], differentiable: bool, inlines_hooks: bool = False
    ) -> None:
        self.tracer, self.active, self.inlines_hooks = tracer, active, inlines_hooks
        self.sums = Sums(differentiable)
        self.records: dict[Any, Any] = {}
        self.captured: dict[prims.Function, Sequence[Value]] = {}
        self.backward_functions: dict[prims.Function, Any] = {}

    def run(self, ops: Sequence[Op], ends: Collection[Value] = ()) -> None:
        """Pass gradients back through `ops`, which are in scope; those of `ends` go no further."""
        for op in reversed(ops):
            arrived = [None if v in ends else self.sums.get(v) for v in op.outputs]
            if any(arrived) and self._is_fed(op):
                with self.tracer.located(op.location):
                    _CONTROL.get(op.primitive, _through_primitive)(self, op, arrived)

    def _is_fed(self, op: Op) -> bool:
        """False for an op whose output is wanted itself, with nothing wanted behind it."""
        if not self.active.isdisjoint(op.inputs):
            return True
        return op.primitive is not prims.custom_gradient and bool(self.active_captures(op))

    def send(self, value: Value, gradient: Gradient | None) -> None:
        """Add to the gradient of `value`, if it needs one."""
        if gradient is not None and value in self.active:
            self.sums.add(value, gradient)

    def active_captures(self, op: Op) -> list[Value]:
        """The values outside `op` to which its regions pass gradients."""
        found = [value for region in op.regions for value in region.captures()]
        for inner in running_ops(op):
            if inner.primitive is prims.recur:
                found += self.captured.get(inner.attrs["function"], ())
        return [value for value in dict.fromkeys(found) if value in self.active]

    def through_region(
        self,
        region: Block,
        args: Sequence[Value],
        kept: Mapping[Value, Value],
        seeds: Iterable[tuple[Value, Gradient | None]],
        sources: Mapping[Value, Gradient | None],
    ) -> tuple[Sums, set[Op]]:
        """Recompute a region in the current block, and sweep over the copy.

        Args:
            seeds: results of the region, with their gradients.
            sources: the arguments and captured values that need gradients, each with the one
                that it has so far.

        Returns:
            The gradients, and the ops of the copy.
        """
        block, replay = self.tracer.blocks[-1], Recompute(self.tracer, kept)
        start = len(block.ops)
        replay.block(region, args)
        ops = block.ops[start:]
        copies = set(ops)
        given = [(replay.value(value), gradient) for value, gradient in seeds if gradient]
        flow = Flow(
            [value for value, _ in given],
            lambda value: value.block.is_open and value.producer not in copies,
            self.captured,
        )
        inner = Sweep(self.tracer, flow.active(sources), self.sums.differentiable)
        inner.captured, inner.backward_functions = self.captured, self.backward_functions
        inner.sums.update({value: gradient for value, gradient in sources.items() if gradient})
        for value, gradient in given:
            inner.send(value, gradient)
        inner.run(ops)
        return inner.sums, copies


def _through_primitive(sweep: Sweep, op: Op, arrived: Sequence[Any]) -> None:
    (gradient,), sums = arrived, sweep.sums
    tensors = [wrap(value) for value in (op.output, *op.inputs)]
    for position, value in enumerate(op.inputs):
        if value not in sweep.active or not (rule := op.primitive.rule(position)):
            continue
        if value in sums and op.primitive in (prims.slice, prims.take):
            old, new = sums.total(value), sums.settled(gradient)
            sums.put(
                value, Gradient(_added_to_part(op, old.tensor, new.tensor), either([old, new]))
            )
        else:
            passed = rule(gradient.tensor, *tensors, **op.attrs)
            is_raw = gradient.raw or op.primitive.kind != "layout"
            sums.add(value, Gradient(passed, gradient.present, is_raw))


def _added_to_part(op: Op, total: Tensor, part: Tensor) -> Tensor:
    """Add the gradient of a few elements to those alone: a loop over rows stays linear in time."""
    if op.primitive is prims.take:
        return prims.scatter(total, wrap(op.inputs[1]), part, add=True, **op.attrs)
    added = prims.slice(total, **op.attrs) + part
    return prims.update_slice(total, added, starts=op.attrs["starts"], steps=op.attrs["steps"])
