"""`jit.save`: traces each method for inference, prunes it, and writes one file."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from congeal.jit.concrete import ConcreteProgram
from congeal.jit.decorators import checked_spec, original
from congeal.jit.loaded_method import LoadedMethod
from congeal.jit.manifest import RANDOM_KEY, Argument, Method, Weight, role_of, write_saved
from congeal.jit.spec import InputSpec, with_examples
from congeal.jit.staging.forms import DIFFERS, Form
from congeal.jit.staging.signals import RETURNED
from congeal.jit.staging.slots import TailSlot
from congeal.jit.static_function import StaticFunction, trace_for_user
from congeal.jit.tracing import Trace, trace_lock
from congeal.jit.translated import with_suffix
from congeal.nn import Layer
from congeal.runtime.errors import StagingError
from congeal.runtime.headroom import room_for_frames
from congeal.runtime.placement import on_host
from congeal.runtime.pruning import prune
from congeal.runtime.random import generator_key
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor


@room_for_frames
def save(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    output_spec: Sequence[Tensor] | None = None,
) -> None:
    """Write a Layer or a function, with its weights, to `path + ".congeal"`.

    A Layer is saved in eval mode, with `forward` and each compiled method that has a spec or has
    been called. `output_spec`, a part of `forward.outputs`, prunes what those do not need.
    """
    path = with_suffix(path)
    methods, weights, reads_mode = _pruned_methods("jit.save", layer, input_spec, output_spec)
    arrays = {name: on_host(tensor._read()) for tensor, name in weights.used.items()}
    frozen = reads_mode or any(map(_depends_on_mode, weights.layers))
    write_saved(path, methods, weights.describe(), arrays, frozen)


def pruned_method(
    layer: Any, input_spec: Any, output_spec: Any
) -> tuple[Method, dict[str, Tensor]]:
    """The `forward` that `save` would write, and its weights by name."""
    methods, weights, _ = _pruned_methods("export", layer, input_spec, output_spec, False)
    return methods["forward"], {name: tensor for tensor, name in weights.used.items()}


def _pruned_methods(
    caller: str, layer: Any, input_spec: Any, output_spec: Any, with_others: bool = True
) -> tuple[dict[str, Method], _Weights, bool]:
    """The methods, their weights, and whether any asks if it is training."""
    if not callable(layer) or isinstance(layer, type):
        raise TypeError(f"{caller} takes a Layer or a function, not {type(layer).__name__}")
    input_spec, is_layer = checked_spec(input_spec), isinstance(layer, Layer)
    owner = layer if is_layer else getattr(original(layer), "__self__", None)
    owner = layer.layer if isinstance(layer, LoadedMethod) else owner
    weights = _Weights(owner if isinstance(owner, Layer) else None)
    functions = {"forward": layer.forward if is_layer else layer}
    if is_layer and with_others:
        functions = _methods_of(layer, input_spec)
    methods, reads_mode = {}, False
    with trace_lock, _evaluating(weights.layers), grad_mode(True):
        for name, function in functions.items():
            is_main = name == "forward"
            traced = _trace(
                function, layer if is_layer and is_main else None, input_spec if is_main else None
            )
            chosen = (
                _chosen_outputs(function, output_spec)
                if is_main and output_spec is not None
                else None
            )
            methods[name] = _prune(traced, chosen, weights)
            reads_mode |= traced.guards.has_read("training")
    return methods, weights, reads_mode


def _methods_of(layer: Layer, input_spec: Any) -> dict[str, Any]:
    names = [
        name
        for holder in (layer, *type(layer).__mro__)
        for name, x in vars(holder).items()
        if isinstance(x, (StaticFunction, LoadedMethod)) and name.isidentifier()
    ]
    found = {name: getattr(layer, name) for name in dict.fromkeys(names)}
    ready = {name: f for name, f in found.items() if _known_arguments(f) is not None}
    return {"forward": layer.forward} | ready if input_spec is not None or not ready else ready


def _known_arguments(function: Any) -> tuple[Any, ...] | None:
    """What to trace with when `save` is given no spec: the function's own, or its last call's."""
    if isinstance(function, LoadedMethod):
        return function.specs()
    if not isinstance(function, StaticFunction):
        return None
    if function._cache._recent:
        return function._cache._recent[0]._arguments
    return (
        None
        if function._input_spec is None
        else function._binder.bind_specs(function._input_spec, (), {})
    )


def _trace(function: Any, layer: Layer | None, input_spec: Any) -> Trace:
    static = StaticFunction(original(function))
    arguments = (
        _known_arguments(function)
        if input_spec is None
        else static._binder.bind_specs(input_spec, (), {})
    )
    if arguments is None and static._binder.parameters:
        raise ValueError(
            f"to save `{static._binder.name}`, give an input_spec, or compile it and call it first"
        )
    specs: dict[int, InputSpec] = {}
    request = static._request(
        layer or static._function, with_examples(arguments or (), specs), specs, None
    )
    return trace_for_user(dataclasses.replace(request, for_saving=True))


@contextmanager
def _evaluating(layers: list[Layer]) -> Iterator[None]:
    modes = [layer.training for layer in layers]
    try:
        for layer in layers:
            layer.training = False
        yield
    finally:
        for layer, mode in zip(layers, modes, strict=True):
            layer.training = mode


def _depends_on_mode(layer: Layer) -> bool:
    names = " ".join(base.__name__ for base in type(layer).__mro__)
    own = vars(layer)
    return (
        "Dropout" in names
        or "BatchNorm" in names
        or bool(own.get("dropout") or own.get("_is_frozen"))
    )


def _chosen_outputs(function: Any, output_spec: Any) -> list[int]:
    if not isinstance(output_spec, (list, tuple)) or not output_spec:
        raise TypeError("output_spec must be a list with some of `forward.outputs`")
    programs: list[ConcreteProgram] = list(getattr(function, "program_cache", ()))
    positions = {id(x): at for program in programs for at, x in enumerate(program.outputs)}
    if any(id(x) not in positions for x in output_spec):
        raise ValueError("each entry of output_spec must be one of `forward.outputs`")
    return [positions[id(x)] for x in output_spec]


def _check_effects(traced: Trace) -> None:
    """A loaded program has no Python objects, so only writes that it never reads may go."""
    guards = traced.guards
    for slot in traced.slots:
        if not isinstance(slot, TailSlot) and slot.key not in guards.unread_writes:
            raise StagingError(
                f"the function changes {slot}, which a saved program cannot carry to its next call",
                "keep that state in a buffer and change it in place, or pass it in and return it",
                guards.write_locations.get(slot.key),
            )
    if traced.deferred or any(entry.real is None for entry in traced.inputs):
        raise StagingError("an optimizer's step cannot be saved", "save the model's own methods")


def _prune(traced: Trace, chosen: list[int] | None, weights: _Weights) -> Method:
    _check_effects(traced)
    result, leaves = traced.form.children[0], traced.form.leaves()
    if chosen is not None:
        tensors = [
            node for node in result.nodes() if node.kind == "tensor" and node.same is DIFFERS
        ]
        if max(chosen) >= len(tensors) or any(
            node.kind in ("choice", "run") for node in result.nodes()
        ):
            raise ValueError(
                "output_spec needs a result with the same tensors on all paths, and in eval mode"
            )
        picked = [tensors[at] for at in chosen]
        value = picked[0] if len(picked) == 1 else Form("list", (), list, picked)
        result = Form("exit", (), RETURNED, [value])
    outputs = [leaves.index(leaf) for leaf in result.leaves()]
    needed = prune(traced.program, outputs, keep_checks=chosen is None)[1]
    outputs += [out for out, at in traced.program.updates.items() if chosen is None or at in needed]
    program, kept = prune(
        traced.program, outputs, keep_inputs=chosen is None, keep_checks=chosen is None
    )
    entries = [traced.inputs[at] for at in kept]
    arguments = {
        id(x): (name, path)
        for name, value in zip(traced.given, traced.arguments, strict=True)
        for path, x in _tensors_in(value)
    }
    inputs = [
        Argument(x.value.name or x.label, *arguments[id(x.real)])
        if id(x.real) in arguments
        else weights.name(x.real)
        for x in entries
    ]
    used, given = (
        {x.parameter for x in inputs if isinstance(x, Argument)},
        {name for name, _ in arguments.values()},
    )
    parameters = {
        name: None if name in used else repr(value)
        for name, value in zip(traced.given, traced.arguments, strict=True)
        if name in used or name not in given
    }
    return Method(program, inputs, parameters, result)


def _tensors_in(value: Any) -> Iterator[tuple[list[Any], Tensor]]:
    if isinstance(value, Tensor):
        yield [], value
    elif isinstance(value, (list, tuple, dict)) or dataclasses.is_dataclass(value):
        parts = (
            enumerate(value)
            if isinstance(value, (list, tuple))
            else value.items()
            if isinstance(value, dict)
            else vars(value).items()
        )
        yield from (([key, *path], x) for key, part in parts for path, x in _tensors_in(part))


class _Weights:
    """The outside tensors that the methods use, under the names of the Layer's `state_dict`."""

    def __init__(self, layer: Layer | None) -> None:
        self.layers = layer.sublayers(include_self=True) if layer is not None else []
        self.state = layer.state_dict(use_hook=False) if layer is not None else {}
        self.names = {tensor: name for name, tensor in reversed(self.state.items())}
        self.used: dict[Tensor, str] = {}

    def name(self, tensor: Any) -> str:
        if tensor is generator_key:
            return RANDOM_KEY
        return self.used.setdefault(tensor, self.names.get(tensor) or f"captured_{len(self.used)}")

    def describe(self) -> list[Weight]:
        """An entry for each key; tied weights have one stored name."""
        listed = [(key, tensor) for key, tensor in self.state.items() if tensor in self.used]
        others = [(name, tensor) for tensor, name in self.used.items() if tensor not in self.names]
        return [
            Weight(key, self.used[x], role_of(x, x in self.names)) for key, x in listed + others
        ]
