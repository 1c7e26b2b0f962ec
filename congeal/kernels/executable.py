"""The choice of back end, and what each hands back."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from congeal.runtime.interpreter import interpret
from congeal.runtime.ir import Program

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


def compile_program(program: Program, backend: str = "native") -> Executable:
    """Compile `program`, which is left as it is."""
    if backend not in BACKENDS:
        raise ValueError(f"the back end must be one of {', '.join(BACKENDS)}, not {backend!r}")
    if backend == "reference":
        return Executable(partial(interpret, program), partial(interpret, program))
    if os.name != "posix":
        raise NotImplementedError("the native back end needs a POSIX system; use 'reference'")
    from congeal.kernels.cpu.program import compile_for_cpu
    from congeal.kernels.passes import optimize

    return Executable(*compile_for_cpu(optimize(program)))


def kernel_source(program: Program, target: str) -> str:
    """The code that `program` compiles to: for the target "cpu", modules of LLVM IR."""
    if target == "cuda":
        raise NotImplementedError("there is no CUDA back end yet")
    if target != "cpu":
        raise ValueError(f"the target must be 'cpu' or 'cuda', not {target!r}")
    from congeal.kernels.cpu.program import source_for_cpu
    from congeal.kernels.passes import optimize

    return source_for_cpu(optimize(program))
