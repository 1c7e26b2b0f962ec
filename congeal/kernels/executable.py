"""The choice of back end, and what each hands back."""

from __future__ import annotations

import os
from collections.abc import Callable, Set
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from congeal.runtime import gpu
from congeal.runtime.headroom import room_for_frames, without_collections
from congeal.runtime.interpreter import interpret
from congeal.runtime.ir import Program
from congeal.runtime.placement import array_on, dispatch_by_device, on_host
from congeal.runtime.places import CUDAPlace, Place

if TYPE_CHECKING:
    from congeal.kernels.packing import Packing

BACKENDS = ("native", "reference")

Run = Callable[..., tuple[np.ndarray, ...]]


class Executable(NamedTuple):
    """A compiled program. Both entries take an array of any strides for each input.

    `run` changes no input, and its outputs share memory with nothing. `run_in_place` may write
    an output in `Program.updates` over its input and return that array; if it raises, it has not.
    Such an input must share its memory with no other.
    """

    run: Run
    run_in_place: Run


@room_for_frames
@without_collections
def compile_program(
    program: Program, backend: str = "native", device: Place | None = None
) -> Executable:
    """Compile `program`, which is left as it is.

    With a `device`, the inputs may be anywhere and the outputs are there. Without one, all are in
    main memory.
    """
    if backend not in BACKENDS:
        raise ValueError(f"the back end must be one of {', '.join(BACKENDS)}, not {backend!r}")
    if isinstance(device, CUDAPlace) and backend == "native":
        from congeal.kernels.cuda.program import CudaProgram
        from congeal.kernels.passes import optimize

        compiled = CudaProgram(optimize(program), device)
        return Executable(compiled.run, compiled.run_in_place)
    if device is not None:
        return Executable(
            *(partial(_via_host, run, device) for run in compile_program(program, backend))
        )
    if backend == "reference":
        return Executable(partial(interpret, program), partial(interpret, program))
    if os.name != "posix":
        raise NotImplementedError("the native back end needs a POSIX system; use 'reference'")
    from congeal.kernels.cpu.program import compile_for_cpu
    from congeal.kernels.passes import optimize

    return Executable(*compile_for_cpu(optimize(program)))


@room_for_frames
@without_collections
def compile_packed(
    program: Program, packable: Set[int], identity: str
) -> tuple[Executable, dict[int, Packing]]:
    """Compile for the CPU, unless some process has done so for a program of this `identity`.

    The result takes some of the `packable` inputs packed, and says how.
    """
    from congeal.kernels.cpu.recalling import recall_or_compile

    program = replace(program, packable=frozenset(packable))
    builtins, packings = recall_or_compile(program, identity)
    return Executable(*builtins), packings


def _via_host(run: Run, device: Place, *arrays: Any) -> tuple[Any, ...]:
    return tuple([array_on(result, device) for result in run(*map(on_host, arrays))])


def _dispatch_eager_operations() -> None:
    from congeal.kernels.cuda.eager import run_on_gpu

    dispatch_by_device(run_on_gpu)


gpu.when_started.append(_dispatch_eager_operations)


def kernel_source(program: Program, target: str) -> str:
    """The code that `program` compiles to: LLVM IR for "cpu", and CUDA C for "cuda"."""
    if target not in ("cpu", "cuda"):
        raise ValueError(f"the target must be 'cpu' or 'cuda', not {target!r}")
    from congeal.kernels.passes import optimize

    if target == "cuda":
        from congeal.kernels.cuda.program import source_for_cuda

        return source_for_cuda(optimize(program))
    from congeal.kernels.cpu.program import source_for_cpu

    return source_for_cpu(optimize(program))
