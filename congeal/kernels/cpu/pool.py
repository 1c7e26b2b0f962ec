"""The thread pool.

A launch cuts its units into chunks and deals each thread a run of them, the same run every time,
so that a thread finds its share of the weights in its own cache. A thread that has finished takes
chunks from the others; so the caller never waits for a thread that is asleep or has no core.
"""

from __future__ import annotations

from congeal.kernels.cpu.builder import Function, Int, Module, Value
from congeal.kernels.cpu.frame import PARALLEL_CYCLES
from congeal.kernels.cpu.machine import Machine
from congeal.kernels.cpu.prefetching import LINE_BYTES, prefetch
from congeal.kernels.threads import MAX_THREADS

# The words of the pool's state. What different threads write lies 128 bytes apart.
_LINE = 16
_BUSY, _STARTED, _LAST_BODY, _FINISHED, _SLEEPERS = 0, 1, 2, _LINE, 2 * _LINE
_MUTEX, _CONDITION, _SEATS = 3 * _LINE, 4 * _LINE, 5 * _LINE
_WORDS = _SEATS + MAX_THREADS * _LINE
# The words of a seat. The ticket holds the next chunk in its low half, and the end in its high.
_TICKET, _BODY, _OPERANDS, _UNITS, _CHUNKS, _PARTS, _MIRROR = range(7)

_CHUNKS_PER_THREAD = 8
_SPINS_PER_YIELD = 256
_SPINS_BEFORE_SLEEP = 64 * _SPINS_PER_YIELD


def write_pool(module: Module, machine: Machine) -> None:
    """Add `congeal_parallel(body, operands, units, cycles)`."""
    module.declarations["pool"] = (
        f"@pool = internal global [{_WORDS} x i64] zeroinitializer, align 128"
    )
    _drain(module.function("drain", "i64", "ptr", internal=True))
    _help(module.function("help", "void", "i64", "i64", internal=True))
    _worker(module.function("worker", "ptr", "ptr", internal=True), machine)
    _parallel(module.function("congeal_parallel", "void", "ptr", "ptr", "i64", "i64"), machine)


def forget_workers(f: Function) -> None:
    """For the child of a fork, which has none of them."""
    f.call("ptr", "memset", f.address_of("pool"), f.constant("i32", 0), 8 * _WORDS)


def thread_count(f: Function) -> Value:
    """How many threads may share a kernel now."""
    f.module.declarations["congeal_thread_count"] = "@congeal_thread_count = external global i64"
    return _read(f.address_of("congeal_thread_count"))


def _read(address: Value) -> Value:
    return address.f.emit("i64", 1, f"load atomic i64, {address} acquire, align 8")


def _publish(address: Value, value: Int) -> None:
    address.f.line(f"store atomic {address.f.integer(value)}, {address} release, align 8")


def _change(how: str, address: Value, value: Int) -> Value:
    return address.f.emit(
        "i64", 1, f"atomicrmw {how} {address}, {address.f.integer(value)} acq_rel"
    )


def _seat(f: Function, number: Int) -> Value:
    return f.address_of("pool").at(number * _LINE + _SEATS)


def _has_chunks(ticket: Value) -> Value:
    return (ticket & 0xFFFFFFFF) < (ticket >> 32)


def _relax(f: Function, spins: Value, machine: Machine) -> None:
    """Wait a moment; now and then offer the core to a thread that has real work."""
    if machine.is_x86:
        f.call("void", "llvm.x86.sse2.pause")
    with f.when((spins % _SPINS_PER_YIELD).eq(_SPINS_PER_YIELD - 1)):
        f.call("i32", "sched_yield")


def _drain(f: Function) -> None:
    """Do a seat's chunks, and return how many. The job cannot change while one is unreported."""
    (seat,), done = f.params, f.cell(0)
    with f.repeat() as empty:
        ticket = _read(seat.at(_TICKET))
        f.leave_unless(_has_chunks(ticket), empty)
        swap = f.emit("", 1, f"cmpxchg {seat.at(_TICKET)}, {ticket}, {ticket + 1} acq_rel acquire")
        with f.when(f.emit("i1", 1, f"extractvalue {{i64, i1}} {swap.text}, 1")):
            chunk, units, chunks = (
                ticket & 0xFFFFFFFF,
                seat.load("i64", _UNITS),
                seat.load("i64", _CHUNKS),
            )
            mirror = seat.load("i64", _MIRROR)
            chunk = mirror.eq(0).select(chunk, mirror - chunk)
            bounds = chunk * units // chunks, (chunk + 1) * units // chunks
            f.call("void", seat.load("ptr", _BODY), seat.load("ptr", _OPERANDS), *bounds)
            done.value += 1
    f.ret(done.value)


def _help(f: Function) -> None:
    """Drain one's own seat and then the others'. A report does not wait for a look at the next."""
    own, parts = f.params
    with f.loop(0, parts) as turn:
        done = f.call("i64", "drain", _seat(f, (own + turn) % parts))
        with f.when(done > 0):
            _change("add", f.address_of("pool").at(_FINISHED), done)


def _worker(f: Function, machine: Machine) -> None:
    number, pool = f.params[0].convert("ptrtoint", "i64"), f.address_of("pool")
    seat, spins = _seat(f, number), f.cell(0)
    with f.repeat():
        ticket = _read(seat.at(_TICKET))
        for has_work in f.either(_has_chunks(ticket)):
            if has_work:
                for line in range(2):  # on their way while the ticket is taken
                    prefetch(seat.load("ptr", _OPERANDS).at(line * LINE_BYTES, "i8"), locality=3)
                f.call("void", "help", number, f.larger(_read(seat.at(_PARTS)), number + 1))
                spins.value = 0
            else:
                _relax(f, spins.value, machine)
                spins.value += 1
        with f.when(spins.value >= _SPINS_BEFORE_SLEEP):
            f.call("i32", "pthread_mutex_lock", pool.at(_MUTEX))
            _change("add", pool.at(_SLEEPERS), 1)
            with f.when(~_has_chunks(_read(seat.at(_TICKET)))):
                f.call("i32", "pthread_cond_wait", pool.at(_CONDITION), pool.at(_MUTEX))
            _change("sub", pool.at(_SLEEPERS), 1)
            f.call("i32", "pthread_mutex_unlock", pool.at(_MUTEX))
            # A thread that the present count leaves out goes straight back to sleep.
            is_wanted = number < thread_count(f)
            spins.value = is_wanted.select(0, _SPINS_BEFORE_SLEEP)


def _start_workers(f: Function, wanted: Value) -> None:
    """If one cannot start, the others take its chunks."""
    pool, null, handle = f.address_of("pool"), f.constant("ptr", 0), f.stack("i64")
    started = pool.load("i64", _STARTED)
    with f.when(started < wanted):
        with f.when(started.eq(0)):
            f.call("i32", "pthread_mutex_init", pool.at(_MUTEX), null)
            f.call("i32", "pthread_cond_init", pool.at(_CONDITION), null)
        with f.loop(started + 1, wanted + 1) as number:
            argument = number.convert("inttoptr", "ptr")
            f.call("i32", "pthread_create", handle, null, f.address_of("worker"), argument)
        pool.store(wanted, _STARTED)


def _parallel(f: Function, machine: Machine) -> None:
    body, operands, units, cycles = f.params
    pool, allowed = f.address_of("pool"), thread_count(f)
    parts = f.smaller(f.smaller(allowed, units), cycles // (PARALLEL_CYCLES // 2))
    alone = f.label()
    f.leave_unless(parts > 1, alone)
    f.leave_unless(_change("xchg", pool.at(_BUSY), 1).eq(0), alone)
    _start_workers(f, parts - 1)
    worthwhile = f.larger(cycles // PARALLEL_CYCLES, parts)
    chunks = f.smaller(f.smaller(parts * _CHUNKS_PER_THREAD, units), worthwhile) // parts * parts
    _publish(pool.at(_FINISHED), 0)
    # A kernel that runs again at once goes the other way, to meet first what is still cached.
    is_backwards = pool.load("i64", _LAST_BODY).eq(identity := body.convert("ptrtoint", "i64"))
    pool.store(is_backwards.select(0, identity), _LAST_BODY)
    with f.loop(0, parts) as turn:
        number = parts - 1 - turn
        seat, share = _seat(f, number), chunks // parts
        mirror = is_backwards.select((2 * number + 1) * share - 1, 0)
        for word, value in enumerate((body, operands, units, chunks, parts, mirror), _BODY):
            seat.store(value, word)
        _publish(seat.at(_TICKET), number * share | (number + 1) * share << 32)
    left_out = f.larger(pool.load("i64", _STARTED) + 1 - allowed, 0)
    with f.when(_read(pool.at(_SLEEPERS)) > left_out):  # a wake that is missed only loses help
        f.call("i32", "pthread_cond_broadcast", pool.at(_CONDITION))
    f.call("void", "help", 0, parts)
    spins = f.cell(0)
    with f.repeat() as finished:
        f.leave_unless(_read(pool.at(_FINISHED)) < chunks, finished)
        _relax(f, spins.value, machine)
        spins.value += 1
    _publish(pool.at(_BUSY), 0)
    f.ret()
    f.place(alone)
    with f.when(units > 0):
        f.call("void", body, operands, 0, units)
