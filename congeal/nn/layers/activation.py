"""Activation functions as layers."""

from __future__ import annotations

from congeal.nn import functional
from congeal.nn.layers.settings import Unary

__all__ = [
    "ELU", "GELU", "Hardsigmoid", "Hardswish", "LeakyReLU", "LogSoftmax", "ReLU", "ReLU6",
    "Sigmoid", "Silu", "Softmax", "Softplus", "Swish", "Tanh",
]  # fmt: skip


class _Fixed(Unary):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class _AlongAxis(Unary):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)


class ReLU(_Fixed):
    """`max(x, 0)`."""

    _function = functional.relu


class ReLU6(_Fixed):
    """`min(max(x, 0), 6)`."""

    _function = functional.relu6


class Sigmoid(_Fixed):
    """`1 / (1 + exp(-x))`."""

    _function = functional.sigmoid


class Tanh(_Fixed):
    """The hyperbolic tangent."""

    _function = functional.tanh


class Swish(_Fixed):
    """`x * sigmoid(x)`."""

    _function = functional.swish


class Hardswish(_Fixed):
    """`x * relu6(x + 3) / 6`."""

    _function = functional.hardswish


class Hardsigmoid(_Fixed):
    """`x / 6 + 0.5`, clipped to [0, 1]."""

    _function = functional.hardsigmoid


class Softmax(_AlongAxis):
    """`exp(x)`, scaled to add up to 1 along `axis`."""

    _function = functional.softmax


class LogSoftmax(_AlongAxis):
    """The logarithm of `Softmax`."""

    _function = functional.log_softmax


class LeakyReLU(Unary):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    _function = functional.leaky_relu

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(negative_slope=negative_slope)


class ELU(Unary):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    _function = functional.elu

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)


class GELU(Unary):
    """`x` times the normal distribution function of `x`, or its tanh approximation."""

    _function = functional.gelu

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(approximate=approximate)


class Silu(Unary):
    """`x * sigmoid(x)`."""

    _function = functional.silu

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(inplace=inplace)


class Softplus(Unary):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""

    _function = functional.softplus

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(beta=beta, threshold=threshold)
