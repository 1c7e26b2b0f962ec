"""Optimizers that divide each element's step by the size of its past gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from congeal.optimizer.groups import Options, Parameters, State
from congeal.optimizer.optimizer import Decay, Optimizer, Rate
from congeal.runtime import prims
from congeal.runtime.tensor import Tensor


def moving_average(average: Tensor, sample: Tensor, kept: Any) -> Tensor:
    """An average that keeps the share `kept` of itself, after one more sample."""
    return average * kept + sample * (1 - kept)


class Adagrad(Optimizer):
    """Divide by the root of the sum of all squared gradients, plus `epsilon`."""

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        options: Options = {
            "epsilon": epsilon,
            "initial_accumulator_value": initial_accumulator_value,
        }
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **options)

    def _initial_state(self, zeros: np.ndarray, options: Options) -> dict[str, np.ndarray]:
        return {"moment": zeros + float(options["initial_accumulator_value"])}

    def _update(
        self, value: Tensor, grad: Tensor, rate: Tensor, old: State, options: Options
    ) -> tuple[Tensor, State]:
        moment = old["moment"] + grad * grad
        return value - rate * grad / (prims.sqrt(moment) + options["epsilon"]), {"moment": moment}


class RMSProp(Optimizer):
    """Divide by the root of a moving mean square (a variance if `centered`) plus `epsilon`."""

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        options: Options = {
            "rho": rho,
            "epsilon": epsilon,
            "momentum": momentum,
            "centered": centered,
        }
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **options)

    def _initial_state(self, zeros: np.ndarray, options: Options) -> dict[str, np.ndarray]:
        return dict.fromkeys(["momentum", "mean_square", "mean_grad"], zeros)

    def _update(
        self, value: Tensor, grad: Tensor, rate: Tensor, old: State, options: Options
    ) -> tuple[Tensor, State]:
        spread = moving_average(old["mean_square"], grad * grad, options["rho"])
        new = {"mean_square": spread}
        if options["centered"]:
            mean = new["mean_grad"] = moving_average(old["mean_grad"], grad, options["rho"])
            spread = spread - mean * mean
        move = rate * grad / prims.sqrt(spread + options["epsilon"])
        new["momentum"] = old["momentum"] * options["momentum"] + move
        return value - new["momentum"], new
