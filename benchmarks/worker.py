"""One contender on one workload, in its own process: worker.py IMPL WORKLOAD COMPILED.

It runs in the workload's temp directory. Each stdin line is a JSON [method, *args] of Worker,
answered by a JSON line. An impl_*.py module offers tensor, inference, load and prepare.
"""

import importlib
import itertools
import json
import os
import pickle
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
from workloads import TRAIN_CHECK, is_training


def arrays(out):
    out = out if isinstance(out, (tuple, list)) else [out]
    return [np.array(t.numpy() if hasattr(t, "numpy") else t) for t in out]


def error(got, expected):
    """The largest error over the largest expected value; shapes, dtypes and integers must match."""
    worst = 0.0 if len(got) == len(expected) else np.inf
    for a, b in zip(got, expected, strict=False):
        if a.shape != b.shape or not np.isfinite(a).all():
            return np.inf
        if b.dtype.kind == "f" and a.dtype == b.dtype:
            worst = max(worst, float(abs(a - b).max() / abs(b).max()))
        elif b.dtype.kind == "f" or (a != b).any():
            return np.inf
    return worst


def clocks():
    """Seconds of wall time, of this process's CPU, and of all work on its CPUs (steal included)."""
    cpus = {f"cpu{i}" for i in os.sched_getaffinity(0)}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    busy = sum(int(row[i]) for row in rows if row[0] in cpus for i in (1, 2, 3, 6, 7, 8))
    return np.array([perf_counter(), process_time(), busy / os.sysconf("SC_CLK_TCK")])


def read(stem):
    return pickle.loads(Path(f"{stem}.pickle").read_bytes())


def write(stem, value):
    Path(f"{stem}.pickle").write_bytes(pickle.dumps(value))


class Worker:
    def __init__(self, impl, name, compiled):
        self.impl, self.name, self.compiled = impl, name, compiled
        self.training, self.case = is_training(name), read("case0")
        self.model = impl.load(name, np.load("weights.npz"))

    def args(self, i):
        return tuple(map(self.impl.tensor, read(f"case{i}")))

    def prepare(self):
        self.fn = self.impl.prepare(self.name, self.model, self.case, self.compiled)

    def reference(self):
        self.prepare()
        if self.name == "decode":  # make the probe stop early, at its tenth token
            write("case1", (read("case1")[0], arrays(self.fn(*self.args(1)))[0][9:10]))
        for n, i in enumerate(TRAIN_CHECK if self.training else [0, 1]):
            write(f"expected{n}", arrays(self.fn(*self.args(i))))

    def export(self, function, path):
        getattr(self.impl, function)(self.name, self.model, self.case, path)

    def first(self, cases):
        """Compile and call once, timed; when training, check the first steps' losses too."""
        args = [self.args(i) for i in range(cases if self.training else 1)]
        start = perf_counter()
        self.prepare()
        out = self.fn(*args[0])
        seconds, outs = perf_counter() - start, [arrays(out)]
        if self.training:
            outs += [arrays(self.fn(*args[i])) for i in TRAIN_CHECK[1:]]
        self.stream = itertools.cycle(args)
        worst = max(error(out, read(f"expected{n}")) for n, out in enumerate(outs))
        return {"first_s": seconds, "error": worst}

    def sample(self, calls):
        fn, batch = self.fn, list(itertools.islice(self.stream, calls))
        start = perf_counter()
        for args in batch:
            fn(*args)
        return (perf_counter() - start) / calls

    def round(self, seconds):
        """Warm the caches and threads up again, then sample; a sample lasts about 1 ms or more."""
        end, samples = perf_counter() + seconds / 4, []
        while perf_counter() < end:
            calls = max(1, int(1e-3 / self.sample(1)))
        start, end = clocks(), perf_counter() + seconds
        while perf_counter() < end:
            samples.append(self.sample(calls))
        return samples, (clocks() - start).tolist()

    def finish(self):
        """Read peak RSS, then check the warm function again, and the probe."""
        status = Path("/proc/self/status").read_text()  # ru_maxrss would include the parent's
        result = {"rss_mb": int(status.split("VmHWM:")[1].split()[0]) / 1024, "error": 0.0}
        if self.training:
            result["error"] = 0.0 if np.isfinite(arrays(self.fn(*self.args(0)))).all() else np.inf
        else:
            outs = [self.fn(*self.args(i)) for i in (0, 1)]  # both alive: no reused output buffer
            result["error"] = max(
                error(arrays(o), read(f"expected{i}")) for i, o in enumerate(outs)
            )
        return result


def main(impl, name, compiled):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a framework prints goes to the log
    if not find_spec(os.environ["BENCH_FRAMEWORK"]):
        return print(json.dumps({"absent": True}), file=replies)
    impl = importlib.import_module(f"impl_{impl}")
    worker = Worker(impl, name, compiled == "1")
    for line in sys.stdin:
        method, *args = json.loads(line)
        with nullcontext() if worker.training or method == "export" else impl.inference():
            result = getattr(worker, method)(*args)
        print(json.dumps({"result": result}), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
