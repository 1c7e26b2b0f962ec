"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from congeal.nn.functional.arguments import check_choice, floating, kept, zero_unless
from congeal.ops.arguments import axis_of, into, widened
from congeal.runtime import prims, views
from congeal.runtime.creation import as_tensor, cast, scalar, unify
from congeal.runtime.tensor import Tensor

__all__ = [
    "elu", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "log_softmax", "relu", "relu6",
    "sigmoid", "silu", "softmax", "softplus", "swish", "tanh",
]  # fmt: skip


def _clamped(x: Tensor, high: float) -> Tensor:
    return prims.minimum(relu(x), scalar(high, x.dtype))


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """`max(x, 0)`."""
    x = as_tensor(x)
    return prims.maximum(x, scalar(0, x.dtype))


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return _clamped(as_tensor(x), 6)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    x = floating("leaky_relu", x)
    return prims.where(x < 0, x * negative_slope, x)


def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    x = floating("elu", x)
    positive = x > 0
    return prims.where(positive, x, prims.expm1(zero_unless(~positive, x)) * alpha)


def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """`x` times the normal distribution function of `x`, or its tanh approximation."""
    check_choice("gelu", "approximate", approximate, (False, True, "none", "tanh"))
    x = floating("gelu", x)
    wide = widened(x)
    if approximate in (True, "tanh"):  # (1 + tanh(u)) / 2 is sigmoid(2 * u), which cannot cancel
        slope = 2 * math.sqrt(2 / math.pi)
        share = prims.sigmoid(wide * (wide * wide * (0.044715 * slope) + slope))
    else:
        share = prims.erf(wide * math.sqrt(0.5)) * 0.5 + 0.5
    return cast(wide * share, x.dtype)


def sigmoid(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return into(out, prims.sigmoid(*unify(x, floating=True)))


def tanh(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
    return into(out, prims.tanh(*unify(x, floating=True)))


def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """`x * sigmoid(x)`."""
    x = floating("silu", x)
    return into(x if inplace else None, x * prims.sigmoid(x))


def swish(x: Tensor, name: str | None = None) -> Tensor:
    """Another name for `silu`."""
    return silu(x)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    x = floating("softplus", x)
    scaled = widened(x) * beta
    return prims.where(scaled > threshold, x, cast(log_one_plus_exp(scaled) / beta, x.dtype))


def log_one_plus_exp(x: Tensor) -> Tensor:
    """`log(1 + exp(x))` without overflow, and with the right gradient at zero."""
    positive = x > 0
    return zero_unless(positive, x) + prims.log1p(prims.exp(prims.where(positive, -x, x)))


def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor:
    """`slope * x + offset`, clipped to [0, 1]."""
    return _clamped(floating("hardsigmoid", x) * slope + offset, 1)


def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * relu6(x + 3) / 6`."""
    x = floating("hardswish", x)
    return x * (_clamped(x + 3, 6) / 6)


def below_maximum(x: Tensor, axis: int) -> Tensor:
    """`x` less its maximum on an axis. Softmax ignores the shift, so it passes no gradient."""
    if x.sizes[axis] == 0:
        return x
    return x - kept(prims.reduce_max, prims.detach(x), axis)


def softmax(
    x: Tensor,
    axis: int = -1,
    dtype: Any = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`exp(x)`, scaled to add up to 1 along `axis`; `x` is first cast to `dtype`."""
    x = floating("softmax", as_tensor(x, dtype))
    axis = axis_of("softmax", x, axis)
    if not x.ndim:
        return into(out, views.reshape(softmax(x[None]), ()))
    weights = prims.exp(below_maximum(widened(x), axis))
    return into(out, cast(weights * (1 / kept(prims.reduce_sum, weights, axis)), x.dtype))


def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, accurate where that rounds to zero."""
    x = floating("log_softmax", as_tensor(x, dtype))
    axis = axis_of("log_softmax", x, axis)
    if not x.ndim:
        return views.reshape(log_softmax(x[None]), ())
    shifted = below_maximum(widened(x), axis)
    return cast(shifted - prims.log(kept(prims.reduce_sum, prims.exp(shifted), axis)), x.dtype)
