"""Penalties on the size of parameters, which optimizers add to the gradients."""

from __future__ import annotations

from congeal.runtime import prims
from congeal.runtime.state import Watched
from congeal.runtime.tensor import Tensor

__all__ = ["L1Decay", "L2Decay"]


class WeightDecayRegularizer(Watched):
    """A penalty with the weight `coeff`. Calling it on a parameter gives the penalty's gradient."""

    def __init__(self, coeff: float = 0.0) -> None:
        self.coeff = float(coeff)

    def __call__(self, parameter: Tensor) -> Tensor:
        self._watch()
        return self._slope(parameter) * self.coeff

    def _slope(self, parameter: Tensor) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}(coeff={self.coeff})"


class L1Decay(WeightDecayRegularizer):
    """The penalty `coeff * sum(abs(parameter))`."""

    def _slope(self, parameter: Tensor) -> Tensor:
        return prims.sign(parameter)


class L2Decay(WeightDecayRegularizer):
    """The penalty `coeff / 2 * sum(parameter ** 2)`."""

    def _slope(self, parameter: Tensor) -> Tensor:
        return parameter
