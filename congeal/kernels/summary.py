"""What a program compiles to, in terms that a report can show."""

from __future__ import annotations

from typing import NamedTuple

from congeal.kernels.loops import Kernel, Loops, Product, Random, Sort
from congeal.kernels.plan import Allocate, Launch, Plan, every_step
from congeal.kernels.winograd import Spectra, Winograd
from congeal.runtime.errors import Location
from congeal.runtime.ir import Op, Program
from congeal.runtime.sizes import Sizes, describe, symbols_in


class KernelSummary(NamedTuple):
    """One launch in the plan. `is_preparation` marks work that is done once for each weight."""

    number: int
    kind: str
    extent: str
    ops: tuple[Op, ...]
    is_preparation: bool

    @property
    def name(self) -> str:
        return f"k{self.number} {'prepare' if self.is_preparation else self.kind} {self.extent}"

    @property
    def locations(self) -> list[Location]:
        """The user's lines that it fused, each once."""
        return list({op.location[:3]: op.location for op in self.ops if op.location}.values())

    @property
    def leading_location(self) -> Location | None:
        """The line of its main op: its product, else its last reduction, else its last op."""
        costs = {"matmul": 2, "conv2d": 2} if self.kind in ("product", "winograd") else {}
        located = [op for op in reversed(self.ops) if op.location]
        ranks = [costs.get(op.primitive.name, op.primitive.kind == "reduction") for op in located]
        return located[ranks.index(max(ranks))].location if located else None


class PlanSummary(NamedTuple):
    """`allocations` counts the buffers outside the arena: results, and those of dynamic size."""

    kernels: list[KernelSummary]
    arena_bytes: int
    prepared_bytes: int
    constant_bytes: int
    allocations: int


def summarize(program: Program) -> PlanSummary:
    """Optimise and lower `program` for this CPU, without generating code."""
    from congeal.kernels.cpu.program import plan_for_cpu
    from congeal.kernels.passes import optimize

    return summarize_plan(plan_for_cpu(optimize(program)))


def launches_in(plan: Plan) -> list[Launch]:
    """The launches in the order of their numbers."""
    return [step for step in every_step(plan.steps + plan.prepare) if isinstance(step, Launch)]


def summarize_plan(plan: Plan) -> PlanSummary:
    """The kernels and the memory of a finished plan."""
    preparing = set(plan.prepare)
    kernels = [
        KernelSummary(number, *_kind_and_extent(step.kernel), step.ops, step in preparing)
        for number, step in enumerate(launches_in(plan))
    ]
    return PlanSummary(
        kernels,
        plan.arena_bytes,
        sum(b.size * b.dtype.itemsize for b in plan.derived if isinstance(b.size, int)),
        sum(array.nbytes for array in plan.constants),
        sum(isinstance(step, Allocate) for step in every_step(plan.steps)),
    )


def _kind_and_extent(kernel: Kernel) -> tuple[str, str]:
    match kernel:
        case Winograd():
            return "winograd", _extent(kernel.outer, kernel.depth)
        case Spectra():
            return "spectra", _extent(kernel.tiles.grid, kernel.tiles.tiling.patch)
        case Product():
            return "product", _extent(kernel.outer, kernel.depth)
        case Loops():
            kind = "scan" if kernel.ordered else "rows" if kernel.inner else "map"
            return kind, _extent(kernel.outer, kernel.inner)
        case Sort():
            return "sort", _extent((kernel.rows,), (kernel.length,))
        case Random():
            return "random", _extent((kernel.blocks * (32 // kernel.out.dtype.itemsize),), ())
    return type(kernel).__name__.lower(), ""


def _extent(outer: Sizes, inner: Sizes) -> str:
    def text(sizes: Sizes) -> str:
        return "x".join(
            describe(size, lambda s: str(s.name)) or "0"
            if all(symbol.name for symbol in symbols_in(size))
            else "?"
            for size in sizes
        )

    return f"[{text(outer) or 1}{f' | {text(inner)}' if inner else ''}]"
