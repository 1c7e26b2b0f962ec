"""Keeps whole compiled programs in the disk cache, so that a later process need not plan them.

The plan itself is not kept, and only it can say why a check failed. So a recalled program that
fails is compiled after all, and the call is made again.
"""

from __future__ import annotations

import functools
import marshal
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from congeal.kernels.cpu import cache, linker
from congeal.kernels.cpu.host import ProgramHost
from congeal.kernels.cpu.image import Builtins, Image, builtins_of
from congeal.kernels.cpu.machine import current_machine
from congeal.kernels.cpu.profiling import run_timed
from congeal.kernels.cpu.support import support_source
from congeal.kernels.lowering import stages_of_plan
from congeal.kernels.packing import Packing
from congeal.kernels.passes import optimize
from congeal.kernels.plan import Call, Host, Step
from congeal.kernels.threads import compile_lock
from congeal.runtime.headroom import room_for_frames
from congeal.runtime.ir import Program
from congeal.runtime.memory import aligned_copy

_MOST_CONSTANT_BYTES = cache.MAX_BYTES // 64

Packings = dict[int, Packing]


def _stamps(folder: str) -> Iterator[tuple[Any, ...]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _stamps(entry.path)


@functools.cache
def _compiler() -> str | None:
    """What tells this compiler from any other, even an edited copy; None without source files."""
    package = Path(__file__).parents[2]
    with suppress(OSError):
        if stamps := sorted([*_stamps(f"{package}/kernels"), *_stamps(f"{package}/runtime")]):
            return f"{sys.version} {np.__version__} {stamps}"
    return None


def _can_be_repeated(event: Step) -> bool:
    """Whether Python is called there only to raise an error."""
    return event.unless is not None if isinstance(event, Host) else not isinstance(event, Call)


class _Stages:
    """The stages of compiling a program, each made when it is first needed."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._optimized: Program | None = None
        self._run: Callable[..., Any] | None = None

    @room_for_frames
    def optimized(self) -> Program:
        with compile_lock:
            if self._optimized is None:
                self._optimized = replace(optimize(self._program), packable=self._program.packable)
        return self._optimized

    @room_for_frames
    def rerun(self, *arrays: np.ndarray) -> Any:
        from congeal.kernels.cpu.program import compile_for_cpu

        with compile_lock:
            self._run = self._run or compile_for_cpu(self.optimized())[0]
        return self._run(*arrays)

    def run_timed(self, entry: int, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return run_timed(self.optimized(), entry, *arrays)


def _key(program: Program, identity: str) -> str | None:
    machine = current_machine()
    # A process may be older than the files; its shared code says what it really expects.
    parts = identity, sorted(program.packable), linker.key_of(support_source(machine), machine)
    return _compiler() and cache.key_for(f"{parts} {_compiler()}")


def _read(key: str | None) -> tuple[Image, Packings] | None:
    if key is None or (data := cache.read(key)) is None:
        return None
    fields, packings = marshal.loads(data)
    constants = [aligned_copy(np.frombuffer(x, np.uint8)) for x in fields["constants"]]
    image = Image(**fields | {"constants": constants})
    is_whole = all(map(linker.is_at_hand, image.modules))
    return (image, {at: Packing(*x) for at, x in packings.items()}) if is_whole else None


def _write(key: str, image: Image, packings: Packings) -> None:
    if sum(constant.nbytes for constant in image.constants) <= _MOST_CONSTANT_BYTES:
        fields = image._asdict() | {"constants": [x.tobytes() for x in image.constants]}
        cache.write(key, marshal.dumps((fields, {at: tuple(x) for at, x in packings.items()})))


def recall_or_compile(program: Program, identity: str) -> tuple[Builtins, Packings]:
    """For a program that changes no input. The builtins take some inputs packed as is said."""
    stages, events = _Stages(program), None
    with compile_lock:
        if found := _read(key := _key(program, identity)):
            image, packings = found
        else:
            from congeal.kernels.cpu.codegen import unmap_compiler
            from congeal.kernels.cpu.program import Compiled

            compiled = Compiled(lambda machine: stages_of_plan(stages.optimized(), machine))
            image, events, packings = compiled.image, compiled.events, compiled.plan.packings
            if key and all(map(_can_be_repeated, events)):
                _write(key, image, packings)
            if packings:  # packing needs room, and a server has little left to compile
                unmap_compiler()
    host = ProgramHost([value.type for value in program.inputs], events, stages.rerun)
    diversions = [partial(stages.run_timed, entry) for entry in range(2)]
    return builtins_of(image, host, diversions), packings
