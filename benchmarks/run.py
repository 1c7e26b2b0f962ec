"""Time congeal beside its peers. The method is described in README.md."""

import argparse
import json
import platform
import signal
import sys
import tempfile
from contextlib import ExitStack, chdir
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import worker
from limits import READ_BYTES, describe, measure_limits
from processes import Failure, Process, pin
from workloads import THREADS, WORKLOADS, Weights, is_training

TOLERANCE = 1e-4  # passes float32 in any summation order, fails bfloat16 and int8
CONTENDERS = {  # name: (impl module, package, compiled)
    "paddle-eager": ("paddle", "paddle", False),
    "paddle-static": ("paddle", "paddle", True),
    "torch-eager": ("torch", "torch", False),
    "torch-compile": ("torch", "torch", True),
    "jax": ("jax", "jax", True),
    "onnxruntime": ("onnx", "onnxruntime", True),
    "numba": ("numba", "numba", True),
    "congeal": ("paddle", "congeal", True),
}


def applies(contender, name):
    return {"numba": name in ("cg", "nms"), "onnxruntime": not is_training(name)}.get(
        contender, True
    )


def start_worker(contender, name, folder, limit):
    impl, package, compiled = CONTENDERS[contender]
    return Process([worker.__file__, impl, name, str(int(compiled))], package, folder, limit)


def stage(name, folder, limit):
    """Write a workload's weights, inputs and reference outputs into `folder`."""
    weights = Weights()
    data = WORKLOADS[name](weights)
    with chdir(folder):
        np.savez("weights.npz", **weights)
        for stem, values in ("case", data.cases), ("expected", data.expected or []):
            for i, value in enumerate(values):
                worker.write(f"{stem}{i}", value)
    if data.expected is None:
        with start_worker("torch-eager", name, folder, limit) as process:
            process.ask("reference")
    return data


def measure(name, contenders, options):
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, ExitStack() as stack:
        data = stage(name, folder, max(options.timeout, 60))
        results, processes = (
            {c: {"status": "ok", "error": 0.0, "rounds": []} for c in contenders},
            {},
        )

        def checked(result, reply):
            result.update(reply, error=max(result["error"], reply["error"]))
            if result["error"] > TOLERANCE:
                raise Failure("WRONG", f"relative error {result['error']:.2g}")

        def start(c):
            if c == "onnxruntime":
                with start_worker("torch-eager", name, folder, options.timeout) as exporter:
                    exporter.ask("export", "export_onnx", "model.onnx")
            processes[c] = stack.enter_context(start_worker(c, name, folder, options.timeout))
            checked(results[c], processes[c].ask("first", len(data.cases)))

        def sample(c):
            results[c]["rounds"].append(processes[c].ask("round", options.seconds / options.rounds))

        def finish(c):
            checked(results[c], processes[c].ask("finish"))
            rounds, clocks = zip(*results[c].pop("rounds"), strict=True)
            wall, own, busy = map(sum, zip(*clocks, strict=True))
            results[c].update(
                median_s=median(sum(rounds, [])),
                round_s=[median(r) for r in rounds],
                cores=own / wall,
                other_cores=max(busy - own, 0) / wall,
            )

        for turn, phase in enumerate([start, *[sample] * options.rounds, finish]):
            for c in contenders[:: -1 if turn % 2 else 1]:
                try:
                    if results[c]["status"] == "ok":
                        phase(c)
                except Failure as failure:
                    results[c] = dict(zip(("status", "reason"), failure.args, strict=True))
    times = {c: r["median_s"] for c, r in results.items() if r["status"] == "ok"}
    ours = times.pop("congeal", None)
    best = min(times, key=times.get, default=None)
    return {
        "limits": measure_limits(),  # now, since on a shared host they change by the minute
        "flops": data.flops,
        "bytes": data.bytes,
        "contenders": results,
        "fastest_peer": best,
        "ratio": ours / times[best] if ours and best else None,
    }


def duration(seconds):
    scale, unit = (
        (1e6, "us") if seconds < 999.5e-6 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    )
    return f"{seconds * scale:.3g} {unit}"


def noisy(result):
    return result.get("other_cores", 0) > 0.1


def cell(result):
    if result["status"] != "ok":
        return result["status"]
    return "~" * noisy(result) + duration(result["median_s"])


def details(name, report):
    for c, r in report["contenders"].items():
        text = f"{r['status']} {r.get('reason', '')}"
        if r["status"] == "ok":
            spread = (max(r["round_s"]) - min(r["round_s"])) / r["median_s"]
            text = (
                f"{duration(r['median_s']):>8}  spread {spread:4.0%}  first {r['first_s']:7.3f} s"
                f"  peak {r['rss_mb']:4.0f} MB  error {r['error']:.0e}  cores {r['cores']:.1f}"
            )
            if noisy(r):
                text += f"  (others used {r['other_cores']:.1f})"
        print(f"{name:14}{c:14}{text}", flush=True)


def shares(report):
    """congeal's share of the FMA peak and of the bandwidth. What far exceeds the caches is read."""
    if not (seconds := report["contenders"]["congeal"].get("median_s")):
        return "-", "-"
    limits = report["limits"]
    bandwidth = limits["reading" if report["bytes"] > READ_BYTES else "streaming"]
    floors = report["flops"] / limits["flops"], report["bytes"] / bandwidth
    return [f"{floor / seconds:.0%}" for floor in floors]


def table(reports, contenders):
    rows = [["workload", "MFLOP", "MB", *contenders, "fastest peer", "ratio", "FMA", "bandwidth"]]
    for name, report in reports.items():
        costs = [f"{report[k] / 1e6:.5g}" for k in ("flops", "bytes")]
        cells = [cell(report["contenders"].get(c, {"status": "-"})) for c in contenders]
        ratio = f"{report['ratio']:.2f}" if report["ratio"] else "-"
        peer = report["fastest_peer"] or "-"
        rows.append([name, *costs, *cells, peer, ratio, *shares(report)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    if any(noisy(r) for report in reports.values() for r in report["contenders"].values()):
        print("~ other processes were using these CPUs: do not trust the time")


def machine():
    packages = "paddlepaddle", "torch", "jax", "onnxruntime", "numba", "numpy", "congeal"
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    versions = {d.name: d.version for d in metadata.distributions() if d.name in packages}
    return {
        "cpu": cpu.strip("\t :"),
        "threads": THREADS,
        "python": platform.python_version(),
        "versions": versions,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", action="extend", choices=WORKLOADS)
    add(
        "-c",
        "--contenders",
        nargs="+",
        action="extend",
        choices=CONTENDERS,
        help="congeal always runs",
    )
    add("--json", type=Path, metavar="FILE")
    add("--max-ratio", type=float, default=float("inf"), metavar="R")
    add("--rounds", type=int, default=6, help="interleaved rounds (default 6)")
    add("--seconds", type=float, default=1.8, help="timed seconds per contender (default 1.8)")
    add("--timeout", type=float, default=240, help="limit per contender and workload (default 240)")
    options = parser.parse_args()
    if min(options.rounds, options.seconds, options.timeout) <= 0:
        parser.error("--rounds, --seconds and --timeout must be positive")
    contenders = [
        c for c in CONTENDERS if c in (options.contenders or CONTENDERS) or c == "congeal"
    ]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so that workers are ended
    pin()
    host, reports = machine(), {}
    for name in dict.fromkeys(options.workloads or WORKLOADS):
        reports[name] = measure(name, [c for c in contenders if applies(c, name)], options)
        details(name, reports[name])
        if options.json:
            options.json.write_text(json.dumps({"machine": host, "workloads": reports}, indent=1))
    print()
    limits = [report["limits"] for report in reports.values()]
    print("median", describe({k: median(each[k] for each in limits) for k in limits[0]}))
    table(reports, contenders)
    label = "geomean congeal / fastest peer:"
    if all(r["contenders"]["congeal"]["status"] == "absent" for r in reports.values()):
        print(label, "absent")
        return 1
    if missing := [name for name, r in reports.items() if not r["ratio"]]:
        print(label, f"undefined (congeal or every peer has no valid time on {', '.join(missing)})")
        return 1
    ratio = geometric_mean(r["ratio"] for r in reports.values())
    print(label, f"{ratio:.3f}")
    return int(ratio > options.max_ratio)


if __name__ == "__main__":
    sys.exit(main())
