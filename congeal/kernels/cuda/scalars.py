"""Decides where each of the plan's scalars lives, so that the host seldom waits.

One that depends on a tensor's data stays on the device, and small kernels compute it; so does an
offset, such as that of `x[x.argmax()]`. Sizes and whatever follows from them alone, such as a
loop's counter, are the host's.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cuda.arithmetic import to_memory
from congeal.kernels.cuda.checks import can_be_deferred
from congeal.kernels.cuda.writer import Rendered, Site, Writer, dtype_of
from congeal.kernels.expressions import Buffer, Expr, Operand, Variable
from congeal.kernels.loops import Kernel
from congeal.kernels.plan import (
    Allocate,
    Assign,
    Call,
    Host,
    Launch,
    Plan,
    Release,
    Step,
    every_block,
    every_step,
    operands_in,
)
from congeal.runtime.dtypes import int64
from congeal.runtime.sizes import Poly, Symbol

_LONGEST_RUN = 48  # of assignments in one kernel, whose parameters are limited


@dataclass(frozen=True)
class Scalars(Kernel):
    """One thread assigns some variables, in order."""

    assignments: tuple[tuple[Variable | Symbol, Expr], ...]

    @property
    def writes(self) -> set[Buffer]:
        return set()


def _sizes_in(item: Any) -> Iterator[Any]:
    """The sizes of a kernel, apart from those in its expressions."""
    if is_dataclass(item) and not isinstance(item, (Buffer, Variable)):
        item = tuple(getattr(item, field.name) for field in fields(item))
    if isinstance(item, tuple):
        for part in item:
            yield from _sizes_in(part)
    elif isinstance(item, Poly):
        yield item


def _needed_by_host(plan: Plan) -> set[Operand]:
    """The symbols that shape a launch or some memory, and those that they are computed from."""
    sizes: list[Any] = [output.shape for output in plan.outputs]
    sources: dict[Operand, list[Operand]] = {}
    for step in every_step(plan.steps):
        sizes += [x.size for x in step.operands if isinstance(x, Buffer)]
        if isinstance(step, Launch):
            sizes += _sizes_in(step.kernel)
        elif isinstance(step, Assign):
            sources.setdefault(step.target, []).extend(operands_in(step.value))
        elif isinstance(step, Host) and step.unless and can_be_deferred(step):
            # A kernel cannot compute a size in floating point, as a test for overflow does.
            sizes += [x for x in ex.walk([step.unless]) if x.op == "index" and x.dtype != int64]
        else:
            sizes += step.operands
            sizes += step.routine.params + step.routine.results if isinstance(step, Call) else ()
    return _reached(operands_in(*sizes), sources, lambda operand: isinstance(operand, Symbol))


def _reached(
    waiting: list[Operand], links: dict[Operand, list[Operand]], admits: Callable[[Operand], bool]
) -> set[Operand]:
    found: set[Operand] = set()
    while waiting:
        if (operand := waiting.pop()) not in found and admits(operand):
            found.add(operand)
            waiting += links.get(operand, ())
    return found


def device_scalars(plan: Plan) -> set[Operand]:
    """Those that a load leads to. An argument lives where its parameter does, as do results."""
    loaded: list[Operand] = []
    followers: dict[Operand, list[Operand]] = {}
    for step in every_step(plan.steps):
        if isinstance(step, Assign):
            loaded += [step.target] * bool(step.value.buffers)
            for operand in operands_in(step.value):
                followers.setdefault(operand, []).append(step.target)
        elif isinstance(step, Call):
            inside = step.routine.params + step.routine.results
            for a, b in zip(step.arguments + step.results, inside, strict=True):
                followers.setdefault(a, []).append(b)
                followers.setdefault(b, []).append(a)
    needed = _needed_by_host(plan) if loaded else set()
    return _reached(loaded, followers, lambda operand: operand not in needed)


def gather_into_kernels(plan: Plan, on_device: Collection[Operand], failed: Variable) -> None:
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
                kernel = Scalars(tuple((each.target, each.value) for each in run))
                steps += [Launch(kernel), *held]
                run, held = [], []
            (run if is_member else steps).append(step)  # type: ignore[arg-type]
        block[:] = steps[:-1]


def render_scalars(kernel: Scalars, writer: Writer) -> Rendered:
    """Each value is computed afresh, since an assignment may change what the next one reads."""
    assigned: dict[Expr, str] = {}
    for target, expr in kernel.assignments:
        value = writer.value(expr, Site({}, dict(assigned)))
        if expr.op == "index":  # that is no name, but reads cells that may yet change
            value = writer.let("i64", value)
        if isinstance(target, Variable):
            assigned[ex.read(target)] = value
        writer.line(f"*{writer.names[target]} = {to_memory(value, dtype_of(target))};")
        if target is writer.failed:
            writer.stop_if_failed()

    def launch(work: Any, function: Any, arguments: tuple[int, ...]) -> None:
        work.queue(function, (1,), (1,), arguments)

    return Rendered(writer.text(1), launch, ())
