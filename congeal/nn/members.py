"""How a layer holds its parameters, buffers and sublayers, and the walks over them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from congeal.nn.parameter import Parameter
from congeal.nn.watching import WatchedDict
from congeal.runtime.errors import StagingError
from congeal.runtime.modes import holds_variable, in_static_mode
from congeal.runtime.state import Watched, state
from congeal.runtime.tensor import Tensor

_REGISTRIES = ("_parameters", "_sub_layers", "_buffers")


def dotted(prefix: str, name: str) -> str:
    """The name of a member as an outer layer sees it."""
    return f"{prefix}.{name}" if prefix else name


class Members(Watched):
    """The part of `Layer` that sorts attributes into parameters, sublayers, buffers and the rest.

    A tensor assigned to a new attribute becomes a buffer that is not persistable.
    """

    _parameters: WatchedDict
    _sub_layers: WatchedDict
    _buffers: WatchedDict
    _persistable: frozenset[str]  # the buffers that belong in `state_dict()`

    def __init__(self) -> None:
        vars(self).update({name: WatchedDict() for name in _REGISTRIES}, _persistable=frozenset())

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if "_parameters" in own:
            for registry in _REGISTRIES:
                if name in own[registry]:
                    if state.tracer is not None:
                        self._watch()
                    return own[registry][name]
        # Looking again raises the usual error, or the one from inside a property.
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        holder = self._registry_of(name)
        if isinstance(getattr(type(self), name, None), property):
            super().__setattr__(name, value)
        elif isinstance(value, Parameter):
            self._file("_parameters", name, value)
        elif isinstance(value, Members):
            self._file("_sub_layers", name, value)
        elif holder is not None and value is None:
            self._file(holder, name, None)
        elif holder in ("_parameters", "_sub_layers"):
            kind = "Parameter" if holder == "_parameters" else "Layer"
            raise TypeError(f"`{name}` takes a {kind} or None, not {value.__class__.__name__}")
        elif isinstance(value, Tensor):
            self._file("_buffers", name, value)
        elif holder is not None and name in self._persistable:
            raise TypeError(f"`{name}` takes a Tensor or None, not {value.__class__.__name__}")
        else:
            if holder is not None:
                del self._buffers[name]
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        holder = self._registry_of(name)
        if holder is None:
            super().__delattr__(name)
        else:
            vars(self).pop(name, None)
            del vars(self)[holder][name]
            self._set_persistable(name, False)

    def __dir__(self) -> list[str]:
        names = [name for registry in _REGISTRIES for name in vars(self).get(registry, ())]
        return sorted({*super().__dir__(), *(name for name in names if name.isidentifier())})

    def _registry_of(self, name: str) -> str | None:
        own = vars(self)
        return next((registry for registry in _REGISTRIES if name in own.get(registry, ())), None)

    def _file(self, registry: str, name: str, value: Any) -> None:
        """Put a member in one registry, and take its name out of every other place."""
        own = vars(self)
        if registry not in own:
            raise ValueError(f"call `super().__init__()` before setting `{name}`")
        if hasattr(type(self), name):  # the class would hide a member that is only in a registry
            own[name] = value
        else:
            own.pop(name, None)
        holder = self._registry_of(name)
        if holder is not None and holder != registry:
            del own[holder][name]
            self._set_persistable(name, False)
        own[registry][name] = value

    def _set_persistable(self, name: str, persistable: bool) -> None:
        if persistable != (name in self._persistable):
            self._persistable ^= {name}

    def _check_new_name(self, name: Any, kind: str, registry: str) -> None:
        if registry not in vars(self):
            raise ValueError(f"call `super().__init__()` before adding a {kind}")
        if not isinstance(name, str):
            raise TypeError(f"the name of a {kind} must be a string, not {type(name).__name__}")
        if not name:
            raise KeyError(f"the name of a {kind} cannot be empty")
        if "." in name:
            raise KeyError(f"the name of a {kind} cannot contain a dot, but it is {name!r}")
        if hasattr(self, name) and name not in vars(self)[registry]:
            raise KeyError(f"an attribute named {name!r} already exists")

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Keep a tensor that is not trained; a persistable one is in `state_dict()`."""
        self._check_new_name(name, "buffer", "_buffers")
        if isinstance(tensor, Parameter) or not isinstance(tensor, Tensor | None):
            raise TypeError(f"a buffer must be a plain Tensor or None, not {type(tensor).__name__}")
        if in_static_mode() and holds_variable(tensor):
            raise StagingError(
                f"the buffer {name!r} would be computed again in each run",
                "register it in `__init__`, or inside `dygraph.guard()`",
            )
        self._buffers[name] = tensor
        self._set_persistable(name, bool(persistable))

    def add_parameter(self, name: str, parameter: Parameter | None) -> Any:
        """Keep `parameter` under `name`, and return it."""
        self._check_new_name(name, "parameter", "_parameters")
        if not isinstance(parameter, Parameter | None):
            raise TypeError(f"expected a Parameter or None, not {type(parameter).__name__}")
        self._parameters[name] = parameter
        return parameter

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """Keep `sublayer` under `name`, and return it."""
        if not isinstance(sublayer, Members | None):
            raise TypeError(f"expected a Layer or None, not {type(sublayer).__name__}")
        if not isinstance(name, str):
            raise TypeError(f"the name of a sublayer must be a string, not {type(name).__name__}")
        self._watch()
        self._sub_layers[name] = sublayer
        return sublayer

    def named_children(self) -> Iterator[tuple[str, Any]]:
        """The direct sublayers with their names, each once."""
        self._watch()
        seen = set()
        for name, layer in list(self._sub_layers.items()):
            if layer is not None and id(layer) not in seen:
                seen.add(id(layer))
                yield name, layer

    def children(self) -> Iterator[Any]:
        """The direct sublayers, each once."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Any] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        """All layers inside this one, outer ones first, skipping those in `layers_set`."""
        self._watch()
        seen = set() if layers_set is None else layers_set
        if self in seen:
            return
        if remove_duplicate:
            seen.add(self)
        if include_self:
            yield prefix, self
        for name, layer in list(self._sub_layers.items()):
            if layer is not None:
                yield from layer.named_sublayers(dotted(prefix, name), True, seen, remove_duplicate)

    def sublayers(self, include_self: bool = False) -> list[Any]:
        """All layers inside this one, outer ones first."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _named_tensors(
        self, registry: str, prefix: str, deep: bool, once: bool
    ) -> Iterator[tuple[str, Any]]:
        self._watch()
        seen = set()
        layers = self.named_sublayers(prefix, True, None, once) if deep else [(prefix, self)]
        for path, layer in layers:
            for name, tensor in list(vars(layer)[registry].items()):
                if tensor is not None and not (once and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield dotted(path, name), tensor

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names."""
        return self._named_tensors("_parameters", prefix, include_sublayers, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return self._named_tensors("_buffers", prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """The parameters; one that is shared comes once."""
        return [tensor for _, tensor in self.named_parameters("", include_sublayers)]

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """The buffers, persistable or not."""
        return [tensor for _, tensor in self.named_buffers("", include_sublayers)]

    def _member_at(self, registry: str, kind: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_sublayer(path)
        owner._watch()
        member = vars(owner)[registry].get(name)
        if member is None:
            raise AttributeError(f"{type(self).__name__} has no {kind} {target!r}")
        return member

    def get_sublayer(self, target: str) -> Any:
        """The sublayer with this dotted name."""
        return self._member_at("_sub_layers", "sublayer", target) if target else self

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with this dotted name."""
        return self._member_at("_parameters", "parameter", target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with this dotted name."""
        return self._member_at("_buffers", "buffer", target)
