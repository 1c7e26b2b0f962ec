"""Compiles a Program for this CPU."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from congeal.kernels.cpu import linker
from congeal.kernels.cpu.blocking import Blocking
from congeal.kernels.cpu.builder import Source
from congeal.kernels.cpu.driver import Driver
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.cpu.host import ProgramHost
from congeal.kernels.cpu.image import Builtins, Image, builtins_of
from congeal.kernels.cpu.machine import Machine, current_machine
from congeal.kernels.cpu.nest import render_loops
from congeal.kernels.cpu.philox import render_random
from congeal.kernels.cpu.product import render_product, shared_functions
from congeal.kernels.cpu.profiling import run_timed
from congeal.kernels.cpu.sorting import render_sort
from congeal.kernels.cpu.spectra import render_spectra
from congeal.kernels.cpu.support import support_source
from congeal.kernels.cpu.winograd import render_winograd
from congeal.kernels.layouts import is_below
from congeal.kernels.loops import Kernel, Loops, Product, Random, Sort
from congeal.kernels.lowering import lower_program, stages_of_plan
from congeal.kernels.plan import Launch, Plan, Step, every_step
from congeal.kernels.threads import compile_lock
from congeal.kernels.winograd import Spectra, Winograd
from congeal.runtime.ir import Program
from congeal.runtime.sizes import product

RENDERERS: dict[type[Kernel], Callable[[Any, KernelFrame], None]] = {
    Loops: render_loops,
    Product: render_product,
    Spectra: render_spectra,
    Winograd: render_winograd,
    Sort: render_sort,
    Random: render_random,
}
_TINY = 8192  # a program that touches fewer elements than this keeps the GIL
_LONGEST_OPTIMISED = 1 << 19  # characters; on a longer plan LLVM's passes take quadratic time


class _Code(NamedTuple):
    """The linker's keys for a kernel, and for the functions that it calls, by name."""

    key: str
    shared: dict[str, str]


_kernels: dict[tuple[Machine, Any], _Code] = {}


def render_kernel(kernel: Kernel, machine: Machine) -> KernelFrame:
    """The LLVM IR of one kernel, and of the functions that it shares with others."""
    frame = KernelFrame(kernel, machine)
    RENDERERS[type(kernel)](kernel, frame)
    return frame


def modules_of(program: Program, machine: Machine) -> list[str]:
    """The LLVM IR of the plan, of each distinct kernel by number, and of what they share."""
    with compile_lock:
        driver = Driver(lower_program(program, machine), machine)
        frames = [render_kernel(kernel, machine) for _, kernel in driver.kernels.values()]
        shared = {name: source for frame in frames for name, source in frame.shared.items()}
        return [str(driver.module), *(str(frame.module) for frame in frames), *shared.values()]


def source_for_cpu(program: Program) -> str:
    """All of a program's LLVM IR as one module, in which the kernels have their numbers."""
    plan, *kernels = modules_of(program, current_machine())
    private = re.compile(r"@(kernel|body|turn|epilogue|arrange)\b")
    renamed = [private.sub(rf"@\g<1>{n}", text) for n, text in enumerate(kernels)]
    lines = "\n".join([plan, *renamed]).splitlines()
    declarations = dict.fromkeys(line for line in lines if line.startswith("declare "))
    defined = {_name_in(line) for line in lines if line.startswith("define ")}
    needed = (line for line in declarations if _name_in(line) not in defined)
    return "\n".join([*(line for line in lines if line not in declarations), "", *needed])


def _name_in(header: str) -> str:
    return header.partition("@")[2].partition("(")[0]


def compile_for_cpu(program: Program, machine: Machine | None = None) -> Builtins:
    """The builtin functions `run` and `run_in_place` of `program`."""
    diversions = [partial(run_timed, program, entry) for entry in range(2)]
    return Compiled(partial(stages_of_plan, program), machine).builtins(diversions)


def plan_for_cpu(program: Program, machine: Machine | None = None) -> Plan:
    """The plan that `compile_for_cpu` would run."""
    with compile_lock:
        return lower_program(program, machine or current_machine())


class Compiled:
    """A plan whose code is ready to link. LLVM starts on shared code while the plan is made.

    Attributes:
        events: the steps at which the code may call Python.
    """

    plan: Plan
    events: list[Step]
    image: Image

    def __init__(
        self, stages: Callable[[Machine], Iterable[Plan]], machine: Machine | None = None
    ) -> None:
        with compile_lock:
            self._machine = machine or current_machine()
            self._kernels: dict[tuple[Machine, Any], _Code] = {}
            linker.get_ready(self._sources(stages), self._machine)
            _kernels.update(self._kernels)

    def builtins(self, diversions: Sequence[Callable[..., Any]] = ()) -> Builtins:
        """During a profile they call their `diversions`, if they have any."""
        return builtins_of(self.image, ProgramHost(self.plan.inputs, self.events), diversions)

    def _sources(self, stages: Callable[[Machine], Iterable[Plan]]) -> Iterator[Source]:
        machine = self._machine
        if machine == current_machine():  # the shared code is for this very CPU
            yield support_source(machine)
        plans = iter(stages(machine))
        yield from _tiles_in(draft := next(plans), machine)
        self.plan = plan = next(plans, draft)
        driver = Driver(plan, machine)
        for signature, (_, kernel) in driver.kernels.items():
            if (code := _kernels.get((machine, signature))) is None:
                frame = render_kernel(kernel, machine)
                sources = [Source(x, 1) for x in (str(frame.module), *frame.shared.values())]
                key, *shared = (linker.key_of(source, machine) for source in sources)
                code = _Code(key, dict(zip(frame.shared, shared, strict=True)))
                yield from sources
            self._kernels[machine, signature] = code
        text = str(driver.module)
        yield (main := Source(text, int(plan.repeats and len(text) < _LONGEST_OPTIMISED)))
        self.events = driver.events
        self.image = _image(plan, linker.key_of(main, machine), [*self._kernels.values()])


def _tiles_in(plan: Plan, machine: Machine) -> Iterator[Source]:
    for step in every_step(plan.steps):
        if isinstance(step, Launch) and type(kernel := step.kernel) is Product:
            for _, text in shared_functions(kernel, Blocking(kernel, machine)).values():
                yield Source(text, 1)


def _image(plan: Plan, main: str, kernels: list[_Code]) -> Image:
    outputs = [
        (buffer.dtype.name, len(shape), plan.overwrites.get(number, -1))
        for number, (buffer, shape) in enumerate(plan.outputs)
    ]
    return Image(
        main,
        [kernel.key for kernel in kernels],
        {name: key for kernel in kernels for name, key in kernel.shared.items()},
        plan.constants,
        outputs,
        plan.watched,
        len(plan.derived),
        keeps_lock=not plan.repeats and _is_tiny(plan),
    )


def _is_tiny(plan: Plan) -> bool:
    kernels = [s.kernel for s in every_step(plan.prepare + plan.steps) if isinstance(s, Launch)]
    sizes = [product(k.shape) if isinstance(k, Loops) else _TINY for k in kernels]
    return is_below(sum(sizes), _TINY)
