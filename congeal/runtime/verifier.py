"""Checks that a Program is well formed: scopes, the origins of symbols, and types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.runtime import prims
from congeal.runtime.ir import Block, Op, Program, TensorType, Value
from congeal.runtime.sizes import Poly, Size, Symbol, substitute, symbols_in


def verify(program: Program) -> None:
    """Raise a ValueError, which names the op at fault, unless `program` is well formed."""
    try:
        _Verifier().block(program.body)
    except _Flaw as flaw:
        raise ValueError(f"program {program.name}: {flaw}") from None
    inputs, outputs = (dict(enumerate(values)) for values in (program.inputs, program.outputs))
    if not program.steady <= inputs.keys():
        raise ValueError(f"program {program.name}: `steady` names an input that does not exist")
    for new, old in program.updates.items():
        if new not in outputs or old not in inputs or outputs[new].type != inputs[old].type:
            raise ValueError(f"program {program.name}: output {new} cannot replace input {old}")


class _Flaw(Exception):
    """Each op on the way out adds itself to the message."""


class _Verifier:
    def __init__(self) -> None:
        self.visible: set[Value] = set()
        self.seen: set[Value] = set()
        self.functions: list[prims.Function] = []

    def block(self, block: Block) -> None:
        self.define(block.params, block, None)
        for position, op in enumerate(block.ops):
            try:
                self.op(op, block)
            except _Flaw as flaw:
                where = f" at {op.location}" if op.location else ""
                raise _Flaw(f"op {position} `{op.primitive.name}`{where}: {flaw}") from None
        self.use(block.results, "result")
        self.visible.difference_update(block.params, *(op.outputs for op in block.ops))

    def op(self, op: Op, block: Block) -> None:
        self.use(op.inputs, "input")
        self.know(tuple(op.attrs.values()))
        function: Any = op.attrs.get("function")
        if op.primitive is prims.recur and function not in self.functions:
            raise _Flaw("it is outside the `call` of its function")
        if op.primitive is prims.call and op.regions != (getattr(function, "body", None),):
            raise _Flaw("its region is not the body of its function")
        if op.primitive is prims.call:
            self.know(tuple(shape for _, shape in function.results))
        if op.primitive is prims.if_ and any(region.params for region in op.regions):
            raise _Flaw("a branch has parameters")
        self.functions.append(function if op.primitive is prims.call else None)  # type: ignore[arg-type]
        for region in op.regions:
            self.block(region)
        self.functions.pop()
        self.define(op.outputs, block, op)
        _compare_types(op)

    def use(self, values: Sequence[Value], role: str) -> None:
        for value in values:
            if value not in self.visible:
                raise _Flaw(f"the {role} {value} is not in scope")

    def know(self, sizes: Any) -> None:
        for symbol in symbols_in(sizes):
            origin = symbol.origin
            if origin is None or origin not in self.visible:
                raise _Flaw(f"the size {symbol} has no origin in scope")
            if origin.shape[symbol.axis : symbol.axis + 1] != (symbol.size,):
                raise _Flaw(f"the size {symbol} is not axis {symbol.axis} of its origin {origin}")

    def define(self, values: Sequence[Value], block: Block, producer: Op | None) -> None:
        for value in values:
            if value in self.seen or value.block is not block or value.producer is not producer:
                raise _Flaw(f"{value} is defined twice, or names the wrong block or producer")
            if any(type(n) is not Poly and (type(n) is not int or n < 0) for n in value.shape):
                raise _Flaw(f"{value} has a size that is no natural number or polynomial")
            self.seen.add(value)
        self.visible.update(values)
        self.know(tuple(value.shape for value in values))


def _compare_types(op: Op) -> None:
    """The type rule must give the outputs' types, with a new symbol for each that they define."""
    regions = {"regions": op.regions} if op.regions else {}
    try:
        inferred = op.primitive.infer(*op.inputs, **op.attrs, **regions)
    except (TypeError, ValueError, IndexError) as error:
        raise _Flaw(error) from None
    types = inferred if isinstance(inferred, list) else [inferred]
    recorded = [value.type for value in op.outputs]
    renamed: dict[Symbol, Size] = {}
    for mine, theirs in zip(types, recorded, strict=False):
        for size, other in zip(mine.shape, theirs.shape, strict=False):
            if isinstance(size, Poly) and size.symbol and size.symbol.origin is None:
                renamed.setdefault(size.symbol, other)
    types = [
        TensorType(dtype, substitute(shape, lambda s: renamed.get(s, s.size)))
        for dtype, shape in types
    ]
    defined = {symbol.size for value in op.outputs for symbol in value.defined_symbols()}
    if types != recorded or len(renamed) != len(defined) or set(renamed.values()) != defined:
        raise _Flaw(f"its outputs are {recorded}, but its type rule gives {inferred}")
