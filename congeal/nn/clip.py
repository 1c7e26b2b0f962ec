"""Limits on gradients, for an optimizer's `grad_clip`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from congeal.nn.functional.arguments import total
from congeal.ops.arguments import widened
from congeal.runtime import prims
from congeal.runtime.creation import cast, scalar
from congeal.runtime.state import Watched, grad_mode
from congeal.runtime.tensor import Tensor

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]


class _Clip(Watched):
    """Maps (parameter, gradient) pairs to new pairs, and changes no gradient in place.

    A pair without a gradient is dropped; one whose parameter has `need_clip=False` passes through.
    """

    def __call__(
        self, params_grads: Sequence[tuple[Tensor, Tensor | None]]
    ) -> list[tuple[Tensor, Tensor]]:
        self._watch()
        pairs = [(parameter, grad) for parameter, grad in params_grads if grad is not None]
        chosen = [i for i, pair in enumerate(pairs) if getattr(pair[0], "need_clip", True)]
        with grad_mode(False):
            clipped = self._clip([pairs[i][1] for i in chosen]) if chosen else []
        for i, grad in zip(chosen, clipped, strict=True):
            pairs[i] = pairs[i][0], grad
        return pairs

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


class ClipGradByValue(_Clip):
    """Keeps each element between `min`, which is `-max` unless given, and `max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if self.min > self.max:
            raise ValueError(f"ClipGradByValue: min ({self.min}) is above max ({self.max})")

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        raised = [prims.maximum(grad, scalar(self.min, grad.dtype)) for grad in grads]
        return [prims.minimum(grad, scalar(self.max, grad.dtype)) for grad in raised]


class _ClipNorm(_Clip):
    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = float(clip_norm)
        if not self.clip_norm >= 0:
            raise ValueError(f"clip_norm must be zero or more, not {clip_norm}")

    def _completed(self, square: Tensor) -> Tensor:
        """The square of the whole norm, from that of the gradients that this process holds."""
        return square

    def _shrunk_together(self, grads: list[Tensor]) -> list[Tensor]:
        squares = (total(widened(grad) ** 2) for grad in grads)
        norm = prims.sqrt(self._completed(functools.reduce(operator.add, squares)))
        factor = prims.where(norm <= self.clip_norm, scalar(1, norm.dtype), self.clip_norm / norm)
        return [cast(widened(grad) * factor, grad.dtype) for grad in grads]


class ClipGradByNorm(_ClipNorm):
    """Scales each gradient down to a length of at most `clip_norm`."""

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        return [self._shrunk_together([grad])[0] for grad in grads]


class ClipGradByGlobalNorm(_ClipNorm):
    """Scales all gradients by one factor, so that together they are at most `clip_norm` long.

    `group_name` is a label. Gradients within the limit stay the same, whatever `auto_skip_clip`.
    """

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        super().__init__(clip_norm)
        self.group_name, self.auto_skip_clip = group_name, auto_skip_clip

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        return self._shrunk_together(grads)
