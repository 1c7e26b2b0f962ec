"""Time single operations of awkward shapes beside the peers. The method is in README.md."""

import argparse
import io
import json
import os
import pickle
import signal
import sys
import tempfile
import warnings
from contextlib import ExitStack
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter

from processes import Process, pin
from run import TOLERANCE
from sweep_cases import CASES
from worker import arrays, error
from workloads import THREADS


def with_gradients(case, function, differentiate):
    """Both torch and congeal have a tape."""

    def gradients(*args):
        y = function(*args)
        return differentiate((y * y).sum(), [args[i] for i in case.gradients])

    return gradients if case.gradients else function


def in_congeal(case, values, compiled=True):
    import congeal

    tensors = [
        congeal.to_tensor(value, stop_gradient=i not in case.gradients)
        for i, value in enumerate(values)
    ]
    inputs, weights = tensors[: len(case.inputs)], tensors[len(case.inputs) :]
    function = with_gradients(case, lambda *xs: case.congeal(congeal, *xs, *weights), congeal.grad)
    function = congeal.jit.to_static(function) if compiled else function
    return lambda: function(*inputs)


def torch_module(case, values):
    import torch

    tensors = [torch.tensor(v, requires_grad=i in case.gradients) for i, v in enumerate(values)]
    module, weights = torch.nn.Module(), tensors[len(case.inputs) :]
    module.forward = with_gradients(
        case, lambda *xs: case.torch(torch, *xs, *weights), torch.autograd.grad
    )
    return module.eval(), tuple(tensors[: len(case.inputs)])


def in_torch(case, values):
    module, inputs = torch_module(case, values)
    return lambda: module.forward(*inputs)


def in_onnxruntime(case, values):
    import onnxruntime
    import torch

    if case.gradients:
        raise NotImplementedError("no gradients")
    model, options = io.BytesIO(), onnxruntime.SessionOptions()
    torch.onnx.export(*torch_module(case, values), model, opset_version=20, dynamo=False)
    options.intra_op_num_threads, options.log_severity_level = THREADS, 4
    session = onnxruntime.InferenceSession(model.getvalue(), options)
    feed = {spec.name: value for spec, value in zip(session.get_inputs(), values, strict=False)}
    return lambda: session.run(None, feed)


def in_jax(case, values):
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    tensors = list(map(jax.numpy.asarray, values))
    inputs, weights = tensors[: len(case.inputs)], tensors[len(case.inputs) :]

    def forward(*xs):
        y = case.jax(jax, *xs, *weights)
        return (y * y).sum() if case.gradients else y

    function = jax.jit(jax.grad(forward, case.gradients) if case.gradients else forward)
    return lambda: jax.block_until_ready(function(*inputs))


CONTENDERS = {
    "eager": lambda case, values: in_congeal(case, values, compiled=False),
    "torch": in_torch,
    "onnxruntime": in_onnxruntime,
    "jax": in_jax,
    "congeal": in_congeal,
}
PEERS = ("torch", "onnxruntime", "jax")
TIME_LIMIT = 1800  # seconds, for all of one contender's rows


class Worker:
    """One contender, in its own process. The first to run a row sets its answers."""

    def __init__(self, contender):
        self.contender = contender

    def prepare(self, name):
        """What the table says in place of a time, if anything."""
        try:
            self.call = CONTENDERS[self.contender](CASES[name], CASES[name].arrays())
            got = arrays(self.call())
        except Exception as problem:
            return "-" if self.contender in PEERS else f"failed: {problem!r}"[:160]
        if not (answers := Path(name.replace("/", "-"))).exists():
            answers.write_bytes(pickle.dumps(got))
        return None if error(got, pickle.loads(answers.read_bytes())) <= TOLERANCE else "WRONG"

    def round(self, seconds):
        """The median time, once the caches and threads are warm again."""
        for part in (seconds / 2, seconds):
            samples, end = [], perf_counter() + part
            while not samples or perf_counter() < end:
                start = perf_counter()
                self.call()
                samples.append(perf_counter() - start)
        return median(samples)


def work(contender):
    """Answer each line of input, which is a JSON [method, *args] of Worker."""
    warnings.simplefilter("ignore")
    replies, worker = os.fdopen(os.dup(1), "w", buffering=1), Worker(contender)
    os.dup2(2, 1)  # the exporter prints whole graphs
    for method, *args in map(json.loads, sys.stdin):
        print(json.dumps({"result": getattr(worker, method)(*args)}), file=replies)


def measure_row(processes, name, options):
    """Each contender's best round: other tenants of the host can only make one slower."""
    row = {contender: process.ask("prepare", name) for contender, process in processes.items()}
    rounds = {contender: [] for contender, problem in row.items() if not problem}
    for turn in range(options.rounds):
        for contender in list(rounds)[:: -1 if turn % 2 else 1]:
            seconds = options.seconds / options.rounds
            rounds[contender].append(processes[contender].ask("round", seconds))
    return row | {contender: min(times) for contender, times in rounds.items()}


def measure(contenders, names, options):
    with tempfile.TemporaryDirectory(prefix="sweep-") as folder, ExitStack() as stack:
        processes = {}
        for contender in contenders:
            if find_spec(package := "congeal" if contender == "eager" else contender):
                process = Process([__file__, "--work", contender], package, folder, TIME_LIMIT)
                processes[contender] = stack.enter_context(process)
        return {name: measure_row(processes, name, options) for name in names}


def report(times):
    """Print the table, and return each row's ratio to the fastest peer and to eager mode."""
    print(f"{'ms':24}", *(f"{name:>11}" for name in CONTENDERS), "  / peer  / eager")
    ratios = []
    for name, row in times.items():
        valid = {contender: time for contender, time in row.items() if isinstance(time, float)}
        ours = valid.get("congeal", float("inf"))
        fastest = min((valid[peer] for peer in PEERS if peer in valid), default=float("nan"))
        ratios.append((ours / fastest, ours / valid.get("eager", float("nan"))))
        cells = (f"{valid[c] * 1e3:.3f}" if c in valid else row.get(c, "-") for c in CONTENDERS)
        print(f"{name:24}", *(f"{cell:>11}" for cell in cells), *(f"{r:8.2f}" for r in ratios[-1]))
    if finite := [ratio for ratio, _ in ratios if ratio < float("inf")]:
        print(
            f"congeal / fastest peer: geomean {geometric_mean(finite):.2f}, worst {max(finite):.2f}"
        )
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="names or their beginnings, such as conv or sum/0")
    parser.add_argument("-c", "--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--seconds", type=float, default=0.3, help="of timing, for each cell")
    parser.add_argument("--rounds", type=int, default=10, help="interleaved rounds (default 10)")
    parser.add_argument("--json", type=Path, help="keeps the times")
    parser.add_argument("--max-ratio", type=float, help="fail above this, or if eager is faster")
    parser.add_argument("--work", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options.work)
    names = [n for n in CASES if any(fnmatch(n, f"{row}*") for row in options.rows or [""])]
    if not names:
        parser.error(f"no such row; there are {', '.join(CASES)}")
    if min(options.rounds, options.seconds) <= 0:
        parser.error("--rounds and --seconds must be positive")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so that workers are ended
    pin()
    times = measure([c for c in CONTENDERS if c in options.contenders], names, options)
    if options.json:
        options.json.write_text(json.dumps(times, indent=1))
    ratios, limit = report(times), options.max_ratio
    has_failed = any(isinstance(row.get("congeal"), str) for row in times.values())
    return has_failed or bool(limit and any(peer > limit or eager > 1 for peer, eager in ratios))


if __name__ == "__main__":
    sys.exit(main())
