"""Loads x86-64 ELF objects. LLVM's linker can too, but merely importing it takes 30 ms."""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from congeal.kernels.cpu.builder import blocks

_IDENTITY, _X86_64 = b"\x7fELF\x02\x01", 62  # 64 bits, little-endian
_SYMBOLS, _RELOCATIONS, _ZEROS = 2, 4, 8  # types of section
_WRITTEN, _LOADED = 1, 2  # their flags
_RELATIVE, _CALL, _VIA_TABLE = 2, 4, (9, 41, 42)  # types of relocation
_LINK = struct.Struct("<Q8s")  # a symbol's address, and code that jumps there
_JUMP = b"\xff\x25" + struct.pack("<i", -14)
_REACH = 1 << 31

_process = ctypes.CDLL(None)


class Unsupported(Exception):
    """The object, or the system, needs a real linker."""


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int
    entry_size: int


class _Object:
    def __init__(self, code: bytes) -> None:
        if not code.startswith(_IDENTITY) or code[18] != _X86_64:
            raise Unsupported
        start, count = struct.unpack_from("<Q12xH", code, 40)
        headers = struct.iter_unpack("<IIQQQQIIQQ", code[start : start + 64 * count])
        self.code, self.sections = code, list(map(_Section._make, headers))

    def contents(self, section: _Section) -> bytes:
        return self.code[section.offset : section.offset + section.size]

    def symbols(self) -> list[tuple[str, int, int]]:
        """The name of each, its section or 0 if it is another's, and its place in that."""
        table = next(section for section in self.sections if section.type == _SYMBOLS)
        names = self.contents(self.sections[table.link])
        rows = struct.iter_unpack("<I2xHQ8x", self.contents(table))
        return [(names[at : names.index(0, at)].decode(), home, place) for at, home, place in rows]

    def laid_out(self, start: int, written: int) -> tuple[dict[int, int], int]:
        """Where each section goes that is written, or is not; and the page after the last."""
        places = {}
        for number, section in enumerate(self.sections):
            if section.flags & (_LOADED | _WRITTEN) == _LOADED | written:
                alignment = max(section.alignment, 1)
                places[number] = blocks(start, alignment) * alignment
                start = places[number] + section.size
        return places, blocks(start, mmap.PAGESIZE) * mmap.PAGESIZE


def _find(name: str, known: Mapping[str, int]) -> int:
    if not name or name in known:
        return known.get(name, 0)
    try:
        return ctypes.cast(_process[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise Unsupported from None


def load(code: bytes, known: Mapping[str, int]) -> tuple[Any, dict[str, int]]:
    """The memory that holds the object, and its symbols. Others are `known`, or the process's."""
    elf = _Object(code)
    symbols = elf.symbols()
    # First come a link for each symbol, then code and constants, and last what is written.
    places, fixed_bytes = elf.laid_out(_LINK.size * len(symbols), 0)
    written, size = elf.laid_out(fixed_bytes, _WRITTEN)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    places |= written
    for number, place in places.items():
        if (section := elf.sections[number]).type != _ZEROS:
            memory[place : place + section.size] = elf.contents(section)
    addresses = [
        base + places[home] + at if home in places else 0 if home else _find(name, known)
        for name, home, at in symbols
    ]
    for number, address in enumerate(addresses):
        _LINK.pack_into(memory, number * _LINK.size, address, _JUMP)
    for section in elf.sections:
        if section.type == _RELOCATIONS and section.target in places:
            for at, kind, number, addend in struct.iter_unpack("<QIIq", elf.contents(section)):
                place = places[section.target] + at
                target = _target(kind, addresses[number], base + number * _LINK.size)
                struct.pack_into("<i", memory, place, target + addend - base - place)
    pages = ctypes.c_void_p(base), ctypes.c_size_t(fixed_bytes)
    if _process.mprotect(*pages, mmap.PROT_READ | mmap.PROT_EXEC):
        raise Unsupported
    pairs = zip(symbols, addresses, strict=True)
    return memory, {name: address for (name, home, _), address in pairs if home in places}


def _target(kind: int, address: int, link: int) -> int:
    """What an instruction should point to, given a symbol's address and that of its link."""
    if kind in _VIA_TABLE:
        return link
    if kind in (_RELATIVE, _CALL) and abs(address - link) < _REACH // 2:
        return address
    if kind == _CALL:
        return link + 8
    raise Unsupported
