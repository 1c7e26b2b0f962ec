"""Finds the kernels that each op of a program ends up in, across the optimiser."""

from __future__ import annotations

from collections.abc import Sequence

from congeal.kernels.summary import PlanSummary, summarize
from congeal.runtime.errors import Location
from congeal.runtime.ir import Op, Program, Value
from congeal.runtime.replay import Replay, rebuild


class _Tag(Location):
    """Every pass hands an op's location on to what replaces it, and so this reference too."""

    op: Op


class _Tagger(Replay):
    def op(self, op: Op) -> Sequence[Value]:
        self.tracer.location = self.location = tag = _Tag(*op.location or ("", 0, ""))
        tag.op = op
        return super().op(op)


def kernels_by_op(program: Program) -> tuple[PlanSummary, dict[Op, list[int]]]:
    """The program's plan, and for each op that has any the numbers of its kernels."""
    summary, numbers = summarize(rebuild(program, _Tagger)), dict[Op, list[int]]()
    for kernel in summary.kernels:
        for op in {x.location.op for x in kernel.ops if isinstance(x.location, _Tag)}:
            numbers.setdefault(op, []).append(kernel.number)
    return summary, numbers
