"""From LLVM IR to addresses. Code stays loaded for good, and equal IR is loaded once."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from congeal.kernels.cpu import cache
from congeal.kernels.cpu.codegen import Source, object_codes
from congeal.kernels.cpu.machine import Machine

_loaded: dict[str, Any] = {}
_ready: dict[str, bytes] = {}  # object code that is yet to be linked
_symbols: dict[str, int] = {}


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


def _key(source: Source, machine: Machine) -> str:
    identity = f"{llvmlite.__version__} {machine} {source.effort}\n{source.text}"
    return hashlib.sha256(identity.encode()).hexdigest()[:40]


def get_ready(sources: Iterable[Source], machine: Machine) -> None:
    """Read or compile the code of modules that will be loaded, all in one go."""
    missing = {}
    for source in sources:
        if (key := _key(source, machine)) not in _loaded and key not in _ready:
            if (code := cache.read(key)) is None:
                missing[source] = key
            else:
                _ready[key] = code
    for source, code in object_codes(list(missing), machine).items() if missing else ():
        _ready[missing[source]] = code
        cache.write(missing[source], code)


def load(source: Source, exports: Sequence[str], machine: Machine) -> list[int]:
    """The addresses of some of a module's functions."""
    if (key := _key(source, machine)) not in _loaded:
        if key not in _ready:
            get_ready([source], machine)
        library = llvm.JITLibraryBuilder().add_object_img(_ready.pop(key)).add_current_process()
        for name, address in _symbols.items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        _loaded[key] = library.link(_linker(), key)
        _loaded[key].detach()  # or it would unload the code when Python exits
    return [_loaded[key][name] for name in exports]
