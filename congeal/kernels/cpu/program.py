"""Compiles a Program for this CPU."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from congeal.kernels.cpu import linker
from congeal.kernels.cpu.codegen import Source
from congeal.kernels.cpu.driver import Driver
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.cpu.heap import SLOT_WORDS
from congeal.kernels.cpu.host import ProgramHost
from congeal.kernels.cpu.machine import Machine, current_machine
from congeal.kernels.cpu.nest import render_loops
from congeal.kernels.cpu.philox import render_random
from congeal.kernels.cpu.product import render_product
from congeal.kernels.cpu.profiling import run_timed
from congeal.kernels.cpu.records import Table
from congeal.kernels.cpu.sorting import render_sort
from congeal.kernels.cpu.spectra import render_spectra
from congeal.kernels.cpu.support import support, support_source
from congeal.kernels.cpu.winograd import render_winograd
from congeal.kernels.layouts import is_below
from congeal.kernels.loops import Kernel, Loops, Product, Random, Sort
from congeal.kernels.lowering import lower_program
from congeal.kernels.plan import Launch, Plan, every_step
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

_kernels: dict[tuple[Machine, Any], int] = {}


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
    needed = (line for line in declarations if "@congeal_unit_" not in line)  # those are defined
    return "\n".join([*(line for line in lines if line not in declarations), "", *needed])


class _Table(np.ndarray):
    """The words of `records.Table`; it keeps alive all that they point to."""

    referents: list[Any]
    discard_caches: Callable[[], None]

    def __del__(self) -> None:
        if hasattr(self, "discard_caches"):  # a view of the table has none
            self.discard_caches()


def compile_for_cpu(
    program: Program, machine: Machine | None = None, plan: Plan | None = None
) -> list[Callable[..., tuple[np.ndarray, ...]]]:
    """The builtin functions `run` and `run_in_place` of `program`, whose `plan` may be known."""
    diversions = [partial(run_timed, program, entry) for entry in range(2)]
    return compile_plan(plan or plan_for_cpu(program, machine), machine, diversions)


def plan_for_cpu(program: Program, machine: Machine | None = None) -> Plan:
    """The plan that `compile_for_cpu` would run."""
    with compile_lock:
        return lower_program(program, machine or current_machine())


def compile_plan(
    plan: Plan, machine: Machine | None = None, diversions: Sequence[Callable[..., Any]] = ()
) -> list[Callable[..., tuple[np.ndarray, ...]]]:
    """The two builtins. During a profile they call their `diversions`, if they have any."""
    with compile_lock:
        machine = machine or current_machine()
        driver = Driver(plan, machine)
        main, shared = _load(driver, machine, effort=int(plan.repeats)), support()
    host = ProgramHost(plan.inputs, driver.events, shared.allocate)
    referents: list[Any] = [host, plan.constants, plan.inputs, plan.outputs, diversions]

    def listed(words: Iterable[int]) -> int:
        referents.append(np.array(list(words), np.int64))
        return int(referents[-1].ctypes.data)

    input_types = (
        listed([id(dtype), len(shape), *(n if isinstance(n, int) else -1 for n in shape)])
        for dtype, shape in plan.inputs
    )
    output_types = (
        listed([id(buffer.dtype), len(shape), buffer.dtype.itemsize, plan.overwrites.get(n, -1)])
        for n, (buffer, shape) in enumerate(plan.outputs)
    )
    words = {
        Table.MAIN: main,
        Table.HOST: id(host),
        Table.KERNELS: listed(_kernels[machine, key] for key in driver.kernels),
        Table.CONSTANTS: listed(array.ctypes.data for array in plan.constants),
        Table.INPUT_COUNT: len(plan.inputs),
        Table.INPUT_TYPES: listed(input_types),
        Table.OUTPUT_COUNT: len(plan.outputs),
        Table.OUTPUT_TYPES: listed(output_types),
        Table.OUTPUT_WORDS: sum(SLOT_WORDS + len(output.shape) for output in plan.outputs),
        Table.WATCHED_COUNT: len(plan.watched),
        Table.WATCHED: listed(plan.watched),
        Table.DERIVED_COUNT: len(plan.derived),
        Table.KEEPS_LOCK: not plan.repeats and _is_tiny(plan),
        Table.SPARE_CACHES: 0,
        Table.DIVERSIONS: listed(map(id, diversions)),
    }
    table = np.array([words[word] for word in Table], np.int64).view(_Table)
    table.referents = referents
    table.discard_caches = partial(shared.discard_caches, table.ctypes.data)
    return shared.builtins(table, can_divert=bool(diversions))


def _load(driver: Driver, machine: Machine, effort: int) -> int:
    """Load the kernels that are new, and return the address of the plan's function."""
    new = (entry for entry in driver.kernels.items() if (machine, entry[0]) not in _kernels)
    frames = {key: render_kernel(kernel, machine) for key, (_, kernel) in new}
    kernels = {key: Source(str(frame.module), 2) for key, frame in frames.items()}
    shared = {name: Source(x, 2) for frame in frames.values() for name, x in frame.shared.items()}
    text = str(driver.module)
    main = Source(text, effort if len(text) < _LONGEST_OPTIMISED else 0)
    # The code that all programs share is for this very CPU, whatever the kernels are for.
    common = [support_source(machine)] if machine == current_machine() else []
    linker.get_ready([*common, *shared.values(), *kernels.values(), main], machine)
    support()
    for name, source in shared.items():
        linker.define(name, *linker.load(source, [name], machine))
    for key, source in kernels.items():
        (_kernels[machine, key],) = linker.load(source, ["kernel"], machine)
    return linker.load(main, ["main"], machine)[0]


def _is_tiny(plan: Plan) -> bool:
    kernels = [s.kernel for s in every_step(plan.prepare + plan.steps) if isinstance(s, Launch)]
    sizes = [product(k.shape) if isinstance(k, Loops) else _TINY for k in kernels]
    return is_below(sum(sizes), _TINY)
