"""Compiles a Program for a GPU, and runs it there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from congeal.kernels.cuda import attention, modules, products, scattering
from congeal.kernels.cuda.attention_kernels import Attention, render_attention
from congeal.kernels.cuda.checks import checked_positions, defer_checks
from congeal.kernels.cuda.nests import render_loops
from congeal.kernels.cuda.philox import render_random
from congeal.kernels.cuda.replacing import Replace, render_replace
from congeal.kernels.cuda.scalars import (
    Scalars,
    device_scalars,
    gather_into_kernels,
    render_scalars,
)
from congeal.kernels.cuda.sorting import render_sort
from congeal.kernels.cuda.walker import Walker
from congeal.kernels.cuda.workspace import Workspace
from congeal.kernels.cuda.writer import Rendered, Writer
from congeal.kernels.expressions import Buffer
from congeal.kernels.loops import Kernel, Loops, Random, Sort
from congeal.kernels.lowering import lower_program, wrong_input
from congeal.kernels.lowering.selection import gathered
from congeal.kernels.plan import Allocate, Call, Launch, Plan, While, every_step
from congeal.runtime import gpu, prims
from congeal.runtime.ir import Program, TensorType
from congeal.runtime.placement import array_on
from congeal.runtime.places import CUDAPlace

_RULES: dict[Any, Any] = {
    prims.matmul: products.matmul,
    prims.conv2d: products.conv2d,
    prims.wrap_index: checked_positions,
    prims.take: gathered,
    prims.scatter: scattering.scatter,
    prims.nonzero: scattering.nonzero,
    prims.fold: scattering.fold,
    attention.FUSED: attention.lower_attention,
    attention.UNSTORED: attention.lower_unstored,
}
_RENDERERS: dict[type[Kernel], Callable[[Any, Writer], Rendered]] = {
    Loops: render_loops,
    Sort: render_sort,
    Random: render_random,
    Scalars: render_scalars,
    Replace: render_replace,
    scattering.Scatter: scattering.render_scatter,
    Attention: render_attention,
}
_MOST_IDLE = 4  # workspaces of a program
_LAUNCHES_PER_COPY = 4


def _overwriting(plan: Plan) -> set[Buffer]:
    """The outputs that may lie over an input: where one thread both reads and writes an element."""
    kernels = [step.kernel for step in plan.steps if isinstance(step, Launch)]
    pointwise = {b for k in kernels if isinstance(k, Loops) and not k.inner for b in k.writes}
    allowed = {s.buffer for s in plan.steps if isinstance(s, Allocate) and s.over is not None}
    return allowed & pointwise


def _is_worth_relaying(plan: Plan, copies: int) -> bool:
    """Whether a graph saves many more launches than the copies that fix its addresses cost."""
    steps = list(every_step(plan.steps))
    launches = sum(isinstance(step, Launch) for step in steps)
    repeats = any(isinstance(step, (While, Call)) for step in steps)
    return launches * (_LAUNCHES_PER_COPY if repeats else 1) >= copies * _LAUNCHES_PER_COPY


class Translation:
    """An optimised program, which this changes, as CUDA C and Python. It needs no GPU."""

    def __init__(self, program: Program) -> None:
        attention.fuse_attention(program)
        self.plan = plan = lower_program(program, None, _RULES)
        on_device = device_scalars(plan)
        checks = defer_checks(plan, on_device)
        gather_into_kernels(plan, on_device, checks.failed)
        self.texts: dict[str, int] = {}
        updates = program.updates if program.switches.enable_inplace else {}
        self.walker = Walker(plan, on_device, _overwriting(plan), updates, checks, self._render)

    def _render(self, kernel: Kernel, writer: Writer) -> tuple[int, Rendered]:
        rendered = _RENDERERS[type(kernel)](kernel, writer)
        return self.texts.setdefault(rendered.text, len(self.texts)), rendered


def source_for_cuda(program: Program) -> str:
    """The kernels of a program as one CUDA C file. Matrix products are cuBLAS's, and not in it."""
    return modules.file_of(Translation(program).texts)


class CudaProgram:
    """Runs on the current stream of a device. Inputs from anywhere else are copied there.

    Unless it `keeps_memory`, each call gives all its intermediates back to CuPy's pool.
    """

    def __init__(self, program: Program, place: CUDAPlace, keeps_memory: bool = True) -> None:
        translation = Translation(program)
        self._plan, self._place, self._keeps_memory = translation.plan, place, keeps_memory
        with gpu.on_device(place.index):
            kernels = modules.load(list(translation.texts), place.index)
        namespace: dict[str, Any] = dict(translation.walker.namespace, kernels=kernels)
        exec(compile(translation.walker.source, "<congeal plan>", "exec"), namespace)
        self._prepare, self._main = namespace["prepare"], namespace["main"]
        self._steady = program.steady - set(program.updates.values())
        self._arguments = sorted(
            set(range(len(program.inputs))) - program.steady - set(program.updates.values())
        )
        copies = len(self._arguments) + len(program.outputs) - len(program.updates)
        self._relays = keeps_memory and _is_worth_relaying(self._plan, copies)
        self._idle: dict[int, Workspace] = {}  # by stream

    def run(self, *arrays: Any) -> tuple[Any, ...]:
        """See `Executable`."""
        return self._run(arrays, False)

    def run_in_place(self, *arrays: Any) -> tuple[Any, ...]:
        """See `Executable`."""
        return self._run(arrays, True)

    def _plain(self, array: Any, wanted: TensorType) -> Any:
        """A row-major array on the device. The plan checks the sizes that are dynamic."""
        is_alike = array.shape == wanted.shape or _fits(array.shape, wanted.shape)
        if array.dtype != wanted.dtype or not is_alike:
            raise wrong_input(wanted, array.dtype, array.shape)
        array = array_on(array, self._place)
        return array if array.flags.c_contiguous else gpu.copy(array)

    def _inputs(self, work: Workspace, given: tuple[Any, ...]) -> tuple[list[Any], list[int]]:
        """The plain arrays and their addresses. A weight is looked at only when it is new."""
        if len(given) != len(self._plan.inputs):
            raise ValueError(f"the program takes {len(self._plan.inputs)} arrays, not {len(given)}")
        arrays, addresses = [], []
        for position, array in enumerate(given):
            known = work.steady.get(position)
            if known is None or known[0] is not array:
                plain = self._plain(array, self._plan.inputs[position])
                known = array, plain, gpu.address_of(plain)
                if position in self._steady:  # while it is held, nothing changes it in place
                    work.steady[position] = known
                    work.is_prepared &= position not in self._plan.watched
            arrays.append(known[1])
            addresses.append(known[2])
        for position in self._arguments if self._relays else ():
            addresses[position] = work.argument(addresses[position], arrays[position].nbytes)
        return arrays, addresses

    def _run(self, given: tuple[Any, ...], in_place: bool) -> tuple[Any, ...]:
        with gpu.on_device(self._place.index):
            stream = gpu.current_stream().ptr
            # After a failure the workspace is not put back, so nothing in it needs repair.
            work = self._idle.pop(stream, None)
            work = work or Workspace(self._place.index, stream, self._relays)
            if work.constants is None:
                work.constants = [gpu.upload(array) for array in self._plan.constants]
            arrays, addresses = self._inputs(work, given)
            memory = addresses, [*map(gpu.address_of, work.constants)], work.derived
            if not work.is_prepared:
                for block in work.derived.values():
                    work.release(block)
                self._prepare(work, *memory)
                work.is_prepared = True
            try:
                results = self._main(work, *memory, arrays, in_place)
            except Exception:
                work.settle()  # a check on the device may have failed first
                raise
            work.finish()
        if self._keeps_memory:
            self._idle[stream] = work
            for old in list(self._idle)[:-_MOST_IDLE]:
                self._idle.pop(old, None)
        return results


def _fits(shape: tuple[int, ...], wanted: tuple[Any, ...]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(a == b or not isinstance(b, int) for a, b in pairs)
