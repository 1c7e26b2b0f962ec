"""Time single operations of awkward shapes beside the peers. The method is in README.md."""

import argparse
import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter

from run import TOLERANCE, environment, pin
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


def work(contender, folder, seconds, names):
    """Print each row's median time, or why it has none. The first contender sets the answers."""
    warnings.simplefilter("ignore")
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the exporter prints whole graphs
    for name in names:
        answers = Path(folder, name.replace("/", "-"))
        try:
            call = CONTENDERS[contender](CASES[name], CASES[name].arrays())
            got = arrays(call())
        except Exception as problem:
            print(f"{name}: {contender}: {problem!r}"[:160], file=sys.stderr)
            print(json.dumps([name, "-" if contender in PEERS else "failed"]), file=replies)
            continue
        if not answers.exists():
            answers.write_bytes(pickle.dumps(got))
        samples, end = [], perf_counter() + seconds
        while len(samples) < 3 or perf_counter() < end:
            start = perf_counter()
            call()
            samples.append(perf_counter() - start)
        is_right = error(got, pickle.loads(answers.read_bytes())) <= TOLERANCE
        print(json.dumps([name, median(samples) if is_right else "WRONG"]), file=replies)


def measure(contenders, names, seconds):
    """One process for each contender, one after another, so that no idle threads spin."""
    times = {name: {} for name in names}
    with tempfile.TemporaryDirectory(prefix="sweep-") as folder:
        for contender in contenders:
            package = "congeal" if contender == "eager" else contender
            if find_spec(package):
                request = json.dumps([contender, folder, seconds, names])
                command, env = (
                    [sys.executable, __file__, "--work", request],
                    environment(package, folder),
                )
                output = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout
                for name, result in map(json.loads, output.splitlines()):
                    times[name][contender] = result
    return times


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
    parser.add_argument("--json", type=Path, help="keeps the times, and fills in those not rerun")
    parser.add_argument("--max-ratio", type=float, help="fail above this, or if eager is faster")
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(*options.work)
    names = [n for n in CASES if any(fnmatch(n, f"{row}*") for row in options.rows or [""])]
    if not names:
        parser.error(f"no such row; there are {', '.join(CASES)}")
    pin()
    fresh = measure([c for c in CONTENDERS if c in options.contenders], names, options.seconds)
    kept = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    times = {name: kept.get(name, {}) | row for name, row in fresh.items()}
    if options.json:
        options.json.write_text(json.dumps(kept | times, indent=1))
    ratios, limit = report(times), options.max_ratio
    has_failed = any(isinstance(row.get("congeal"), str) for row in times.values())
    return has_failed or bool(limit and any(peer > limit or eager > 1 for peer, eager in ratios))


if __name__ == "__main__":
    sys.exit(main())
