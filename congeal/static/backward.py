"""Gradients and optimizer steps, added to a static program by the reverse mode of any trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from congeal import autograd
from congeal.nn.parameter import Parameter
from congeal.optimizer import Optimizer
from congeal.runtime import views
from congeal.runtime.gradients import seed_for, set_grad
from congeal.runtime.reverse.sums import Gradient
from congeal.runtime.reverse.traced import gradients_of
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor
from congeal.static.builder import Builder
from congeal.static.program import Program, builder_for

Named = Iterable[Tensor | str] | None


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if isinstance(given, (Tensor, str)) else list(given)


def _tensors(builder: Builder, given: Named) -> list[Tensor]:
    program = Program._over(builder)
    return [program.var(x) if isinstance(x, str) else x for x in _listed(given)]


def _name_gradient(builder: Builder, of: Tensor, gradient: Tensor) -> None:
    gradient.name = builder.free_name(f"{of.name}@GRAD")
    if gradient._data.block is builder.root:
        builder.values[gradient.name] = gradient._data


def gradients(
    targets: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    target_gradients: Tensor | Sequence[Tensor | None] | None = None,
    no_grad_set: Named = None,
) -> list[Any]:
    """A variable for the gradient of the sum of `targets` for each input; None if it has none.

    The results can be differentiated again. No gradient flows through `no_grad_set`.
    """
    builder = builder_for(next(iter(_listed(targets)), None), "a target")
    with builder.recording():
        found = autograd.grad(
            targets,
            inputs,
            target_gradients,
            create_graph=True,
            allow_unused=True,
            no_grad_vars=_tensors(builder, no_grad_set),
        )
    for x, gradient in zip(_listed(inputs), found, strict=True):
        if gradient is not None:
            _name_gradient(builder, x, gradient)
    return found


def append_backward(
    loss: Tensor,
    parameter_list: Named = None,
    no_grad_set: Named = None,
    callbacks: Sequence[Callable[..., Any]] | None = None,
    checkpoints: Sequence[Tensor] | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """Add the backward pass of `loss`; return each trainable parameter with its gradient.

    The gradient of `w` can be fetched as "w@GRAD".
    """
    if callbacks or checkpoints:
        raise NotImplementedError("append_backward supports no `callbacks` or `checkpoints`")
    builder = builder_for(loss, "the loss")
    with builder.recording():
        found = _backward(builder, loss, parameter_list, no_grad_set)
    return [(parameter, gradient.tensor) for parameter, gradient in found.items()]


def _backward(
    builder: Builder, loss: Tensor, wanted: Named, no_grad_set: Named
) -> dict[Tensor, Gradient]:
    used = [x for x in builder.weights().values() if isinstance(x, Parameter)]
    given = used if wanted is None else _tensors(builder, wanted)
    # Parameters of one name are one variable.
    parameters = list({x._local(): x for x in reversed(given)}.values())[::-1]
    constants, found = _tensors(builder, no_grad_set), {}
    builder.value_of(loss)  # a view catches up here, where a clone for test sees it too
    with builder.training_only(), grad_mode(False):
        seeds = [seed_for(loss, None)]
        results = gradients_of(builder, [loss], seeds, parameters, constants, True, False)
        for parameter, gradient in zip(parameters, results, strict=True):
            if gradient is not None:
                hooks = parameter._local()._hooks or parameter._hooks
                present = None if gradient.present is None else views.clone(gradient.present)
                tensor = views.clone(hooks.run(gradient.tensor) if hooks else gradient.tensor)
                flag = None if present is None else present._data.name
                builder.family.gradients[tensor._data.name] = flag
                _name_gradient(builder, parameter, tensor)
                found[parameter] = gradient._replace(tensor=tensor, present=present)
    return found


def minimize(
    optimizer: Optimizer, loss: Tensor, startup: Program | None, wanted: Named, no_grad_set: Named
) -> list[tuple[Tensor, Tensor]]:
    """Add the backward pass and a step to the program of `loss`, and the state to `startup`."""
    if not isinstance(startup, Program | None):
        raise TypeError(f"startup_program must be a Program, not {type(startup).__name__}")
    builder = builder_for(loss, "the loss")
    with builder.recording():
        if wanted is None and not optimizer._takes_any_parameter:
            wanted = [member.parameter for member in optimizer._members()]
        found = _backward(builder, loss, wanted, no_grad_set)
        if not found:
            raise ValueError("the loss depends on none of the optimizer's trainable parameters")
        optimizer._adopt(found)
        optimizer._identify(found)
        _declare_state(optimizer, builder, builder.startup if startup is None else startup._builder)
        with builder.training_only():
            for parameter, gradient in found.items():
                set_grad(parameter, gradient.tensor, gradient.present)
            pairs = optimizer._step(found.__contains__)
            for parameter in found:
                set_grad(parameter, None)
    return pairs


def _declare_state(optimizer: Optimizer, main: Builder, startup: Builder) -> None:
    optimizer._make_state(optimizer._trainable())
    for parameter, remembered, _ in optimizer._members():
        for slot, tensor in remembered.items():
            if tensor.name is None:
                tensor.name = main.free_name(f"{parameter.name}_{slot}_0")
                tensor.persistable = True
                startup.initialise(tensor)
