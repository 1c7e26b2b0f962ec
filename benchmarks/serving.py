"""What a loaded model costs in service. Linux only, since memory is read from /proc.

python benchmarks/serving.py [calls] [memory] [large]
"""

import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import congeal as cg
from congeal import nn
from congeal.static import InputSpec

WIDTH, LAYERS = 4096, 32  # 2 GiB of float32


def megabytes(field="VmRSS"):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def small(folder):
    model, specs = (
        nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)),
        [InputSpec([None, 8])],
    )
    cg.jit.save(model, folder / "small", specs)
    return cg.jit.to_static(model, specs), cg.jit.load(folder / "small")


def calls(folder):
    x = cg.ones([1, 8])
    for label, model in zip(("to_static", "loaded"), small(folder), strict=True):
        best = min(timeit.repeat(lambda model=model: model(x), number=5000, repeat=9))
        print(f"a call, {label}: {best / 5000 * 1e6:.1f} us")


def memory(folder):
    model, batches = small(folder)[1], [cg.ones([rows, 8]) for rows in range(1, 1000)]
    for call in range(1, 1_000_001):
        model(batches[call * 7919 % len(batches)])
        if call in (10_000, 100_000, 1_000_000):
            print(f"after {call} calls with changing sizes: {megabytes():.1f} MB")


def large(folder):
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, start = megabytes(), time.perf_counter()
    cg.jit.save(model, folder / "large", [InputSpec([None, WIDTH])])
    size = (folder / "large.congeal").stat().st_size / 1e6
    extra, seconds = megabytes("VmHWM") - before, time.perf_counter() - start
    print(f"saving {size:.0f} MB: {extra:.0f} MB more than the model, {seconds:.1f} s", flush=True)
    del model
    subprocess.run([sys.executable, __file__, "load", folder / "large.congeal"], check=True)


def load(path):
    size, start = path.stat().st_size / 1e6, time.perf_counter()
    model = cg.jit.load(path)
    seconds = time.perf_counter() - start
    print(f"loading it: a peak of {megabytes('VmHWM') / size:.2f} times its size, {seconds:.1f} s")
    model(cg.ones([1, WIDTH]))
    print(f"with its first call: {megabytes('VmHWM') / size:.2f} times its size")


if __name__ == "__main__":
    with cg.no_grad(), tempfile.TemporaryDirectory() as temporary:
        if sys.argv[1:2] == ["load"]:
            load(Path(sys.argv[2]))
        else:
            for part in (calls, memory, large):
                if part.__name__ in sys.argv or not sys.argv[1:]:
                    part(Path(temporary))
