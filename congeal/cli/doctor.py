"""Show the CPU features, threads, GPU and cache in use, and check that compiling works."""

from __future__ import annotations

import argparse
import os
import platform
import shutil

import numpy as np

import congeal
from congeal.inspection.text import byte_count, counted, printable
from congeal.kernels.threads import usable_cpus
from congeal.runtime import gpu

_NOTABLE_FEATURES = "sse4", "avx", "fma", "f16c", "amx", "neon", "sve", "bf16", "dotprod"


def configure(parser: argparse.ArgumentParser) -> None:
    """There are no options."""


def run(options: argparse.Namespace) -> None:
    """Print a line for each fact as it is found, so that a failure follows those before it."""
    import llvmlite
    import llvmlite.binding as llvm

    from congeal.kernels.cpu.machine import current_machine

    _show("congeal", congeal.__version__)
    _show("Python", f"{platform.python_version()} on {platform.platform()}")
    version = ".".join(map(str, llvm.llvm_version_info))
    _show("Libraries", f"NumPy {np.__version__}, llvmlite {llvmlite.__version__} (LLVM {version})")
    machine = current_machine()
    caches = f"L1 {byte_count(machine.level1_bytes)}, L2 {byte_count(machine.level2_bytes)}"
    _show("CPU", f"{machine.cpu}, {machine.vector_bytes * 8}-bit vectors, {caches}")
    features = (flag[1:] for flag in machine.features.split(",") if flag.startswith("+"))
    notable = " ".join(name for name in features if name.startswith(_NOTABLE_FEATURES))
    _show("CPU features", notable or f"those of {machine.cpu}")
    _show("Threads", f"{congeal.get_num_threads()}, with {counted(usable_cpus(), 'usable CPU')}")
    _show("GPU", _gpus())
    _show("Cache", _cache())
    _show("Graphviz", shutil.which("dot") or "not found; only SVG pictures need it")
    settings = [f"{key}={value}" for key, value in os.environ.items() if _is_setting(key)]
    _show("Settings", " ".join(sorted(settings)) or "none")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    if not np.array_equal(congeal.jit.to_static(_gram)(congeal.to_tensor(x)).numpy(), _gram(x)):
        raise RuntimeError("a compiled program gave a wrong answer on this CPU")
    _show("Compiling", "works")


def _gram(x: congeal.Tensor | np.ndarray) -> congeal.Tensor | np.ndarray:
    return x @ x.T + 1


def _show(subject: str, text: str) -> None:
    print(f"{subject:14}{printable(text)}")


def _is_setting(name: str) -> bool:
    return name.startswith("CONGEAL_") or name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")


def _gpus() -> str:
    devices = range(gpu.device_count())
    names = [f"{gpu.device_name(device)} ({gpu.architecture(device)})" for device in devices]
    return ", ".join(names) or "none; using one takes an NVIDIA driver and CuPy"


def _cache() -> str:
    from congeal.kernels.cpu import cache

    if (folder := cache.usable_folder()) is None:
        if os.environ.get("CONGEAL_CACHE_DIR") == "":
            return "switched off"
        return "not in use: its folder cannot be made, or someone else can write to it"
    sizes = [entry.stat().st_size for entry in os.scandir(folder)]
    used = f"{byte_count(sum(sizes))} of {byte_count(cache.MAX_BYTES)}"
    return f"{folder}, {counted(len(sizes), 'file')}, {used}"
