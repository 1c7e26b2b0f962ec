"""`explain`: why each program of a function was built, and what it checks and runs."""

from __future__ import annotations

import os
import textwrap
from dataclasses import dataclass
from typing import Any

from congeal.inspection.compiled import CompiledReport
from congeal.inspection.text import counted, printable, shorten, table
from congeal.jit.concrete import ConcreteProgram
from congeal.jit.loaded_method import LoadedMethod
from congeal.jit.static_function import StaticFunction
from congeal.nn import Layer
from congeal.runtime.printer import Printer

_SHOWN_GUARDS, _SHOWN_REASONS, _GUARD_WIDTH = 40, 3, 110


@dataclass(frozen=True)
class ProgramReport:
    """One program. It prints as text.

    Attributes:
        title: its number among the function's programs, its name and its arguments' types.
        reasons: why it was built: for each earlier program, the first guard that failed.
        guards: a (subject, condition) for each test that a call must pass to use it.
        compiled: its kernels and memory; None on the reference back end.
        has_backward: whether calls go on the tape. The kernels are then the forward's.
    """

    title: str
    reasons: tuple[str, ...]
    guards: tuple[tuple[str, str], ...]
    compiled: CompiledReport | None
    has_backward: bool = False

    def __str__(self) -> str:
        lines = [f"Built because {printable(reason)}" for reason in self.reasons[:_SHOWN_REASONS]]
        lines.append(f"Guards: {len(self.guards)}")
        shown = [(name, shorten(text, _GUARD_WIDTH)) for name, text in self.guards[:_SHOWN_GUARDS]]
        if hidden := len(self.guards) - len(shown):
            shown.append((f"({hidden} more)", "`.guards` has them all"))
        if shown:
            lines.append(table(["subject", "condition"], shown))
        if self.has_backward:
            lines.append("Gradients can flow, so this forward keeps values for a second program.")
        lines.append(str(self.compiled or "It runs on the reference back end, without kernels."))
        return printable(self.title) + "\n" + textwrap.indent("\n".join(lines), "  ")


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` returns: a report for each program, oldest first. It prints as text."""

    name: str
    programs: tuple[ProgramReport, ...]

    def __repr__(self) -> str:
        heading = f"{printable(self.name)} has {counted(len(self.programs), 'program')}"
        return "\n\n".join([heading, *map(str, self.programs)])


def explain(function: Any) -> Explanation:
    """Report each cached program of a compiled function or Layer, or the program of a loaded one.

    Nothing is traced or run.
    """
    target = function.forward if isinstance(function, Layer) else function
    if isinstance(target, LoadedMethod):
        program, name = target.method.program, target.__name__
        guards = tuple((str(x.name), f"is {x.dtype}{list(x.sizes)}") for x in target.specs())
        report = ProgramReport(name, ("it was loaded",), guards, CompiledReport.of(program))
        return Explanation(name, (report,))
    if not isinstance(target, StaticFunction):
        raise TypeError(
            "explain takes what `to_static` or `jit.load` returned, "
            f"not a {type(function).__name__} that is not compiled"
        )
    return Explanation(target._binder.name, tuple(map(_report, target.program_cache)))


def _report(program: ConcreteProgram) -> ProgramReport:
    printer, runner, guards = Printer(), program._entry.runner, program._guards.described()
    arguments = (f"{x.name}: {printer.type(x._data)}" for x in program._flat_inputs)
    reasons = [_reason(*reason, guards) for reason in program._reasons]
    first = (
        "it was the first call" if program._number == 1 else "no program was cached for its specs"
    )
    return ProgramReport(
        f"Program {program._number}: {program.main_program.name}({', '.join(arguments)})",
        tuple(reasons or [first]),
        tuple(guards),
        None if runner.backend == "reference" else CompiledReport.of(runner.forward_program),
        runner.is_differentiable,
    )


def _reason(number: int, label: str, needed: str, guards: list[tuple[str, str]]) -> str:
    if not needed:
        return f"program {number} needs {label}"
    reason = f"`{label}` changed: program {number} needs `{needed}`"
    rivals = [text for subject, text in guards if subject == label]
    if not rivals or needed in rivals:
        return reason
    closest = max(rivals, key=lambda text: len(os.path.commonprefix([text, needed])))
    return f"{reason}, and this one `{closest}`"
