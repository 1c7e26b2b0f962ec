"""A whole program as one node of the eager tape, with a compiled backward."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from congeal.runtime import dtypes, gpu, prims, tape
from congeal.runtime.creation import stack
from congeal.runtime.errors import StagingError
from congeal.runtime.headroom import room_for_frames, without_collections
from congeal.runtime.ir import Block, Program, Value
from congeal.runtime.pruning import prune
from congeal.runtime.replay import rebuild
from congeal.runtime.reverse.custom import without_custom_gradients
from congeal.runtime.reverse.flow import Flow
from congeal.runtime.reverse.recompute import data_read, editing, host_results, trim
from congeal.runtime.reverse.residuals import choose_residuals, extract_backward
from congeal.runtime.reverse.sums import Gradient, values_of
from congeal.runtime.reverse.sweep import Sweep
from congeal.runtime.scheduling import hoist_last_call
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor, wrap

Run: TypeAlias = Callable[..., tuple[np.ndarray, ...]]
# For each wanted input: None if it gets no gradient, else whether a flag follows the gradient.
Layout: TypeAlias = list[bool | None]
# Wanted inputs, by position, whose gradients a backward hands over together while it runs.
Batches: TypeAlias = tuple[tuple[int, ...], ...]

_receiver: ContextVar[Any] = ContextVar("receiver")  # the `wanted` of the running backward


class DifferentiableProgram:
    """Runs a program on real tensors, so that `backward()` can go through the call.

    Args:
        wanted_inputs: the positions of the inputs that get gradients.
        tracked_outputs: the positions of the outputs that gradients come back from.
        compile: makes a program callable on arrays. Its results must share no memory that is
            written later.
    """

    @room_for_frames
    @without_collections
    def __init__(
        self,
        program: Program,
        wanted_inputs: Sequence[int],
        tracked_outputs: Sequence[int],
        compile: Callable[[Program], Run],
    ) -> None:
        self.wanted_inputs, self.tracked_outputs = tuple(wanted_inputs), tuple(tracked_outputs)
        self._compile, self._steady = compile, program.steady
        self._body = body = rebuild(program).body  # a copy, because sweeps add to its loops
        self._outputs = list(body.results)
        self._records: dict[Any, Any] = {}
        self._backwards: dict[tuple[tuple[bool, ...], bool, Batches], _Backward] = {}
        self._lock = threading.RLock()

        needed: set[Value] = set()
        with suppress(StagingError):  # it is raised again if a gradient is ever asked for
            needed = data_read(self._sweep((True,) * len(self.tracked_outputs), False)[0])
        residuals = choose_residuals(body, needed)
        values = [*body.params, *(value for op in body.ops for value in op.outputs)]
        self._symbols = list(dict.fromkeys(s for value in values for s in value.defined_symbols()))
        body.results += [value for value in residuals if value not in self._outputs]
        if self._symbols:
            with editing(body):
                sizes = [prims.size_value(size=symbol.size) for symbol in self._symbols]
                body.results.append(stack(sizes)._data)
        # Each call keeps its inputs and these results; `_places` says which is where.
        self._kept_results = [body.results.index(value) for value in residuals]
        self._places = {value: i for i, value in enumerate([*body.params, *residuals])}
        extended = without_custom_gradients(replace(program, body=body, updates={}))
        self.forward_program = prune(extended, keep_inputs=True)[0]

    @cached_property
    def _forward(self) -> Run:
        return self._compile(self.forward_program)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The program's outputs, of which the tracked ones are on the tape."""
        arrays = [x._data if x._base is None else x._read() for x in inputs]
        for position, x in enumerate(inputs):
            if x._root()._external:  # it could change before the backward, without notice
                arrays[position] = gpu.copy(arrays[position])
        results = self._forward(*arrays)
        outputs = [wrap(array) for array in results[: len(self._outputs)]]
        arrays += [results[position] for position in self._kept_results]
        sizes = results[-1] if self._symbols else np.zeros(0, dtypes.int64)
        node = _ProgramNode(self, [inputs[i] for i in self.wanted_inputs], sizes, arrays)
        for index, position in enumerate(self.tracked_outputs):
            node.attach(outputs[position], index)
        return outputs

    def _backward(
        self, given: tuple[bool, ...], differentiable: bool, early: Batches = ()
    ) -> _Backward:
        """The backward for the outputs that got a gradient; the others play no part in it."""
        key = given, differentiable, early
        with self._lock:
            if key not in self._backwards:
                self._backwards[key] = self._build_backward(*key)
            return self._backwards[key]

    def _sweep(
        self, given: tuple[bool, ...], differentiable: bool, early: Batches = ()
    ) -> tuple[Block, Layout]:
        body = self._body
        roots = [self._outputs[i] for i, on in zip(self.tracked_outputs, given, strict=True) if on]
        sources = [body.params[position] for position in self.wanted_inputs]
        with editing(body) as tracer, tracer.inside(Block()) as block:
            sweep = Sweep(tracer, Flow(roots, lambda _: False).active(sources), differentiable)
            sweep.records = self._records
            for root in roots:
                sweep.send(root, Gradient(wrap(block.add_param(root.type))))
            sweep.run(list(body.ops))
            found = map(sweep.sums.get, sources)
            layout = [None if g is None else g.present is not None for g in found]
            for batch in early:
                flagged, values = {at: layout[at] for at in batch}, []
                for at, has_flag in flagged.items():
                    if has_flag is not None:
                        values += values_of(sweep.sums.total(sources[at]), has_flag)
                    layout[at] = None
                function = partial(_hand_over, flagged)
                tracer.emit(
                    prims.host_call, *values, function=function, label="gradients", results=()
                )
                hoist_last_call(block)
            for source, has_flag in zip(sources, layout, strict=True):
                if has_flag is not None:
                    block.results += values_of(sweep.sums.total(source), has_flag)
        trim(block)
        return block, layout

    @room_for_frames
    @without_collections
    def _build_backward(
        self, given: tuple[bool, ...], differentiable: bool, early: Batches
    ) -> _Backward:
        block, layout = self._sweep(given, differentiable, early)
        body, available = self._body, dict(self._places)
        if differentiable:  # a residual has lost its ties to the inputs, so it is computed again
            unrepeatable = [value for value in host_results(body) if value in available]
            available = {value: available[value] for value in [*body.params, *unrepeatable]}
        program, taken = extract_backward(body, block, self._symbols, available)
        places = [available[value] for value in taken]
        program.steady = frozenset(1 + i for i, place in enumerate(places) if place in self._steady)
        if not differentiable:
            run = self._compile(prune(without_custom_gradients(program), keep_inputs=True)[0])
            return _Backward(layout, places, run)
        wanted = [1 + i for i, place in enumerate(places) if place in self.wanted_inputs]
        wanted += range(1 + len(places), len(program.inputs))
        tracked = [i for i, value in enumerate(program.outputs) if value.dtype in dtypes.FLOATS]
        return _Backward(
            layout, places, DifferentiableProgram(program, wanted, tracked, self._compile)
        )


def _unpacked(layout: Iterable[bool | None], results: Iterator[Tensor]) -> Iterator[Tensor | None]:
    for has_flag in layout:
        grad = None if has_flag is None else next(results)
        yield None if has_flag and not next(results)._data else grad


def _hand_over(layout: dict[int, bool | None], *arrays: Any) -> list[Any]:
    wanted = _receiver.get()
    for at, grad in zip(layout, _unpacked(layout.values(), map(wrap, arrays)), strict=True):
        wanted.take(wanted[at][0], grad)
    return []


class _Backward(NamedTuple):
    """`run` takes the sizes, the kept arrays at `places`, and the gradients of the outputs."""

    layout: Layout
    places: list[int]
    run: Callable[..., Any]


class _ProgramNode(tape.Node):
    hands_over = True

    def __init__(
        self,
        program: DifferentiableProgram,
        wanted: Sequence[Tensor],
        sizes: Any,
        arrays: list[Any],
    ) -> None:
        super().__init__(wanted, len(program.tracked_outputs))
        self.program, self.sizes = program, sizes
        self.arrays: list[Any] | None = arrays

    def backward(self, grads: tape.Gradients, wanted: Sequence[tape.Edge | None]) -> tape.Gradients:
        if self.arrays is None:
            raise RuntimeError(tape.USED_UP)
        pattern = tuple(grad is not None for grad in grads)
        # From a GPU the gradients would go through main memory.
        early = () if gpu.is_started else getattr(wanted, "batches", ())
        layout, places, run = self.program._backward(pattern, state.grad_enabled, early)
        seeds = [grad for grad in grads if grad is not None]
        if state.grad_enabled:
            edges = dict(zip(self.program.wanted_inputs, self.edges, strict=True))
            kept = [tape.reattached(self.arrays[place], edges.get(place)) for place in places]
            results = iter(run([wrap(self.sizes), *kept, *seeds]))
        else:
            arrays = [self.arrays[place] for place in places]
            token = _receiver.set(wanted)
            try:
                results = map(wrap, run(self.sizes, *arrays, *(seed._read() for seed in seeds)))
            finally:
                _receiver.reset(token)
        return list(_unpacked(layout, results))

    def release(self) -> None:
        self.arrays = None
