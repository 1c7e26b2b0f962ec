"""The allocator: blocks in size classes, with reference counts, kept for reuse when freed.

A slot is two words: the address of the data, and its block, which is null for borrowed memory.
A block belongs to one call or one array at a time, so only the free lists need the lock. A call
that loops keeps lists of its own for small blocks, its spares, which need none.
"""

from __future__ import annotations

import sys

from congeal.kernels.cpu.builder import Function, Module, Value, blocks
from congeal.runtime.memory import HUGE_PAGE

DATA, BLOCK, SLOT_WORDS = 0, 1, 2
REFERENCES, CAPACITY, _CLASS, _RAW, _NEXT = range(5)  # the words of a block's header
HEADER_BYTES = 64
SPARE_LISTS = 53  # the classes of up to 64 KB

_CLASSES = 256  # four to each power of two
_LOCK, _POOLED, _LISTS = 0, 1, 2  # the words of the allocator's state
_MAX_POOLED_BYTES = 1 << 29
_MADV_HUGEPAGE = 14
# Huge blocks start at different places in their pages, or they would compete for cache sets.
_COLOURS, _COLOUR_BYTES = 13, 4096 + 256


def write_heap(module: Module) -> None:
    """Add the allocator's functions."""
    words = _LISTS + _CLASSES
    module.declarations["heap"] = (
        f"@heap = internal global [{words} x i64] zeroinitializer, align 64"
    )
    _allocate(module.function("congeal_allocate", "i1", "ptr", "i64", "ptr"))
    _recycle(module.function("congeal_recycle", "void", "ptr"))
    _release(module.function("congeal_release", "void", "ptr", "ptr"))
    _return_spares(module.function("congeal_return_spares", "void", "ptr"))
    _release_all(module.function("congeal_release_all", "void", "ptr", "i64"))
    _share(module.function("congeal_share", "void", "ptr", "ptr", "i64"))
    _reserve(module.function("congeal_reserve", "i64", "ptr", "i64", "i64", "i64", "i64"))


def in_whole_pages(size: int) -> int:
    """The size to ask for, for a block that every call uses, so that all of it is in huge pages."""
    return size if size < HUGE_PAGE // 2 else blocks(size, HUGE_PAGE) * HUGE_PAGE


def forget_pooled_blocks(f: Function) -> None:
    """For the child of a fork, where another thread may have been in the middle of a change."""
    f.call("ptr", "memset", f.address_of("heap"), f.constant("i32", 0), 8 * (_LISTS + _CLASSES))


def _lock(f: Function) -> Value:
    heap = f.address_of("heap")
    with f.repeat() as held:
        f.leave_unless(
            f.emit("i64", 1, f"atomicrmw xchg {heap.at(_LOCK)}, i64 1 acquire").ne(0), held
        )
        f.call("i32", "sched_yield")
    return heap


def _unlock(heap: Value) -> None:
    heap.f.line(f"store atomic i64 0, {heap.at(_LOCK)} release, align 8")


def _pop(head: Value) -> Value:
    """The first block of a list, or null."""
    block = head.load("ptr")
    with head.f.when(block.ne(0)):
        head.store(block.load("ptr", _NEXT))
    return block


def _push(head: Value, block: Value) -> None:
    block.store(head.load("ptr"), _NEXT)
    head.store(block)


def _allocate(f: Function) -> None:
    """Point an empty slot at a new block; false if there is no memory. The spares may be null."""
    slot, size, spares = f.params
    with f.when(size.compare("ugt", 1 << 62)):
        f.ret(False)
    last = f.larger(size, 256) - 1
    shift = 61 - f.call("i64", "llvm.ctlz.i64", last, f.constant("i1", False))
    quarters = (last >> shift) + 1
    size_class, capacity = shift * 4 + quarters - 8, quarters << shift
    block = f.cell(f.constant("ptr", 0))
    with f.when(spares.ne(0) & (size_class < SPARE_LISTS)):
        block.value = _pop(spares.at(size_class))
    with f.when(block.value.eq(0)):
        heap = _lock(f)
        block.value = _pop(heap.at(_LISTS + size_class))
        heap.store(heap.load("i64", _POOLED) - block.value.ne(0).select(capacity, 0), _POOLED)
        _unlock(heap)
    with f.when(block.value.eq(0)):
        is_huge = capacity >= HUGE_PAGE
        alignment = is_huge.select(HUGE_PAGE, HEADER_BYTES)
        spare = is_huge.select(HUGE_PAGE + _COLOURS * _COLOUR_BYTES, 2 * HEADER_BYTES)
        raw = f.call("ptr", "malloc", capacity + spare)
        with f.when(raw.eq(0)):
            f.ret(False)
        address = raw.convert("ptrtoint", "i64")
        start = raw.at(-address & alignment - 1, "i8")
        if sys.platform == "linux":
            with f.when(is_huge):
                f.call("i32", "madvise", start, capacity, f.constant("i32", _MADV_HUGEPAGE))
        colour = is_huge.select(address // HUGE_PAGE % _COLOURS * _COLOUR_BYTES, 0)
        block.value = new = start.at(colour, "i8")
        for word, value in ((CAPACITY, capacity), (_CLASS, size_class), (_RAW, raw)):
            new.store(value, word)
    block.value.store(1, REFERENCES)
    slot.store(block.value.at(HEADER_BYTES, "i8"), DATA)
    slot.store(block.value, BLOCK)
    f.ret(True)


def _recycle(f: Function) -> None:
    (block,) = f.params
    heap = _lock(f)
    pooled = heap.load("i64", _POOLED) + block.load("i64", CAPACITY)
    is_kept = pooled <= _MAX_POOLED_BYTES
    with f.when(is_kept):
        _push(heap.at(_LISTS + block.load("i64", _CLASS)), block)
        heap.store(pooled, _POOLED)
    _unlock(heap)
    with f.when(~is_kept):
        f.call("void", "free", block.load("ptr", _RAW))


def _release(f: Function) -> None:
    slot, spares = f.params
    block = slot.load("ptr", BLOCK)
    with f.when(block.ne(0)):
        slot.store(0, BLOCK)
        left = block.load("i64", REFERENCES) - 1
        block.store(left, REFERENCES)
        with f.when(left.eq(0)):
            size_class = block.load("i64", _CLASS)
            for is_spare in f.either(spares.ne(0) & (size_class < SPARE_LISTS)):
                if is_spare:
                    _push(spares.at(size_class), block)
                else:
                    f.call("void", "congeal_recycle", block)


def release(slot: Value) -> None:
    """Drop a slot's reference, outside any loop."""
    slot.f.call("void", "congeal_release", slot, slot.f.constant("ptr", 0))


def _return_spares(f: Function) -> None:
    with f.loop(0, SPARE_LISTS) as size_class, f.repeat() as empty:
        block = _pop(f.params[0].at(size_class))
        f.leave_unless(block.ne(0), empty)
        f.call("void", "congeal_recycle", block)


def _release_all(f: Function) -> None:
    slots, count = f.params
    with f.loop(0, count) as position:
        release(slots.at(position * SLOT_WORDS))


def _share(f: Function) -> None:
    target, source, offset = f.params
    block = source.load("ptr", BLOCK)
    target.store(source.load("ptr", DATA).at(offset, "i8"), DATA)
    target.store(block, BLOCK)
    with f.when(block.ne(0)):
        block.store(block.load("i64", REFERENCES) + 1, REFERENCES)


def _reserve(f: Function) -> None:
    """The `Reserve` step, in bytes. Returns the pitch afterwards, or -1 if there is no memory."""
    slot, rows, pitch, used, needed = f.params
    data, block = slot.load("ptr", DATA), slot.load("ptr", BLOCK)
    with f.when(block.ne(0)):
        start = data.convert("ptrtoint", "i64") - block.convert("ptrtoint", "i64") - HEADER_BYTES
        end = start + (rows - 1) * pitch + needed
        fits = (end <= block.load("i64", CAPACITY)) & ((rows <= 1) | (needed <= pitch))
        with f.when(fits & block.load("i64", REFERENCES).eq(1) & (start >= 0) & (pitch >= 0)):
            f.ret(pitch)
    new_pitch, new = (needed > used).select(needed * 2, needed), f.stack("i64", SLOT_WORDS)
    with f.when(~f.call("i1", "congeal_allocate", new, rows * new_pitch, f.constant("ptr", 0))):
        f.ret(-1)
    with f.when(used > 0), f.loop(0, rows) as row:
        target = new.load("ptr", DATA).at(row * new_pitch, "i8")
        f.call("ptr", "memcpy", target, data.at(row * pitch, "i8"), used)
    release(slot)
    slot.store(new.load("i64", 0, SLOT_WORDS))
    f.ret(new_pitch)
