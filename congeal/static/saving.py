"""Checkpoints of a static program's weights, and inference models in the format of `jit.save`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.io import nested
from congeal.io.files import Path
from congeal.jit.manifest import RANDOM_KEY, Argument, Method, Weight, role_of, write_saved
from congeal.jit.spec import InputSpec
from congeal.jit.staging.forms import Form, Varying, tensor_form
from congeal.jit.staging.signals import RETURNED
from congeal.jit.translated import load, with_suffix
from congeal.runtime.ir import Value
from congeal.runtime.placement import on_host
from congeal.runtime.random import generator_key
from congeal.runtime.state import untraced
from congeal.runtime.tensor import Tensor
from congeal.static.builder import Builder
from congeal.static.control import flatten
from congeal.static.copying import clone, freeze
from congeal.static.executor import Executor, as_program
from congeal.static.program import Program, builder_for, feed_in, value_in
from congeal.static.scope import global_scope, type_of

_CHECKPOINT = "persistables.safetensors"


def _check_executor(executor: Any) -> None:
    if not isinstance(executor, Executor):
        raise TypeError(f"expected an Executor, not {type(executor).__name__}")


def _persistables(program: Any) -> dict[str, Tensor]:
    builder = as_program(program)._builder
    return {name: x for name, x in (builder.declared | builder.weights()).items() if x.persistable}


def save_persistables(
    executor: Executor, dirname: Path, main_program: Any = None, filename: str | None = None
) -> None:
    """Write the parameters, buffers and optimizer state of a program or graph to one file."""
    _check_executor(executor)
    held = {
        name: global_scope()._holder(name, x) for name, x in _persistables(main_program).items()
    }
    nested.save(held, os.path.join(dirname, filename or _CHECKPOINT))


def load_persistables(
    executor: Executor, dirname: Path, main_program: Any = None, filename: str | None = None
) -> None:
    """Restore every persistable of a program or graph; if one does not fit, none changes."""
    _check_executor(executor)
    path, wanted = os.path.join(dirname, filename or _CHECKPOINT), _persistables(main_program)
    saved = nested.load(path, return_numpy=True)
    for name, tensor in wanted.items():
        array = saved.get(name) if isinstance(saved, dict) else None
        if not isinstance(array, np.ndarray):
            raise ValueError(f"{path} has no `{name}`; it is the checkpoint of another model")
        if (array.dtype, array.shape) != type_of(tensor):
            raise ValueError(
                f"`{name}` is {array.dtype}{list(array.shape)} in {path}, "
                f"but {type_of(tensor)} in the program"
            )
    with untraced():
        for name, tensor in wanted.items():
            global_scope()._fill(name, tensor, saved[name])


def save_inference_model(
    path_prefix: Path,
    feed_vars: Tensor | Sequence[Tensor | str],
    fetch_vars: Tensor | Sequence[Tensor | str],
    executor: Executor,
    program: Any = None,
) -> None:
    """Write what `fetch_vars` need, as in a clone for test, to `path_prefix + ".congeal"`.

    `jit.load` gives a layer that takes `feed_vars`. `program` is by default that of the fetches.
    """
    _check_executor(executor)
    path = with_suffix(path_prefix)
    feeds, fetches = (
        [*x] if isinstance(x, (list, tuple)) else [x] for x in (feed_vars, fetch_vars)
    )
    if not fetches:
        raise ValueError("fetch_vars is empty")
    is_implied = program is None and isinstance(fetches[0], Tensor)
    whole = builder_for(fetches[0], "a fetch") if is_implied else as_program(program)._builder
    with untraced():
        for item in fetches:  # a view catches up before the program is copied
            value_in(whole, item, "the fetch")
        builder = clone(whole, for_test=True)
        fed = [feed_in(builder, item)[0] for item in feeds]
        results = [value_in(builder, item, "the fetch") for item in fetches]
        _write(path, builder, fed, results, bool(whole.family.training_only))


def _write(
    path: str, builder: Builder, fed: list[Value], results: list[Value], is_frozen: bool
) -> None:
    program, kept = freeze(builder, results, first_inputs=fed, with_updates=False)
    inputs: list[Argument | str] = []
    weights, arrays = [], {}
    for value in kept:
        name, source = str(value.name), builder.sources[value]
        if value in fed:
            inputs.append(Argument(name, name, []))
        elif not isinstance(source, Tensor):
            raise ValueError(f"fetch_vars need `{name}`, which is not in feed_vars")
        elif source is generator_key:
            inputs.append(RANDOM_KEY)
        else:
            inputs.append(name)
            weights.append(Weight(name, name, role_of(source, source.persistable)))
            arrays[name] = on_host(global_scope()._holder(name, source)._read())
    leaves = [
        tensor_form(value.dtype, tuple(n if type(n) is int else Varying() for n in value.shape))
        for value in results
    ]
    returned = leaves[0] if len(leaves) == 1 else Form("list", (), list, leaves)
    parameters: dict[str, str | None] = {str(value.name): None for value in fed}
    method = Method(program, inputs, parameters, Form("exit", (), RETURNED, [returned]))
    write_saved(path, {"forward": method}, weights, arrays, is_frozen)


def load_inference_model(path_prefix: Path, executor: Executor) -> list[Any]:
    """A program with the `forward` of a saved file, the names of its feeds, and its fetches."""
    _check_executor(executor)
    with untraced():
        layer = load(path_prefix)
        for key, tensor in layer.state_dict().items():
            tensor.name, tensor.persistable = key, True
            global_scope()._holder(key, tensor)
    program = Program()
    builder, forward = program._builder, vars(layer).get("forward")
    if forward is None:
        raise ValueError(f"{with_suffix(path_prefix)} has no `forward`; read it with `jit.load`")
    with builder.recording():
        feeds = [
            builder.add_feed(InputSpec(list(x.sizes), x.dtype, builder.free_name(x.name)))
            for x in forward.specs()
        ]
        fetches, _ = flatten(forward(*feeds))
    return [program, [x.name for x in feeds], fetches]
