"""`jit.load`, and the Layer that it gives."""

from __future__ import annotations

import os
import warnings
from typing import Any, Self

import congeal.inspection  # noqa: F401  (it gives a program its view in a notebook)
from congeal.jit.archive import Archive, LoadError, read_archive
from congeal.jit.loaded_method import LoadedMethod
from congeal.jit.manifest import RANDOM_KEY, decode_manifest
from congeal.nn import Layer
from congeal.nn.parameter import Parameter
from congeal.runtime.placement import array_on
from congeal.runtime.places import as_place
from congeal.runtime.random import generator_key
from congeal.runtime.state import state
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
