"""The part of a saved file that says how to call each program, and what its weights are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from congeal.jit.archive import Archive, decode_constant, encode_constant, write_archive
from congeal.jit.archive import validation as limits
from congeal.jit.archive.validation import entries, expect, is_special, look_up, plain_name, within
from congeal.jit.saved_forms import decode_result, encode_form
from congeal.jit.staging.forms import Form, leaf_dtype
from congeal.nn.parameter import Parameter
from congeal.runtime import dtypes
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Program
from congeal.runtime.tensor import Tensor

RANDOM_KEY = "<random>"  # stands for the generator's state among a method's weights
_ROLES = {role: role for role in ("parameter", "frozen", "buffer", "constant")}
# The loaded layer assigns to attributes of these names.
_TAKEN, _TAKEN_AT_THE_TOP = ("", "training", "_persistable"), ("forward", "_is_frozen")


class Weight(NamedTuple):
    """An entry of the loaded layer: its dotted key, the name of its tensor, and its role."""

    key: str
    stored: str
    role: str


@dataclass
class Argument:
    """A tensor that the caller gives: in which parameter, and where inside it."""

    name: str
    parameter: str
    path: list[Any]


@dataclass
class Method:
    """Each input of `program` is an Argument, or the name of a weight.

    Its outputs are the leaves of `result`, and then the new values of the inputs in its `updates`.
    `parameters` has, in order, the text of each value that was built in, and None for the others.
    """

    program: Program
    inputs: list[Argument | str]
    parameters: dict[str, str | None]
    result: Form


def role_of(tensor: Tensor, is_state: bool) -> str:
    """The role of a weight; `is_state` says that it belongs in the loaded layer's `state_dict`."""
    if isinstance(tensor, Parameter):
        return "frozen" if tensor.stop_gradient else "parameter"
    return "buffer" if is_state else "constant"


def write_saved(
    path: str,
    methods: dict[str, Method],
    weights: list[Weight],
    arrays: dict[str, np.ndarray],
    frozen: bool,
) -> None:
    """Write the file, with what `decode_manifest` will give, and the arrays by stored name."""
    try:
        described = [[name, _encode_method(method)] for name, method in methods.items()]
    except TypeError as error:
        remedy = "return tensors, numbers and strings, in lists, tuples, dicts or dataclasses"
        raise StagingError(f"the result cannot be saved: {error}", remedy) from None
    manifest = {"methods": described, "weights": list(map(list, weights)), "frozen": frozen}
    archive = Archive({name: x.program for name, x in methods.items()}, arrays, manifest)
    try:
        decode_manifest(archive)  # never write what could not be read
    except ValueError as error:
        raise ValueError(f"cannot save {path}: {error}") from None
    write_archive(path, archive)


def _encode_method(method: Method) -> dict[str, Any]:
    inputs = [
        x if isinstance(x, str) else [x.name, x.parameter, encode_constant(x.path)]
        for x in method.inputs
    ]
    return {
        "inputs": inputs,
        "parameters": list(map(list, method.parameters.items())),
        "result": encode_form(method.result),
    }


def decode_manifest(archive: Archive) -> tuple[dict[str, Method], list[Weight], bool]:
    """The methods, the weights, and whether saving froze anything. Any fault is a ValueError."""
    listed, weights, frozen = entries(archive.manifest, "methods", "weights", "frozen")
    within(len(expect(listed, list)), limits.MAX_METHODS, "the number of methods")
    weights = _decode_weights(weights, archive.tensors)
    types = {
        x.stored: (archive.tensors[x.stored].dtype, archive.tensors[x.stored].shape)
        for x in weights
    }
    types[RANDOM_KEY] = dtypes.int64, (2,)
    methods = {}
    for entry in listed:
        name, item = expect(entry, list)
        methods[name] = _decode_method(
            item, look_up(archive.programs, plain_name(name), "program"), types
        )
    if not listed or not len(listed) == len(methods) == len(archive.programs):
        raise ValueError("there must be one method for each program")
    return methods, weights, expect(frozen, bool)


def _decode_weights(items: Any, tensors: dict[str, np.ndarray]) -> list[Weight]:
    within(len(expect(items, list)), limits.MAX_WEIGHTS, "the number of weights")
    weights, holders = [], set[str]()
    for item in items:
        key, stored, role = (expect(part, str) for part in expect(item, list))
        dtype, role = look_up(tensors, stored, "weight").dtype, look_up(_ROLES, role, "role")
        if stored == RANDOM_KEY or (role == "parameter" and dtype not in dtypes.FLOATS):
            raise ValueError(f"{stored!r} cannot be a {role}")
        within(key.count("."), limits.MAX_NESTING, "the nesting of layers")
        parts = key.split(".")
        if parts[0] in _TAKEN_AT_THE_TOP or any(x in _TAKEN or is_special(x) for x in parts):
            raise ValueError(f"a weight may not be named {key!r}")
        weights.append(Weight(key, stored, role))
        while (key := key.rpartition(".")[0]) and key not in holders:
            holders.add(key)
        within(len(holders), limits.MAX_WEIGHTS, "the number of layers")
    if len({x.key for x in weights} - holders) < len(weights):
        raise ValueError("a weight has the name of another, or of a layer")
    return weights


def _decode_method(item: Any, program: Program, types: dict[str, Any]) -> Method:
    inputs, parameters, result = entries(item, "inputs", "parameters", "result")
    pairs = [expect(pair, list) for pair in expect(parameters, list)]
    texts = {expect(name, str): text if text is None else expect(text, str) for name, text in pairs}
    if len(texts) < len(pairs) or len(expect(inputs, list)) != len(program.inputs):
        raise ValueError("a method's inputs or parameters do not fit its program")
    sources = [x if type(x) is str else _decode_argument(x, texts) for x in inputs]
    for source, value in zip(sources, program.inputs, strict=True):
        if isinstance(source, str) and look_up(types, source, "weight") != value.type:
            raise ValueError(f"the weight {source!r} does not fit its program")
    method = Method(program, sources, texts, decode_result(result))
    _check_outputs(method.result.leaves(), program)
    return method


def _decode_argument(item: Any, parameters: dict[str, str | None]) -> Argument:
    name, parameter, path = expect(item, list)
    if look_up(parameters, parameter, "parameter") is not None:
        raise ValueError("an input belongs to a parameter that is built in")
    keys = expect(decode_constant(path), list)
    within(len(keys), limits.MAX_NESTING, "the nesting of an argument")
    return Argument(expect(name, str), parameter, keys)


def _check_outputs(leaves: list[Form], program: Program) -> None:
    if sorted(program.updates) != list(range(len(leaves), len(program.outputs))) or len(
        leaves
    ) > len(program.outputs):
        raise ValueError("a method's outputs are not its result and then its updates")
    for leaf, value in zip(leaves, program.outputs, strict=False):
        sizes = zip(leaf.shape, value.shape, strict=False)
        differs = any(type(a) is type(b) is int and a != b for a, b in sizes)
        if differs or (leaf_dtype(leaf), len(leaf.shape)) != (value.dtype, value.ndim):
            raise ValueError(f"a method's result does not fit the output {value.type}")
