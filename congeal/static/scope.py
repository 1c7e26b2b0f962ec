"""Scopes, which hold weights by name, and the first values that a startup program puts there."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from congeal.nn import Layer
from congeal.runtime import views
from congeal.runtime.creation import to_tensor
from congeal.runtime.ir import TensorType
from congeal.runtime.modes import at_once
from congeal.runtime.places import as_place
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor, wrap


def is_scoped(tensor: Tensor) -> bool:
    """Whether a startup program has the tensor, so that programs find it by name in a scope."""
    return "_start" in vars(tensor)


def make_scoped(tensor: Tensor) -> None:
    """`_start` will hold the value that the tensor has when a scope first takes it."""
    tensor._start = None


def name_buffers(layer: Layer) -> None:
    """Give a layer's own buffers the names that scopes and checkpoints know them by."""
    for key, buffer in layer._buffers.items():
        if buffer is not None and buffer.name is None:
            buffer.name = f"{layer._full_name}.{key}"
            buffer.persistable = key in layer._persistable


def overwrite(tensor: Tensor, array: np.ndarray) -> None:
    """Give a real tensor a new value of its own type, which nothing else may change."""
    if tensor._base is None:
        views.store(tensor, array)
    else:
        with grad_mode(False):
            views.assign(tensor, wrap(array))


class ScopeTensor:
    """A weight in a scope. `np.array` copies it out."""

    def __init__(self, name: str, tensor: Tensor) -> None:
        self._name, self._tensor = name, tensor

    def get_tensor(self) -> ScopeTensor:
        """Itself; Paddle tells a variable from the tensor in it."""
        return self

    def shape(self) -> list[int]:
        """The sizes."""
        return list(self._tensor._data.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._tensor.__array__(dtype, copy)

    @at_once
    def set(self, array: Any, place: Any = None) -> None:
        """Take a copy of an array of the same shape, converted to the weight's dtype."""
        as_place(place)
        new = to_tensor(array, self._tensor.dtype)
        if new.shape != self.shape():
            raise ValueError(f"`{self._name}` has the shape {self.shape()}, not {new.shape}")
        overwrite(self._tensor, new._data)


class Scope:
    """The values of weights, by name. Programs that use the same name share the value.

    The first scope to take a parameter holds the very tensor that its layer does.
    """

    def __init__(self) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._guests: dict[str, Tensor] = {}  # made in dynamic mode, or loaded; no scope owns them
        self._revision = object()  # replaced when a name gets another tensor

    def find_var(self, name: str) -> ScopeTensor | None:
        """The weight of this name, or None."""
        tensor = self._tensors.get(name, self._guests.get(name))
        return None if tensor is None else ScopeTensor(name, tensor)

    def _fill(self, name: str, tensor: Tensor, array: np.ndarray | None = None) -> None:
        """Set what stands for `tensor` here to `array`, or else to its first value."""
        if not is_scoped(tensor):
            held = self._guests[name] = tensor
        elif tensor._start is None:
            tensor._start, held = tensor.numpy(), tensor
        else:
            held = self._tensors.get(name, wrap(tensor._start))
            held = held if type_of(held) == type_of(tensor) else wrap(tensor._start)
        if is_scoped(tensor) and self._tensors.get(name) is not held:
            self._tensors[name], self._revision = held, object()
        overwrite(held, tensor._start.copy() if array is None else array)

    def _holder(self, name: str, tensor: Tensor) -> Tensor:
        """The tensor that a program reads and writes in place of `tensor`."""
        if not is_scoped(tensor):
            self._guests[name] = tensor
            return tensor
        if name not in self._tensors:
            raise RuntimeError(
                f"`{name}` has no value in this scope: run the startup program first, "
                "as in `executor.run(startup_program)`"
            )
        held = self._tensors[name]
        if type_of(held) != type_of(tensor):
            raise ValueError(
                f"`{name}` is {type_of(held)} in this scope, but {type_of(tensor)} in the "
                "program; run this program's startup program, or use another scope"
            )
        return held


def type_of(tensor: Tensor) -> TensorType:
    """The dtype and shape of a real tensor, without making it an input of the current program."""
    return TensorType(tensor._data.dtype, tensor._data.shape)


_scopes = [Scope()]


def global_scope() -> Scope:
    """The scope that executors use now."""
    return _scopes[-1]


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global one inside the block."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard takes a Scope, not {type(scope).__name__}")
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.pop()
