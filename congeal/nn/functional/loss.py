"""Losses that compare two tensors element by element."""

from __future__ import annotations

from congeal.nn.functional.activation import log_one_plus_exp
from congeal.nn.functional.arguments import check_choice, require_all, total, zero_unless
from congeal.ops.arguments import widened
from congeal.runtime import prims
from congeal.runtime.creation import cast, scalar, unify
from congeal.runtime.numbers import require
from congeal.runtime.tensor import Tensor

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "smooth_l1_loss",
]

REDUCTIONS = ("mean", "sum", "none")


def reduced(operation: str, losses: Tensor, reduction: str) -> Tensor:
    """The mean of the losses, their sum, or all of them."""
    check_choice(operation, "reduction", reduction, REDUCTIONS)
    if reduction == "none":
        return losses
    summed = total(widened(losses))
    return cast(summed if reduction == "sum" else summed / losses.size, losses.dtype)


def _alike(operation: str, input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """Both in one float dtype. Broadcasting one against the other would hide a mistake."""
    input, label = unify(input, label, floating=True)
    return input, prims.fit(label, input.sizes, operation)


def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """The squared difference."""
    return reduced("mse_loss", prims.subtract(*unify(input, label, floating=True)) ** 2, reduction)


def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """The absolute difference."""
    return reduced("l1_loss", abs(prims.subtract(*unify(input, label, floating=True))), reduction)


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Half the squared difference up to `delta`, and linear beyond; over `delta` unless Huber's."""
    require(delta > 0, ValueError, "smooth_l1_loss: delta must be positive, not {}", delta)
    gap = abs(prims.subtract(*_alike("smooth_l1_loss", input, label)))
    near = prims.minimum(gap, scalar(delta, gap.dtype))
    losses = near * (gap - near * 0.5)
    return reduced("smooth_l1_loss", losses if is_huber else losses / delta, reduction)


def _bounded_log(x: Tensor) -> Tensor:
    """A logarithm of at least -100, whose gradient is large but finite at zero."""
    value = prims.maximum(prims.log(prims.detach(x)), scalar(-100, x.dtype))
    floor = prims.maximum(prims.detach(x), scalar(1e-12, x.dtype))
    return prims.with_gradient_of(value, prims.log(x + (floor - prims.detach(x))))


def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`-label * log(input) - (1 - label) * log(1 - input)`; no logarithm goes below -100."""
    operation = "binary_cross_entropy"
    input, label = _alike(operation, input, label)
    message = f"{operation}: the input must hold probabilities, between 0 and 1"
    require_all((input >= 0) & (input <= 1), ValueError, message)
    chance, label = widened(input), widened(label)
    losses = (label - 1) * _bounded_log(1 - chance) - label * _bounded_log(chance)
    losses = losses if weight is None else losses * weight
    return cast(reduced(operation, losses, reduction), input.dtype)


def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`; `pos_weight` scales the positive term."""
    operation = "binary_cross_entropy_with_logits"
    logit, label = _alike(operation, logit, label)
    positive = label if pos_weight is None else label * pos_weight
    losses = positive * log_one_plus_exp(-logit) + (1 - label) * log_one_plus_exp(logit)
    return reduced(operation, losses if weight is None else losses * weight, reduction)


def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """`label * (log(label) - input)` for log-probabilities `input`, and 0 where `label` is 0.

    "batchmean" divides the sum by the first size. With `log_target`, `label` holds logarithms.
    """
    check_choice("kl_div", "reduction", reduction, (*REDUCTIONS, "batchmean"))
    input, label = _alike("kl_div", input, label)
    if log_target:
        losses = prims.exp(label) * (label - input)
    else:
        counts = ~(label <= 0)
        logs = prims.log(prims.where(counts, label, scalar(1, label.dtype)))
        losses = label * zero_unless(counts, logs - input)
    if reduction == "batchmean":
        return reduced("kl_div", losses, "sum") / (losses.shape[0] if losses.ndim else 1)
    return reduced("kl_div", losses, reduction)
