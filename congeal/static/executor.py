"""`Executor`, which compiles the part of a program that a run needs, and `CompiledProgram`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from congeal.jit.runner import Runner
from congeal.jit.spec import ArgumentError, InputSpec, match_specs
from congeal.kernels.strategy import BuildStrategy, switches_of
from congeal.nn.parameter import Parameter
from congeal.runtime import gpu, ir
from congeal.runtime.ir import ALL_ON, Switches, Value
from congeal.runtime.placement import on_host
from congeal.runtime.places import Place, as_place
from congeal.runtime.reverse.sums import Gradient
from congeal.runtime.state import untraced
from congeal.runtime.tensor import Tensor, wrap
from congeal.static.builder import Builder
from congeal.static.copying import Combine, adopt, freeze
from congeal.static.graph import IrGraph
from congeal.static.program import Program, default_main_program, feed_in, value_in
from congeal.static.scope import Scope, global_scope, overwrite

_MOST_PLANS = 64
_adopted: WeakKeyDictionary[ir.Program, Program] = WeakKeyDictionary()


def as_program(given: Any) -> Program:
    """The static program of anything that can be run; None stands for the default main program."""
    if isinstance(given, Program):
        return given
    if isinstance(given, CompiledProgram):
        return given._program
    if isinstance(given, IrGraph):
        return given.graph
    if isinstance(given, ir.Program):
        if given not in _adopted:
            _adopted[given] = Program._over(adopt(given))
        return _adopted[given]
    if given is not None:
        kinds = "a Program, a CompiledProgram or an IrGraph"
        raise TypeError(f"expected {kinds}, not {type(given).__name__}")
    return default_main_program()


def average_over_processes(gradients: Sequence[Gradient]) -> list[Gradient]:
    """The means of the parameters' gradients over the processes."""
    from congeal.distributed.parallel import averaged

    return averaged(gradients)


class CompiledProgram:
    """A program or a graph, and the switches to compile it with. An `Executor` runs it."""

    def __init__(self, program_or_graph: Any, build_strategy: BuildStrategy | None = None) -> None:
        if program_or_graph is None:
            raise TypeError("CompiledProgram takes a Program or an IrGraph, not None")
        self._program = as_program(program_or_graph)
        self._switches = switches_of(build_strategy)
        self._combine: Combine | None = None
        self._has_started = False

    def with_data_parallel(
        self, loss_name: str | None = None, build_strategy: BuildStrategy | None = None
    ) -> CompiledProgram:
        """Average each parameter's gradient over the processes, before the optimizer sees it.

        The first run gives every process the parameters of the first.
        """
        if loss_name is not None:
            value_in(self._program._builder, loss_name, "the loss")
        if build_strategy is not None:
            self._switches = switches_of(build_strategy)
        self._combine = average_over_processes
        return self

    def _start(self, scope: Scope) -> None:
        if self._combine is not None and not self._has_started:
            from congeal.distributed.parallel import start_alike

            weights = self._program._builder.weights().items()
            start_alike([scope._holder(name, x) for name, x in weights if isinstance(x, Parameter)])
            self._has_started = True


class _Plan:
    """One compiled version of a program, for one fetch list."""

    def __init__(
        self,
        builder: Builder,
        fetches: list[Value],
        switches: Switches,
        combine: Combine | None,
        device: Place | None,
    ) -> None:
        program, inputs = freeze(builder, fetches, combine=combine)
        program.switches = switches
        self.builder, self.runner = builder, Runner(program, "native", (), (), device)
        self.feeds: list[tuple[int, InputSpec]] = []
        self.weights: list[tuple[int, str, Tensor]] = []
        self.readers: list[tuple[int, Any]] = []
        for at, value in enumerate(inputs):
            source = builder.sources[value]
            if isinstance(source, InputSpec):
                self.feeds.append((at, source))
            elif isinstance(source, Tensor):
                self.weights.append((at, str(value.name), source))
            else:
                self.readers.append((at, source))
        self.feed_names = {x.name for x in builder.sources.values() if isinstance(x, InputSpec)}
        self._bound: tuple[object, list[Any]] = None, []

    def _inputs(self, feed: Mapping[str, Any], scope: Scope) -> list[Tensor]:
        if self._bound[0] is not scope._revision:
            held = {at: scope._holder(name, tensor) for at, name, tensor in self.weights}
            count = len(self.runner.program.inputs)
            self._bound = scope._revision, [held.get(at) for at in range(count)]
        inputs, sizes = list(self._bound[1]), dict[str, Any]()
        for at, spec in self.feeds:
            if (name := str(spec.name)) not in feed:
                raise ArgumentError(f"`{name}` is needed, but the feed has only {list(feed)}")
            array = _as_array(feed[name], spec)
            match_specs(spec, array, name, {}, sizes)
            inputs[at] = wrap(array)
        for at, read in self.readers:
            inputs[at] = wrap(np.array(read(), np.float64))
        if not self.feed_names.issuperset(feed):
            for name in feed:
                if name in self.builder.values:
                    feed_in(self.builder, name)  # raises if the program computes it
                else:
                    warnings.warn(f"the program has no data named {name!r}", stacklevel=4)
        return inputs

    def run(self, feed: Mapping[str, Any], scope: Scope) -> list[Tensor]:
        inputs, updates = self._inputs(feed, scope), self.runner.program.updates
        outputs = self.runner(inputs)
        for new, old in updates.items():
            overwrite(inputs[old], outputs[new]._data)
        return outputs[: len(outputs) - len(updates)]


def _as_array(given: Any, spec: InputSpec) -> Any:
    if isinstance(given, Tensor):
        if type(given._data) is Value:
            raise ArgumentError(
                f"`{spec.name}` is fed a variable, which has no data; feed an array"
            )
        return given._read()
    if isinstance(given, (np.ndarray, np.generic)):
        return np.asarray(given)
    return converted(given, spec)


def converted(given: Any, spec: InputSpec) -> np.ndarray:
    """Numbers, or lists of them, in the dtype of `spec`; but no float is cut to an integer."""
    try:
        array = np.asarray(given)
        kinds = "biu" if spec.dtype.kind in "biu" and array.size else "biufV"
        if array.dtype.kind not in kinds:
            raise ValueError(f"they are {array.dtype}")
        result = array.astype(spec.dtype, copy=False)
        if spec.dtype.kind in "biu" and not np.array_equal(result, array):
            raise ValueError("some are out of range")
    except ValueError as error:
        raise ArgumentError(
            f"the values for `{spec.name}` make no {spec.dtype} array: {error}"
        ) from None
    return result


class Executor:
    """Runs programs on a place, in static or in dynamic mode."""

    def __init__(self, place: Any = None) -> None:
        self.place = as_place(place)

    def run(
        self,
        program: Any = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Sequence[Tensor | str] | Tensor | str | None = None,
        *,
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
    ) -> list[Any]:
        """Compute the fetches, and all that the program writes to weights; return the fetches.

        Each version of a program is compiled once for each fetch list, whatever
        `use_program_cache` says. Only the data that those need must be fed. A run that raises
        changes no weight.
        """
        static, scope = as_program(program), global_scope() if scope is None else scope
        if not isinstance(feed := {} if feed is None else feed, Mapping):
            raise TypeError(f"the feed must be a dict of arrays by name, not {type(feed).__name__}")
        if not isinstance(fetch_list, (list, tuple)):
            fetch_list = [] if fetch_list is None else [fetch_list]  # type: ignore[list-item]
        builder = static._builder
        with untraced():
            fetches = [value_in(builder, item, "the fetch") for item in fetch_list]
            for name, tensor in builder.declared.items():
                scope._fill(name, tensor)
            if not (fetches or builder.root.ops):
                return []
            if isinstance(program, CompiledProgram):
                program._start(scope)
            device = self.place if gpu.is_started else None
            outputs = _plan(static, fetches, program, device).run(feed, scope)
        return [on_host(x._data) for x in outputs] if return_numpy else outputs


def _plan(program: Program, fetches: list[Value], given: Any, device: Place | None) -> _Plan:
    is_compiled = isinstance(given, CompiledProgram)
    switches, combine = (given._switches, given._combine) if is_compiled else (ALL_ON, None)
    plans, version = program._plans, program._builder.emitted
    key = version, switches, combine, device, *fetches
    if (plan := plans.get(key)) is None:
        plan = _Plan(program._builder, fetches, switches, combine, device)
        current = [item for item in plans.items() if item[0][0] == version]
        program._plans = dict([*current[1 - _MOST_PLANS :], (key, plan)])
    return plan
