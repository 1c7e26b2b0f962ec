"""Losses over classes."""

from __future__ import annotations

import math
from typing import Any

from congeal.nn.functional.activation import below_maximum, log_softmax
from congeal.nn.functional.arguments import (
    along,
    floating,
    kept,
    positions,
    require_all,
    total,
    zero_unless,
)
from congeal.nn.functional.loss import reduced
from congeal.ops.arguments import axis_of, widened
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import as_tensor, cast, scalar
from congeal.runtime.numbers import is_staged, larger, require
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.tensor import Tensor

__all__ = ["cross_entropy", "nll_loss"]


class _Labels:
    """Class numbers for the rows of `scores`, with a size of 1 on the class axis."""

    def __init__(
        self, operation: str, label: Tensor, scores: Tensor, axis: int, ignore_index: int
    ) -> None:
        label, classes = positions(operation, label), scores.shape[axis]
        shape = replace_at(scores.sizes, axis, 1)
        given = shape if label.ndim == scores.ndim else replace_at(shape, axis)
        self.ids = prims.reshape(prims.fit(label, given, f"{operation} label"), shape=shape)
        self.counted, self.axis = self.ids != ignore_index, axis
        message = operation + ": a label is out of range for {} classes, and is not ignore_index"
        valid = ~self.counted | (self.ids >= 0) & (self.ids < classes)
        require_all(valid, IndexError, message, classes)
        # A comparison fuses into the pass over each row, forward and backward; a gather would not.
        self.hits = self.ids == along(operation, prims.iota(size=scores.sizes[axis]), scores, axis)

    def pick(self, scores: Tensor) -> Tensor:
        return kept(prims.reduce_sum, zero_unless(self.hits, scores), self.axis)

    def weights(self, weight: Tensor) -> Tensor:
        """The weight of each row's class, and zero for a row that is ignored."""
        ids = zero_unless(self.counted, self.ids)
        return zero_unless(self.counted, prims.take(weight, ids, axis=0))


def _class_weights(operation: str, weight: Tensor, scores: Tensor, axis: int) -> Tensor:
    return prims.fit(as_tensor(weight, scores.dtype), (scores.sizes[axis],), f"{operation} weight")


def _weighted(operation: str, losses: Tensor, shares: Tensor | None, reduction: str) -> Tensor:
    """Reduce losses, whose mean is over the sum of `shares` where they are given."""
    if shares is None or reduction != "mean":
        return reduced(operation, losses, reduction)
    whole = total(cast(shares, losses.dtype))
    return total(losses) / prims.where(whole == 0, scalar(1, whole.dtype), whole)


def _soft_losses(x: Tensor, target: Tensor, axis: int, use_softmax: bool) -> Tensor:
    """A class that the target rules out adds nothing, even if its probability is zero."""
    if use_softmax:
        logs = log_softmax(x, axis)
        logs = zero_unless((target != 0) | (logs != -math.inf), logs)
    else:
        logs = prims.log(prims.where((target != 0) | (x != 0), x, scalar(1, x.dtype)))
    return -kept(prims.reduce_sum, target * logs, axis)


def _hard_losses(x: Tensor, labels: _Labels, use_softmax: bool) -> Tensor:
    if not use_softmax:
        return -prims.log(prims.where(labels.counted, labels.pick(x), scalar(1, x.dtype)))
    shifted = below_maximum(x, labels.axis)
    normaliser = prims.log(kept(prims.reduce_sum, prims.exp(shifted), labels.axis))
    return zero_unless(labels.counted, normaliser - labels.pick(shifted))


def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    """The negative log-likelihood of classes, or of distributions if `soft_label`.

    `input` holds logits along `axis`, or probabilities without `use_softmax`. A row labelled
    `ignore_index` has no loss. As in Paddle, a mean without `weight` leaves such rows out of its
    count only if `ignore_index` is not negative.
    """
    operation = "cross_entropy"
    input, label = floating(operation, input), as_tensor(label)
    if not input.ndim:
        raise ValueError(f"{operation}: the input needs an axis of classes")
    x, axis = widened(input), axis_of(operation, input, axis)
    in_range = (label_smoothing >= 0) & (label_smoothing <= 1)
    require(in_range, ValueError, "label_smoothing must be in [0, 1], not {}", label_smoothing)
    smooths = is_staged(label_smoothing) or label_smoothing > 0
    is_full = label.ndim == x.ndim and (label.dtype in dtypes.FLOATS or label.sizes[axis] != 1)
    weight = None if weight is None else _class_weights(operation, weight, x, axis)
    labels, shares = None, None
    if is_full if smooths else soft_label:
        if ignore_index >= 0:
            raise ValueError(f"{operation}: soft labels have no index to ignore")
        target = prims.fit(cast(label, x.dtype), x.sizes, f"{operation} label")
    else:
        labels = _Labels(operation, label, x, axis, ignore_index)
        shares = labels.counted if ignore_index >= 0 else None
    if labels is not None and not smooths:
        losses = _hard_losses(x, labels, use_softmax)
        shares = shares if weight is None else labels.weights(weight)
    else:
        if smooths:
            target = target if labels is None else cast(labels.hits, x.dtype)
            target = target * (1 - label_smoothing) + label_smoothing / larger(x.shape[axis], 1)
            target = target if labels is None else zero_unless(labels.counted, target)
        losses = _soft_losses(x, target, axis, use_softmax)
        if weight is not None:
            shares = kept(prims.reduce_sum, target * along(operation, weight, x, axis), axis)
    if weight is not None:
        losses = losses * shares
    if reduction == "none" and label.ndim < x.ndim and not smooths:
        losses = prims.reshape(losses, shape=replace_at(x.sizes, axis))
    return cast(_weighted(operation, losses, shares, reduction), input.dtype)


def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-probability, on axis 1, of each label; the mean skips ignored rows."""
    operation = "nll_loss"
    input = floating(operation, input)
    if input.ndim < 2:
        raise ValueError(f"{operation}: the input must be [batch, classes, ...], not {input.shape}")
    x = widened(input)
    labels = _Labels(operation, label, x, 1, ignore_index)
    losses, shares = zero_unless(labels.counted, -labels.pick(x)), labels.counted
    if weight is not None:
        shares = labels.weights(_class_weights(operation, weight, x, 1))
        losses = losses * shares
    losses = prims.reshape(losses, shape=replace_at(x.sizes, 1))
    return cast(_weighted(operation, losses, shares, reduction), input.dtype)
