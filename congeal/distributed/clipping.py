"""Clipping by a norm to which every rank contributes."""

from __future__ import annotations

from typing import Any

from congeal.distributed import calls
from congeal.distributed.process_group import ProcessGroup
from congeal.nn import ClipGradByGlobalNorm, ClipGradByNorm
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
