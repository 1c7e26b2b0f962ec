"""The first values of parameters. `congeal.seed` fixes the random ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import dtypes, views
from congeal.runtime.creation import to_tensor
from congeal.runtime.dtypes import DType
from congeal.runtime.modes import at_once, refuse_in_trace
from congeal.runtime.random import draw_uniform
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor, wrap

__all__ = [
    "Assign",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
]


class Initializer:
    """Fills a tensor in place when it is called. A subclass defines `forward`."""

    @at_once
    def __call__(self, param: Tensor, block: None = None) -> None:
        if block is not None:
            raise NotImplementedError("an initializer runs at once; it cannot be added to a block")
        refuse_in_trace("running an initializer")
        with grad_mode(False):
            self.forward(param, block)

    def forward(self, var: Tensor, block: None = None) -> None:
        """Give `var` its first value."""
        views.assign(var, wrap(self._values(tuple(var.shape), var.dtype)))

    def _values(self, shape: Sequence[int], dtype: DType) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} must define `forward(var, block)`")


def _generator(dtype: DType) -> np.random.Generator:
    """One draw seeds a NumPy generator, which fills large weights in a single pass."""
    if dtype not in dtypes.FLOATS:
        raise TypeError(f"a random initializer needs a floating-point tensor, not {dtype}")
    return np.random.default_rng(int(float(draw_uniform((), dtypes.float64)) * 2**53))


def _uniform(shape: Sequence[int], dtype: DType, low: float, high: float) -> np.ndarray:
    values = _generator(dtype).random(shape, dtypes.accumulator(dtype))
    values *= high - low
    values += low
    return values


def _normal(shape: Sequence[int], dtype: DType, mean: float, std: float) -> np.ndarray:
    values = _generator(dtype).standard_normal(shape, dtypes.accumulator(dtype))
    values *= std
    values += mean
    return values


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    """Inputs and outputs per unit: a matrix is [in, out], and a filter is [out, in, ...]."""
    if len(shape) > 2:
        return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
    return (shape[0], shape[-1]) if shape else (1, 1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's variance through `nonlinearity`; `param` is its slope."""
    slope = 0.01 if param is None else param
    gains = {
        "tanh": 5 / 3,
        "relu": math.sqrt(2),
        "leaky_relu": math.sqrt(2 / (1 + slope**2)),
        "selu": 0.75,
        "sigmoid": 1.0,
        "linear": 1.0,
    }
    for n in "123":
        gains |= dict.fromkeys([f"conv{n}d", f"conv{n}d_transpose", f"conv_transpose{n}d"], 1.0)
    if nonlinearity not in gains:
        raise ValueError(f"no gain is known for {nonlinearity!r}; use one of {', '.join(gains)}")
    return gains[nonlinearity]


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: float = 0.0) -> None:
        if value is None:
            raise ValueError("Constant: the value must be a number, not None")
        self._value = value

    def _values(self, shape: Sequence[int], dtype: DType) -> np.ndarray:
        return np.full(shape, self._value, dtype)


class Assign(Initializer):
    """A copy of an array, a list or a tensor, with as many elements as the parameter."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        self._value = np.array(value)

    def _values(self, shape: Sequence[int], dtype: DType) -> np.ndarray:
        given = self._value.shape
        if [n for n in given if n != 1] != [n for n in shape if n != 1] and len(given) != 1:
            raise ValueError(f"Assign: a value of shape {list(given)} does not fit {list(shape)}")
        return to_tensor(self._value, dtype).numpy().reshape(shape)


class Uniform(Initializer):
    """Uniform between `low` and `high`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if high < low:
            raise ValueError(f"Uniform: low ({low}) is above high ({high})")
        self._low, self._high = low, high

    def _values(self, shape: Sequence[int], dtype: DType) -> np.ndarray:
        return _uniform(shape, dtype, self._low, self._high)


class Normal(Initializer):
    """Normal, with this mean and standard deviation."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std = mean, std

    def _values(self, shape: Sequence[int], dtype: DType) -> np.ndarray:
        return _normal(shape, dtype, self._mean, self._std)


class TruncatedNormal(Initializer):
    """Normal, restricted to values between `a` and `b`."""

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        if a >= b or std <= 0:
            raise ValueError(f"TruncatedNormal needs a < b and std > 0, not {a}, {b} and {std}")
        self._mean, self._std, self._low, self._high = mean, std, a, b

    def _values(self, shape: Sequence[int], dtype: DType) -> np.ndarray:
        mean, std, count = self._mean, self._std, math.prod(shape)
        # The lower tail keeps its precision where the upper one rounds to 1.
        side = -1 if self._low > mean else 1
        ends = sorted(side * (end - mean) / std for end in (self._low, self._high))
        first, last = (math.erfc(-end / math.sqrt(2)) / 2 for end in ends)
        if last - first < 0.1:  # most draws would be rejected, so invert the distribution
            from statistics import NormalDist

            levels = _generator(dtype).uniform(first, last, count).clip(1e-300)
            scores = np.fromiter(map(NormalDist().inv_cdf, levels.tolist()), float, count)
            return (mean + side * std * scores).clip(self._low, self._high).reshape(shape)
        values = _normal((count,), dtype, mean, std)
        rejected = np.flatnonzero((values < self._low) | (values > self._high))
        while rejected.size:
            values[rejected] = again = _normal(rejected.shape, dtype, mean, std)
            rejected = rejected[(again < self._low) | (again > self._high)]
        return values.reshape(shape)


class _FanScaled(Initializer):
    """Values around zero whose spread follows from the parameter's shape."""

    _is_uniform = False

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def _values(self, shape: Sequence[int], dtype: DType) -> np.ndarray:
        std = self._deviation(*_fans(shape)) if math.prod(shape) else 0.0
        if self._is_uniform:
            return _uniform(shape, dtype, -math.sqrt(3) * std, math.sqrt(3) * std)
        return _normal(shape, dtype, 0.0, std)


class _Xavier(_FanScaled):
    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain * math.sqrt(2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out)))


class XavierNormal(_Xavier):
    """Normal, with the variance `gain**2 * 2 / (fan_in + fan_out)`."""


class XavierUniform(_Xavier):
    """Uniform, with the variance `gain**2 * 2 / (fan_in + fan_out)`."""

    _is_uniform = True


class _Kaiming(_FanScaled):
    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"the mode must be 'fan_in' or 'fan_out', not {mode!r}")
        if mode == "fan_out" and fan_in is not None:
            raise ValueError("fan_in cannot be given when the mode is 'fan_out'")
        self._fan_in, self._mode = fan_in, mode
        self._gain = calculate_gain(nonlinearity, negative_slope)

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        fan = fan_out if self._mode == "fan_out" else self._fan_in or fan_in
        return self._gain / math.sqrt(fan)


class KaimingNormal(_Kaiming):
    """Normal, with the variance `gain**2 / fan` for the gain of `nonlinearity`."""


class KaimingUniform(_Kaiming):
    """Uniform, with the variance `gain**2 / fan` for the gain of `nonlinearity`."""

    _is_uniform = True
