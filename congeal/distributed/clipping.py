"""Clipping by a norm to which every rank contributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.distributed import calls
from congeal.distributed.process_group import ProcessGroup
from congeal.nn import ClipGradByGlobalNorm, ClipGradByNorm
from congeal.ops.arguments import widened
from congeal.runtime import dtypes
from congeal.runtime.creation import cast, to_tensor
from congeal.runtime.placement import beside
from congeal.runtime.tensor import Tensor


class ClipAcrossRanks(ClipGradByGlobalNorm):
    """What a clip by norm does to gradients of which each rank has a part."""

    def __init__(self, clip: ClipGradByGlobalNorm | ClipGradByNorm, members: ProcessGroup) -> None:
        super().__init__(clip.clip_norm)
        self.members, self.is_global = members, isinstance(clip, ClipGradByGlobalNorm)

    def _completed(self, square: Tensor) -> Tensor:
        return calls.reduced(self.members, square, "sum").run()

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        together: Any = [grads] if self.is_global else [[grad] for grad in grads]
        return [grad for some in together for grad in self._shrunk_together(some)]


class ClipAcrossStages(ClipGradByGlobalNorm):
    """A clip for one step. Making it is a collective, as a stage without gradients never clips."""

    def __init__(
        self, clip: ClipGradByGlobalNorm, parameters: Sequence[Tensor], members: ProcessGroup
    ) -> None:
        super().__init__(clip.clip_norm)
        clipped = [x for x in parameters if not x.stop_gradient and getattr(x, "need_clip", True)]
        mine = sum(float((widened(x.grad) ** 2).sum()) for x in clipped if x.grad is not None)
        square = to_tensor(mine, dtypes.float64, "cpu")
        self.square = calls.reduced(members, square, "sum").run()

    def _completed(self, square: Tensor) -> Tensor:
        return beside(cast(self.square, square.dtype), square)
