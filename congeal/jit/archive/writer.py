"""From a Program to JSON. Values and symbols are numbered in the order of their definition."""

from __future__ import annotations

import hashlib
import json
import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.jit.archive.attributes import attribute_kinds
from congeal.jit.archive.messages import encode_constant, encode_failure, encode_template
from congeal.jit.archive.validation import MAX_NESTING
from congeal.runtime import prims
from congeal.runtime.dtypes import DType
from congeal.runtime.errors import Location, StagingError
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.sizes import Poly, Size, Symbol


class Constants:
    """The arrays of `constant` ops, in order of first use, with equal ones kept once."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.positions: dict[Any, int] = {}

    def position(self, array: np.ndarray) -> int:
        key = array.dtype, array.shape, hashlib.sha256(raw_bytes(array)).digest()
        if key not in self.positions:
            self.positions[key] = len(self.arrays)
            self.arrays.append(array)
        return self.positions[key]


def raw_bytes(array: np.ndarray) -> Any:
    """The elements in row order as a buffer, which is no copy if they lie that way."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def encode_program(program: Program, constants: Constants) -> dict[str, Any]:
    """The JSON of a well-formed program, whose arrays are added to `constants`."""
    writer = _Writer(constants)
    return {
        "name": program.name,
        "body": writer.block(program.body),
        "steady": sorted(program.steady),
        "updates": sorted(map(list, program.updates.items())),
        "symbols": [symbol.name for symbol in writer.symbols],
        "locations": [[*location[:3], *location.layers] for location in writer.locations],
    }


def program_digest(program: Program) -> str:
    """A hash that programs share only if they are equal but for their names and lines."""
    description = encode_program(program, constants := Constants())
    del description["locations"], description["body"]["names"]
    text = json.dumps(description) + repr([*constants.positions])
    return hashlib.sha256(text.encode()).hexdigest()


class _Writer:
    def __init__(self, constants: Constants) -> None:
        self.array = constants.position
        self.values: dict[Value, int] = {}
        self.symbols: dict[Symbol, int] = {}
        self.locations: dict[Location, int] = {}
        self.functions: list[prims.Function] = []  # of the calls around the op, outermost first

    def block(self, block: Block) -> dict[str, Any]:
        return {
            "params": self.define(block.params),
            "names": [param.name for param in block.params],
            "ops": [self.op(op) for op in block.ops],
            "results": [self.values[value] for value in block.results],
        }

    def op(self, op: Op) -> dict[str, Any]:
        if op.primitive is prims.host_call:
            raise StagingError(
                f"{op.attrs['label']} runs in Python, so a program that calls it cannot be saved",
                "write it with tensor operations, or move the call out of the saved function",
                op.location,
            )
        depth = len(self.functions)
        if op.primitive is prims.call:
            self.functions.append(op.attrs["function"])
        encoded = {
            "op": op.primitive.name,
            "inputs": [self.values[value] for value in op.inputs],
            "attrs": {name: self.attribute(op, name) for name in sorted(op.attrs)},
            "regions": [self.block(region) for region in op.regions],
            "outputs": self.define(op.outputs),
            "at": self.location(op.location),
        }
        if op.primitive is prims.call:
            encoded["attrs"] = {"results": self.declared(self.functions[depth])}
        del self.functions[depth:]
        return encoded

    def attribute(self, op: Op, name: str) -> Any:
        if op.primitive is not prims.check:
            return getattr(self, attribute_kinds(op.primitive)[name])(op.attrs[name])
        try:
            return encode_failure(op.attrs[name])
        except TypeError as error:
            raise StagingError(
                f"this exception cannot be saved: {error}",
                "raise a subclass of Exception whose arguments are strings or numbers",
                op.location,
            ) from None

    def define(self, values: Sequence[Value]) -> list[Any]:
        for value in values:
            self.values[value] = len(self.values)
            for size in value.shape:
                if isinstance(size, Poly) and size.symbol:
                    self.symbols.setdefault(size.symbol, len(self.symbols))
        return [[value.dtype.name, self.sizes(value.shape)] for value in values]

    def declared(self, function: prims.Function) -> list[Any]:
        return [
            [dtype.name, [None if size is None else self.size(size) for size in shape]]
            for dtype, shape in function.results
        ]

    def location(self, location: Location | None) -> int | None:
        if location is None:
            return None
        file = re.split(r"[/\\]", location.file)[-1]
        portable = location._replace(file=file, layers=location.layers[:MAX_NESTING])
        return self.locations.setdefault(portable, len(self.locations))

    def size(self, size: Size) -> Any:
        if not isinstance(size, Poly):
            return operator.index(size)
        return sorted([factor, *sorted(self.symbols[s] for s in m)] for m, factor in size.terms)

    def sizes(self, sizes: Sequence[Size]) -> list[Any]:
        return [self.size(size) for size in sizes]

    def dtype(self, dtype: DType) -> str:
        return dtype.name

    def function(self, function: prims.Function) -> int:
        return self.functions.index(function)

    integer, integers = size, sizes
    flag, string = bool, str
    number = staticmethod(encode_constant)
    template = staticmethod(encode_template)
