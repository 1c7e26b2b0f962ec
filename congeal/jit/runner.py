"""A program as a function of tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from congeal.kernels import Executable, compile_program
from congeal.runtime import prims, views
from congeal.runtime.ir import Program
from congeal.runtime.places import Place
from congeal.runtime.tensor import Tensor, wrap

if TYPE_CHECKING:
    from congeal.runtime.reverse.compiled import DifferentiableProgram

_LOOPS = prims.while_, prims.call


class Runner:
    """Runs a program on tensors, on the tape if gradients can flow. It compiles on first use."""

    def __init__(
        self,
        program: Program,
        backend: str,
        wanted: Sequence[int],
        tracked: Sequence[int],
        device: Place | None = None,
    ) -> None:
        self.program, self.backend, self.device = program, backend, device
        self.wanted, self.tracked = wanted, tracked
        self.is_differentiable = bool(wanted and tracked)

    @functools.cached_property
    def executable(self) -> Executable:
        return compile_program(self.program, self.backend, self.device)

    @functools.cached_property
    def _on_tape(self) -> DifferentiableProgram:
        from congeal.runtime.reverse.compiled import DifferentiableProgram  # not for inference

        options, switches = (self.backend, self.device), self.program.switches
        return DifferentiableProgram(
            self.program,
            self.wanted,
            self.tracked,
            lambda program: compile_program(replace(program, switches=switches), *options).run,
        )

    @property
    def is_brief(self) -> bool:
        """Whether it is CPU code with no loop and no effect, so a failed call may be redone."""
        ops = self.program.body.walk()
        is_plain = not any(op.primitive.effect or op.primitive in _LOOPS for op in ops)
        return is_plain and self.backend == "native" and self.device is None

    @property
    def forward_program(self) -> Program:
        """What a call runs: on the tape, a program that also returns what the backward needs."""
        return self._on_tape.forward_program if self.is_differentiable else self.program

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if self.is_differentiable:
            return self._on_tape(inputs)
        updated = [inputs[at] for at in self.program.updates.values()]
        in_place = updated and all(map(views.owns_memory, updated))
        run = self.executable.run_in_place if in_place else self.executable.run
        return list(map(wrap, run(*[x._data if x._base is None else x._read() for x in inputs])))
