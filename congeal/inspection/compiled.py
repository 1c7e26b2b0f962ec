"""The kernels and the memory of a program, as plain data."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from congeal.inspection.text import byte_count, counted, line_list, shorten, table
from congeal.kernels.summary import KernelSummary, summarize
from congeal.runtime.errors import Location
from congeal.runtime.ir import Program

_OPS_WIDTH = 56


@dataclass(frozen=True)
class KernelReport:
    """One launch: the primitives and the lines that it fused, and the layer of its main op."""

    name: str
    ops: tuple[str, ...]
    lines: tuple[Location, ...]
    layer: str

    @classmethod
    def of(cls, kernel: KernelSummary) -> KernelReport:
        leading = kernel.leading_location
        return cls(
            kernel.name,
            tuple(op.primitive.name for op in kernel.ops),
            tuple(kernel.locations),
            leading.layers[-1] if leading and leading.layers else "",
        )

    def cells(self) -> list[str]:
        """The kernel's row in a table."""
        ops = " ".join(f"{op}*{n}" if n > 1 else op for op, n in Counter(self.ops).items())
        return [self.name, line_list(self.lines), self.layer, shorten(ops, _OPS_WIDTH)]


KERNEL_HEADERS = "kernel", "lines", "layer", "ops"


@dataclass(frozen=True)
class CompiledReport:
    """What a program compiles to on this CPU.

    Attributes:
        arena_bytes: one block that the temporaries of fixed size share during a call.
        prepared_bytes: copies of weights, laid out for the kernels and kept between calls.
        constant_bytes: constants that are built into the program.
        allocations: the buffers outside the arena: results, loop state, and those of dynamic size.
    """

    kernels: tuple[KernelReport, ...]
    arena_bytes: int
    prepared_bytes: int
    constant_bytes: int
    allocations: int

    @classmethod
    def of(cls, program: Program) -> CompiledReport:
        kernels, *memory = summarize(program)
        return cls(tuple(map(KernelReport.of, kernels)), *memory)

    def __str__(self) -> str:
        memory = (
            f"Memory: arena {byte_count(self.arena_bytes)}, "
            f"{counted(self.allocations, 'buffer')} outside it, "
            f"prepared weights {byte_count(self.prepared_bytes)}, "
            f"constants {byte_count(self.constant_bytes)}"
        )
        rows = table(KERNEL_HEADERS, (kernel.cells() for kernel in self.kernels))
        return "\n".join([memory, f"Kernels: {len(self.kernels)}", *[rows] * bool(self.kernels)])
