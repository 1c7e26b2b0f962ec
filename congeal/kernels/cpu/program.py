"""Compiles a Program for this CPU."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from congeal.kernels.cpu import linker
from congeal.kernels.cpu.builder import Source
from congeal.kernels.cpu.driver import Driver
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.cpu.host import ProgramHost
from congeal.kernels.cpu.image import Builtins, Image, builtins_of
from congeal.kernels.cpu.machine import Machine, current_machine
from congeal.kernels.cpu.nest import render_loops
from congeal.kernels.cpu.philox import render_random
from congeal.kernels.cpu.product import render_product
from congeal.kernels.cpu.profiling import run_timed
from congeal.kernels.cpu.sorting import render_sort
from congeal.kernels.cpu.spectra import render_spectra
from congeal.kernels.cpu.support import support_source
from congeal.kernels.cpu.winograd import render_winograd
from congeal.kernels.layouts import is_below
from congeal.kernels.loops import Kernel, Loops, Product, Random, Sort
from congeal.kernels.lowering import lower_program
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
    private = re.compile(r"@(kernel|body|turn|epilogue)\b")
    renamed = [private.sub(rf"@\g<1>{n}", text) for n, text in enumerate(kernels)]
    lines = "\n".join([plan, *renamed]).splitlines()
    declarations = dict.fromkeys(line for line in lines if line.startswith("declare "))
    shared = re.compile("@congeal_(unit|tile)_")  # those are defined
    needed = (line for line in declarations if not shared.search(line))
    return "\n".join([*(line for line in lines if line not in declarations), "", *needed])


def compile_for_cpu(program: Program, machine: Machine | None = None) -> Builtins:
    """The builtin functions `run` and `run_in_place` of `program`."""
    diversions = [partial(run_timed, program, entry) for entry in range(2)]
    return compile_plan(plan_for_cpu(program, machine), machine, diversions)


def plan_for_cpu(program: Program, machine: Machine | None = None) -> Plan:
    """The plan that `compile_for_cpu` would run."""
    with compile_lock:
        return lower_program(program, machine or current_machine())


def compile_plan(
    plan: Plan, machine: Machine | None = None, diversions: Sequence[Callable[..., Any]] = ()
) -> Builtins:
    """The two builtins. During a profile they call their `diversions`, if they have any."""
    image, events = image_of(plan, machine or current_machine())
    return builtins_of(image, ProgramHost(plan.inputs, events), diversions)


def image_of(plan: Plan, machine: Machine) -> tuple[Image, list[Step]]:
    """Generate the code of a plan. With it come the steps at which it may call Python."""
    with compile_lock:
        driver = Driver(plan, machine)
        main, kernels = _generate(driver, machine, effort=int(plan.repeats))
    outputs = [
        (buffer.dtype.name, len(shape), plan.overwrites.get(number, -1))
        for number, (buffer, shape) in enumerate(plan.outputs)
    ]
    image = Image(
        main,
        [kernel.key for kernel in kernels],
        {name: key for kernel in kernels for name, key in kernel.shared.items()},
        plan.constants,
        outputs,
        plan.watched,
        len(plan.derived),
        keeps_lock=not plan.repeats and _is_tiny(plan),
    )
    return image, driver.events


def _generate(driver: Driver, machine: Machine, effort: int) -> tuple[str, list[_Code]]:
    """Make the plan's module and its kernels ready to link."""
    text = str(driver.module)
    sources = [main := Source(text, effort if len(text) < _LONGEST_OPTIMISED else 0)]
    # The code that all programs share is for this very CPU, whatever the kernels are for.
    sources += [support_source(machine)] if machine == current_machine() else []
    new = {}
    for signature, (_, kernel) in driver.kernels.items():
        if (machine, signature) not in _kernels:
            frame = render_kernel(kernel, machine)
            sources += (own := [Source(x, 2) for x in (str(frame.module), *frame.shared.values())])
            key, *shared = (linker.key_of(source, machine) for source in own)
            new[machine, signature] = _Code(key, dict(zip(frame.shared, shared, strict=True)))
    linker.get_ready(sources, machine)
    _kernels.update(new)
    return linker.key_of(main, machine), [_kernels[machine, x] for x in driver.kernels]


def _is_tiny(plan: Plan) -> bool:
    kernels = [s.kernel for s in every_step(plan.prepare + plan.steps) if isinstance(s, Launch)]
    sizes = [product(k.shape) if isinstance(k, Loops) else _TINY for k in kernels]
    return is_below(sum(sizes), _TINY)
