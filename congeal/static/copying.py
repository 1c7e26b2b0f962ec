"""Copies of a static program: clones, clones for test, and the finished programs that run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from congeal.jit.spec import InputSpec
from congeal.runtime import ir
from congeal.runtime.ir import Block, Op, TensorType, Value
from congeal.runtime.pruning import prune
from congeal.runtime.replay import Replay
from congeal.runtime.reverse.sums import Gradient
from congeal.runtime.sizes import fresh_size
from congeal.runtime.tensor import Tensor, wrap
from congeal.runtime.tracer import Tracer
from congeal.static.builder import Builder, Source, train_or_test

Combine = Callable[[Sequence[Gradient]], Sequence[Gradient]]


class _Copier(Replay):
    def input_types(self, inputs: Sequence[Value]) -> list[TensorType]:
        """Types with new symbols, so that the inputs may be added in any order."""
        self.sizes.update({s: fresh_size(s.name) for v in inputs for s in v.defined_symbols()})
        return [TensorType(value.dtype, self.resolve(value.shape)) for value in inputs]


class Cloner(_Copier):
    """Copies ops into a new program of the same family, where their outputs keep their names."""

    tracer: Builder

    def __init__(self, source: Builder, for_test: bool = False) -> None:
        super().__init__(Builder(source.family))
        self.source, self.for_test = source, for_test
        self.left_out: set[Value] = set()
        self.tracer.declared, self.tracer.startup = dict(source.declared), source.startup

    def add_inputs(self, sources: dict[Value, Source]) -> None:
        """Give the copy these inputs of the original."""
        for (value, source), type in zip(
            sources.items(), self.input_types(list(sources)), strict=True
        ):
            twin = self.tracer.add_input(str(value.name), type, source)
            self.values[value] = twin._data
        named = self.source.named_sizes.items()
        self.tracer.named_sizes = {name: self.resolve(size) for name, size in named}

    def schedule(self, block: Block) -> Iterator[Op]:
        training_only = self.source.family.training_only
        for op in block.ops:
            needs = op.inputs[1:] if op.primitive is train_or_test else op.dependencies()
            if self.for_test and (
                any(value.name in training_only for value in op.outputs)
                or not self.left_out.isdisjoint(needs)
            ):
                self.left_out.update(op.outputs)
            else:
                yield op

    def op(self, op: Op) -> Sequence[Value]:
        if self.for_test and op.primitive is train_or_test:
            return [self.value(op.inputs[1])]
        count = self.tracer.emitted
        copies = super().op(op)
        if self.tracer.emitted > count:
            for value, copy in zip(op.outputs, copies, strict=False):
                self.rename(copy, value.name)
        return copies

    def rename(self, copy: Value, name: str | None) -> None:
        """Give a value that has just been made the name of its original."""
        names = self.tracer.values
        if name is not None and name not in names:
            if names.pop(str(copy.name), None) is not None:
                names[name] = copy
            copy.name = name

    def finish(self, updates: dict[Value, Value]) -> Builder:
        """The copy, with every name and each of the updates whose values were copied."""
        for name, value in self.source.values.items():
            if value in self.values:
                self.tracer.values[name] = self.values[value]
        for value, last in updates.items():
            if value in self.values and last in self.values:
                self.tracer.update(self.values[value], self.values[last])
        return self.tracer


def clone(source: Builder, for_test: bool = False) -> Builder:
    """A copy; for test, one without gradients, optimizer, dropout or batch statistics."""
    cloner = Cloner(source, for_test)
    cloner.add_inputs(source.sources)
    cloner.block(source.root, [cloner.values[value] for value in source.root.params])
    copy = cloner.finish(source.updates())
    if not for_test:
        return copy
    used = {value for op in copy.root.ops for value in op.dependencies()} | copy.updates().keys()
    for value in list(copy.sources):
        if value not in used and value.name in copy.family.training_only:
            copy.twins.pop(copy.sources.pop(value), None)  # type: ignore[arg-type]
            copy.root.params.remove(copy.values.pop(str(value.name)))
    return copy


def adopt(program: ir.Program) -> Builder:
    """The program of a compiled function as a static one: arguments are fed, weights are shared."""
    cloner = Cloner(Builder())
    builder, inputs = cloner.tracer, list(program.inputs)
    for value, type in zip(inputs, cloner.input_types(inputs), strict=True):
        real = program.captured.get(value)
        name = builder.free_name((real is not None and real.name) or value.name or "input")
        sizes = [size if isinstance(size, int) else -1 for size in type.shape]
        source = InputSpec(sizes, type.dtype, name) if real is None else real
        cloner.values[value] = builder.add_input(name, type, source)._data
    cloner.block(program.body, [cloner.values[value] for value in inputs])
    results = [value for at, value in enumerate(program.outputs) if at not in program.updates]
    for at, value in enumerate(program.returned or results):
        builder.values[builder.free_name(f"output_{at}")] = cloner.values[value]
    for new, old in program.updates.items():
        if inputs[old] in program.captured:
            builder.update(cloner.values[inputs[old]], cloner.values[program.outputs[new]])
    builder.family.adopted = {
        value: str(cloner.values[value].name) for value in (*inputs, *program.returned, *results)
    }
    return builder


class _Freezer(_Copier):
    def __init__(self, tracer: Tracer, gradients: dict[Any, Any], combine: Combine | None) -> None:
        super().__init__(tracer)
        self.gradients, self.combine = gradients, combine

    def op(self, op: Op) -> Sequence[Value]:
        if op.primitive is train_or_test:
            return [self.value(op.inputs[0])]
        return super().op(op)

    def schedule(self, block: Block) -> Iterator[Op]:
        """Gradients are combined all at once, when something first reads one."""
        named = {value.name: value for op in block.ops for value in op.outputs if value.name}
        waiting: dict[Value, Value | None] = {}  # each with its flag
        for op in block.ops:
            if waiting and not {*waiting, *waiting.values()}.isdisjoint(op.dependencies()):
                self._combine(waiting)
            yield op
            for value in op.outputs if self.combine else ():
                if value.name in self.gradients:
                    waiting[value] = named.get(self.gradients[value.name])
        self._combine(waiting)

    def _combine(self, waiting: dict[Value, Value | None]) -> None:
        given = [
            Gradient(wrap(self.value(value)), None if flag is None else wrap(self.value(flag)))
            for value, flag in waiting.items()
        ]
        found = self.combine(given) if given and self.combine else ()
        for (value, flag), (tensor, present, _) in zip(waiting.items(), found, strict=True):
            self.values[value] = tensor._data
            if flag is not None and present is not None:
                self.values[flag] = present._data
        waiting.clear()


def _communicates(op: Op) -> bool:
    """Whether other processes wait for `op`, so that it must run whatever is fetched."""
    inner = (each for region in op.regions for each in region.walk())
    return any(hasattr(each.attrs.get("function"), "communicates") for each in (op, *inner))


class Frozen(NamedTuple):
    """A program for a back end, and the input of the static program behind each of its own."""

    program: ir.Program
    inputs: list[Value]


def freeze(
    builder: Builder,
    results: Sequence[Value],
    first_inputs: Sequence[Value] = (),
    with_updates: bool = True,
    combine: Combine | None = None,
) -> Frozen:
    """What `results` and then the updates need, and nothing else but `first_inputs`.

    The gradient of each parameter goes through `combine`, if it is given.
    """
    inputs = list(dict.fromkeys([*first_inputs, *builder.root.params]))
    updates = builder.updates()
    with Tracer() as tracer:
        freezer = _Freezer(tracer, builder.family.gradients, combine)
        for value, type in zip(inputs, freezer.input_types(inputs), strict=True):
            freezer.values[value] = tracer.root.add_param(type, value.name)
        freezer.block(builder.root, [freezer.values[value] for value in builder.root.params])

    def pruned(outputs: list[Value]) -> tuple[ir.Program, list[Value]]:
        tracer.root.results = [freezer.value(value) for value in outputs]
        program, kept = prune(ir.Program(tracer.root), keep_checks=False)
        return program, [inputs[at] for at in kept]

    if not with_updates:  # but for those of what the results read, such as the random key
        needed = set(pruned([*results])[1])
        updates = {value: last for value, last in updates.items() if value in needed}
    collectives = filter(_communicates, builder.root.ops if with_updates else ())
    sent = [value for op in collectives for value in op.dependencies()]
    program, kept = pruned([*results, *updates.values(), *updates, *first_inputs, *sent])
    del program.body.results[len(results) + len(updates) :]
    program.updates = {len(results) + at: kept.index(value) for at, value in enumerate(updates)}
    program.steady = frozenset(
        at
        for at, value in enumerate(kept)
        if value not in updates and _is_steady(builder.sources[value])
    )
    return Frozen(program, kept)


def _is_steady(source: Any) -> bool:
    return isinstance(source, Tensor) and not source._root()._external
