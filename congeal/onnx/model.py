"""A whole model: its inputs, weights and outputs, and the file."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any, BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from congeal.io.files import replacing
from congeal.jit.archive.writer import raw_bytes
from congeal.jit.manifest import RANDOM_KEY, Argument, Method
from congeal.kernels.passes import optimize
from congeal.onnx.blocks import translate
from congeal.onnx.graph import Graph, Wire, describe, names_read, working_dtype
from congeal.onnx.results import Results
from congeal.runtime.ir import Program, Value
from congeal.runtime.sizes import Poly

_MOST_INLINE_BYTES = 2**31 - 2**27  # protobuf stops at 2 GiB
_SMALL_BYTES = 1024  # shape inference reads such constants, so they stay in the model
_PAGE = 4096


def write_model(path: str, method: Method, weights: Mapping[str, np.ndarray], opset: int) -> None:
    """Write the file; weights too large for it go to `path + ".data"`."""
    model, arrays = _build(method, weights, opset)
    with replacing(path) as temporary:
        if sum(array.nbytes for array in arrays.values()) > _MOST_INLINE_BYTES:
            with replacing(path + ".data") as data, open(data, "wb") as file:
                _add_arrays(model, arrays, file, os.path.basename(path) + ".data")
        else:
            _add_arrays(model, arrays)
        with open(temporary, "wb") as file:
            file.write(model.SerializeToString())


def _add_arrays(
    model: ModelProto,
    arrays: Mapping[str, np.ndarray],
    file: BinaryIO | None = None,
    name: str = "",
) -> None:
    for key, array in arrays.items():
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = model.graph.initializer.add(name=key, data_type=dtype, dims=array.shape)
        if file is None or array.nbytes <= _SMALL_BYTES:
            tensor.raw_data = raw_bytes(array).tobytes()
            continue
        file.write(bytes(-file.tell() % _PAGE))
        tensor.data_location = TensorProto.EXTERNAL
        for field, value in {
            "location": name,
            "offset": file.tell(),
            "length": array.nbytes,
        }.items():
            tensor.external_data.add(key=field, value=str(value))
        file.write(raw_bytes(array))


def _name(source: Argument | str) -> str:
    return source.name if isinstance(source, Argument) else source


def _unused(name: str, taken: Collection[str]) -> str:
    name = name.lstrip("/") or "input"  # inner names begin with a slash
    while name in taken:
        name += "_"
    return name


def _build(
    method: Method, weights: Mapping[str, np.ndarray], opset: int
) -> tuple[ModelProto, dict[str, np.ndarray]]:
    graph, program = Graph(), optimize(method.program)
    taken, sizes = set[str](), dict[Any, str]()
    inputs = []
    pairs = list(zip(method.inputs, program.inputs, strict=True))
    for source, value in sorted(pairs, key=lambda pair: isinstance(pair[0], str)):
        taken.add(name := _unused(_name(source), taken))
        graph.wires[value] = Wire(graph, name, value.dtype).cast(working_dtype(value.dtype))
        if isinstance(source, Argument):
            inputs.append(_input(graph, name, value, sizes))
        elif source != RANDOM_KEY:
            graph.arrays[name] = weights[source]
    translate(graph, program.body)
    _refuse_updates(graph, method, program)
    outputs = []
    for at, output in enumerate(Results(graph, method.result, program.outputs).outputs()):
        name = _unused(f"output_{at}", taken)
        graph.scope.nodes.append(helper.make_node("Identity", [output.wire.name], [name]))
        outputs.append(
            output._replace(shape=[sizes.get(n, n) for n in output.shape]).describe(name)
        )
    body, opsets = graph.scope.finish(inputs, outputs), [helper.make_opsetid("", opset)]
    body.name, used = program.name, set(names_read(body.node))
    version = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(
        body, opset_imports=opsets, ir_version=version, producer_name="congeal"
    )
    return model, {name: array for name, array in graph.arrays.items() if name in used}


def _input(graph: Graph, name: str, value: Value, sizes: dict[Any, str]) -> ValueInfoProto:
    """Runtimes check an input's constant sizes, but not that those with one name are equal."""
    for axis, size in enumerate(value.shape):
        if not isinstance(size, Poly):
            continue
        if size.symbol and (size.symbol.origin, size.symbol.axis) == (value, axis):
            sizes[size] = _unused(size.symbol.name or f"{name}_{axis}", sizes.values())
        else:
            fits = graph.wires[value].apply("Shape").take(axis).equals(graph.size(size))
            graph.require(fits, f"ValueError: axis {axis} of `{name}` has the wrong size")
    return describe(name, value.dtype, [sizes.get(size, size) for size in value.shape])


def _refuse_updates(graph: Graph, method: Method, program: Program) -> None:
    for output, at in program.updates.items():
        source, producer = method.inputs[at], program.outputs[output].producer
        if producer is not None and producer.location is not None:
            graph.location = producer.location
        graph.refuse(
            f"it cannot change `{_name(source)}` in place",
            "write to a `clone()`, and return that",
        )
