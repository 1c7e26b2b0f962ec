"""The part of a saved file that says how to call each program, and what its outputs mean."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from congeal.jit.archive import (
    decode_constant,
    decode_error_type,
    encode_constant,
    encode_error_type,
)
from congeal.jit.archive.reader import SavedLocation
from congeal.jit.archive.validation import entries, expect, look_up, pick
from congeal.jit.staging.forms import (
    DIFFERS,
    Form,
    Varying,
    atom,
    leaf_dtype,
    number_form,
    tensor_form,
)
from congeal.jit.staging.signals import Raised
from congeal.jit.staging.values import UNBOUND
from congeal.jit.tracing import RETURNED
from congeal.runtime import dtypes
from congeal.runtime.errors import Location
from congeal.runtime.ir import Program
from congeal.runtime.tensor import Shape

RANDOM_KEY = "<random>"  # stands for the generator's state among a method's weights
_CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (list, tuple, dict, OrderedDict, Shape, SimpleNamespace, bool, int, float)
}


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


def encode_method(method: Method) -> dict[str, Any]:
    """JSON for all of a method but its program. What cannot be saved is a TypeError."""
    inputs = [
        x if isinstance(x, str) else [x.name, x.parameter, encode_constant(x.path)]
        for x in method.inputs
    ]
    return {
        "inputs": inputs,
        "parameters": list(map(list, method.parameters.items())),
        "result": _encode_form(method.result),
    }


def decode_method(item: Any, program: Program) -> Method:
    """The inverse of `encode_method`. What does not fit is a ValueError."""
    inputs, parameters, result = entries(item, "inputs", "parameters", "result")
    method = Method(
        program,
        [x if isinstance(x, str) else _decode_argument(*x) for x in inputs],
        dict(parameters),
        _decode_form(result),
    )
    leaves = [(leaf_dtype(leaf), len(leaf.shape)) for leaf in method.result.leaves()]
    outputs = [(value.dtype, value.ndim) for value in program.outputs]
    if (
        len(inputs) != len(program.inputs)
        or leaves != outputs[: len(outputs) - len(program.updates)]
    ):
        raise ValueError("the manifest does not fit its program")
    if any(isinstance(x, Argument) and x.parameter not in method.parameters for x in method.inputs):
        raise ValueError("an input belongs to no parameter")
    return method


def _decode_argument(name: Any, parameter: Any, path: Any) -> Argument:
    return Argument(expect(name, str), expect(parameter, str), list(decode_constant(path)))


def _encode_form(form: Form) -> list[Any]:
    """The nodes as `[kind, details, children]`, each after its children."""
    table: list[Any] = []
    positions: dict[int, int] = {}

    def add(node: Form) -> int:
        if id(node) not in positions:
            row: list[Any]
            if node.same is not DIFFERS:
                row = (
                    ["unbound", None, []]
                    if node.same is UNBOUND
                    else ["constant", encode_constant(node.same), []]
                )
            else:
                row = [node.kind, _encode_details(node), [add(child) for child in node.children]]
            positions[id(node)] = len(table)
            table.append(row)
        return positions[id(node)]

    add(form)
    return table


def _encode_details(node: Form) -> Any:
    match node.kind:
        case "tensor":
            return [node.meta.name, [None if type(n) is Varying else n for n in node.shape]]
        case "number":
            return node.meta.__name__
        case "choice" | "slice" | "range":
            return None
        case "run":
            assert node.element is not None
            return _encode_form(node.element)
        case "list" | "tuple" | "object" | "dict":
            cls = node.meta[0] if node.kind == "dict" else node.meta
            return [_encode_class(cls), encode_constant(node.keys)]
        case "text":
            return encode_constant(node.meta)
        case "exception":
            return encode_error_type(node.meta)
        case "exit":
            where = None if node.meta is RETURNED else node.meta.location or Location("", 0, "")
            return where and [os.path.basename(where.file), where.line, where.function]
    raise TypeError(f"a {node.kind} cannot be saved")


def _field_names(cls: Any) -> list[str] | None:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields) if issubclass(cls, tuple) and hasattr(cls, "_fields") else None


def _encode_class(cls: type) -> Any:
    if _CLASSES.get(cls.__name__) is cls:
        return cls.__name__
    if (fields := _field_names(cls)) is None:
        raise TypeError(f"a {cls.__name__} cannot be saved")
    return [cls.__module__, cls.__name__, fields]


def _decode_class(item: Any, kind: str) -> type:
    """The class itself if its module is imported already, and else one with the same fields."""
    base = {"list": list, "tuple": tuple, "dict": dict, "object": SimpleNamespace}[kind]
    if isinstance(item, str):
        if not issubclass(cls := look_up(_CLASSES, item, "class"), base):
            raise ValueError(f"{item} is no kind of {kind}")
        return cls
    module, name, fields = item
    if kind not in ("tuple", "object") or not all(
        expect(x, str).isidentifier() for x in (name, *fields)
    ):
        raise ValueError("a record must have plain names")
    found = vars(sys.modules[module]).get(name) if expect(module, str) in sys.modules else None
    if (
        isinstance(found, type)
        and _field_names(found) == fields
        and issubclass(found, tuple) == (kind == "tuple")
    ):
        return found
    return (
        namedtuple(name, fields, rename=True)
        if kind == "tuple"
        else dataclasses.make_dataclass(name, fields)
    )


def _decode_form(table: Any) -> Form:
    nodes: list[Form] = []
    for kind, details, children in expect(table, list):
        nodes.append(_decode_node(kind, details, [pick(nodes, at, "node") for at in children]))
    return pick(nodes, len(nodes) - 1, "node")


def _decode_node(kind: str, details: Any, children: list[Form]) -> Form:
    form = Form(kind, (kind,), None, children)
    match kind:
        case "unbound" | "constant":
            return atom(UNBOUND if kind == "unbound" else decode_constant(details))
        case "tensor":
            shape = tuple(Varying() if size is None else expect(size, int) for size in details[1])
            return tensor_form(dtypes.as_dtype(look_up(dtypes.NAMES, details[0], "dtype")), shape)
        case "number":
            return number_form(
                look_up({t.__name__: t for t in dtypes.OF_PYTHON_TYPE}, details, "number")
            )
        case "choice":
            form.tag = number_form(int)
        case "run":
            form.element = _decode_form(details)
        case "list" | "tuple" | "object" | "dict":
            cls, form.keys = _decode_class(details[0], kind), decode_constant(details[1])
            form.meta = (cls, None) if kind == "dict" else cls
        case "text":
            form.meta = decode_constant(details)
        case "exception":
            form.meta = decode_error_type(details)
        case "exit":
            form.meta = (
                RETURNED if details is None else Raised(Exception, SavedLocation(*details), 0)
            )
        case "slice" | "range":
            pass
        case _:
            raise ValueError(f"{kind!r} is no kind of result")
    return form
