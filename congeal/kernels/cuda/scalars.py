"""Decides where each of the plan's variables lives, so that the host seldom waits.

One that depends on a tensor's data stays on the device, and small kernels compute it. Sizes and
whatever follows from them alone, such as a loop's counter, are the host's.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cuda.arithmetic import to_memory
from congeal.kernels.cuda.writer import Rendered, Site, Writer
from congeal.kernels.expressions import Buffer, Expr, Operand, Variable
from congeal.kernels.loops import Kernel
from congeal.kernels.plan import (
    Allocate,
    Assign,
    Call,
    Launch,
    Plan,
    Release,
    Step,
    every_block,
    every_step,
    operands_in,
)

_LONGEST_RUN = 48  # of assignments in one kernel, whose parameters are limited


@dataclass(frozen=True)
class Scalars(Kernel):
    """One thread assigns some variables, in order."""

    assignments: tuple[tuple[Variable, Expr], ...]

    @property
    def writes(self) -> set[Buffer]:
        return set()


def device_variables(plan: Plan) -> set[Variable]:
    """Those that a load leads to. An argument lives where its parameter does, as do results."""
    found: list[Operand] = []
    followers: dict[Operand, list[Operand]] = {}
    for step in every_step(plan.steps):
        if isinstance(step, Assign) and isinstance(step.target, Variable):
            found += [step.target] * bool(step.value.buffers)
            for operand in operands_in(step.value):
                followers.setdefault(operand, []).append(step.target)
        elif isinstance(step, Call):
            inside = step.routine.params + step.routine.results
            for a, b in zip(step.arguments + step.results, inside, strict=True):
                followers.setdefault(a, []).append(b)
                followers.setdefault(b, []).append(a)
    on_device: set[Variable] = set()
    while found:
        if isinstance(variable := found.pop(), Variable) and variable not in on_device:
            on_device.add(variable)
            found += followers.get(variable, ())
    return on_device


def gather_into_kernels(plan: Plan, on_device: Collection[Variable], failed: Variable) -> None:
    """Replace each run of assignments to device variables with one launch.

    An assignment to `failed` is a check, which nothing that can fail may overtake.
    """

    def can_go_first(step: Step, run: list[Assign]) -> bool:
        if isinstance(step, Allocate):
            return all(each.target is not failed for each in run)
        if not isinstance(step, Assign) or step.value.buffers:
            return False
        is_read = any(step.target in each.operands for each in run)
        return not is_read and not any(operand in on_device for operand in step.operands)

    for block in every_block(plan.steps):
        steps: list[Step] = []
        run: list[Assign] = []
        held: list[Step] = []  # releases of buffers that the run may still read
        for step in [*block, Step()]:
            is_member = isinstance(step, Assign) and step.target in on_device
            if run and not is_member and isinstance(step, Release):
                held.append(step)
                continue
            if run and (len(run) == _LONGEST_RUN if is_member else not can_go_first(step, run)):
                kernel = Scalars(tuple((each.target, each.value) for each in run))  # type: ignore[misc]
                steps += [Launch(kernel), *held]
                run, held = [], []
            (run if is_member else steps).append(step)  # type: ignore[arg-type]
        block[:] = steps[:-1]


def render_scalars(kernel: Scalars, writer: Writer) -> Rendered:
    """Each value is computed afresh, since an assignment may change what the next one reads."""
    assigned: dict[Expr, str] = {}
    for variable, expr in kernel.assignments:
        value = assigned[ex.read(variable)] = writer.value(expr, Site({}, dict(assigned)))
        writer.line(f"*{writer.names[variable]} = {to_memory(value, variable.dtype)};")

    def launch(work: Any, function: Any, arguments: tuple[int, ...]) -> None:
        work.queue(function, (1,), (1,), arguments)

    return Rendered(writer.text(1), launch, ())
