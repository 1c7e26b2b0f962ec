"""A PyLayer in a trace: its forward inline, and its backward as a custom gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from congeal.autograd.context import (
    PyLayerContext,
    checked_gradients,
    tensors_in,
    types_of,
    with_tensors,
)
from congeal.autograd.hosted import HostedLayer
from congeal.runtime import prims, views
from congeal.runtime.control import traced
from congeal.runtime.errors import DataNeeded, StagingError
from congeal.runtime.ir import Block, Value
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor
from congeal.runtime.tracer import Tracer

# From the gradient of each output, and the outputs by `id`, to a gradient or None for each input.
Backward = Callable[[Sequence[Tensor], dict[int, Tensor]], Sequence[Tensor | None]]


def apply_traced(tracer: Tracer, layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Record `layer.apply(*args, **kwargs)`."""
    inputs = tensors_in([args, list(kwargs.values())])
    wanted = [state.grad_enabled and not x.stop_gradient for x in inputs]
    values, block = list(map(tracer.value_of, inputs)), tracer.blocks[-1]
    start = len(block.ops)
    versions = {x: x._root()._version for x in (*tracer.twins.values(), *map(tracer.twin, inputs))}
    try:
        return _inlined(tracer, layer, args, kwargs, values, wanted)
    except DataNeeded:
        # What was recorded is dead code now, unless it acted on something.
        acts = [op for op in block.ops[start:] if op.has_effect()]
        tensors = {*versions, *tracer.twins.values()}
        if any(op.outputs for op in acts) or any(
            x._root()._version != versions.get(x, 0) for x in tensors
        ):
            raise
        block.ops[start:] = [op for op in block.ops[start:] if op not in acts]
    hosted = HostedLayer(layer, args, kwargs, wanted)
    result, tracked = hosted.forward(tracer)
    return _with_backward(
        tracer, result, tracked, values, wanted, lambda grads, _: hosted.backward(tracer, grads)
    )


def _inlined(
    tracer: Tracer,
    layer: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    values: Sequence[Value],
    wanted: Sequence[bool],
) -> Any:
    ctx, inputs = PyLayerContext(), tensors_in([args, list(kwargs.values())])
    with grad_mode(False):
        result = tracer.callee(layer.forward)(ctx, *args, **kwargs)
    tracked = list(map(ctx._tracks, tensors_in(result)))

    def backward(grads: Sequence[Tensor], outputs: dict[int, Tensor]) -> Sequence[Tensor | None]:
        if not ctx._materializes and sum(tracked) > 1:
            raise StagingError(
                f"which outputs of {layer.__name__} get a gradient is not known while compiling",
                "leave out `set_materialize_grads(False)`, so that the others get zeros",
            )
        pairs = zip(grads, tracked, strict=True)
        given = [grad if on or ctx._materializes else None for grad, on in pairs]
        for x in inputs:
            outputs.pop(id(x), None)
        returned = tracer.callee(layer.backward)(ctx._with_saved(outputs), *given)
        return checked_gradients(layer.__name__, returned, types_of(inputs), wanted)

    return _with_backward(tracer, result, tracked, values, wanted, backward)


def _with_backward(
    tracer: Tracer,
    result: Any,
    tracked: Sequence[bool],
    inputs: Sequence[Value],
    wanted: Sequence[bool],
    backward: Backward,
) -> Any:
    """`result` with new tensors, of which the tracked ones have the gradient `backward`."""
    computed = tensors_in(result)
    with grad_mode(False):
        outputs = list(map(views.clone, computed))
    positions = [position for position, on in enumerate(tracked) if on]
    if not (any(wanted) and positions):
        return with_tensors(result, outputs)
    values = [outputs[position]._data for position in positions]
    # Grad mode is on so that nothing is detached, in case the backward is differentiated too.
    with tracer.aside(Block(), "the `backward` of a PyLayer") as region, grad_mode(True):
        params = [traced(region.add_param(value.type), True) for value in values * 2]
        given = dict(zip(positions, params, strict=False))
        grads = [
            given[i] if i in given else prims.zeros(y.sizes, y.dtype) for i, y in enumerate(outputs)
        ]
        saved = zip(positions, params[len(values) :], strict=True)
        passed = backward(grads, {id(computed[position]): param for position, param in saved})
        region.results = [tracer.value_of(grad) for grad in passed if grad is not None]
    sources = [value for value, grad in zip(inputs, passed, strict=True) if grad is not None]
    made = tracer.emit(
        prims.custom_gradient, *values, *sources, regions=[region], count=len(values)
    )
    for position, value in zip(positions, made, strict=True):
        outputs[position] = traced(value, True)
    return with_tensors(result, outputs)
