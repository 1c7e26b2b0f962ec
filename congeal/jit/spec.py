"""`InputSpec`, and how nested specs line up with nested arguments."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from congeal.runtime import dtypes
from congeal.runtime.tensor import Tensor, wrap

_STANDS_FOR = "_stands_for"  # the attribute of an example tensor that holds its spec


class ArgumentError(TypeError, ValueError):
    """The arguments of a call do not fit the function, or its `input_spec`."""


class InputSpec:
    """The shape and dtype of a tensor argument.

    None or -1 is a dynamic size, and a string names one that several inputs share.
    """

    def __init__(
        self,
        shape: Sequence[Any],
        dtype: Any = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, (list, tuple)):
            raise TypeError(f"the shape must be a list or tuple, not {type(shape).__name__}")
        self.sizes: tuple[int | str, ...] = tuple(map(_size, shape))
        self.dtype, self.name, self.stop_gradient = dtypes.as_dtype(dtype), name, stop_gradient

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes, with -1 for each dynamic one."""
        return tuple(-1 if isinstance(size, str) else size for size in self.sizes)

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        """The spec that `tensor` fits exactly."""
        if not isinstance(tensor, Tensor):
            raise ValueError(f"from_tensor takes a Tensor, not {type(tensor).__name__}")
        return cls(list(tensor.shape), tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray, name: str | None = None) -> InputSpec:
        """The spec that `ndarray` fits exactly."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | None) -> InputSpec:
        """Put a size in front of the shape."""
        self.sizes = (_size(batch_size), *self.sizes)
        return self

    def unbatch(self) -> InputSpec:
        """Drop the first size."""
        if not self.sizes:
            raise ValueError("a spec with no axes has no batch size to drop")
        self.sizes = self.sizes[1:]
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self.sizes, self.dtype, self.name

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.sizes}, dtype={self.dtype}, name={self.name!r})"


def _size(size: Any) -> int | str:
    if size is None or isinstance(size, str):
        return -1 if size is None else size
    if not hasattr(size, "__index__") or operator.index(size) < -1:
        raise ValueError(
            f"a size must be None, -1, a name, or an int that is not negative, not {size!r}"
        )
    return operator.index(size)


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each leaf; unchanged parts are not copied."""
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    if not (is_record or isinstance(value, (list, tuple, dict))):
        return function(value)
    old: dict[Any, Any]
    if is_record:
        old = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        old = dict(value.items() if isinstance(value, dict) else enumerate(value))
    new = {key: map_nested(function, item) for key, item in old.items()}
    if all(new[key] is item for key, item in old.items()):
        return value
    if is_record:
        record = copy.copy(value)  # its constructor may check or compute fields
        for name, item in new.items():
            object.__setattr__(record, name, item)
        return record
    if isinstance(value, tuple):
        return tuple.__new__(type(value), new.values())
    return new if isinstance(value, dict) else list(new.values())


def as_specs(value: Any) -> Any:
    """`value` with a spec for each tensor and array."""
    is_data = (Tensor, np.ndarray)
    return map_nested(
        lambda x: InputSpec(list(x.shape), x.dtype) if isinstance(x, is_data) else x, value
    )


def with_examples(value: Any, specs: dict[int, InputSpec]) -> Any:
    """`value` with a tensor, which takes no memory, for each spec; `specs` notes which."""

    def example(spec: Any) -> Any:
        if not isinstance(spec, InputSpec):
            return spec
        shape = [1 if size == -1 else size for size in spec.shape]
        tensor = wrap(np.broadcast_to(np.zeros((), spec.dtype), shape))
        specs[id(tensor)], tensor._floats = spec, True
        vars(tensor)[_STANDS_FOR] = spec
        return tensor

    return map_nested(example, value)


def match_specs(
    spec: Any, value: Any, label: str, specs: dict[int, InputSpec], sizes: dict[str, Any]
) -> None:
    """Check an argument against its spec, and note each tensor's own spec in `specs`."""
    if isinstance(spec, InputSpec):
        _match_tensor(spec, getattr(value, _STANDS_FOR, value), label, sizes)
        specs.setdefault(id(value), spec)
    elif isinstance(spec, (list, tuple, dict)) and holds_spec(spec):
        if not isinstance(value, dict if isinstance(spec, dict) else (list, tuple)):
            raise ArgumentError(
                f"`{label}` is a {type(value).__name__}, but its spec is a {type(spec).__name__}"
            )
        for key, inner in spec.items() if isinstance(spec, dict) else enumerate(spec):
            if key not in (value if isinstance(value, dict) else range(len(value))):
                raise ArgumentError(f"`{label}` has no item {key!r}, but its spec has")
            match_specs(inner, value[key], f"{label}[{key!r}]", specs, sizes)
    elif dataclasses.is_dataclass(spec) and type(spec) is type(value):
        for name in (field.name for field in dataclasses.fields(spec)):
            match_specs(getattr(spec, name), getattr(value, name), f"{label}.{name}", specs, sizes)


def holds_spec(value: Any) -> bool:
    """Whether there is a spec anywhere in `value`."""
    found: list[bool] = []
    map_nested(lambda leaf: found.append(isinstance(leaf, InputSpec)) or leaf, value)  # type: ignore[func-returns-value]
    return any(found)


def _match_tensor(spec: InputSpec, value: Any, label: str, sizes: dict[str, Any]) -> None:
    if not isinstance(value, (Tensor, np.ndarray, InputSpec)):
        raise ArgumentError(
            f"`{label}` must be a tensor, as its spec says, not {type(value).__name__}"
        )
    if value.dtype != spec.dtype:
        raise ArgumentError(
            f"`{label}` has the dtype {value.dtype}, but its spec says {spec.dtype}"
        )
    shape = list(value.shape)
    if len(shape) != len(spec.shape) or any(
        want not in (-1, got) for want, got in zip(spec.shape, shape, strict=True)
    ):
        raise ArgumentError(
            f"`{label}` has the shape {shape}, but its spec says {list(spec.sizes)}"
        )
    for name, size in zip(spec.sizes, shape, strict=True):
        if isinstance(name, str) and sizes.setdefault(name, (size, label))[0] != size:
            raise ArgumentError(
                f"`{label}` has {size} for the size {name!r}, "
                f"but `{sizes[name][1]}` has {sizes[name][0]}"
            )
