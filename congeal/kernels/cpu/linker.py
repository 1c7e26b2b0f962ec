"""From LLVM IR to addresses. Code stays loaded for good, and equal IR is loaded once.

LLVM is imported only if some code is not in the cache, or is not for x86-64 Linux.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import llvmlite

from congeal.kernels.cpu import cache, elf
from congeal.kernels.cpu.builder import Source
from congeal.kernels.cpu.machine import Machine

_loaded: dict[str, dict[str, int]] = {}
_ready: dict[str, bytes] = {}  # object code that is yet to be linked
_symbols: dict[str, int] = {}


def keep_for_good(item: Any) -> Any:
    """Keep an object even while Python exits, since threads and results may outlive modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


def define(name: str, address: int) -> None:
    """Give a `congeal_` symbol that later modules refer to its address."""
    _symbols[name] = address


def key_of(source: Source, machine: Machine) -> str:
    """What a module's code is known by, here and in the disk cache."""
    return cache.key_for(f"{llvmlite.__version__} {machine} {source.effort}\n{source.text}")


def is_at_hand(key: str) -> bool:
    """Whether a module is ready to link, if need be from the disk cache."""
    if key not in _loaded and key not in _ready:
        if (code := cache.read(key)) is None:
            return False
        _ready[key] = code
    return True


def get_ready(sources: Iterable[Source], machine: Machine) -> None:
    """Read or compile the code of modules that will be linked, all in one go."""
    keys: dict[Source, str] = {}

    def is_missing(source: Source) -> bool:
        if source in keys:
            return False
        keys[source] = key_of(source, machine)
        return not is_at_hand(keys[source])

    def keep(source: Source, code: bytes) -> None:
        _ready[keys[source]] = code
        cache.write(keys[source], code)

    missing = filter(is_missing, sources)
    if first := next(missing, None):
        from congeal.kernels.cpu.codegen import object_codes

        object_codes(itertools.chain([first], missing), machine, keep)


def link(key: str, exports: Sequence[str]) -> list[int]:
    """The addresses of some of the functions of a module that is ready."""
    if key not in _loaded:
        try:
            owner, addresses = elf.load(_ready[key], _symbols)
        except elf.Unsupported:
            from congeal.kernels.cpu.codegen import link_with_llvm

            owner, addresses = link_with_llvm(_ready[key], _symbols, exports, key)
        keep_for_good(owner)
        _loaded[key] = addresses
        del _ready[key]
    return [_loaded[key][name] for name in exports]


def load(source: Source, exports: Sequence[str], machine: Machine) -> list[int]:
    """Compile and link one module."""
    get_ready([source], machine)
    return link(key_of(source, machine), exports)
