"""Custom gradients in the IR: making one, passing gradients through it, and dropping it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from congeal.runtime import prims
from congeal.runtime.errors import StagingError
from congeal.runtime.hooks import Hooks
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.replay import Replay, rebuild
from congeal.runtime.reverse.sums import Gradient, absent, either, only_if
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor, wrap
from congeal.runtime.tracer import Tracer

if TYPE_CHECKING:
    from congeal.runtime.reverse.sweep import Sweep


def through_custom_gradient(sweep: Sweep, op: Op, arrived: Sequence[Gradient | None]) -> None:
    """Pass gradients through a copy of the op's region, which runs only if there is one."""
    tracer, inputs = sweep.tracer, op.inputs[op.attrs["count"] :]
    grads = [
        sweep.sums.settled(gradient).tensor if gradient else absent(output).tensor
        for output, gradient in zip(op.outputs, arrived, strict=True)
    ]

    def compute() -> Sequence[Tensor]:
        if (hooks := hooks_of(op.outputs[0])) is not None:
            return [_run_hooks(sweep, hooks, grads[0])]
        args = [*(grad._data for grad in grads), *op.outputs]
        return list(map(wrap, Replay(tracer).block(op.regions[0], args)))

    present = either(filter(None, arrived))
    for value, tensor in zip(inputs, only_if(present, compute, inputs), strict=True):
        sweep.send(value, Gradient(wrap(tensor._data), present))


def _run_hooks(sweep: Sweep, hooks: Hooks, grad: Tensor) -> Tensor:
    tracer, differentiable = sweep.tracer, sweep.sums.differentiable
    if not hooks:
        return grad
    if sweep.inlines_hooks:
        given = wrap(grad._data)
        given._stop_gradient = not differentiable
        with grad_mode(differentiable):
            return wrap(tracer.value_of(hooks.run(given)))
    if differentiable:
        raise StagingError(
            "create_graph=True would have to differentiate a hook that runs in Python",
            "use a PyLayer in place of the hook",
            at=tracer.location,
        )
    return wrap(_call_hooks(tracer, Hooks(hooks.functions.items()), grad._data))


def _call_hooks(tracer: Tracer, hooks: Hooks, grad: Value) -> Value:
    results = ((grad.dtype, grad.shape),)
    return tracer.emit(prims.host_call, grad, function=hooks, label="a hook", results=results)[0]


def hooks_of(value: Value) -> Hooks | None:
    """The hooks of a value that `with_hooks` made."""
    op = value.producer
    if op is None or op.primitive is not prims.custom_gradient or not op.regions[0].ops:
        return None
    function = op.regions[0].ops[0].attrs.get("function")
    return function if isinstance(function, Hooks) else None


def with_hooks(tracer: Tracer, value: Value, hooks: Hooks) -> Value:
    """A value of the current block again, behind hooks. Its uses so far go through them too."""
    with tracer.inside(Block()) as region:
        grad, _ = region.add_param(value.type), region.add_param(value.type)
        region.results = [_call_hooks(tracer, hooks, grad)]
    (hooked,) = tracer.emit(prims.custom_gradient, value, value, regions=[region], count=1)
    block = value.block
    new = block.ops.pop()

    def redirect(values: Sequence[Value]) -> list[Value]:
        return [hooked if other is value else other for other in values]

    for op in block.walk():
        op.inputs = tuple(redirect(op.inputs))
        for inner in op.regions:
            inner.results = redirect(inner.results)
    block.ops.insert(block.ops.index(value.producer) + 1 if value.producer else 0, new)
    return hooked


class _DropCustomGradients(Replay):
    def op(self, op: Op) -> Sequence[Value]:
        if op.primitive is prims.custom_gradient:
            return [self.value(value) for value in op.inputs[: op.attrs["count"]]]
        return super().op(op)


def without_custom_gradients(program: Program) -> Program:
    """A program that computes the same, for what will only run it and never differentiate it."""
    if any(op.primitive is prims.custom_gradient for op in program.body.walk()):
        return rebuild(program, _DropCustomGradients)
    return program
