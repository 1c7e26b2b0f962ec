"""Learning-rate schedules. Give one to an optimizer, and call its `step` to move the rate."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from congeal.optimizer.scheduler import LRScheduler

__all__ = [
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearWarmup",
    "MultiStepDecay",
    "NoamDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
    "StepDecay",
]


def _count(name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"`{name}` must be an int, not {type(value).__name__}")
    if value <= 0:
        raise ValueError(f"`{name}` must be positive, but is {value}")
    return int(value)


def _shrinking(gamma: float) -> float:
    if not 0 <= gamma < 1:
        raise ValueError(f"`gamma` must be in [0, 1), but is {gamma}")
    return gamma


def _increasing(name: str, epochs: Sequence[int]) -> list[int]:
    if any(before >= after for before, after in itertools.pairwise(epochs)):
        raise ValueError(f"`{name}` must increase, but are {epochs}")
    return list(epochs)


class StepDecay(LRScheduler):
    """Multiply the rate by `gamma` after every `step_size` steps."""

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size, self.gamma = _count("step_size", step_size), _shrinking(gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def _rate_at(self, epoch: int) -> float:
        return self.base_lr * self.gamma ** (epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    """Multiply the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones, self.gamma = _increasing("milestones", milestones), _shrinking(gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def _rate_at(self, epoch: int) -> float:
        return self.base_lr * self.gamma ** bisect.bisect(self.milestones, epoch)


class ExponentialDecay(LRScheduler):
    """Multiply the rate by `gamma` at each step."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = _shrinking(gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def _rate_at(self, epoch: int) -> float:
        return self.base_lr * self.gamma**epoch


class PiecewiseDecay(LRScheduler):
    """Use `values[0]` until the first of the `boundaries`, then `values[1]`, and so on."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if len(values) <= len(boundaries):
            raise ValueError(f"{len(boundaries)} boundaries need {len(boundaries) + 1} values")
        self.boundaries, self.values = _increasing("boundaries", boundaries), list(values)
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def _rate_at(self, epoch: int) -> float:
        passed = bisect.bisect(self.boundaries, epoch)
        return self.values[passed if passed < len(self.boundaries) else -1]


class PolynomialDecay(LRScheduler):
    """Fall to `end_lr` in `decay_steps`; with `cycle`, that span grows each time it is used up."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if power <= 0:
            raise ValueError(f"`power` must be positive, but is {power}")
        self.decay_steps = _count("decay_steps", decay_steps)
        self.end_lr, self.power, self.cycle = end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def _rate_at(self, epoch: int) -> float:
        spans = max(1, math.ceil(epoch / self.decay_steps)) if self.cycle else 1
        remaining = max(0.0, 1 - epoch / (spans * self.decay_steps))
        return self.end_lr + (self.base_lr - self.end_lr) * remaining**self.power


class CosineAnnealingDecay(LRScheduler):
    """Follow a cosine, which reaches `eta_min` after `T_max` steps and then rises again."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_max, self.eta_min = _count("T_max", T_max), float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def _rate_at(self, epoch: int) -> float:
        height = (1 + math.cos(math.pi * epoch / self.T_max)) / 2
        return self.eta_min + (self.base_lr - self.eta_min) * height


class NoamDecay(LRScheduler):
    """Rise linearly for `warmup_steps`, then fall as the inverse square root of the step."""

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.d_model = _count("d_model", d_model)
        self.warmup_steps = _count("warmup_steps", warmup_steps)
        super().__init__(learning_rate, last_epoch, verbose)

    def _rate_at(self, epoch: int) -> float:
        shape = epoch / self.warmup_steps**1.5 if epoch < self.warmup_steps else epoch**-0.5
        return self.base_lr * shape / math.sqrt(self.d_model)


class LambdaDecay(LRScheduler):
    """Multiply the initial rate by `lr_lambda(step)`."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def _rate_at(self, epoch: int) -> float:
        return self.base_lr * self.lr_lambda(epoch)


class LinearWarmup(LRScheduler):
    """Go from `start_lr` towards `end_lr`, then use `learning_rate`: a number or a schedule."""

    _INNER_KEY = "LinearWarmup_LR"

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = float(learning_rate)
        if end_lr <= start_lr:
            raise ValueError(f"`end_lr` ({end_lr}) must be above `start_lr` ({start_lr})")
        self.learning_rate, self.warmup_steps = learning_rate, _count("warmup_steps", warmup_steps)
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def _rate_at(self, epoch: int) -> float:
        if epoch < self.warmup_steps:
            return self.start_lr + (self.end_lr - self.start_lr) * epoch / self.warmup_steps
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        """What is needed to continue this schedule and the one that follows it."""
        entries = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            entries[self._INNER_KEY] = self.learning_rate.state_dict()
        return entries

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`."""
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict.get(self._INNER_KEY, {}))
        super().set_state_dict(state_dict)
