"""The machine's two limits, measured by loops that do nothing else: FMA rate and bandwidth.

The loops are written here in LLVM IR, so that no contender's code sets its own bar. Each figure is
the best of several trials and, for the bandwidth, of several ways to move the bytes.
"""

import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import llvmlite.binding as llvm
import numpy as np
from workloads import THREADS

CHAINS = 12  # independent sums: enough for two FMA units with a latency of up to six cycles
STREAM_BYTES = 16 << 20  # of each array, as in `chain` and `norm`
STREAMS = 1, 2, 4, 6  # for each thread; CPUs differ in how many get the most from memory
READ_BYTES = 320 << 20  # about what `decode` reads for each token


def _loop(name, vector, carried, body):
    """`void name(a, b, c, n)`, whose `body` makes `%t{k}` from `%s{k}` for each `%i` below n."""
    first = [f"%f{k} = load volatile {vector}, ptr %a, align 4" for k in range(carried)]
    phis = [f"%s{k} = phi {vector} [%f{k}, %entry], [%t{k}, %loop]" for k in range(carried)]
    last = [f"store volatile {vector} %t{k}, ptr %c, align 4" for k in range(carried)]
    return "\n".join(
        [
            f"define void @{name}(ptr %a, ptr %b, ptr %c, i64 %n) {{",
            *["entry:", *first, "br label %loop"],
            *["loop:", "%i = phi i64 [0, %entry], [%j, %loop]", *phis, *body],
            *["%j = add i64 %i, 1", "%more = icmp ult i64 %j, %n"],
            *["br i1 %more, label %loop, label %done", "done:", *last, "ret void", "}"],
        ]
    )


def _reading(streams):
    """Sums parts of `a` that are `n` lines long."""
    line, reads = "<16 x float>", []
    for k in range(streams):
        reads += [f"%o{k} = mul i64 %n, {k}", f"%j{k} = add i64 %o{k}, %i"]
        reads += [f"%p{k} = getelementptr {line}, ptr %a, i64 %j{k}"]
        reads += [f"%v{k} = load {line}, ptr %p{k}", f"%t{k} = fadd {line} %s{k}, %v{k}"]
    return _loop(f"read{streams}", line, streams, reads)


def _source(lanes):
    register, line = f"<{lanes} x float>", "<16 x float>"
    fma = f"{register} @llvm.fmuladd.v{lanes}f32"
    sums = [
        f"%t{k} = call {fma}({register} %s{k}, {register} %s{k}, {register} %s{k})"
        for k in range(CHAINS)
    ]
    loads = [f"%p{x} = getelementptr {line}, ptr %{x}, i64 %i" for x in "abc"]
    loads += [f"%v{x} = load {line}, ptr %p{x}" for x in "ab"]
    loads += [f"%sum = fadd {line} %va, %vb"]
    store = f"store {line} %sum, ptr %pc, align 64"
    return "\n".join(
        [
            f"declare {fma}({register}, {register}, {register})",
            _loop("fma", register, CHAINS, sums),
            _loop("add", line, 0, [*loads, store]),
            _loop("stream", line, 0, [*loads, f"{store}, !nontemporal !{{i32 1}}"]),
            *map(_reading, STREAMS),
        ]
    )


def _memory(size):
    """Touched, aligned, and in huge pages where the system gives them."""
    block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    block.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(block, np.uint8)
    array.view(np.float32)[:] = np.random.default_rng(0).random(size // 4, np.float32)
    return array


class Limits:
    """Both limits for THREADS threads."""

    def __init__(self):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        self.lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        target = llvm.Target.from_default_triple()
        machine = target.create_target_machine(llvm.get_host_cpu_name(), features.flatten())
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_source(self.lanes)), machine)
        self.engine.finalize_object()

    def seconds(self, name, arrays, count, repeats, trials):
        """The shortest time in which each thread runs a loop once on its part of the arrays."""
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
        loop = signature(self.engine.get_function_address(name))

        def part(thread):
            starts = [x.ctypes.data + thread * (x.nbytes // THREADS) for x in arrays]
            for _ in range(repeats):
                loop(*starts, count)

        times = []
        with ThreadPoolExecutor(THREADS) as pool:
            for _ in range(trials):
                start = perf_counter()
                list(pool.map(part, range(THREADS)))
                times.append((perf_counter() - start) / repeats)
        return min(times)

    def flops(self):
        """float32 operations per second, a multiply-add being two."""
        count, arrays = 10**7, [np.zeros(mmap.PAGESIZE * THREADS, np.uint8) for _ in range(3)]
        total = THREADS * count * CHAINS * 2 * self.lanes
        return total / self.seconds("fma", arrays, count, 1, 10)

    def streaming(self, size=STREAM_BYTES):
        """Bytes per second in `c = a + b`, with plain or streaming stores, whichever is faster."""
        arrays, count = [_memory(size) for _ in range(3)], size // THREADS // 64
        repeats = max(8 * STREAM_BYTES // size, 1)
        best = min(self.seconds(name, arrays, count, repeats, 5) for name in ("add", "stream"))
        return 3 * size / best

    def reading(self):
        """Bytes per second in summing an array that no cache holds."""
        arrays = [_memory(READ_BYTES), _memory(mmap.PAGESIZE), _memory(mmap.PAGESIZE)]
        counts = {streams: READ_BYTES // THREADS // streams // 64 for streams in STREAMS}
        return READ_BYTES / min(self.seconds(f"read{n}", arrays, counts[n], 2, 5) for n in STREAMS)


def measure_limits():
    """Operations per second, and bytes per second for work that writes and work that only reads."""
    limits = Limits()
    return {"flops": limits.flops(), "streaming": limits.streaming(), "reading": limits.reading()}


def describe(limits):
    return (
        f"limits: {limits['flops'] / 1e9:.0f} GFLOP/s; {limits['streaming'] / 1e9:.1f} GB/s"
        f" reading two arrays and writing one, {limits['reading'] / 1e9:.1f} GB/s only reading"
    )


if __name__ == "__main__":
    print(describe(measure_limits()))
