"""`backward` for several tensors, and `grad`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from congeal.runtime import gradients, tape, views
from congeal.runtime.numbers import require
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor

Tensors = Tensor | Sequence[Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None

_UNUSED = (
    "the outputs do not depend on input {}, or it has stop_gradient set; "
    "pass allow_unused=True to get None for it"
)


def _tensors(name: str, given: Any) -> list[Tensor]:
    tensors = list(given) if isinstance(given, (list, tuple, set)) else [given]
    for item in tensors:
        if not isinstance(item, Tensor):
            raise TypeError(f"`{name}` must hold tensors, not {type(item).__name__}")
    return tensors


def _distinct_tensors(name: str, given: Any) -> list[Tensor]:
    tensors = _tensors(name, given)
    if not tensors:
        raise ValueError(f"`{name}` is empty")
    if len(set(map(id, tensors))) != len(tensors):
        raise RuntimeError(f"`{name}` holds the same tensor twice")
    return tensors


def _one_each(name: str, given: Seeds, outputs: Sequence[Tensor]) -> list[Any]:
    grads = list(given) if isinstance(given, (list, tuple)) else [] if given is None else [given]
    if grads and len(grads) != len(outputs):
        raise ValueError(f"`{name}` has {len(grads)} gradient(s) for {len(outputs)} tensor(s)")
    return grads or [None] * len(outputs)


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: str | None = None,
) -> None:
    """`Tensor.backward` for several tensors in one pass. A gradient that is None is all ones."""
    gradients.refuse_graph_dump(dump_backward_graph_path)
    outputs = _distinct_tensors("tensors", tensors)
    gradients.run_backward(outputs, _one_each("grad_tensors", grad_tensors, outputs), retain_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Collection[Tensor] | None = None,
    *,
    dump_backward_graph_path: str | None = None,
) -> list[Any]:
    """The gradient of the sum of `outputs` for each of `inputs`. No leaf's `grad` changes.

    Args:
        inputs: leaves or intermediate results.
        grad_outputs: weights for the elements of each output; None is all ones.
        retain_graph: keep the graph for another pass. The default is `create_graph`.
        create_graph: make the gradients differentiable in turn.
        allow_unused: give None for an input that no output depends on, instead of a ValueError.
        no_grad_vars: tensors to treat as constants.
    """
    gradients.refuse_graph_dump(dump_backward_graph_path)
    if not only_inputs:
        raise NotImplementedError("only_inputs=False is not supported")
    ends, starts = _distinct_tensors("outputs", outputs), _distinct_tensors("inputs", inputs)
    constants = [] if no_grad_vars is None else _tensors("no_grad_vars", no_grad_vars)
    for tensor in (*starts, *constants):
        tensor._local()._read()
    with grad_mode(create_graph):
        seeds = list(map(gradients.seed_for, ends, _one_each("grad_outputs", grad_outputs, ends)))
    retain = create_graph if retain_graph is None else retain_graph
    request = ends, seeds, starts, constants, retain, create_graph

    found: list[tuple[Any, Tensor | None]]
    if state.tracer is None:
        found = [(_handed_out(g, create_graph), None) for g in tape.gradients_of(*request)]
    else:
        from congeal.runtime.reverse import traced  # most processes never need reverse mode

        found = [g[:2] if g else (None, None) for g in traced.gradients_of(state.tracer, *request)]
    results = []
    for position, (result, present) in enumerate(found):
        if not allow_unused:
            require(
                result is not None if present is None else present, ValueError, _UNUSED, position
            )
        elif present is not None and state.tracer is not None:
            result = state.tracer.optional(present, result)
        results.append(result)
    return results


def _handed_out(result: Tensor | None, create_graph: bool) -> Tensor | None:
    """A tensor of the caller's own; with `create_graph` it is on the tape, even as a constant."""
    if result is None:
        return None
    with grad_mode(create_graph):
        result = views.clone(result)
    if create_graph and result._stop_gradient:
        tape.Node(()).attach(result)
    return result
