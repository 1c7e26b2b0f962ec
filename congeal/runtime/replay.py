"""Copies ops into the current trace, inferring their types again.

Inlining, rewriting and differentiating a program all go through here, so none of them has to
keep symbols and types consistent by hand. A subclass overrides `op` or `leaf`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from congeal.runtime import prims
from congeal.runtime.errors import Location
from congeal.runtime.ir import Block, Op, Program, TensorType, Value
from congeal.runtime.sizes import Size, Symbol, fresh_size, substitute
from congeal.runtime.tracer import Tracer


class Replay:
    """Maps values and symbols to their copies; unmapped ones stand for themselves."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.values: dict[Value, Value] = {}
        self.sizes: dict[Symbol, Size] = {}
        self.functions: dict[prims.Function, prims.Function] = {}
        self.location: Location | None = None  # of the op that was last begun

    def value(self, source: Value) -> Value:
        return self.values.get(source, source)

    def resolve(self, item: Any) -> Any:
        """A size, or nested tuples with sizes, in terms of the copies."""
        return substitute(item, self._size_of)

    def _size_of(self, symbol: Symbol) -> Size:
        size = self.sizes.get(symbol)
        return symbol.size if size is None else size

    def bind(self, sources: Sequence[Value], copies: Sequence[Value]) -> None:
        """Let each copy stand for its source, and its sizes for the symbols that it defines."""
        pairs = list(zip(sources, copies, strict=True))
        for source, copy in pairs:
            for symbol in source.defined_symbols():
                self.sizes[symbol] = copy.shape[symbol.axis]
        for source, copy in pairs:
            shape = self.resolve(source.shape)
            self.values[source] = copy if shape == copy.shape else self.fit(copy, shape)

    def fit(self, value: Value, shape: Sequence[Size | None]) -> Value:
        """`value` with the sizes that `shape` gives, checked at run time where not provable."""
        sizes = tuple(a if b is None else b for a, b in zip(value.shape, shape, strict=True))
        if sizes == value.shape:
            return value
        return self.tracer.emit(prims.assume, value, shape=sizes, operation="call")[0]

    def block(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        """Copy a block's ops into the current one, and return the copies of its results."""
        self.bind(block.params, args)
        tracer, outer = self.tracer, self.tracer.location
        try:
            for op in self.schedule(block):
                tracer.location = self.location = op.location or outer
                self.bind(op.outputs, self.op(op))
        finally:
            tracer.location = outer
        return [self.value(result) for result in block.results]

    def schedule(self, block: Block) -> Iterable[Op]:
        """The ops to copy. Each is copied before the next is asked for."""
        return block.ops

    def params_like(self, sources: Sequence[Value], block: Block) -> list[Value]:
        """Give `block` parameters of the sources' types, with new symbols for those they define."""
        for source in sources:
            self.sizes.update({s: fresh_size(s.name) for s in source.defined_symbols()})
        return [
            block.add_param(TensorType(v.dtype, self.resolve(v.shape)), v.name) for v in sources
        ]

    def op(self, op: Op) -> Sequence[Value]:
        """Copy one op, and return what stands for its outputs."""
        inputs = [self.value(value) for value in op.inputs]
        if op.primitive is prims.recur:
            function = op.attrs["function"]
            return self.tracer.emit(
                prims.recur, *inputs, function=self.functions.get(function, function)
            )
        if op.primitive is prims.call:
            return self._call(op.attrs["function"], inputs)
        attrs = {name: self.resolve(attr) for name, attr in op.attrs.items()}
        if not op.regions:
            return self.leaf(op, inputs, attrs)
        regions = [self.region(region, Block()) for region in op.regions]
        return self.tracer.emit(op.primitive, *inputs, regions=regions, **attrs)

    def leaf(self, op: Op, inputs: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        """Copy an op that has no regions, given its inputs and attributes as copies."""
        return self.tracer.emit(op.primitive, *inputs, **attrs)

    def region(self, source: Block, copy: Block) -> Block:
        """Fill the empty block `copy`."""
        with self.tracer.inside(copy):
            copy.results = self.block(source, self.params_like(source.params, copy))
        return copy

    def _call(self, source: prims.Function, inputs: list[Value]) -> Sequence[Value]:
        results = [(dtype, self.resolve(shape)) for dtype, shape in source.results]
        function = self.functions[source] = prims.Function(Block(), results)
        self.region(source.body, function.body)
        return self.tracer.emit(prims.call, *inputs, regions=[function.body], function=function)


def rebuild(program: Program, replay: type[Replay] = Replay) -> Program:
    """A new program with the same inputs and outputs, made by `replay`."""
    with Tracer() as tracer:
        copier = replay(tracer)
        params = copier.params_like(program.inputs, tracer.root)
        tracer.root.results = copier.block(program.body, params)
    return replace(program, body=tracer.root)
