"""Gradient descent, plain and with momentum."""

from __future__ import annotations

from typing import Any

import numpy as np

from congeal.optimizer.groups import Options, Parameters, State
from congeal.optimizer.optimizer import Decay, Optimizer, Rate
from congeal.runtime.tensor import Tensor


class SGD(Optimizer):
    """Move each parameter against its gradient. See `Optimizer` for the common arguments.

    With `multi_precision`, a half-precision parameter is rounded from a float32 copy at each step.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, multi_precision=multi_precision
        )

    def _update(
        self, value: Tensor, grad: Tensor, rate: Tensor, old: State, options: Options
    ) -> tuple[Tensor, State]:
        return value - rate * grad, {}


class Momentum(Optimizer):
    """Move against a velocity, which keeps the share `momentum` of itself and adds the gradient.

    `rescale_grad` multiplies gradients before weight decay. `use_multi_tensor` asks for one update
    of all parameters together, which a compiled step always is.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            parameters,
            weight_decay,
            grad_clip,
            multi_precision=multi_precision,
            momentum=momentum,
            use_nesterov=use_nesterov,
            rescale_grad=rescale_grad,
        )

    def _initial_state(self, zeros: np.ndarray, options: Options) -> dict[str, np.ndarray]:
        return {"velocity": zeros}

    def _update(
        self, value: Tensor, grad: Tensor, rate: Tensor, old: State, options: Options
    ) -> tuple[Tensor, State]:
        velocity = old["velocity"] * options["momentum"] + grad
        direction = grad + velocity * options["momentum"] if options["use_nesterov"] else velocity
        return value - rate * direction, {"velocity": velocity}
