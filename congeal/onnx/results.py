"""From a method's Python result to a model's outputs: tensors, and sequences for staged lists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ValueInfoProto, helper

from congeal.jit.staging.forms import DIFFERS, Form, Varying, leaf_dtype
from congeal.jit.staging.signals import RETURNED
from congeal.jit.staging.values import UNBOUND
from congeal.onnx.graph import Graph, Wire, describe
from congeal.runtime.dtypes import OF_PYTHON_TYPE, bool_, int64
from congeal.runtime.ir import Value


class Output(NamedTuple):
    """A tensor of this shape, or a sequence of them."""

    wire: Wire
    shape: Sequence[Any]
    is_sequence: bool = False

    def describe(self, name: str) -> ValueInfoProto:
        info = describe(name, self.wire.dtype, self.shape)
        if self.is_sequence:
            return helper.make_value_info(name, helper.make_sequence_type_proto(info.type))
        return info


class Results:
    """The outputs for a result whose leaves are `values`."""

    def __init__(self, graph: Graph, result: Form, values: Sequence[Value]) -> None:
        self.graph, self.result = graph, result
        self.values = dict(zip(result.leaves(), values, strict=False))

    def outputs(self) -> list[Output]:
        """Depth first. None comes into being unless all the checks have passed."""
        outputs = [self._output(item) for item in self._items(self._returned())]
        found = [x for group in outputs for x in group]
        if not found:
            self.graph.refuse("the function returns no tensor or number", "return a tensor")
        return found

    def _returned(self) -> Form:
        root = self.result
        exits = root.children if root.kind == "choice" else [root]
        returning = [at for at, exit in enumerate(exits) if exit.meta is RETURNED]
        if len(returning) != 1:
            self.graph.refuse("the function always raises", "export one that returns")
        for at, exit in enumerate(exits):
            if exit.meta is not RETURNED and root.tag is not None:
                self.graph.location = exit.meta.location
                name = getattr(exit.children[0].meta, "__name__", "an exception")
                self.graph.require(~self._wire(root.tag).equals(at), name)
        return exits[returning[0]].children[0]

    def _items(self, form: Form) -> Iterator[Any]:
        """Leaves, runs and plain numbers."""
        if form.same is not DIFFERS:
            yield from self._constants(form.same)
        elif form.kind in ("tensor", "number", "run"):
            yield form
        elif form.kind in ("list", "tuple", "dict", "object"):
            for child in form.children:
                yield from self._items(child)
        else:
            producers = (self.values[x].producer for x in form.leaves() if x in self.values)
            self.graph.location = next((op.location for op in producers if op), self.graph.location)
            if form.kind != "choice":
                self._refuse_kind(form.kind)
            self.graph.refuse(
                "the result differs in type or structure from path to path",
                "return tensors of the same dtypes and ranks on every path",
            )

    def _constants(self, item: Any) -> Iterator[Any]:
        if isinstance(item, (list, tuple, dict)):
            for part in item.values() if isinstance(item, dict) else item:
                yield from self._constants(part)
        elif type(item) in OF_PYTHON_TYPE or isinstance(item, (np.number, np.bool_)):
            yield np.asarray(item)
        elif item is not None and item is not UNBOUND:
            self._refuse_kind(type(item).__name__)

    def _refuse_kind(self, kind: str) -> None:
        remedy = "return tensors and numbers, in lists, tuples, dicts or dataclasses"
        self.graph.refuse(f"the result holds a {kind}", remedy)

    def _wire(self, leaf: Form) -> Wire:
        return self.graph.wires[self.values[leaf]]

    def _after_checks(self, x: Wire) -> Wire:
        if not self.graph.scope.has_checks:
            return x
        one = self.graph.scope.passed.take(0).cast(int64)
        return x.apply("Reshape", x.apply("Shape") * one, allowzero=1)

    def _output(self, item: Any) -> list[Output]:
        if isinstance(item, np.ndarray):
            return [Output(self._after_checks(self.graph.constant(item, item.dtype)), ())]
        if item.kind == "run":
            return self._sequences(item)
        value = self.values[item]
        return [Output(self._after_checks(self._wire(item)).cast(value.dtype), value.shape)]

    def _sequences(self, run: Form) -> list[Output]:
        """A sequence for each tensor or number of an element."""
        assert run.element is not None
        counter, *parts = map(self._wire, run.children)
        count, rest = self._after_checks(counter.apply("Shape").take(0)), iter(parts)
        columns = {
            leaf: (next(rest), next(rest) if Varying in map(type, leaf.shape) else None)
            for leaf in run.element.leaves()
        }
        outputs = []
        for item in self._items(run.element):
            if isinstance(item, np.ndarray):
                data = self.graph.constant(item, item.dtype).expand([count])
                outputs.append(self._sequence(count, item.dtype, (), data, None))
            elif item.kind == "run":
                self._refuse_kind("list of varying length inside another")
            else:
                outputs.append(self._sequence(count, leaf_dtype(item), item.shape, *columns[item]))
        return outputs

    def _sequence(
        self, count: Wire, dtype: Any, shape: Any, data: Wire, table: Wire | None
    ) -> Output:
        graph = self.graph
        at, going, sequence = graph.fresh(int64), graph.fresh(bool_), graph.fresh(dtype)
        with graph.inside(graph.scope.passed) as scope:
            element = data.take(at) if table is None else _ragged(data, table.take(at), len(shape))
            longer = sequence.apply("SequenceInsert", element.cast(dtype))
            outputs = [
                *graph.outputs([going], [()]),
                Output(longer, shape, True).describe(longer.name),
            ]
        inputs = [describe(x.name, x.dtype, ()) for x in (at, going)]
        inputs.append(Output(sequence, shape, True).describe(sequence.name))
        empty = graph.node(
            "SequenceEmpty", result=dtype, dtype=helper.np_dtype_to_tensor_dtype(dtype)
        )
        given = [count, graph.constant(True, bool_), empty]
        return Output(
            graph.nodes("Loop", given, [dtype], body=scope.finish(inputs, outputs))[0], shape, True
        )


def _ragged(flat: Wire, row: Wire, rank: int) -> Wire:
    """The element whose offset and sizes are `row`."""
    start, *sizes = (row.take(at) for at in range(1 + rank))
    length = sizes[0]
    for size in sizes[1:]:
        length = length * size
    return flat.apply("Slice", start.unsqueeze(0), (start + length).unsqueeze(0)).reshape(sizes)
