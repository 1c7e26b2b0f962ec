"""The CPU that code is generated for."""

from __future__ import annotations

import functools
import itertools
import os
from dataclasses import dataclass
from pathlib import Path

import llvmlite
import numpy as np

from congeal.kernels.cpu import cache
from congeal.kernels.cpu.tiling import choose_tiling
from congeal.kernels.winograd import Problem, Tiling
from congeal.runtime.dtypes import DType
from congeal.runtime.sizes import Size, Sizes


@dataclass(frozen=True)
class Machine:
    """An instruction set, and the numbers that schedules are chosen from."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    level1_bytes: int = 32 << 10
    level2_bytes: int = 512 << 10

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return self.vector_bytes == 64 and (self.cpu == "x86-64-v4" or "+avx512f" in self.features)

    @property
    def has_halves(self) -> bool:
        """Whether it converts between float16 and float32 by itself."""
        return not self.is_x86 or self.cpu in ("x86-64-v3", "x86-64-v4") or "+f16c" in self.features

    def lanes(self, dtype: DType) -> int:
        """How many elements fit a vector register."""
        return self.vector_bytes // dtype.itemsize

    def panel_width(self, dtype: DType, columns: Size) -> int:
        """The columns of a register tile: six rows of them leave a few registers for operands.

        It is narrower if that wastes less, or has four rows of three registers.
        """
        lanes, most = self.lanes(dtype), self.registers // 8
        if not isinstance(columns, int):
            return lanes * most
        times = {n: max(n, 1.35) + (0.2 if n <= most else 0.6) for n in range(max(most, 3), 0, -1)}
        return lanes * min(times, key=lambda n: -(-columns // (n * lanes)) * times[n])

    def winograd_tiling(self, problem: Problem, batch: Size, count: Sizes) -> Tiling | None:
        """The cheapest tiling of a convolution, or None if a plain product is about as good."""
        return choose_tiling(self, problem, batch, count)


_X86 = "x86_64-unknown-linux-gnu"
LEVELS = {
    "sse2": Machine(_X86, "x86-64", "", 16, 16),
    "avx2": Machine(_X86, "x86-64-v3", "", 32, 16),
    "avx512": Machine(_X86, "x86-64-v4", "", 64, 32),
    "neon": Machine("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32),
}


def current_machine() -> Machine:
    """This CPU, or the lower level of it that `CONGEAL_CPU` names."""
    return _machine(os.environ.get("CONGEAL_CPU", "").lower())


def _host_key() -> str | None:
    """Differs from one x86 CPU to another, as Linux and as the process itself see it."""
    try:
        with open("/proc/cpuinfo") as file:
            first = itertools.takewhile(str.strip, file)
            lines = [
                x for x in first if x.startswith(("vendor_id", "cpu family", "model", "flags"))
            ]
    except (OSError, ValueError):
        return None
    seen = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    identity = f"{lines} {seen} {llvmlite.__version__} {llvmlite.__file__}"
    return cache.key_for(identity) if "flags" in str(lines) else None


def _host() -> list[str]:
    """LLVM's triple, name and features for this CPU; from the cache, since LLVM is slow to load."""
    key = _host_key()
    if not (text := key and cache.read(key)):
        import llvmlite.binding as llvm

        features = llvm.get_host_cpu_features().flatten()
        text = f"{llvm.get_process_triple()}\n{llvm.get_host_cpu_name()}\n{features}".encode()
        if key:
            cache.write(key, text)
    return text.decode().split("\n")


@functools.cache
def _machine(name: str) -> Machine:
    triple, cpu, flags = _host()
    if triple.startswith("x86_64"):
        features = set(flags.split(","))
        has_avx512 = features >= {f"+avx512{part}" for part in ("f", "bw", "dq", "vl")}
        has_avx2 = features >= {"+avx2", "+fma"}
        levels = ["sse2", "avx2", "avx512"][: 1 + has_avx2 + has_avx512]
    else:
        levels = ["neon"]
    if name and name not in levels:
        raise ValueError(f"CONGEAL_CPU is {name!r}, but this CPU can run only {', '.join(levels)}")
    level = LEVELS[name or levels[-1]]
    if level is not LEVELS[levels[-1]]:
        cpu, flags = level.cpu, ""
    caches = _cache_bytes(0, level.level1_bytes), _cache_bytes(2, level.level2_bytes)
    return Machine(triple, cpu, flags, level.vector_bytes, level.registers, *caches)


def _cache_bytes(index: int, default: int) -> int:
    try:
        text = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text()
        return int(text.strip().removesuffix("K")) << 10 or default
    except (OSError, ValueError):
        return default
