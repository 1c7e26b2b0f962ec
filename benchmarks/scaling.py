"""How congeal scales: large products and arrays, dynamic sizes, and ten times larger programs."""

import argparse
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from time import perf_counter

os.environ["BENCH_FRAMEWORK"] = "congeal"

import impl_paddle as impl
from impl_paddle import paddle
from limits import Limits
from processes import pin
from run import duration
from workloads import HIDDEN, THREADS, WORKLOADS, Weights, is_training

PRODUCTS = [(1024, 1024, 1024), (2048, 2048, 2048), (512, 4096, 1024), (1999, 1003, 1501)]
DYNAMIC_AXES = {"chain": 1, "norm": 1, "mlp": 1, "encoder": 2, "train_mlp": 1, "train_encoder": 2}
MIN_SHARE, MIN_BANDWIDTH_SHARE, MAX_DYNAMIC = 0.85, 0.75, 1.15
FAR_SHAPE = 32768, 1024  # 128 MB, so that no cache helps
TURNS = 5
MARGIN = 1.5  # on what the arithmetic says, since the larger program has less help from the caches


def interleaved(functions, args, seconds, summary=median):
    """Each function's time. They take turns, so that noise falls on all of them."""
    times, end = [[] for _ in functions], perf_counter() + seconds
    while perf_counter() < end or len(times[0]) < 3:
        for function, samples in zip(functions, times, strict=True):
            function(*args)
            start = perf_counter()
            function(*args)
            samples.append(perf_counter() - start)
    return [summary(samples) for samples in times]


def products(seconds):
    limits, random = Limits(), Weights()
    for rows, depth, columns in PRODUCTS:
        args = impl.tensor(random.randn(rows, depth)), impl.tensor(random.randn(depth, columns))
        function = paddle.jit.to_static(lambda a, b: a @ b)
        (time,) = interleaved([function], args, seconds, min)  # as the peak is the best trial's
        rate, peak = 2 * rows * depth * columns / time, limits.flops()
        text = f"{rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s, {rate / peak:.0%}"
        yield f"{rows} x {depth} x {columns}", text, rate >= MIN_SHARE * peak


def bandwidth(seconds):
    limits, random = Limits(), Weights()
    args = [impl.tensor(random.randn(*FAR_SHAPE)) for _ in range(2)]
    size = args[0].numpy().nbytes
    for name in ("chain", "norm"):
        function = paddle.jit.to_static(impl.MODELS[name]().forward)
        rate = peak = 0
        for _ in range(TURNS):  # the bandwidth that other tenants leave changes by the second
            with paddle.no_grad():
                (time,) = interleaved([function], args, seconds / TURNS, min)
            rate, peak = max(rate, 3 * size / time), max(peak, limits.streaming(size))
        text = f"{rate / 1e9:.0f} of {peak / 1e9:.0f} GB/s, {rate / peak:.0%}"
        yield name, text, rate >= MIN_BANDWIDTH_SHARE * peak


def dynamic(seconds):
    for name, count in DYNAMIC_AXES.items():
        weights = Weights()
        case = WORKLOADS[name](weights).cases[0]
        specs = [
            paddle.static.InputSpec([None] * min(count, x.ndim) + [*x.shape[count:]], x.dtype.name)
            for x in case
        ]
        functions = [
            impl.prepare(name, impl.load(name, weights), case, True, spec) for spec in (None, specs)
        ]
        with paddle.set_grad_enabled(is_training(name)):
            static, free = interleaved(functions, [*map(impl.tensor, case)], seconds)
        text = f"static {duration(static)}, dynamic {duration(free)}, {free / static:.2f}"
        yield name, text, free <= MAX_DYNAMIC * static


def _encoder(layers=2, length=64, width=256):
    model = impl.Encoder(1000, length, width, 4, layers)
    work = layers * length * (12 * width + 2 * length)
    return model, impl.tensor(Weights().ints(1000, 1, length)), work


def _lstm(steps=128):
    return impl.LSTM(), impl.tensor(Weights().randn(steps, 1, HIDDEN)), steps


def _resident(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def _measured(build, sizes, seconds):
    """In a process of its own: the arithmetic, the first call, a later call and the memory."""
    with tempfile.TemporaryDirectory() as cache, paddle.no_grad():
        os.environ["CONGEAL_CACHE_DIR"] = cache
        paddle.jit.to_static(lambda x: x + 1)(paddle.ones([4]))  # loads what every program needs
        before = _resident("VmRSS")
        model, x, work = build(**sizes)
        spec = impl.input_spec("lstm" if build is _lstm else "", [x.numpy()])
        function, start = paddle.jit.to_static(model.forward, input_spec=spec), perf_counter()
        function(x)
        first, (time,) = perf_counter() - start, interleaved([function], [x], seconds)
        return work, first, time, _resident("VmHWM") - before


def larger(seconds):
    context = multiprocessing.get_context("spawn")
    growths = (_encoder, "layers", 2), (_encoder, "length", 64), (_lstm, "steps", 128)
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for build, name, size in growths:
            small, large = (
                pool.submit(_measured, build, {name: n}, seconds).result()
                for n in (size, 10 * size)
            )
            work, first, time, memory = (b / a for a, b in zip(small, large, strict=True))
            text = f"arithmetic x{work:.1f}, first call x{first:.1f}, time x{time:.1f}"
            is_met = max(first, time, memory) <= MARGIN * work
            yield f"{name} {size} to {10 * size}", f"{text}, memory x{memory:.1f}", is_met


def main():
    parts = {part.__name__: part for part in (products, bandwidth, dynamic, larger)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-p", "--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seconds", type=float, default=1.0, help="timed per line (default 1)")
    options = parser.parse_args()
    pin()
    os.environ["OMP_NUM_THREADS"] = str(THREADS)
    misses = 0
    for part in options.parts:
        for name, text, is_met in parts[part](options.seconds):
            print(f"{part:10}{name:22}{text}{'' if is_met else '  MISSED'}", flush=True)
            misses += not is_met
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
