"""`jit.load`, and the Layer that it gives."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import warnings
from collections.abc import Sequence
from typing import Any, Self

from congeal.jit.archive import Archive, LoadError, read_archive
from congeal.jit.direct_call import MISSED, DirectCall
from congeal.jit.entry import Runner, leave
from congeal.jit.manifest import RANDOM_KEY, Argument, Method, decode_manifest
from congeal.jit.spec import ArgumentError, InputSpec, match_specs
from congeal.jit.staging.separation import Separation
from congeal.jit.staging.transport import Rebuilder
from congeal.jit.staging.values import Choice
from congeal.nn import Layer
from congeal.nn.parameter import Parameter
from congeal.runtime import gpu, views
from congeal.runtime.creation import as_argument, as_tensor
from congeal.runtime.inlining import inline
from congeal.runtime.ir import Value
from congeal.runtime.modes import in_static_mode
from congeal.runtime.placement import array_on, common_device, numbered
from congeal.runtime.places import as_place
from congeal.runtime.random import generator_key
from congeal.runtime.reverse.flow import Flow
from congeal.runtime.state import grad_mode, state, structure
from congeal.runtime.tensor import Tensor, wrap

SUFFIX = ".congeal"


def with_suffix(path: str | os.PathLike[str], suffix: str = SUFFIX) -> str:
    """The name of the file for `path`."""
    name = os.fspath(path)
    if not os.path.basename(name):
        raise ValueError(f"{name!r} names a folder; the path must end in a file's name")
    return name if name.endswith(suffix) else name + suffix


def load(path: str | os.PathLike[str]) -> TranslatedLayer:
    """Read what `jit.save` wrote. None of the model's source is needed."""
    path = with_suffix(path)
    archive = read_archive(path)
    try:
        return TranslatedLayer(archive)
    except ValueError as error:
        raise LoadError(f"cannot load {path}: its manifest is damaged ({error})") from None


class TranslatedLayer(Layer):
    """A loaded Layer, with the saved methods and weights. It starts in eval mode."""

    def __init__(self, archive: Archive) -> None:
        super().__init__()
        methods, weights, frozen = decode_manifest(archive)
        self._is_frozen = False
        self._keys: dict[str, str] = {}
        tensors: dict[str, Tensor] = {}
        for key, stored, role in weights:
            if stored not in tensors:
                tensors[stored], self._keys[stored] = _weight(archive.tensors[stored], role), key
            self._hold(key, tensors[stored], persistable=role != "constant")
        for name, method in methods.items():
            if name != "forward" and hasattr(self, name):
                raise ValueError(f"a method may not be named {name!r}")
            setattr(self, name, LoadedMethod(self, name, method))
        self.eval()
        self._is_frozen = frozen

    def _hold(self, key: str, tensor: Tensor, persistable: bool) -> None:
        """Keep a weight in nested layers, so that `state_dict` has the original's keys."""
        holder: Layer = self
        *path, name = key.split(".")
        for part in path:
            if part not in holder._sub_layers:
                holder.add_sublayer(part, Layer())
            holder = holder._sub_layers[part]
        if isinstance(tensor, Parameter):
            holder._parameters[name] = tensor
        else:
            holder._buffers[name] = tensor
            holder._set_persistable(name, persistable)

    def _weight(self, stored: str) -> Tensor:
        if stored == RANDOM_KEY:
            return generator_key
        path, _, name = self._keys[stored].rpartition(".")
        holder = self.get_sublayer(path)
        if state.tracer is not None and not state.tracer.is_static:
            state.tracer.guards.watch(holder, fully=True)  # type: ignore[attr-defined]
        return holder._parameters[name] if name in holder._parameters else holder._buffers[name]

    def train(self, mode: bool = True) -> Self:
        """Switch to training; the saved programs keep the behaviour of eval mode."""
        if mode and self._is_frozen:
            warnings.warn(
                "saving froze the dropout and batch statistics of this layer in eval mode",
                stacklevel=2,
            )
        return super().train(mode)

    def program(self, method_name: str = "forward") -> Any:
        """The program of a saved method."""
        return getattr(self, method_name).method.program


def _weight(array: Any, role: str) -> Tensor:
    array = array_on(array, as_place(None))
    if role in ("buffer", "constant"):
        return wrap(array)
    parameter = Parameter(requires_grad=role == "parameter")
    parameter._data = array
    return parameter


def _spec(value: Value, name: str) -> InputSpec:
    return InputSpec(
        [size if type(size) is int else repr(size) for size in value.shape], value.dtype, name
    )


class LoadedMethod:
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
        self._direct: DirectCall | None = None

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

    def _inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        epoch, weights = self._weights
        if epoch != structure.epoch or state.tracer is not None:
            epoch, weights = (
                structure.epoch,
                [self.layer._weight(x) if isinstance(x, str) else None for x in self.method.inputs],
            )
            self._weights = epoch, weights
        inputs, sizes = list(weights), dict[str, Any]()
        for (at, (argument, spec)), value in zip(
            self._arguments.items(), self._bind(args, kwargs), strict=True
        ):
            if state.tracer is None:
                match_specs(spec, value, argument.name, {}, sizes)
            inputs[at] = as_tensor(value) if in_static_mode() else as_argument(value)
        return inputs

    def _runner(self, inputs: list[Tensor]) -> Runner:
        wanted = (
            tuple(at for at, x in enumerate(inputs) if not x._stop_gradient)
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

    def _direct_call(self, runner: Runner) -> DirectCall:
        epoch, weights = self._weights
        if self._direct and (self._direct.epoch, self._direct.runner) == (epoch, runner):
            return self._direct
        return DirectCall(runner, self.method.result, weights, epoch, self._check_arguments)

    def _check_arguments(self, args: Sequence[Any]) -> None:
        self._inputs(args, {})

    def _check_separation(self, inputs: list[Tensor]) -> None:
        written = set(self.method.program.updates.values())
        others = [x for at, x in enumerate(inputs) if at not in written]
        if not Separation((), ())([inputs[at] for at in written], others):
            raise ArgumentError(
                f"`{self.__name__}` writes to a tensor that shares memory with another of its "
                "inputs, and was saved for separate ones; pass a `clone()`"
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._direct and not kwargs and (result := self._direct.call(args)) is not MISSED:
            return result
        inputs, program = self._inputs(args, kwargs), self.method.program
        if program.updates:
            self._check_separation([x._local() for x in inputs])
        if state.tracer is not None:
            outputs = inline(program, inputs)
        else:
            outputs = (runner := self._runner(inputs))(inputs)
            if not (runner.is_differentiable or program.updates or gpu.is_started):
                self._direct = self._direct_call(runner)
        for out, at in program.updates.items():
            with grad_mode(
                state.grad_enabled and (inputs[at].stop_gradient or not inputs[at].is_leaf)
            ):
                views.assign(inputs[at], outputs[out])
        exit = Rebuilder(self.method.result, outputs[: len(outputs) - len(program.updates)]).build()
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
