"""An ONNX graph under construction. Python's operators on its wires add nodes."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from congeal.runtime import dtypes
from congeal.runtime.dtypes import DType, bool_, int64
from congeal.runtime.errors import Location, StagingError
from congeal.runtime.ir import Value
from congeal.runtime.sizes import Poly, Size, Symbol, terms_of

_GIVE_BOOL = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_GIVE_POSITIONS = {"Shape", "NonZero", "ArgMax", "ArgMin"}


def working_dtype(dtype: DType) -> DType:
    """The dtype that holds values of `dtype` in the graph; runtimes lack narrow kernels."""
    if dtype in dtypes.INTEGERS and dtype.itemsize < 4:
        return dtypes.int32
    return dtypes.accumulator(dtype)


def describe(name: str, dtype: DType, shape: Sequence[Any] | None) -> ValueInfoProto:
    """The type of a graph's input or output. A size that is no int or string stays open."""
    sizes = None if shape is None else [n if type(n) in (int, str) else None for n in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), sizes)


def _binary(kind: str, logical: str = "") -> Callable[[Wire, Any], Wire]:
    return lambda x, y: x.graph.node(
        logical if logical and x.dtype == bool_ else kind, x, x.like(y)
    )


@dataclass(frozen=True, eq=False)
class Wire:
    """A named value of a graph."""

    graph: Graph
    name: str
    dtype: DType

    __add__, __sub__, __mul__ = _binary("Add", "Or"), _binary("Sub"), _binary("Mul", "And")
    __truediv__, equals = _binary("Div"), _binary("Equal")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__ = _binary("BitwiseAnd", "And"), _binary("BitwiseOr", "Or")
    __xor__ = _binary("BitwiseXor", "Xor")

    def __neg__(self) -> Wire:
        return self.apply("Neg")

    def __invert__(self) -> Wire:
        return self.apply("Not" if self.dtype == bool_ else "BitwiseNot")

    def apply(self, kind: str, *others: Wire, **attrs: Any) -> Wire:
        return self.graph.node(kind, self, *others, **attrs)

    def like(self, other: Any) -> Wire:
        """A wire as it is, and a number as a constant of this one's dtype."""
        return other if isinstance(other, Wire) else self.graph.constant(other, self.dtype)

    def cast(self, dtype: DType) -> Wire:
        if dtype == self.dtype:
            return self
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(dtype), result=dtype)

    def ordered(self) -> Wire:
        """With integers for bools, which ONNX does not order."""
        return self.cast(dtypes.int32) if self.dtype == bool_ else self

    def choose(self, x: Any, y: Any) -> Wire:
        """`x` where this mask is set, and else `y`; one of them may be a number."""
        known = x if isinstance(x, Wire) else y
        x, y = known.like(x), known.like(y)
        if known.dtype == bool_:
            return (self & x) | (~self & y)
        return self.apply("Where", x, y, result=known.dtype)

    def reshape(self, shape: Sequence[Size | Wire]) -> Wire:
        return self.apply("Reshape", self.graph.vector(shape), allowzero=1)

    def expand(self, shape: Sequence[Size | Wire]) -> Wire:
        return self.apply("Expand", self.graph.vector(shape))

    def unsqueeze(self, *axes: int) -> Wire:
        return self.apply("Unsqueeze", self.graph.vector(axes)) if axes else self

    def transpose(self, perm: Sequence[int]) -> Wire:
        return self if list(perm) == sorted(perm) else self.apply("Transpose", perm=list(perm))

    def take(self, index: Wire | int, axis: int = 0) -> Wire:
        index = index if isinstance(index, Wire) else self.graph.constant(index)
        return self.apply("Gather", index, axis=axis)

    def any(self, axes: Sequence[int] = (), keep: bool = False) -> Wire:
        """Along `axes`, or along all if there are none. It is false for no elements."""
        ones = self.cast(dtypes.float32)
        return ones.apply("ReduceSum", self.graph.vector(axes), keepdims=int(keep)) > 0


@dataclass(eq=False)
class Scope:
    """The nodes of one graph or subgraph.

    `passed` is a bool[1] that is true, and that exists only once the checks so far have passed.
    """

    passed: Wire
    nodes: list[NodeProto] = field(default_factory=list)
    sizes: dict[Size, Wire] = field(default_factory=dict)
    has_checks: bool = False

    def finish(self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> GraphProto:
        """The graph, without the nodes that no output needs."""
        needed, kept = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(names_read([node]))
        return helper.make_graph(kept[::-1], "body", inputs, outputs)


def names_read(nodes: Sequence[NodeProto]) -> Iterator[str]:
    """The inputs of the nodes, and of those in their subgraphs."""
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from names_read(attribute.g.node)


class Graph:
    """Adds nodes to the innermost open scope, and knows the wire of each of a program's values."""

    def __init__(self) -> None:
        self.wires: dict[Value, Wire] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.location: Location | None = None  # of the op that is being translated
        self._constants: dict[Any, Wire] = {}
        self._serials = itertools.count()
        self.scopes = [Scope(self.constant([True], bool_))]

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    def refuse(self, problem: str, remedy: str) -> NoReturn:
        raise StagingError(f"cannot export to ONNX: {problem}", remedy, self.location)

    def fresh(self, dtype: DType, hint: str = "value") -> Wire:
        return Wire(self, f"/{hint}_{next(self._serials)}", dtype)

    def nodes(
        self, kind: str, inputs: Sequence[Wire | None], results: Sequence[DType], **attrs: Any
    ) -> list[Wire]:
        """Add a node with an output for each of `results`."""
        outputs = [self.fresh(dtype, kind) for dtype in results]
        names = ["" if x is None else x.name for x in inputs], [x.name for x in outputs]
        attrs["name"] = outputs[0].name + attrs.get("name", "")
        self.scope.nodes.append(helper.make_node(kind, *names, **attrs))
        return outputs

    def node(self, kind: str, *inputs: Wire, result: DType | None = None, **attrs: Any) -> Wire:
        """Add a node with one output."""
        usual = bool_ if kind in _GIVE_BOOL else int64 if kind in _GIVE_POSITIONS else None
        dtype = next(x for x in (result, usual, *(x.dtype for x in inputs)) if x is not None)
        return self.nodes(kind, inputs, [dtype], **attrs)[0]

    def constant(self, value: Any, dtype: DType = int64) -> Wire:
        array = np.asarray(value, dtype)
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self.fresh(dtype, "constant")
            self.arrays[self._constants[key].name] = array
        return self._constants[key]

    def size(self, size: Size | Wire) -> Wire:
        """A size as an int64 scalar."""
        if not isinstance(size, Poly):
            return size if isinstance(size, Wire) else self.constant(size)
        for scope in self.scopes:
            if size in scope.sizes:
                return scope.sizes[size]
        if size.symbol:
            wire = self._measure(size.symbol)
        else:
            wire = functools.reduce(operator.add, itertools.starmap(self._term, terms_of(size)))
        return self.scope.sizes.setdefault(size, wire)

    def _measure(self, symbol: Symbol) -> Wire:
        assert symbol.origin is not None
        return self.wires[symbol.origin].apply("Shape").take(symbol.axis)

    def _term(self, symbols: Sequence[Symbol], factor: int) -> Wire:
        factors = [symbol.size for symbol in symbols] + [factor] * (factor != 1 or not symbols)
        return functools.reduce(operator.mul, map(self.size, factors))

    def vector(self, sizes: Sequence[Size | Wire]) -> Wire:
        """Sizes as an int64 vector."""
        if all(type(size) is int for size in sizes):
            return self.constant(list(sizes))
        parts = [self.vector([n]) if type(n) is int else self.size(n).unsqueeze(0) for n in sizes]
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)

    def positions(self, count: Size | Wire, start: Size = 0, step: int = 1) -> Wire:
        """`start + step * i` for each i below `count`."""
        result = self.node("Range", self.size(0), self.size(count), self.size(1))
        result = result if step == 1 else result * step
        return result if start == 0 else result + self.size(start)

    def require(self, holds: Wire, message: str) -> None:
        """Fail unless `holds`. ONNX has no assertion, but an index out of range is an error."""
        where = (
            f" ({self.location.file.rpartition('/')[2]}:{self.location.line})"
            if self.location
            else ""
        )
        index = (~holds).cast(int64).unsqueeze(0)
        self.scope.passed = self.scope.passed.apply("Gather", index, name=f" {message}{where}")
        self.scope.has_checks = True

    @contextmanager
    def inside(self, passed: Wire) -> Iterator[Scope]:
        """Send nodes to a subgraph."""
        self.scopes.append(Scope(passed))
        yield self.scope
        self.scopes.pop()

    def outputs(self, wires: Sequence[Wire], shapes: Sequence[Any]) -> list[ValueInfoProto]:
        """Outputs for the open subgraph, which must each come from a node of its own."""
        pairs = zip(wires, shapes, strict=True)
        return [describe(x.apply("Identity").name, x.dtype, shape) for x, shape in pairs]

    def repeat(
        self, count: Size | Wire, initial: Sequence[Wire], step: Callable[..., Sequence[Wire]]
    ) -> list[Wire]:
        """Turn `initial` into `step(pass, *initial)`, `count` times. Extra results are stacked."""
        params = [self.fresh(dtype) for dtype in (int64, bool_, *(x.dtype for x in initial))]
        with self.inside(self.scope.passed) as scope:
            results = step(params[0], *params[2:])
            outputs = self.outputs([params[1], *results], [(), *[None] * len(results)])
        shapes = [(), (), *[None] * len(initial)]
        inputs = [describe(x.name, x.dtype, n) for x, n in zip(params, shapes, strict=True)]
        given = [self.size(count), self.constant(True, bool_), *initial]
        return self.nodes(
            "Loop", given, [x.dtype for x in results], body=scope.finish(inputs, outputs)
        )
