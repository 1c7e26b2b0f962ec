"""From JSON to a Program. Nothing in it is trusted: the verifier infers every type again."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from congeal.jit.archive import validation as limits
from congeal.jit.archive.attributes import attribute_kinds
from congeal.jit.archive.messages import decode_constant, decode_failure, decode_template
from congeal.jit.archive.validation import entries, expect, integer, look_up, pick, within
from congeal.runtime import dtypes, prims
from congeal.runtime.errors import Location
from congeal.runtime.ir import Block, Op, Program, TensorType, Value
from congeal.runtime.messages import Failure, Template
from congeal.runtime.primitive import PRIMITIVES
from congeal.runtime.sizes import Size, Sizes, Symbol, collect
from congeal.runtime.verifier import verify


class SavedLocation(Location):
    """A line of source on another machine. A file of that name here is not opened."""

    def quote(self) -> str:
        return str(self)


def decode_program(item: Any, constants: list[np.ndarray]) -> Program:
    """The program that `encode_program` described. Anything else is a ValueError."""
    keys = "name", "body", "steady", "updates", "symbols", "locations"
    name, body, steady, updates, symbols, locations = entries(item, *keys)
    reader = _Reader(constants, symbols, locations)
    program = Program(
        reader.block(body, Block(), depth=0),
        expect(name, str),
        frozenset(reader.integers(steady)),
        dict(map(reader.integers, expect(updates, list))),  # type: ignore[arg-type]
    )
    verify(program)
    return program


def _name(item: Any) -> str | None:
    return None if item is None else expect(item, str)


def _location(item: Any) -> Location:
    file, line, function, *layers = expect(item, list)
    within(len(layers), limits.MAX_NESTING, "the nesting of layers")
    names = tuple(expect(layer, str) for layer in layers)
    return SavedLocation(expect(file, str), integer(line), expect(function, str), names)


class _Reader:
    def __init__(self, constants: list[np.ndarray], symbols: Any, locations: Any) -> None:
        self.constants = constants
        self.symbols = [Symbol(_name(name)) for name in expect(symbols, list)]
        self.locations = [_location(location) for location in expect(locations, list)]
        self.values: list[Value] = []
        self.functions: list[prims.Function] = []
        self.op_count = 0
        self.input_count = 0  # of the op whose attributes are being read

    def block(self, item: Any, block: Block, depth: int) -> Block:
        within(depth, limits.MAX_NESTING, "the nesting of regions")
        params, names, ops, results = entries(item, "params", "names", "ops", "results")
        for param, name in zip(expect(params, list), expect(names, list), strict=True):
            self.values.append(block.add_param(self.type(param), _name(name)))
        self.op_count += len(expect(ops, list))
        within(self.op_count, limits.MAX_OPS, "the number of ops")
        block.ops = [self.op(op, block, depth) for op in ops]
        block.results = self.uses(results)
        return block

    def op(self, item: Any, block: Block, depth: int) -> Op:
        keys = "op", "inputs", "attrs", "regions", "outputs", "at"
        name, inputs, attrs, regions, outputs, at = entries(item, *keys)
        primitive = look_up(PRIMITIVES, name, "primitive")
        if primitive is prims.host_call:
            raise ValueError("a saved program cannot call Python")
        location = None if at is None else pick(self.locations, at, "location")
        op = Op(primitive, tuple(self.uses(inputs)), {}, location=location)
        if primitive is prims.call:
            (results,), (body,) = entries(attrs, "results"), expect(regions, list)
            function = prims.Function(Block(), list(map(self.declared, expect(results, list))))
            self.functions.append(function)
            op.regions = (self.block(body, function.body, depth + 1),)
            op.attrs["function"] = self.functions.pop()
        else:
            self.input_count = len(op.inputs)
            kinds = attribute_kinds(primitive)
            for key, attr in zip(kinds, entries(attrs, *kinds), strict=True):
                op.attrs[key] = getattr(self, kinds[key])(attr)
            op.regions = tuple(self.block(r, Block(), depth + 1) for r in expect(regions, list))
        op.outputs = tuple(Value(self.type(output), block, op) for output in expect(outputs, list))
        self.values += op.outputs
        return op

    def uses(self, item: Any) -> list[Value]:
        return [pick(self.values, position, "value") for position in expect(item, list)]

    def type(self, item: Any) -> TensorType:
        dtype, sizes = expect(item, list)
        shape = self.sizes(sizes)
        count = math.prod(size for size in shape if isinstance(size, int) and size)
        within(count, limits.MAX_ELEMENTS, "the number of elements")
        return TensorType(self.dtype(dtype), shape)

    def declared(self, item: Any) -> tuple[dtypes.DType, tuple[Size | None, ...]]:
        dtype, shape = expect(item, list)
        sizes = tuple(None if size is None else self.size(size) for size in expect(shape, list))
        return self.dtype(dtype), sizes

    def size(self, item: Any) -> Size:
        if type(item) is not list:
            return integer(item)
        within(len(item), limits.MAX_TERMS, "the number of terms in a size")
        terms = []
        for term in item:
            factor, *symbols = expect(term, list)
            within(len(symbols), limits.MAX_DEGREE, "the degree of a size")
            monomial = tuple(sorted(pick(self.symbols, position, "symbol") for position in symbols))
            terms.append((monomial, integer(factor)))
        if len({monomial for monomial, _ in terms}) < len(terms):
            raise ValueError("a size repeats a term")
        return collect(terms)

    def sizes(self, item: Any) -> Sizes:
        within(len(expect(item, list)), limits.MAX_RANK, "the number of axes")
        return tuple(map(self.size, item))

    def integers(self, item: Any) -> tuple[int, ...]:
        return tuple(map(integer, expect(item, list)))

    def flag(self, item: Any) -> bool:
        return expect(item, bool)

    def string(self, item: Any) -> str:
        return expect(item, str)

    def number(self, item: Any) -> float:
        number = decode_constant(item)
        return number if type(number) in (bool, float) else integer(number)

    def dtype(self, item: Any) -> dtypes.DType:
        return dtypes.as_dtype(look_up(dtypes.NAMES, item, "dtype"))

    def array(self, item: Any) -> np.ndarray:
        return pick(self.constants, item, "constant")

    def template(self, item: Any) -> Template:
        return decode_template(item, self.input_count)

    def failure(self, item: Any) -> Failure:
        return decode_failure(item, self.input_count - 1)  # the first input is the condition

    def function(self, item: Any) -> prims.Function:
        return pick(self.functions, item, "enclosing call")

    integer = staticmethod(integer)
