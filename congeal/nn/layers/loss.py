"""Losses as layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from congeal.nn import functional
from congeal.nn.functional.arguments import check_choice
from congeal.nn.functional.loss import REDUCTIONS
from congeal.nn.layers.settings import Configured
from congeal.runtime.tensor import Tensor

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "KLDivLoss", "L1Loss", "MSELoss",
    "NLLLoss", "SmoothL1Loss",
]  # fmt: skip


class _Loss(Configured):
    _function: Callable[..., Tensor]
    _reductions: tuple[str, ...] = REDUCTIONS

    def __init__(self, reduction: str, **settings: Any) -> None:
        check_choice(type(self).__name__, "reduction", reduction, self._reductions)
        super().__init__(reduction=reduction, **settings)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return type(self)._function(input, label, **self._settings())


class CrossEntropyLoss(_Loss):
    """The negative log-likelihood of labels under logits; see `functional.cross_entropy`."""

    _function = functional.cross_entropy

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            reduction,
            weight=weight,
            ignore_index=ignore_index,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
        )


class NLLLoss(_Loss):
    """Minus the log-probability of each label; see `functional.nll_loss`."""

    _function = functional.nll_loss

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(reduction, weight=weight, ignore_index=ignore_index)


class MSELoss(_Loss):
    """The squared difference."""

    _function = functional.mse_loss

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction)


class L1Loss(_Loss):
    """The absolute difference."""

    _function = functional.l1_loss

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction)


class SmoothL1Loss(_Loss):
    """Quadratic up to `delta` and linear beyond; see `functional.smooth_l1_loss`."""

    _function = functional.smooth_l1_loss

    def __init__(
        self,
        reduction: str = "mean",
        delta: float = 1.0,
        is_huber: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(reduction, delta=delta, is_huber=is_huber)


class BCELoss(_Loss):
    """The cross entropy of probabilities of yes; see `functional.binary_cross_entropy`."""

    _function = functional.binary_cross_entropy

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(reduction, weight=weight)


class BCEWithLogitsLoss(_Loss):
    """`BCELoss` of `sigmoid(logit)`, accurate for logits of any size."""

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(reduction, weight=weight, pos_weight=pos_weight)

    def forward(self, logit: Tensor, label: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logit, label, **self._settings())


class KLDivLoss(_Loss):
    """The Kullback-Leibler divergence; see `functional.kl_div`."""

    _function = functional.kl_div
    _reductions = (*REDUCTIONS, "batchmean")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction, log_target=log_target)
