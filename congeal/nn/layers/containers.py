"""Layers that hold other layers, or parameters, by position or by key."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from congeal.nn.layer import Layer
from congeal.nn.parameter import Parameter
from congeal.nn.watching import callee

__all__ = ["LayerDict", "LayerList", "ParameterList", "Sequential"]


class _Collection(Layer):
    """A layer whose members are the entries of one registry."""

    _registry = "_sub_layers"

    def _entries(self) -> dict[str, Any]:
        self._watch()
        return vars(self)[self._registry]

    def _key_at(self, index: Any) -> str:
        keys, position = list(self._entries()), operator.index(index)
        if not -len(keys) <= position < len(keys):
            kind = type(self).__name__
            raise IndexError(f"index {position} is out of range for a {kind} of {len(keys)}")
        return keys[position]

    def __len__(self) -> int:
        return len(self._entries())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries().values())


class _Row(_Collection):
    """Sublayers in order. One without a name of its own is named by its position."""

    def _rearrange(self, entries: list[tuple[str, Any]]) -> None:
        self._entries().clear()
        for position, (name, layer) in enumerate(entries):
            self.add_sublayer(str(position) if name.isdigit() else name, layer)

    def _key(self, index: Any) -> str:
        return index if isinstance(index, str) else self._key_at(index)

    def __setitem__(self, index: Any, layer: Layer) -> None:
        self.add_sublayer(self._key(index), layer)

    def __delitem__(self, index: Any) -> None:
        entries = dict(self._entries())
        for key in list(entries)[index] if isinstance(index, slice) else [self._key(index)]:
            del entries[key]
        self._rearrange(list(entries.items()))

    def append(self, sublayer: Layer) -> Self:
        """Add a layer at the end."""
        position = len(self)
        while str(position) in self._sub_layers:
            position += 1
        self.add_sublayer(str(position), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        """Add layers at the end."""
        for layer in list(sublayers):
            self.append(layer)
        return self

    def insert(self, index: int, sublayer: Layer) -> Self:
        """Add a layer before the one at `index`."""
        if not -len(self) <= index <= len(self):
            raise IndexError(f"cannot insert at {index} among {len(self)} layers")
        *entries, new = self.append(sublayer)._sub_layers.items()
        entries.insert(index, new)
        self._rearrange(entries)
        return self


class Sequential(_Row):
    """Runs layers one after another. Give layers, `(name, layer)` pairs, or a dict of them."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        items = layers[0].items() if len(layers) == 1 and isinstance(layers[0], Mapping) else layers
        for item in items:
            if isinstance(item, (tuple, list)):
                self.add_sublayer(*item)
            else:
                self.append(item)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Sequential(*list(self)[index])
        return self._entries()[self._key(index)]

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = callee(layer)(input)
        return input


class LayerList(_Row):
    """A list whose layers count as sublayers."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LayerList(list(self)[index])
        return self._entries()[self._key(index)]

    def __iadd__(self, layers: Iterable[Layer]) -> Self:
        return self.extend(layers)

    def __add__(self, layers: Iterable[Layer]) -> LayerList:
        return LayerList([*self, *layers])

    def pop(self, key: int | slice) -> Any:
        """Remove and return what is at `key`."""
        removed = self[key]
        del self[key]
        return removed


class LayerDict(_Collection):
    """A dict whose layers count as sublayers."""

    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self.update(() if sublayers is None else sublayers)

    def __getitem__(self, key: str) -> Any:
        return self._entries()[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._entries()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __contains__(self, key: str) -> bool:
        return key in self._entries()

    def clear(self) -> None:
        """Remove every layer."""
        self._entries().clear()

    def pop(self, key: str) -> Any:
        """Remove and return a layer."""
        return self._entries().pop(key)

    def keys(self) -> Iterable[str]:
        """The names."""
        return self._entries().keys()

    def values(self) -> Iterable[Any]:
        """The layers."""
        return self._entries().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The names with their layers."""
        return self._entries().items()

    def update(self, sublayers: Any) -> None:
        """Add or replace layers, from a mapping or from `(name, layer)` pairs."""
        for key, layer in dict(sublayers).items():
            self[key] = layer


class ParameterList(_Collection):
    """A list whose parameters count as the layer's own."""

    _registry = "_parameters"

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return ParameterList(list(self)[index])
        return self._entries()[self._key_at(index)]

    def __setitem__(self, index: int, parameter: Parameter) -> None:
        self.add_parameter(self._key_at(index), parameter)

    def append(self, parameter: Parameter) -> Self:
        """Add a parameter at the end."""
        self.add_parameter(str(len(self)), parameter)
        return self
