"""What a row of the operator table is, and the inputs that it gets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import congeal as cg

# A letter in a shape is a dynamic size; these are the values that the letters take.
ORDINARY = {"a": 3, "b": 4, "c": 2}
FILLED = [ORDINARY, {"a": 1, "b": 1, "c": 1}, {"a": 5, "b": 1, "c": 3}, {"a": 2, "b": 19, "c": 1}]
EMPTY = [{"a": 0, "b": 2, "c": 3}, {"a": 2, "b": 0, "c": 1}, {"a": 3, "b": 2, "c": 0}]


@dataclass(frozen=True)
class Input:
    shape: str
    draw: Callable[..., np.ndarray]  # from a generator, the shape and the letters' values
    dtype: str | None = None  # None takes the dtype under test

    def array(self, rng, letters, dtype):
        shape = [letters[n] if n.isalpha() else int(n) for n in self.shape.split()]
        values = np.asarray(self.draw(rng, shape, letters))
        if self.dtype is None and dtype.kind in "iu":
            values = np.where(abs(values) < 0.2, 1, values * 5).astype(int)
        return values.astype(self.dtype or dtype)


def real(shape, low=-2.0, high=2.0):
    return Input(shape, lambda rng, sizes, _: rng.uniform(low, high, sizes))


def positive(shape):
    return real(shape, 0.3, 2.0)


def ties(shape):
    return Input(shape, lambda rng, sizes, _: rng.integers(-1, 2, sizes))


def mask(shape):
    return Input(shape, lambda rng, sizes, _: rng.random(sizes) < 0.5, "bool")


def counts(shape, below=4, dtype="int64"):
    return Input(shape, lambda rng, sizes, _: rng.integers(0, below, sizes), dtype)


def index(shape, size):
    """Positions along an axis of `size`, negative ones included."""

    def draw(rng, sizes, letters):
        length = letters.get(size, size)
        return rng.integers(-length, length, sizes)

    return Input(shape, draw, "int64")


def definite(shape):
    def draw(rng, sizes, _):
        root = rng.uniform(-1, 1, sizes)
        return root @ root.swapaxes(-1, -2) + np.eye(sizes[-1])

    return Input(shape, draw)


def invertible(shape):
    """Well conditioned, but with a small diagonal, so that it needs pivoting."""
    base = definite(shape)
    return Input(shape, lambda *args: np.roll(base.draw(*args), 1, axis=-2))


@dataclass(frozen=True)
class Row:
    label: str
    function: Callable[..., Any]
    oracle: Callable[..., Any]  # gets floats as float64
    inputs: tuple[Input, ...]
    flags: frozenset[str]

    @property
    def bindings(self):
        return FILLED if "filled" in self.flags else FILLED + EMPTY

    def arrays(self, letters, dtype, special=False):
        rng = np.random.default_rng(sum(letters.values()))
        arrays = [item.array(rng, letters, np.dtype(dtype)) for item in self.inputs]
        for item, array in zip(self.inputs, arrays, strict=True):
            if special and item.dtype is None:
                odd = rng.choice([np.nan, np.inf, -np.inf, 0.0], array.shape)
                np.copyto(array, odd, where=rng.random(array.shape) < 0.3, casting="unsafe")
        return arrays

    def expected(self, arrays):
        with np.errstate(all="ignore"):
            wide = [x if x.dtype.kind in "biu" else x.astype(np.float64) for x in arrays]
            return [np.asarray(x) for x in several(self.oracle(*wide))]

    def results(self, tensors):
        return several(self.function(*tensors))


def several(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


def row(label, function, oracle, *inputs, flags=""):
    """Flags: "ints" also takes integers, "special" NaN and infinity; "filled" takes no empty input;
    "rough" has no derivative to check; "wide" needs float32 or better.
    """
    return Row(label, function, oracle, inputs, frozenset(flags.split()))


def same(name, oracle, *inputs, flags=""):
    """A row for a function that takes nothing but its inputs."""
    return row(name, getattr(cg, name), oracle, *inputs, flags=flags)


TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 6e-3, "bfloat16": 5e-2}


def assert_matches(row, results, arrays, dtype):
    expected, note = row.expected(arrays), f"{row.label} on {[x.shape for x in arrays]}"
    assert len(results) == len(expected), note
    for got, want in zip(results, expected, strict=True):
        assert got.shape == want.shape, note
        if want.dtype.kind in "biu":
            assert got.dtype == want.dtype, note
            np.testing.assert_array_equal(got, want, note)
            continue
        assert got.dtype == (dtype if dtype in TOLERANCES else "float32"), note
        tolerance = TOLERANCES[got.dtype.name]
        np.testing.assert_allclose(got.astype(np.float64), want, tolerance, tolerance, True, note)
