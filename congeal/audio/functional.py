"""Window functions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from congeal.runtime.creation import to_tensor
from congeal.runtime.tensor import Tensor

__all__ = ["get_window"]


def _cosine_sum(weights: Any, angles: np.ndarray) -> np.ndarray:
    return np.cos(np.multiply.outer(angles, np.arange(len(weights)))) @ np.asarray(weights)


def _classic(weights: list[float], length: int) -> np.ndarray:
    return _cosine_sum(weights, np.linspace(-np.pi, np.pi, length))


def _taylor(length: int, nbar: int = 4, sll: float = 30, norm: bool = True) -> np.ndarray:
    """The first `nbar - 1` side lobes are nearly level, `sll` decibels below the main lobe."""
    if operator.index(nbar) < 1 or sll < 0:
        raise ValueError(f"a Taylor window needs nbar >= 1 and sll >= 0, not {nbar} and {sll}")
    level = (np.arccosh(10 ** (sll / 20)) / np.pi) ** 2
    orders = np.arange(1, nbar)
    squared_zeros = nbar**2 * (level + (orders - 0.5) ** 2) / (level + (nbar - 0.5) ** 2)
    weights = [1.0]
    for order in orders:
        moved = np.prod(1 - order**2 / squared_zeros)
        uniform = np.prod(1 - order**2 / orders[orders != order] ** 2)
        weights.append((-1) ** (order + 1) * moved / uniform)
    window = _cosine_sum(weights, 2 * np.pi * (np.arange(length) - (length - 1) / 2) / length)
    return window / sum(weights) if norm else window


_WINDOWS: dict[str, Callable[..., np.ndarray]] = {
    "hann": functools.partial(_classic, [0.5, 0.5]),
    "hamming": functools.partial(_classic, [0.54, 0.46]),
    "blackman": functools.partial(_classic, [0.42, 0.5, 0.08]),
    "taylor": _taylor,
}


def get_window(
    window: str | tuple[Any, ...], win_length: int, fftbins: bool = True, dtype: Any = "float64"
) -> Tensor:
    """The window "hann", "hamming", "blackman", "taylor" or `("taylor", nbar, sll)`.

    With `fftbins` it is periodic, for spectral analysis; without, symmetric, for filter design.
    """
    name, *parameters = window if isinstance(window, tuple) else (window,)
    if name not in _WINDOWS:
        raise ValueError(f"unknown window {name!r}; use one of {', '.join(_WINDOWS)}")
    if len(parameters) > (3 if name == "taylor" else 0):
        raise ValueError(f"too many parameters for a {name} window: {parameters}")
    length = operator.index(win_length)
    if length < 0:
        raise ValueError(f"the length of a window must not be negative, but is {length}")
    if length <= 1:
        return to_tensor(np.ones(length), dtype)
    return to_tensor(_WINDOWS[name](length + bool(fftbins), *parameters)[:length], dtype)
