"""Times the workloads on a GPU: congeal compiled and eager (on CuPy), and torch if it is there.

Each contender has one process and a share of ten minutes; what it does not reach is "no time".
The exit status is 1 if congeal fails, or disagrees with torch (without torch: with its eager self).
"""

import argparse
import functools
import importlib
import itertools
import json
import os
import statistics
import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import numpy as np
from workloads import WORKLOADS, Data, Weights, is_training

SECONDS = {"congeal": 130, "congeal-eager": 100, "torch": 80, "torch-graphs": 260}
# A larger workload is another one with its inputs repeated along the first axis.
LARGER = {"chain-256M": ("chain", 64), "norm-256M": ("norm", 64)}
LARGER |= {"encoder-64": ("encoder", 64), "resnet18-64": ("resnet18", 64)}
NAMES = [*WORKLOADS, *LARGER]
TOLERANCE, SAMPLES = 1e-3, 2000
# The targets, for an H100: a share of the bandwidth, and of torch's eager time.
LEAST_SHARES = {"chain-256M": 0.85, "norm-256M": 0.85}
MOST_OF_TORCH = {"cg": 0.5, "lstm": 0.5, "decode": 0.5}


def build(name):
    base, times = LARGER.get(name, (name, 1))
    data = WORKLOADS[base](weights := Weights())
    cases = data.cases[: len(data.cases) if is_training(base) else 1]
    cases = [tuple(np.concatenate([x] * times) for x in case) for case in cases]
    # Only the workloads that stream their inputs have a meaningful share of the bandwidth.
    moved = data.bytes * times if base in ("chain", "norm") or times == 1 else 0
    return base, weights, Data(cases, data.flops * times, moved)


class Congeal:
    def __init__(self, is_compiled):
        os.environ["BENCH_FRAMEWORK"] = "congeal"
        self.impl, self.is_compiled = importlib.import_module("impl_paddle"), is_compiled
        self.impl.paddle.set_device("gpu")
        self.wait = self.impl.paddle.device.cuda.synchronize

    def prepare(self, name, weights, case):
        return self.impl.prepare(name, self.impl.load(name, weights), case, self.is_compiled)


class Torch:
    def __init__(self, is_compiled):
        self.impl, self.is_compiled = importlib.import_module("impl_torch"), is_compiled
        self.torch = torch = self.impl.torch
        torch.set_default_device("cuda")
        torch.backends.cudnn.allow_tf32 = False  # congeal computes in float32
        self.wait = torch.cuda.synchronize

    def with_graphs(self, function, **options):
        """A graph writes over its last results, which a loop still needs; so they are copied."""
        compiled = self.torch.compile(function, mode="reduce-overhead", **options)

        def call(*args):
            out = compiled(*args)
            return tuple(x.clone() for x in out) if isinstance(out, tuple) else out

        return call

    def prepare(self, name, weights, case):
        model = self.impl.load(name, weights)
        return self.impl.prepare(name, model, case, self.is_compiled, self.with_graphs)


def seconds_of(call, wait, budget=0.5):
    """The median of five rounds, each of which ends by waiting for the device."""

    def timed(calls):
        wait()
        start = perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (perf_counter() - start) / calls

    calls = max(1, int(budget / 5 / min(timed(1) for _ in range(4))))
    return statistics.median(timed(calls) for _ in range(5))


def measure(contender, name):
    base, weights, data = build(name)
    function = contender.prepare(base, weights, data.cases[0])
    cases = [tuple(map(contender.impl.tensor, case)) for case in data.cases]
    with nullcontext() if is_training(base) else contender.impl.inference():
        out = function(*cases[0])
        flat = [x.reshape([-1]) for x in (out if isinstance(out, (tuple, list)) else [out])]
        sample = [x[:: len(x) // SAMPLES + 1].tolist() for x in flat]
        stream = itertools.cycle(cases)
        seconds = seconds_of(lambda: function(*next(stream)), contender.wait)
    return {"seconds": seconds, "sample": sample, "bytes": data.bytes}


def serve(contender, names):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a framework prints must not mix with the replies
    kind = Congeal if contender.startswith("congeal") else Torch
    runner = kind(is_compiled=contender in ("congeal", "torch-graphs"))
    for name in names:
        try:
            result = measure(runner, name)
        except Exception as error:
            print(f"{contender} on {name}: {error!r}"[:500], file=sys.stderr)
            result = "failed"
        print(json.dumps([name, result]), file=replies)


def results_of(contender, names):
    if contender.startswith("torch") and not find_spec("torch"):
        return dict.fromkeys(names, "absent")
    command = [sys.executable, __file__, "--serve", contender, "-w", *names]
    try:
        text = subprocess.run(command, stdout=subprocess.PIPE, timeout=SECONDS[contender]).stdout
        missing = "failed"
    except subprocess.TimeoutExpired as error:
        text, missing = error.stdout or b"", "no time"
    lines = text.split(b"\n")[:-1]
    return dict.fromkeys(names, missing) | dict(map(json.loads, lines))


def agrees(result, reference):
    return all(
        len(a) == len(b) and np.abs(np.subtract(a, b)).max() <= TOLERANCE * np.abs(b).max()
        for a, b in zip(result["sample"], reference["sample"], strict=True)
    )


def peak_bandwidth():
    """Bytes a second by the data sheet: two transfers for each tick of the memory clock."""
    import cupy

    attributes = cupy.cuda.Device(0).attributes
    return 2e3 * attributes["MemoryClockRate"] * attributes["GlobalMemoryBusWidth"] / 8


def judged(label, value, is_met, target):
    return f"{label}: {value:.2f}, which {'meets' if is_met else 'MISSES'} the target of {target}"


def report(results, names, bandwidth):
    """Print the table; the result says whether congeal was right everywhere."""
    row = functools.partial(print, end="")
    print(f"{'microseconds':14}" + "".join(f"{c:>15}" for c in results), "  of peer  of bandwidth")
    ratios, verdicts, is_right = [], [], True
    for name in names:
        found = {contender: each[name] for contender, each in results.items()}
        references = [found.get(contender) for contender in ("torch", "congeal-eager")]
        reference = next((x for x in references if isinstance(x, dict)), None)
        for contender, result in found.items():
            if isinstance(result, dict) and not (reference and agrees(result, reference)):
                found[contender] = "WRONG" if reference else "unchecked"
        times = {c: x["seconds"] for c, x in found.items() if isinstance(x, dict)}
        cells = (f"{times[c] * 1e6:.1f}" if c in times else x for c, x in found.items())
        row(f"{name:14}" + "".join(f"{cell:>15}" for cell in cells))
        is_right &= (own := times.pop("congeal", None)) is not None
        if own and times:
            ratios.append(own / min(times.values()))
            moved = found["congeal"]["bytes"]
            row(f"{ratios[-1]:10.2f}" + (f"{moved / own / bandwidth:14.0%}" if moved else ""))
            if least := LEAST_SHARES.get(name):
                share = moved / own / bandwidth
                verdicts.append(judged(f"{name} over the bandwidth", share, share >= least, least))
            if (most := MOST_OF_TORCH.get(name)) and "torch" in times:
                ratio = own / times["torch"]
                verdicts.append(judged(f"{name} over torch eager", ratio, ratio <= most, most))
        print()
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(
            judged("geometric mean over the fastest peer", mean, mean <= 1, 1), *verdicts, sep="\n"
        )
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--serve", choices=SECONDS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).parents[1]))  # congeal need not be installed
    if options.serve:
        return serve(options.serve, options.workloads)
    cuda = importlib.import_module("congeal").device.cuda
    try:
        name = cuda.get_device_name(0)
    except RuntimeError as error:
        return str(error)
    print(f"{name}, {(bandwidth := peak_bandwidth()) / 1e9:.0f} GB/s")
    results = {contender: results_of(contender, options.workloads) for contender in SECONDS}
    return int(not report(results, options.workloads, bandwidth))


if __name__ == "__main__":
    sys.exit(main())
