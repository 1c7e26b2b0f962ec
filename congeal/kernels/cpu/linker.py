"""From LLVM IR to addresses. Code stays loaded for good, and equal IR is loaded once."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from congeal.kernels.cpu import cache
from congeal.kernels.cpu.machine import Machine

_loaded: dict[str, Any] = {}
_symbols: dict[str, int] = {}


@functools.cache
def _target(machine: Machine, effort: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    options = {"opt": effort, "reloc": "pic", "codemodel": "small"}
    return target.create_target_machine(machine.cpu, machine.features, **options)


def object_code(source: str, machine: Machine, effort: int) -> bytes:
    """Compile IR; an `effort` of 0 is for code that runs once in a call, and 2 for hot loops.

    The renderers vectorise and hoist by themselves, so LLVM's own optimiser has little left to do.
    """
    target = _target(machine, effort)
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(target.target_data)
        module.verify()
        if effort:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            options = llvm.create_pipeline_tuning_options(speed_level=effort)
            with passes, llvm.create_pass_builder(target, options) as builder:
                passes.run(module, builder)
        code: bytes = target.emit_object(module)
    return code


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink keeps an object's sections together, as the small code model needs.
    return keep_for_good(llvm.create_lljit_compiler(use_jit_link=True))


def keep_for_good(item: Any) -> Any:
    """Keep an object even while Python exits, since threads and results may outlive modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


def define(name: str, address: int) -> None:
    """Give a `congeal_` symbol that later modules refer to its address."""
    _symbols[name] = address


def load(source: str, exports: Sequence[str], machine: Machine, effort: int) -> list[int]:
    """The addresses of some of a module's functions."""
    identity = f"{llvmlite.__version__} {machine} {effort}\n{source}"
    key = hashlib.sha256(identity.encode()).hexdigest()[:40]
    if key not in _loaded:
        code = cache.read(key)
        if code is None:
            code = object_code(source, machine, effort)
            cache.write(key, code)
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in _symbols.items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        _loaded[key] = library.link(_linker(), key)
        _loaded[key].detach()  # or it would unload the code when Python exits
    return [_loaded[key][name] for name in exports]
