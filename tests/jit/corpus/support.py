"""What a case file needs: the `fw` vocabulary and the `case` declaration."""

from __future__ import annotations

import functools
import importlib
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

fw: Any = types.ModuleType("fw", "The tensor functions of NumPy or of congeal.")


def bind(vocabulary: Mapping[str, Any]) -> None:
    """Make `fw.<name>` the library's own function, with no wrapper in between."""
    vars(fw).update({name: vocabulary[name] for name in VOCABULARY})


def numpy_vocabulary(real: str = "float32") -> dict[str, Any]:
    """The vocabulary on NumPy, in Paddle's spelling; `real` is what "float32" stands for."""

    def kind(dtype: str) -> str:
        return real if dtype == "float32" else dtype

    def to_tensor(data: Any, dtype: str | None = None) -> np.ndarray:
        array = np.array(data, dtype and kind(dtype))
        return array.astype(real) if array.dtype.kind == "f" else array

    def reduction(op: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, axis=None, keepdim=False: op(x, axis=axis, keepdims=keepdim)

    def argsort(x: np.ndarray, axis: int = -1, descending: bool = False) -> np.ndarray:
        return np.argsort(-x if descending else x, axis=axis, kind="stable")

    same = "stack tanh exp log sqrt abs where argmax argmin maximum minimum cumsum zeros_like"
    return {
        **{name: getattr(np, name) for name in same.split()},
        **{name: reduction(getattr(np, name)) for name in ("sum", "max", "min")},
        "Tensor": (np.ndarray, np.generic),
        "to_tensor": to_tensor,
        "zeros": lambda shape, dtype="float32": np.zeros(shape, kind(dtype)),
        "ones": lambda shape, dtype="float32": np.ones(shape, kind(dtype)),
        "arange": lambda *bounds, dtype="int64": np.arange(*bounds, dtype=kind(dtype)),
        "cast": lambda x, dtype: np.asarray(x).astype(kind(dtype)),
        "concat": np.concatenate,
        "clone": np.copy,
        "argsort": argsort,
    }


VOCABULARY = tuple(numpy_vocabulary())


@dataclass(frozen=True)
class Argument:
    """One parameter of a case: its spec, and its value in each input set."""

    dtype: str
    shape: list[int | None]
    values: tuple[Any, ...]

    def arrays(self) -> list[np.ndarray]:
        arrays = [np.array(value, self.dtype) for value in self.values]
        for array in arrays:
            if any(
                want not in (None, got) for want, got in zip(self.shape, array.shape, strict=True)
            ):
                raise ValueError(f"shape {array.shape} does not fit the spec {self.shape}")
        return arrays


def f32(shape: list[int | None], *values: Any) -> Argument:
    return Argument("float32", shape, values)


def i64(shape: list[int | None], *values: Any) -> Argument:
    return Argument("int64", shape, values)


def rand(seed: int, *shape: int) -> np.ndarray:
    """Fixed values in (-1, 1); NumPy keeps the `RandomState` stream stable across versions."""
    return np.random.RandomState(seed).uniform(-1, 1, shape)


@dataclass(frozen=True)
class Case:
    name: str
    fn: Callable[..., Any]
    arguments: tuple[Argument, ...]
    grad: bool

    @property
    def inputs(self) -> list[tuple[np.ndarray, ...]]:
        """Fresh copies of the input sets."""
        return list(zip(*(argument.arrays() for argument in self.arguments), strict=True))

    @property
    def first_float(self) -> int:
        return [argument.dtype for argument in self.arguments].index("float32")


_declared: list[Case] = []


def case(fn: Callable[..., Any], *arguments: Argument, grad: bool = False) -> None:
    """Declare a case. Not a decorator, so that the source a compiler reads is the program alone."""
    category = fn.__module__.rpartition(".")[2]
    _declared.append(Case(f"{category}/{fn.__name__}", fn, arguments, grad))


@functools.cache
def load_cases() -> dict[str, Case]:
    """Import every file of `cases` and return what they declare, by name."""
    for path in sorted((Path(__file__).parent / "cases").glob("*.py")):
        importlib.import_module(f"{__package__}.cases.{path.stem}")
    return {declared.name: declared for declared in _declared}
