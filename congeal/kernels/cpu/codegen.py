"""What LLVM itself does: object code from IR, several modules at a time, and linking."""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from congeal.kernels.cpu.builder import Source
from congeal.kernels.cpu.machine import Machine
from congeal.kernels.threads import map_on_threads
from congeal.runtime.headroom import short_turns

_SECONDS_PER_CHARACTER = 5e-8  # of IR, at no effort
_idle_targets: dict[tuple[Machine, int], list[Any]] = defaultdict(list)


@functools.cache
def _target(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def _emit(target: Any, module: Any) -> bytes:
    """`target.emit_object`, but outside the one lock that llvmlite holds during each of its calls.

    LLVM itself needs none while each thread has its own context and target machine.
    """
    emit = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if emit is None:
        return bytes(target.emit_object(module))
    with ffi.OutputString() as error:
        if not (buffer := emit(target, module, True, error)):
            raise RuntimeError(str(error))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def object_code(source: Source, machine: Machine) -> bytes:
    """The renderers vectorise and hoist by themselves, so LLVM's optimiser has little to do."""
    idle = _idle_targets[machine, source.effort]
    try:
        target = idle.pop()
    except IndexError:
        target = _target(machine.triple).create_target_machine(
            machine.cpu, machine.features, opt=source.effort, reloc="pic", codemodel="small"
        )
    with llvm.create_context() as context, llvm.parse_assembly(source.text, context) as module:
        module.triple, module.data_layout = machine.triple, str(target.target_data)
        module.verify()
        if source.effort:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            options = llvm.create_pipeline_tuning_options(speed_level=source.effort)
            with passes, llvm.create_pass_builder(target, options) as builder:
                passes.run(module, builder)
        code = _emit(target, module)
    idle.append(target)
    return code


@short_turns
def object_codes(
    sources: Iterable[Source], machine: Machine, keep: Callable[[Source, bytes], None]
) -> None:
    """Compile on all the threads that the process may use, while more sources are being made."""
    _target(machine.triple)  # registering LLVM's targets must not overlap with using them
    seconds = ((x, len(x.text) * (1 + 8 * x.effort) * _SECONDS_PER_CHARACTER) for x in sources)
    map_on_threads(lambda source: keep(source, object_code(source, machine)), seconds)


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink keeps an object's sections together, as the small code model needs.
    return llvm.create_lljit_compiler(use_jit_link=True)


def link_with_llvm(
    code: bytes, known: Mapping[str, int], exports: Sequence[str], name: str
) -> tuple[Any, dict[str, int]]:
    """What holds the loaded object, and the addresses of its exports."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol, address in known.items():
        builder.import_symbol(symbol, address)
    for symbol in exports:
        builder.export_symbol(symbol)
    library = builder.link(_linker(), name)
    library.detach()  # or it would unload the code when Python exits
    return _linker(), {symbol: library[symbol] for symbol in exports}


def unmap_compiler() -> None:
    """Give up the pages of LLVM's own machine code. Linux maps them again if they are needed."""
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            span, permissions, *_ = line.split()
            if permissions == "r-xp" and "libllvmlite" in line:
                start, stop = (int(address, 16) for address in span.split("-"))
                operands = ctypes.c_void_p(start), ctypes.c_size_t(stop - start)
                ctypes.CDLL(None).madvise(*operands, mmap.MADV_DONTNEED)
