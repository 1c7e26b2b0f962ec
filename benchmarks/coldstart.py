"""Time a whole process: import, load the saved encoder, give the first result, exit.

"cold" starts with empty compile caches, so only the saved files can help; "again" is a second
process on the caches that the first one left. The operating system's page cache is warm for both.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
from processes import Failure, environment, pin
from run import TOLERANCE, duration, stage, start_worker
from worker import error
from workloads import THREADS

PADDLE = """import {0} as paddle
with paddle.no_grad():
    out = paddle.jit.load('for-{0}/encoder')(paddle.to_tensor(ids)).numpy()"""
TORCH = """import torch
model = torch.export.load('for-torch/encoder.pt2').module()
with torch.inference_mode():
    out = model(torch.from_numpy(ids)).numpy()"""
ONNX = f"""import onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = {THREADS}
out = ort.InferenceSession('for-onnxruntime/encoder', options).run(None, dict(in0=ids))[0]"""
SCRIPT = """import pickle
ids, = pickle.load(open('case0.pickle', 'rb'))
{}
pickle.dump((out, open('/proc/self/status').read()), open('out.pickle', 'wb'))"""
LOADERS = {  # name: (the contender that saves, its function, the code that loads and runs)
    "paddle": ("paddle-static", "save", PADDLE.format("paddle")),
    "torch": ("torch-eager", "save", TORCH),
    "onnxruntime": ("torch-eager", "export_onnx", ONNX),
    "congeal": ("congeal", "save", PADDLE.format("congeal")),
}


def launch(name, folder, home, limit):
    """Seconds and peak MB of one process, whose answer is checked."""
    command, start = [sys.executable, "-c", SCRIPT.format(LOADERS[name][2])], perf_counter()
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment(name, home),
            timeout=limit,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        raise Failure("timeout", "") from None
    seconds = perf_counter() - start
    if done.returncode:
        raise Failure("failed", done.stderr.strip()[-3000:])
    out, status = np.load(folder / "out.pickle", allow_pickle=True)
    (folder / "out.pickle").unlink()
    if (e := error([out], np.load(folder / "expected0.pickle", allow_pickle=True))) > TOLERANCE:
        raise Failure("WRONG", f"relative error {e:.2g}")
    return seconds, int(status.split("VmHWM:")[1].split()[0]) / 1024


def measure(folder, options):
    stage("encoder", folder, max(options.timeout, 60))
    results, runs = {}, {name: [] for name in LOADERS}
    for turn in range(options.rounds):
        for name, (contender, function, _) in LOADERS.items():
            if name in results:
                continue
            try:
                if not turn:
                    (folder / f"for-{name}").mkdir()  # `import` would find one of the bare name
                    with start_worker(contender, "encoder", folder, options.timeout) as saver:
                        saver.ask("export", function, f"for-{name}/encoder")
                home = tempfile.mkdtemp(dir=folder)
                cold, again = (launch(name, folder, home, options.timeout) for _ in range(2))
                runs[name].append((cold[0], again[0], cold[1]))
            except Failure as failure:
                results[name] = dict(zip(("status", "reason"), failure.args, strict=True))
    for name in LOADERS.keys() - results.keys():
        cold, again, rss = map(median, zip(*runs[name], strict=True))
        size = sum(p.stat().st_size for p in (folder / f"for-{name}").rglob("*")) / 2**20
        results[name] = {
            "status": "ok",
            "cold_s": cold,
            "again_s": again,
            "rss_mb": rss,
            "saved_mb": size,
        }
    return {name: results[name] for name in LOADERS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--max-ratio", type=float, default=float("inf"), metavar="R")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=120)
    options = parser.parse_args()
    if min(options.rounds, options.timeout) <= 0:
        parser.error("--rounds and --timeout must be positive")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    pin()
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        results = measure(Path(folder), options)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    for name, r in results.items():
        text = f"{r['status']} {r.get('reason', '')}"
        if r["status"] == "ok":
            text = (
                f"cold {duration(r['cold_s']):>7}  again {duration(r['again_s']):>7}"
                f"  peak {r['rss_mb']:4.0f} MB  saved {r['saved_mb']:.0f} MB"
            )
        print(f"{name:13}{text}")
    times = {name: r["cold_s"] for name, r in results.items() if r["status"] == "ok"}
    ours, label = times.pop("congeal", None), "cold start, congeal / fastest peer:"
    if not (ours and times):
        print(label, "no valid peer" if ours else results["congeal"]["status"])
        return 1
    ratio = ours / min(times.values())
    print(label, f"{ratio:.3f}")
    return int(ratio > options.max_ratio)


if __name__ == "__main__":
    sys.exit(main())
