"""A tensor's gradient state: `stop_gradient`, `grad`, `detach` and `backward`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from congeal.runtime import prims, tape, views
from congeal.runtime.creation import cast, scalar
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.hooks import Listener
from congeal.runtime.modes import runs_at_once
from congeal.runtime.placement import beside
from congeal.runtime.state import grad_mode, state, structure_changed, untraced
from congeal.runtime.tensor import Tensor, method


def _get_stop_gradient(x: Tensor) -> bool:
    x = x._local()
    x._read()
    return x._stop_gradient


def _set_stop_gradient(x: Tensor, stop: bool) -> None:
    if state.tracer is not None and runs_at_once(x):  # so that later programs see it too
        with untraced():
            _set_stop_gradient(x, stop)
    x, stop = x._local(), bool(stop)
    if stop == _get_stop_gradient(x):
        return
    if state.tracer is None:
        structure_changed()
    else:
        state.tracer.before_write(x, data=False)
        (x._data,) = state.tracer.emit(prims.detach, x._data)
        if not stop and x.dtype in FLOATS:
            state.tracer.leaves[x._data] = x
    x._stop_gradient, x._node = stop, None
    if x._base is not None:
        x._follows_base, x._anchor = False, None


def _is_leaf(x: Tensor) -> bool:
    if _get_stop_gradient(x) or state.tracer is None:
        return x._local()._node is None
    return any(leaf is x._local() for leaf in state.tracer.leaves.values())


def stored_grad(x: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """The gradient, and a flag if only the run knows whether it is there (it is zero if not)."""
    x = x._local()
    if state.tracer is not None:
        state.tracer.before_grad_use(x)
    return x._grad, x._grad_present


def set_grad(x: Tensor, grad: Tensor | None, present: Tensor | None = None) -> None:
    """Replace the gradient of `x`."""
    is_shared, x = x._grad_is_shared, x._local()
    if grad is not None:
        if grad.dtype != x.dtype:
            raise TypeError(f"the gradient of a {x.dtype} tensor cannot be {grad.dtype}")
        prims.fit(grad, x.sizes, "grad")
    if is_shared and (shared := stored_grad(x)[0]) is not None and shared is not grad:
        with grad_mode(False):
            grad, present = views.assign(shared, scalar(0, x.dtype) if grad is None else grad), None
    if state.tracer is not None:
        state.tracer.before_write(x, data=False)
    x._grad, x._grad_present = grad, present


def accumulate_grad(x: Tensor, grad: Tensor, present: Tensor | None = None) -> None:
    """Add to the gradient of `x`."""
    old, was_present = stored_grad(x)
    with grad_mode(False):
        if old is None:
            set_grad(x, views.clone(beside(grad, x)), present)
        else:
            certain = present is None or was_present is None
            set_grad(x, views.assign(old, old + grad), None if certain else present | was_present)  # type: ignore[operator]


def _get_grad(x: Tensor) -> Tensor | None:
    grad, present = stored_grad(x)
    if grad is None or present is None or state.tracer is None:
        return grad
    return state.tracer.optional(present, grad)


@method
def detach(x: Tensor) -> Tensor:
    """A view through which no gradient flows."""
    return views.view(x, views.step(prims.detach))


def seed_for(output: Tensor, grad: Tensor | None) -> Tensor:
    """The gradient that a backward pass starts from: ones, unless the caller gave one."""
    output._local()._read()
    if grad is None:
        one = beside(scalar(1, output.dtype), output)
        return prims.broadcast(one, shape=output.sizes) if output.ndim else one
    if not isinstance(grad, Tensor):
        raise TypeError(f"a gradient must be a Tensor or None, not {type(grad).__name__}")
    return prims.fit(views.clone(cast(grad, output.dtype)), output.sizes, "the given gradient")


def run_backward(
    outputs: Sequence[Tensor], grads: Sequence[Tensor | None], retain_graph: bool
) -> None:
    """Add the gradient of the outputs to the `grad` of each leaf that they depend on."""
    listeners: dict[Listener, list[Tensor]] = {}

    def begin(leaves: list[Tensor]) -> list[list[Tensor]]:
        for leaf in leaves:
            for listener in leaf._hooks.listeners() if leaf._hooks else ():
                listeners.setdefault(listener, []).append(leaf)
        for listener, reached in listeners.items():
            listener.begin(reached)
        return [batch for each, reached in listeners.items() for batch in each.in_batches(reached)]

    def take(leaf: Tensor, grad: Tensor | None) -> None:
        if grad is not None:
            accumulate_grad(leaf, leaf._hooks.run(grad) if leaf._hooks else grad)
        for listener in leaf._hooks.listeners() if leaf._hooks else ():
            listener.arrived(leaf)

    with grad_mode(False):
        seeds = [seed_for(output, grad) for output, grad in zip(outputs, grads, strict=True)]
        if state.tracer is not None:
            from congeal.runtime.reverse import traced  # most processes never need reverse mode

            found = traced.leaf_gradients(state.tracer, outputs, seeds, retain_graph)
            for leaf, gradient in found.items():
                accumulate_grad(leaf, gradient.tensor, gradient.present)
            begin([real for real, twin in state.tracer.twins.items() if twin in found])
        else:
            for leaf, grad in tape.propagate(outputs, seeds, retain_graph, begin, take).items():
                take(leaf, grad)
        for listener in sorted(listeners, key=lambda listener: listener.order):
            listener.end()


@method
def backward(
    x: Tensor,
    grad_tensor: Tensor | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: str | None = None,
) -> None:
    """Add the gradient of `x` to the `grad` of each leaf that it depends on.

    `grad_tensor` weighs the elements of `x`, and is all ones by default. The graph is freed unless
    `retain_graph` is set.
    """
    refuse_graph_dump(dump_backward_graph_path)
    run_backward([x], [grad_tensor], retain_graph)


def refuse_graph_dump(path: str | None) -> None:
    """Raise if the caller asks for a drawing of the backward graph."""
    if path is not None:
        raise NotImplementedError("dump_backward_graph_path is not supported")


@method
def clear_gradient(x: Tensor, set_to_zero: bool = True) -> None:
    """Fill the gradient with zeros, if there is one; without `set_to_zero`, make it None."""
    grad, _ = stored_grad(x)
    if not set_to_zero:
        set_grad(x, None)
    elif grad is not None:
        with grad_mode(False):
            views.assign(grad, scalar(0, grad.dtype))


@method
def clear_grad(x: Tensor) -> None:
    """Fill the gradient with zeros, if there is one."""
    clear_gradient(x)


@method
def gradient(x: Tensor) -> np.ndarray | None:
    """A copy of the gradient as an ndarray, or None."""
    grad, _ = stored_grad(x)
    return None if grad is None else grad.numpy()


for _name, _property in {
    "stop_gradient": property(
        _get_stop_gradient, _set_stop_gradient, doc="Whether gradients stop here."
    ),
    "is_leaf": property(_is_leaf, doc="Whether no recorded operation made this tensor."),
    "grad": property(_get_grad, set_grad, doc="The sum of the gradients so far, or None."),
}.items():
    setattr(Tensor, _name, _property)
