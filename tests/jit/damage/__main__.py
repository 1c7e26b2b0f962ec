"""Damages saved files and reads them, in a child process with limited memory and time.

python -m tests.jit.damage --count 10000
"""

import argparse
import collections
import os
import random
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import congeal as cg
from tests.jit.damage.cases import MIX

MEMORY_BYTES, CPU_SECONDS, WALL_SECONDS = 3 << 30, 20, 300


def work(seeds, report):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # either signal ends the process
        signal.alarm(WALL_SECONDS)
        with tempfile.TemporaryDirectory() as folder:
            print(MIX[seed % len(MIX)](random.Random(seed), Path(folder)), file=report, flush=True)


def attempt(seeds):
    """What happened in each case, up to the first that failed or took its process down."""
    with tempfile.TemporaryFile("w+") as report:
        if not (child := os.fork()):
            try:
                work(seeds, report)
            except BaseException:
                traceback.print_exc(-4)
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        report.seek(0)
        results = report.read().splitlines()
    if len(results) < len(seeds):
        print(f"FAILED with status {status}; repeat with --start {seeds[len(results)]}", flush=True)
        results.append("FAILED")
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1)
    options = parser.parse_args()
    cg.set_num_threads(1)
    counts, seeds = collections.Counter(), range(options.start, options.start + options.count)
    while seeds:
        results = attempt(seeds)
        counts.update(
            (MIX[seed % len(MIX)].__name__, x) for seed, x in zip(seeds, results, strict=False)
        )
        seeds = seeds[len(results) :]
    for (name, result), count in sorted(counts.items()):
        print(f"{count:6} {name}: {result}")
    sys.exit(any(result == "FAILED" for _, result in counts))


main()
