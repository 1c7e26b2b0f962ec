"""From the nodes of a graph back to a program, with every type inferred again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from congeal.runtime import ir
from congeal.runtime.control import traced
from congeal.runtime.ir import Op, Value
from congeal.runtime.primitive import Primitive
from congeal.runtime.sizes import symbols_in
from congeal.runtime.state import grad_mode
from congeal.runtime.verifier import verify
from congeal.static.builder import Builder
from congeal.static.control import flatten
from congeal.static.copying import Cloner
from congeal.static.nodes import OpNode, VarNode, plain_shape, values_read


def assemble(source: Builder, variables: Sequence[VarNode], ops: Sequence[OpNode]) -> Builder:
    """The program of nodes that were made from `source`. The ops are in an order that can run."""
    assembler = _Assembler(source)
    inputs = {node: node._value for node in variables if node._value in source.sources}
    for node in variables:
        if len(node._producers) != (node not in inputs):
            makers = " and ".join(map(repr, node._producers)) or "no op"
            kind = ", an input of the program," if node in inputs else ""
            raise ValueError(f"the graph is broken: {node!r}{kind} is made by {makers}")
    assembler.add_inputs({value: source.sources[value] for value in inputs.values() if value})
    assembler.made = {node: assembler.values[value] for node, value in inputs.items() if value}
    for op in ops:
        try:
            assembler.add(op)
        except (ValueError, TypeError, LookupError) as error:
            where = f"\n  at {op._location.quote()}" if op._location else ""
            raise ValueError(f"the graph is broken at {op!r}: {error}{where}") from error
    # The inputs of regions were bound to whatever their nodes were linked to.
    assembler.values = {node._value: v for node, v in assembler.made.items() if node._value}
    builder = assembler.finish(source.updates())
    for value, last in builder.updates().items():
        if value.type != last.type:
            raise ValueError(
                f"the graph is broken: variable `{last.name}` is {last.type}, "
                f"and cannot be written to `{value.name}`, which is {value.type}"
            )
    verify(ir.Program(builder.root))
    return builder


class _Assembler(Cloner):
    made: dict[VarNode, Value]

    def add(self, node: OpNode) -> None:
        if None in node._reads:
            raise ValueError(f"its input {node._reads.index(None)} has been removed")
        inputs, count = [self.made[read] for read in node.inputs], self.tracer.emitted
        with self.tracer.located(node._location):
            results = self._results(node, inputs)
        if len(node._writes) > len(results):
            raise ValueError(f"it has {len(results)} output(s), not {len(node._writes)}")
        for variable, value in zip(node._writes, results, strict=False):
            if variable is not None:
                self._set(variable, value, is_new=self.tracer.emitted > count)

    def _results(self, node: OpNode, inputs: list[Value]) -> Sequence[Value]:
        work, builder = node._work, self.tracer
        if isinstance(work, Op):
            return self._copy(work, inputs)
        attrs = {name: self.resolve(attr) for name, attr in node._attrs.items()}
        if isinstance(work, Primitive) and work.effect:
            return builder.emit(work, *inputs, **attrs)
        with builder.recording(), grad_mode(True):
            # Gradients follow the ops, so these flags only keep `no_grad` and `detach` at work.
            results, _ = flatten(work(*(traced(value, True) for value in inputs), **attrs))
            return [builder.value_of(result) for result in results]

    def _copy(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        originals, count = values_read(op), len(op.inputs)
        if len(inputs) != len(originals) and (op.regions or len(inputs) < len(originals)):
            raise ValueError(f"it has {len(inputs)} input(s), not {len(originals)}")
        for symbol in symbols_in(tuple(op.attrs.values())):
            if symbol not in self.sizes and symbol.origin is not None:
                raise ValueError(f"it needs a size of `{symbol.origin.name}`, which is gone")
        if op.regions:
            self.values.update(zip(originals[count:], inputs[count:], strict=True))
        operands = inputs[:count] if op.regions or not count else inputs
        return self.op(replace(op, inputs=tuple(operands)))

    def _set(self, node: VarNode, value: Value, is_new: bool) -> None:
        dtype, shape = node._declared
        found = plain_shape(value.type)
        fits = shape is None or (
            len(shape) == len(found)
            and all(a in (-1, b) for a, b in zip(shape, found, strict=True))
        )
        if not fits or (dtype is not None and dtype != value.dtype):
            raise ValueError(f"it makes {value.type}, which does not fit {node!r}")
        if node._value is not None:
            if node._value.ndim != value.ndim:
                raise ValueError(f"it makes {value.type}, but {node!r} is {node._value.type}")
            self.bind([node._value], [value])
            value = self.values[node._value]
        if is_new and value.producer is not None and value not in self.made.values():
            self.rename(value, node.name())
        self.made[node] = self.tracer.values[node.name()] = value
