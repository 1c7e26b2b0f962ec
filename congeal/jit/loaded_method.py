"""A method of a loaded Layer: binds its arguments, and runs or inlines its program.

Most of `staging` is imported only where it is needed, since a process that serves needs little.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from congeal.jit import packed_weights
from congeal.jit.archive.writer import program_digest
from congeal.jit.entry_code import EntryCode, array_source
from congeal.jit.manifest import Argument, Method
from congeal.jit.result_source import ResultSource, returns_literal
from congeal.jit.runner import Runner
from congeal.jit.spec import ArgumentError, InputSpec, match_specs
from congeal.jit.staging.checks import Checks, Miss
from congeal.jit.staging.inlined import Inlined
from congeal.jit.staging.signals import leave
from congeal.jit.staging.values import Choice
from congeal.kernels.executable import compile_packed
from congeal.kernels.threads import compile_lock
from congeal.runtime import gpu, views
from congeal.runtime.creation import as_argument, as_tensor
from congeal.runtime.inlining import inline
from congeal.runtime.ir import Value
from congeal.runtime.modes import in_static_mode
from congeal.runtime.placement import common_device, numbered
from congeal.runtime.places import as_place
from congeal.runtime.reverse.flow import Flow
from congeal.runtime.state import grad_mode, state, structure
from congeal.runtime.tensor import Tensor, wrap

if TYPE_CHECKING:
    from congeal.jit.translated import TranslatedLayer


def _wants_gradient(x: Tensor) -> bool:
    return not (x._stop_gradient if x._base is None else x.stop_gradient)  # a view may be behind


def _spec(value: Value, name: str) -> InputSpec:
    return InputSpec(
        [size if type(size) is int else repr(size) for size in value.shape], value.dtype, name
    )


class LoadedMethod(Inlined):
    """One saved method. It takes its tensors nested as they were, or flat, or by name."""

    def __init__(self, layer: TranslatedLayer, name: str, method: Method) -> None:
        self.layer, self.__name__, self.method = layer, name, method
        pairs = zip(method.inputs, method.program.inputs, strict=True)
        self._arguments = {
            at: (x, _spec(value, x.name))
            for at, (x, value) in enumerate(pairs)
            if isinstance(x, Argument)
        }
        self._runners: dict[Any, Runner] = {}
        self._weights: tuple[int | None, list[Any]] = None, []
        self._entry: EntryCode | None = None
        self._may_pack = os.name == "posix"
        self.__call__ = self._dispatch

    @property
    def __signature__(self) -> inspect.Signature:
        names = [x.name for x, _ in self._arguments.values()]
        usable = len(set(names)) == len(names) and all(map(str.isidentifier, names))
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature(
            [
                inspect.Parameter(name if usable else f"input_{at}", kind)
                for at, name in enumerate(names)
            ]
        )

    def specs(self) -> tuple[InputSpec, ...]:
        """The spec of each tensor that the method takes."""
        return tuple(spec for _, spec in self._arguments.values())

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        wanted, parameters = [x for x, _ in self._arguments.values()], self.method.parameters
        if not kwargs and len(args) == len(wanted) and all(hasattr(x, "dtype") for x in args):
            return list(args)
        expected = f"`{self.__name__}` takes {', '.join(x.name for x in wanted) or 'nothing'}"
        given = dict(zip(parameters, args, strict=False))
        unknown = kwargs.keys() - parameters.keys() - {x.name for x in wanted}
        if len(args) > len(parameters) or unknown or given.keys() & kwargs.keys():
            raise ArgumentError(
                f"{expected}, not {len(args)} argument(s) and the keywords {list(kwargs)}"
            )
        given |= kwargs
        for name, text in parameters.items():
            if text is not None and name in given and repr(given[name]) != text:
                raise ArgumentError(
                    f"`{name}` was {text} when the program was saved, and cannot change"
                )
        try:
            return [
                kwargs[x.name]
                if x.name in kwargs and x.name != x.parameter
                else functools.reduce(_part, x.path, given[x.parameter])
                for x in wanted
            ]
        except (LookupError, AttributeError, TypeError) as error:
            raise ArgumentError(f"{expected}, but {error} is missing") from None

    def _current_weights(self) -> list[Any]:
        """The inputs of the program, with None in the place of each argument."""
        epoch, weights = self._weights
        if epoch != structure.epoch or state.tracer is not None:
            epoch, weights = (
                structure.epoch,
                [self.layer._weight(x) if isinstance(x, str) else None for x in self.method.inputs],
            )
            self._weights = epoch, weights
        return weights

    def _inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        inputs, sizes = list(self._current_weights()), dict[str, Any]()
        for (at, (argument, spec)), value in zip(
            self._arguments.items(), self._bind(args, kwargs), strict=True
        ):
            if state.tracer is None:
                match_specs(spec, value, argument.name, {}, sizes)
            inputs[at] = as_tensor(value) if in_static_mode() else as_argument(value)
        return inputs

    def _runner(self, inputs: list[Tensor]) -> Runner:
        wanted = (
            tuple(at for at, x in enumerate(inputs) if _wants_gradient(x))
            if state.grad_enabled
            else ()
        )
        device = None
        if gpu.is_started:
            device = common_device(numbered(inputs), self.__name__) or as_place(None)
        if (key := (wanted, device)) not in self._runners:
            program = self.method.program
            reached = Flow(program.outputs, lambda _: False).active(
                program.inputs[at] for at in wanted
            )
            tracked = [at for at, value in enumerate(program.outputs) if value in reached]
            self._runners[key] = Runner(program, "native", wanted, tracked, device)
        return self._runners[key]

    def _make_entry(self, runner: Runner) -> EntryCode:
        """For calls in main memory that change nothing, and that no gradient goes through."""
        checks, weights, exit = Checks(), self._current_weights(), self.method.result
        runner, packed = self._with_packed_weights(runner, weights)
        constant, names = checks.constant, {at: f"a{n}" for n, at in enumerate(self._arguments)}
        for name in names.values():
            checks.require(f"type({name}) is Tensor or isinstance({name}, Tensor)", name)
            checks.lines.append(f"if {name}._base is not None: {name}._read()")
        fits = f"{constant(self._fits)}({', '.join(names.values())})"
        checks.require(fits, "the arguments", is_repeated=True)
        are_frozen = not any(_wants_gradient(x) for x in weights if x is not None)
        stopped = " and ".join(["True", *(f"{x}._stop_gradient" for x in names.values())])
        checks.require(f"{stopped} or " * are_frozen + "not state.grad_enabled", "grad mode")
        unchanged = f"{constant(self._weight_states)}() == {constant(self._weight_states())}"
        checks.require(unchanged, "the weights", stable=True)
        checks.require(f"not {constant(gpu)}.is_started", "the devices in use", stable=True)

        arrays = [
            constant(packed[at]) if at in packed else array_source(names.get(at) or constant(x), x)
            for at, x in enumerate(weights)
        ]
        source = ResultSource(exit, constant, from_arrays=True)
        if returns_literal(exit):
            result = source.build(exit.children[0])
        else:
            result = f"{constant(self._result)}([*map({constant(wrap)}, out)])"
        body = [*source.lines, f"return {result}"]
        gives_tensor = returns_literal(exit) and source.is_first_array(exit.children[0])
        return EntryCode(checks, len(names), runner, body, arrays, gives_tensor)

    def _with_packed_weights(
        self, runner: Runner, weights: list[Any]
    ) -> tuple[Runner, dict[int, Any]]:
        """Only once, since weights that were needed as they are will likely be so again."""
        if not self._may_pack:
            return runner, {}
        self._may_pack, program, uses = False, runner.program, Counter(map(id, weights))
        alone = (at for at in program.steady if uses[id(weights[at])] == 1)
        packable = {at for at in alone if packed_weights.is_packable(weights[at])}
        executable, packings = compile_packed(program, packable, program_digest(program))
        runner = copy.copy(runner) if packings else runner
        runner.executable = executable
        return runner, packed_weights.pack(weights, packings)

    def _weight_states(self) -> list[tuple[int, type, bool, bool]]:
        weights = (x for x in self._current_weights() if x is not None)
        return [(id(x), type(x), x._base is None, _wants_gradient(x)) for x in weights]

    def _fits(self, *arguments: Tensor) -> bool:
        try:
            self._inputs(arguments, {})
        except ArgumentError:
            return False
        return True

    def _check_separation(self, inputs: list[Tensor]) -> None:
        from congeal.jit.staging.separation import Separation

        written = set(self.method.program.updates.values())
        others = [x for at, x in enumerate(inputs) if at not in written]
        if not Separation((), ())([inputs[at] for at in written], others):
            raise ArgumentError(
                f"`{self.__name__}` writes to a tensor that shares memory with another of its "
                "inputs, and was saved for separate ones; pass a `clone()`"
            )

    def _dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs, program = self._inputs(args, kwargs), self.method.program
        if program.updates:
            self._check_separation([x._local() for x in inputs])
        if state.tracer is not None:
            outputs = inline(program, inputs)
        else:
            runner = self._runner(inputs)
            if not (runner.wanted or program.updates or gpu.is_started):
                if (entry := self._entry) is None:
                    with compile_lock:
                        entry = self._entry = self._entry or self._make_entry(runner)
                result = entry.call(*[inputs[at] for at in self._arguments])
                if type(result) is not Miss:
                    self.__call__ = entry.direct(self._dispatch)
                    return result
                self._entry, self.__call__ = None, self._dispatch  # the weights are others now
            outputs = runner(inputs)
        for out, at in program.updates.items():
            with grad_mode(
                state.grad_enabled and (inputs[at].stop_gradient or not inputs[at].is_leaf)
            ):
                views.assign(inputs[at], outputs[out])
        return self._result(outputs[: len(outputs) - len(program.updates)])

    def _inlined(self) -> Callable[..., Any]:
        return self._dispatch

    def _result(self, leaves: Sequence[Tensor]) -> Any:
        from congeal.jit.staging.transport import Rebuilder

        exit = Rebuilder(self.method.result, leaves).build()
        return exit.each(leave) if type(exit) is Choice else leave(exit)

    def __reduce__(self) -> Any:
        raise TypeError("a loaded method cannot be pickled; use jit.save and jit.load")

    def __deepcopy__(self, memo: dict[int, Any]) -> LoadedMethod:
        return LoadedMethod(memo.get(id(self.layer), self.layer), self.__name__, self.method)


def _part(container: Any, key: Any) -> Any:
    """The file chooses `key`, so it reaches only what a container holds, and never a property."""
    return (vars(container) if dataclasses.is_dataclass(container) else _indexable(container))[key]


def _indexable(container: Any) -> Any:
    if not isinstance(container, (list, tuple, dict)):
        raise TypeError(f"a container in place of the {type(container).__name__}")
    return container
