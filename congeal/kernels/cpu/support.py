"""Loads the machine code that all programs share: the allocator, the pool and the entry."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from congeal.kernels import threads
from congeal.kernels.cpu import linker
from congeal.kernels.cpu.builder import Module, Source
from congeal.kernels.cpu.entry import DIVERSIONS, ENTRIES, write_entry
from congeal.kernels.cpu.heap import forget_pooled_blocks, write_heap
from congeal.kernels.cpu.machine import Machine, current_machine
from congeal.kernels.cpu.pool import forget_workers, write_pool

_NUMPY_FUNCTIONS = {"congeal_new_array": 94, "congeal_set_base": 282}  # places in its C interface
METH_FASTCALL, METH_KEYWORDS = 0x80, 0x2
_SHARED = """allocate release release_all return_spares share reserve parallel after_fork host poll
    discard_caches"""
_EXPORTS = [*ENTRIES, *DIVERSIONS, *(f"congeal_{name}" for name in _SHARED.split())]


class MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def support_source(machine: Machine) -> Source:
    """The shared code as LLVM IR."""
    module = Module(is_hasty=True)  # every first call waits for it, and it has no arithmetic
    write_heap(module)
    write_pool(module, machine)
    write_entry(module)
    after_fork = module.function("congeal_after_fork", "void")
    forget_workers(after_fork)
    forget_pooled_blocks(after_fork)
    return Source(str(module), effort=1)


def _python_function(name: str, result: Any, *params: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


def new_builtin(definition: MethodDefinition, owner: object) -> Any:
    """A function whose machine code gets `owner` as its `self`. The definition must outlive it."""
    pointer, instance = ctypes.c_void_p, ctypes.py_object
    make = _python_function("PyCFunction_NewEx", instance, pointer, instance, pointer)
    return make(ctypes.addressof(definition), owner, None)


class Support:
    """The shared functions that Python itself calls."""

    def __init__(self) -> None:
        pointer, instance = ctypes.c_void_p, ctypes.py_object
        unwrap = _python_function(
            "PyCapsule_GetPointer", ctypes.POINTER(pointer), instance, pointer
        )
        numpy_functions = unwrap(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
        for name, position in _NUMPY_FUNCTIONS.items():
            linker.define(name, numpy_functions[position])
        linker.define("congeal_ndarray", id(np.ndarray))
        linker.define("congeal_thread_count", ctypes.addressof(threads.thread_count))
        machine = current_machine()
        addresses = linker.load(support_source(machine), _EXPORTS, machine)
        found = dict(zip(_EXPORTS, addresses, strict=True))
        for name, address in found.items():
            linker.define(name, address)
        function = ctypes.PYFUNCTYPE
        os.register_at_fork(after_in_child=function(None)(found["congeal_after_fork"]))
        allocator = function(ctypes.c_int8, pointer, ctypes.c_int64, pointer)
        self.allocate = allocator(found["congeal_allocate"])
        self.discard_caches = function(None, pointer)(found["congeal_discard_caches"])
        self._found = found
        self._methods, self._fixed_methods = (
            [MethodDefinition(n.encode(), found[n], METH_FASTCALL) for n in ENTRIES]
            for _ in range(2)
        )
        linker.keep_for_good((self, threads.thread_count))

    def divert(self, is_diverted: bool) -> None:
        """Switch all builtins in the definition that they share, so that no call tests a flag."""
        for method, name in zip(self._methods, DIVERSIONS if is_diverted else ENTRIES, strict=True):
            method.function = self._found[name]

    def builtins(
        self, table: np.ndarray, can_divert: bool
    ) -> list[Callable[..., tuple[np.ndarray, ...]]]:
        """The entries as Python functions, which keep `table` alive."""
        methods = self._methods if can_divert else self._fixed_methods
        return [new_builtin(method, table) for method in methods]


support = functools.cache(Support)
