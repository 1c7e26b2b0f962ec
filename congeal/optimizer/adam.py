"""Adam, and Adam with decoupled weight decay."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from congeal.optimizer.adaptive import moving_average
from congeal.optimizer.groups import Options, Parameters, State
from congeal.optimizer.optimizer import Decay, Optimizer, Rate
from congeal.regularizer import WeightDecayRegularizer
from congeal.runtime import prims
from congeal.runtime.tensor import Tensor


class Adam(Optimizer):
    """Move by the mean gradient over its root mean square, both corrected for starting at zero.

    Each parameter counts its own steps. `amsgrad` divides by the largest mean square so far.
    `use_multi_tensor` asks for one update of all parameters, which a compiled step always is.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if lazy_mode:
            raise NotImplementedError("`lazy_mode` needs sparse gradients, and all are dense")
        super().__init__(
            learning_rate,
            parameters,
            weight_decay,
            grad_clip,
            multi_precision=multi_precision,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
        )
        self._amsgrad = amsgrad

    def _initial_state(self, zeros: np.ndarray, options: Options) -> dict[str, np.ndarray]:
        moments = ["moment1", "moment2"] + ["moment2_max"] * bool(self._amsgrad)
        powers = {}
        for name, usual in ("beta1", 0.9), ("beta2", 0.999):
            # As in Paddle, a beta that is a tensor enters the correction from the second step.
            first = usual if isinstance(options[name], Tensor) else options[name]
            powers[f"{name}_pow_acc"] = np.array([first])
        return dict.fromkeys(moments, zeros) | powers

    def _update(
        self, value: Tensor, grad: Tensor, rate: Tensor, old: State, options: Options
    ) -> tuple[Tensor, State]:
        new = {
            "moment1": moving_average(old["moment1"], grad, options["beta1"]),
            "moment2": moving_average(old["moment2"], grad * grad, options["beta2"]),
            "beta1_pow_acc": old["beta1_pow_acc"] * options["beta1"],
            "beta2_pow_acc": old["beta2_pow_acc"] * options["beta2"],
        }
        square = new["moment2"]
        if self._amsgrad:
            square = new["moment2_max"] = prims.maximum(old["moment2_max"], square)
        # The corrections go into two scalars, which leaves one division for each element.
        correction = prims.sqrt(1 - prims.reshape(old["beta2_pow_acc"], shape=()))
        rate = rate * correction / (1 - prims.reshape(old["beta1_pow_acc"], shape=()))
        spread = prims.sqrt(square) + correction * options["epsilon"]
        return value - rate * (new["moment1"] / spread), new


class AdamW(Adam):
    """Adam that shrinks each parameter by `learning_rate * weight_decay`, apart from its gradient.

    `apply_decay_param_fun(name)` says whether a parameter decays, and `lr_ratio(parameter)` gives a
    factor on its learning rate. Both are asked once, when the optimizer is made.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: Any = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[Any], bool] | None = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if use_lowprecision_moment:
            raise NotImplementedError("`use_lowprecision_moment`: moments are at least float32")
        super().__init__(
            learning_rate,
            beta1,
            beta2,
            epsilon,
            parameters,
            weight_decay,
            grad_clip,
            lazy_mode=lazy_mode,
            multi_precision=multi_precision,
            amsgrad=amsgrad,
        )
        self._decays, self._lr_ratio = apply_decay_param_fun, lr_ratio
        for members, options in self._groups:
            decay = options["weight_decay"]
            if decay is None or isinstance(decay, WeightDecayRegularizer):
                raise TypeError("the `weight_decay` of AdamW is a number")
            for parameter, _, own in members:
                own |= self._own_options(parameter, options)

    def _own_options(self, parameter: Tensor, options: Options) -> Options:
        decays = self._decays is None or self._decays(parameter.name)
        own = {"weight_decay": None, "shrinkage": options["weight_decay"] if decays else None}
        if self._lr_ratio is not None:
            own["learning_rate"] = options["learning_rate"] * float(self._lr_ratio(parameter))
        return own

    def _update(
        self, value: Tensor, grad: Tensor, rate: Tensor, old: State, options: Options
    ) -> tuple[Tensor, State]:
        if options["shrinkage"] is not None:
            value = value * (1 - rate * options["shrinkage"])
        return super()._update(value, grad, rate, old, options)
