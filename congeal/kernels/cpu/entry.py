"""The builtin that Python calls, and the ways back into Python. It is the same for every program.

Only this module touches Python objects. It reads a program's `Table` from the builtin's `self`.
"""

from __future__ import annotations

import time

from congeal.kernels.cpu import heap
from congeal.kernels.cpu.builder import Function, Int, Module, Value
from congeal.kernels.cpu.records import Cache, Call, Event, Table

ENTRIES = "congeal_run", "congeal_run_in_place"
DIVERSIONS = tuple(f"{name}_diverted" for name in ENTRIES)

# The words of an ndarray, which NumPy's binary interface fixes.
TYPE = object.__basicsize__ // 8 - 1
_DATA, _RANK, _SIZES, _DTYPE, _FLAGS = (TYPE + word for word in (1, 2, 3, 6, 7))
ITEMS = tuple.__basicsize__ // 8
_IS_PLAIN, _IS_WRITEABLE = 0x101, 0x400  # C-contiguous and aligned

_COPIED_BYTES = 2048  # up to here a result is cheaper to copy than to hand over
_POLL_NANOSECONDS = 50_000_000


def write_entry(module: Module) -> None:
    """Add the functions that deal with Python."""
    module.declarations["congeal_ndarray"] = "@congeal_ndarray = external global i8"
    _event(module.function("event", "ptr", "ptr", "i64", "ptr", internal=True))
    _host(module.function("congeal_host", "i1", "ptr", "i64", "ptr"))
    _poll(module.function("congeal_poll", "i1", "ptr"))
    _fits(module.function("fits", "i1", "ptr", "ptr", internal=True))
    _drop(module.function("drop", "void", "ptr", internal=True))
    _as_array(module.function("as_array", "ptr", "ptr", "ptr", internal=True))
    _take_cache(module.function("take_cache", "ptr", "ptr", "ptr", internal=True))
    _discard_caches(module.function("congeal_discard_caches", "void", "ptr"))
    _results(module.function("results", "ptr", "ptr", "ptr", internal=True))
    _run(module.function("run", "ptr", "ptr", "ptr", "i64", internal=True))
    for in_place, name in enumerate(ENTRIES):
        _entry(module.function(name, "ptr", "ptr", "ptr", "i64"), in_place)
        _diversion(module.function(DIVERSIONS[in_place], "ptr", "ptr", "ptr", "i64"), in_place)


def _event(f: Function) -> None:
    """Call the program's host, with the GIL held."""
    table, event, words = f.params
    args = f.stack("ptr", 2)
    args.store(f.call("ptr", "PyLong_FromLongLong", event))
    args.store(f.call("ptr", "PyLong_FromVoidPtr", words), 1)
    with f.when(args.load("ptr").eq(0) | args.load("ptr", 1).eq(0)):
        f.ret(0)
    host = table.load("ptr", Table.HOST)
    result = f.call("ptr", "PyObject_Vectorcall", host, args, 2, f.constant("ptr", 0))
    for position in range(2):
        f.call("void", "Py_DecRef", args.load("ptr", position))
    f.ret(result)


def _take_lock(f: Function, call: Value) -> Value:
    thread = call.load("ptr", Call.THREAD)
    with f.when(thread.ne(0)):
        f.call("void", "PyEval_RestoreThread", thread)
    return thread.ne(0)


def _release_lock(f: Function, call: Value, wanted: Value) -> None:
    with f.when(wanted):
        call.store(f.call("ptr", "PyEval_SaveThread"), Call.THREAD)


def _host(f: Function) -> None:
    """False if Python raised; the exception stays set until the entry returns."""
    call, event, words = f.params
    was_released = _take_lock(f, call)
    result = f.call("ptr", "event", call.load("ptr", Call.TABLE), event, words)
    f.call("void", "Py_DecRef", result)
    _release_lock(f, call, was_released)
    f.ret(result.ne(0))


def _poll(f: Function) -> None:
    """Run Python's signal handlers, if it is a while since they last had the chance."""
    (call,), clock = f.params, f.stack("i64", 2)
    f.call("i32", "clock_gettime", f.constant("i32", time.CLOCK_MONOTONIC), clock)
    now, before = clock.load() * 10**9 + clock.load("i64", 1), call.load("i64", Call.LAST_POLL)
    call.store(0, Call.TICKS)
    with f.when(before.eq(0) | (now - before >= _POLL_NANOSECONDS)):
        call.store(now, Call.LAST_POLL)
        with f.when(before.ne(0)):
            was_released = _take_lock(f, call)
            status = f.call("i32", "PyErr_CheckSignals")
            _release_lock(f, call, was_released)
            f.ret(status.eq(0))
    f.ret(True)


def _fits(f: Function) -> None:
    """Whether machine code can read these arguments as they are."""
    (table, args), odd = f.params, f.label()
    with f.loop(0, table.load("i64", Table.INPUT_COUNT)) as position:
        array = args.load("ptr", position)
        wanted = table.load("ptr", Table.INPUT_TYPES).load("ptr", position)
        f.leave_unless(array.load("ptr", TYPE).eq(f.address_of("congeal_ndarray")), odd)
        rank = array.at(_RANK).load("i32").convert("sext", "i64")
        is_plain = (array.at(_FLAGS).load("i32") & _IS_PLAIN).eq(_IS_PLAIN)
        is_alike = array.load("ptr", _DTYPE).eq(wanted.load("ptr")) & rank.eq(wanted.load("i64", 1))
        f.leave_unless(is_plain & is_alike, odd)
        with f.loop(0, rank) as axis:
            size = wanted.load("i64", axis + 2)
            f.leave_unless((size < 0) | size.eq(array.load("ptr", _SIZES).load("i64", axis)), odd)
    f.ret(True)
    f.place(odd)
    f.ret(False)


def _drop(f: Function) -> None:
    """The destructor of the capsule that owns a result's block."""
    block = f.call("ptr", "PyCapsule_GetPointer", f.params[0], f.constant("ptr", 0))
    f.call("void", "congeal_recycle", block)


def _as_array(f: Function) -> None:
    """An ndarray of an output, which takes over the block if nothing else needs any of it."""
    (slot, kind), null, ndarray = f.params, f.constant("ptr", 0), f.address_of("congeal_ndarray")
    dtype, rank, size = kind.load("ptr"), kind.load("i64", 1), f.cell(kind.load("i64", 2))
    sizes, data, block = slot.at(heap.SLOT_WORDS), slot.load("ptr"), slot.load("ptr", heap.BLOCK)
    with f.loop(0, rank) as axis:
        size.value *= sizes.load("i64", axis)

    def new_array(memory: Value, flags: int) -> Value:
        f.call("void", "Py_IncRef", dtype)
        layout = rank.convert("trunc", "i32"), sizes, null, memory, f.constant("i32", flags)
        array = f.call("ptr", "congeal_new_array", ndarray, dtype, *layout, null)
        with f.when(array.eq(0)):
            f.ret(0)
        return array

    with f.when(size.value > _COPIED_BYTES):
        copy = f.label()
        f.leave_unless(block.ne(0), copy)
        is_snug = block.load("i64", heap.CAPACITY) <= size.value * 3
        f.leave_unless(block.load("i64", heap.REFERENCES).eq(1) & is_snug, copy)
        array = new_array(data, _IS_PLAIN | _IS_WRITEABLE)
        owner = f.call("ptr", "PyCapsule_New", block, null, f.address_of("drop"))
        with f.when(owner.eq(0)):
            f.call("void", "Py_DecRef", array)
            f.ret(0)
        slot.store(0, heap.BLOCK)
        f.call("i32", "congeal_set_base", array, owner)
        f.ret(array)
        f.place(copy)
    array = new_array(null, 0)
    f.call("ptr", "memcpy", array.load("ptr", _DATA), data, size.value)
    f.ret(array)


def _keys(table: Value, cache: Value) -> Value:
    return cache.at(table.load("i64", Table.DERIVED_COUNT) * heap.SLOT_WORDS + Cache.SLOTS)


def _take_cache(f: Function) -> None:
    """A cache that no other call has. It holds on to its keys, so that they cannot change."""
    table, args = f.params
    cache = f.cell(table.load("ptr", Table.SPARE_CACHES))
    count = table.load("i64", Table.WATCHED_COUNT)
    with f.when(cache.value.eq(0)):
        words = table.load("i64", Table.DERIVED_COUNT) * heap.SLOT_WORDS + Cache.SLOTS + count
        cache.value = f.call("ptr", "calloc", words, 8)
        with f.when(cache.value.eq(0)):
            f.ret(f.call("ptr", "PyErr_NoMemory"))
    table.store(cache.value.load("ptr", Cache.NEXT), Table.SPARE_CACHES)
    keys = _keys(table, cache.value)
    with f.loop(0, count) as number:
        array = args.load("ptr", table.load("ptr", Table.WATCHED).load("i64", number))
        old = keys.load("ptr", number)
        with f.when(array.ne(old)):
            cache.value.store(0, Cache.IS_VALID)
            keys.store(array, number)
            f.call("void", "Py_IncRef", array)
            f.call("void", "Py_DecRef", old)
    f.ret(cache.value)


def _discard_caches(f: Function) -> None:
    (table,) = f.params
    with f.repeat() as done:
        cache = table.load("ptr", Table.SPARE_CACHES)
        f.leave_unless(cache.ne(0), done)
        table.store(cache.load("ptr", Cache.NEXT), Table.SPARE_CACHES)
        count = table.load("i64", Table.DERIVED_COUNT)
        f.call("void", "congeal_release_all", cache.at(Cache.SLOTS), count)
        with f.loop(0, table.load("i64", Table.WATCHED_COUNT)) as number:
            f.call("void", "Py_DecRef", _keys(table, cache).load("ptr", number))
        f.call("void", "free", cache)


def _words(f: Function, count: Int) -> Value:
    return f.emit("ptr", 1, f"alloca i64, {f.integer(count)}")


def _results(f: Function) -> None:
    """The tuple of a call's outputs, whose slots it releases."""
    call, args = f.params
    table, slot = call.load("ptr", Call.TABLE), f.cell(call.load("ptr", Call.OUTPUTS))
    count = table.load("i64", Table.OUTPUT_COUNT)
    results = f.cell(f.call("ptr", "PyTuple_New", count))
    with f.loop(0, count) as position:
        kind = table.load("ptr", Table.OUTPUT_TYPES).load("ptr", position)
        with f.when(results.value.ne(0)):
            over, item = kind.load("i64", 3), results.value.at(position + ITEMS)
            for is_input in f.either((over >= 0) & call.load("i64", Call.IN_PLACE).ne(0)):
                if is_input:
                    item.store(args.load("ptr", over))
                    f.call("void", "Py_IncRef", item.load("ptr"))
                else:
                    item.store(f.call("ptr", "as_array", slot.value, kind))
            with f.when(item.load("ptr").eq(0)):
                f.call("void", "Py_DecRef", results.value)
                results.value = 0
        heap.release(slot.value)
        slot.value = slot.value.at(kind.load("i64", 1) + heap.SLOT_WORDS)
    f.ret(results.value)


def _hand_over(f: Function, table: Value, event: Event, args: Value, count: Value) -> Value:
    """What the host makes of a call's arguments."""
    words = f.stack("i64", 2)
    words.store(args)
    words.store(count, 1)
    return f.call("ptr", "event", table, int(event), words)


def _run(f: Function) -> None:
    table, args, in_place = f.params
    count, call = table.load("i64", Table.INPUT_COUNT), f.stack("i64", len(Call))
    inputs, outputs = _words(f, count * 2), _words(f, table.load("i64", Table.OUTPUT_WORDS))
    given = {Call.TABLE: table, Call.INPUTS: inputs, Call.OUTPUTS: outputs, Call.IN_PLACE: in_place}
    for word in Call:
        call.store(given.get(word, 0), word)
    with f.when(in_place.ne(0)), f.loop(0, table.load("i64", Table.OUTPUT_COUNT)) as position:
        over = table.load("ptr", Table.OUTPUT_TYPES).load("ptr", position).load("i64", 3)
        with f.when(over >= 0):
            flags = args.load("ptr", over).at(_FLAGS).load("i32")
            with f.when((flags & _IS_WRITEABLE).eq(0)):
                call.store(0, Call.IN_PLACE)
    with f.loop(0, count) as position:
        array = args.load("ptr", position)
        inputs.store(array.load("ptr", _DATA), position * 2)
        inputs.store(array.load("ptr", _SIZES), position * 2 + 1)
    has_cache = table.load("i64", Table.DERIVED_COUNT) > 0
    with f.when(has_cache):
        call.store(f.call("ptr", "take_cache", table, args), Call.CACHE)
        with f.when(call.load("ptr", Call.CACHE).eq(0)):
            f.ret(0)
    _release_lock(f, call, table.load("i64", Table.KEEPS_LOCK).eq(0))
    succeeded = f.call("i1", table.load("ptr", Table.MAIN), call)
    _take_lock(f, call)
    with f.when(has_cache):
        cache = call.load("ptr", Call.CACHE)
        cache.store(table.load("ptr", Table.SPARE_CACHES), Cache.NEXT)
        table.store(cache, Table.SPARE_CACHES)
    with f.when(~succeeded):
        with f.when(f.call("ptr", "PyErr_Occurred").eq(0)):
            f.ret(_hand_over(f, table, Event.UNEXPLAINED, args, count))
        f.ret(0)
    f.ret(f.call("ptr", "results", call, args))


def _diversion(f: Function, in_place: int) -> None:
    """Stands in for an entry while a profile is taken, and hands the call to Python."""
    owner, args, count = f.params
    handler = owner.load("ptr", _DATA).load("ptr", Table.DIVERSIONS).load("ptr", in_place)
    f.ret(f.call("ptr", "PyObject_Vectorcall", handler, args, count, f.constant("ptr", 0)))


def _entry(f: Function, in_place: int) -> None:
    owner, args, count = f.params
    table = owner.load("ptr", _DATA)
    is_complete = count.eq(table.load("i64", Table.INPUT_COUNT))
    with f.when(is_complete), f.when(f.call("i1", "fits", table, args)):
        f.ret(f.call("ptr", "run", table, args, in_place))
    plain = _hand_over(f, table, Event.ODD_ARGUMENTS, args, count)  # a tuple that fits
    with f.when(plain.eq(0)):
        f.ret(0)
    results = f.call("ptr", "run", table, plain.at(ITEMS), 0)
    f.call("void", "Py_DecRef", plain)
    f.ret(results)
