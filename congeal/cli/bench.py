"""Time a saved program, and show where the time goes."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable

import numpy as np

import congeal
from congeal.cli.arrays import add_input_option, read_input
from congeal.cli.model import add_model_options, by_input, load_method
from congeal.inspection.text import counted, duration, printable
from congeal.jit.loaded_method import LoadedMethod
from congeal.runtime import dtypes

_LEAST_CALLS = 3


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    add_model_options(parser)
    parser.add_argument(
        "--shape", metavar="NAME=1,128", action="extend", nargs="+", default=[],
        help="the shape of a made-up input: floats are normal and all else is 1",
    )  # fmt: skip
    add_input_option(parser)
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to go on (default: 1)")
    parser.add_argument("--threads", type=int, help="how many threads to use (default: all)")
    parser.add_argument("--profile", action="store_true", help="add time by kernel and by line")
    parser.add_argument("--trace", metavar="OUT.json", help="write a Chrome trace of the kernels")


def run(options: argparse.Namespace) -> None:
    """Time calls from Python, as a server would make them."""
    if not 0 <= options.seconds < math.inf:
        raise ValueError(f"--seconds must be finite and not negative, unlike {options.seconds}")
    if options.threads is not None:
        congeal.set_num_threads(options.threads)
    method = load_method(options)
    inputs = list(map(congeal.to_tensor, _inputs(method, options)))

    def call() -> float:
        start = time.perf_counter()
        method(*inputs)
        return time.perf_counter() - start

    with congeal.no_grad():
        first, times = call(), _repeat(call, options.seconds)
        for spec, x in zip(method.specs(), inputs, strict=True):
            print(f"{printable(spec.name)}: {x.dtype}{list(x.shape)}")
        best, median, slow = map(duration, np.percentile(times, [0, 50, 95]))
        threads = counted(congeal.get_num_threads(), "thread")
        print(f"first call, with compiling: {duration(first)}")
        print(
            f"{counted(len(times), 'call')} on {threads}: median {median}, best {best}, p95 {slow}"
        )
        if options.profile or options.trace:
            with congeal.jit.profile() as report:
                for _ in times:
                    call()
            if options.profile:
                print(f"\n{report}")
            if options.trace:
                report.save(options.trace)


def _repeat(call: Callable[[], float], seconds: float) -> list[float]:
    times, end = list[float](), time.perf_counter() + seconds
    while len(times) < _LEAST_CALLS or time.perf_counter() < end:
        times.append(call())
    return times


def _inputs(method: LoadedMethod, options: argparse.Namespace) -> list[np.ndarray]:
    """A dynamic size is 1, unless another input gives it."""
    paths, specs = by_input(method, "--input", options.input), method.specs()
    texts = by_input(method, "--shape", options.shape)
    if both := paths.keys() & texts.keys():
        raise ValueError(f"`{min(both)}` has both an --input and a --shape")
    given = {x.name: read_input(paths[x.name], x) for x in specs if x.name in paths}
    shapes = {name: _shape(name, text) for name, text in texts.items()}
    shapes |= {name: array.shape for name, array in given.items()}
    known = {
        size: actual
        for spec in specs
        for size, actual in zip(spec.sizes, shapes.get(str(spec.name), ()), strict=False)
    }
    generator = np.random.default_rng(0)

    def made_up(spec: congeal.jit.InputSpec) -> np.ndarray:
        usual = tuple(size if isinstance(size, int) else known.get(size, 1) for size in spec.sizes)
        shape = shapes.get(str(spec.name), usual)
        if spec.dtype in dtypes.FLOATS:
            return np.asarray(generator.standard_normal(shape), spec.dtype)
        return np.ones(shape, spec.dtype)

    return [given[spec.name] if spec.name in given else made_up(spec) for spec in specs]


def _shape(name: str, text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in text.split(",")] if text else []
    if not all(size.isdecimal() for size in sizes):
        raise ValueError(f"--shape {name}={text} must be whole numbers with commas, such as 1,128")
    return tuple(map(int, sizes))
