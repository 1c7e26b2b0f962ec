"""Damages saved files and reads them, each in a process of its own with limited memory and time.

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
from tests.jit.golden import answers

MEMORY_BYTES, CPU_SECONDS, WALL_SECONDS = 3 << 30, 20, 300


def attempt(case, seed):
    """What happened, or None if the case failed or took its process down."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report")
        if not (child := os.fork()):
            try:
                resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
                resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
                signal.alarm(WALL_SECONDS)
                report.write_text(case(random.Random(seed), Path(folder)))
            except BaseException:
                traceback.print_exc(-4)
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status or not report.exists():
            print(f"FAILED: {case.__name__} with --start {seed}, status {status}", flush=True)
            return None
        return report.read_text()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1)
    options = parser.parse_args()
    cg.set_num_threads(1)
    answers.outcome(cg.jit.load(answers.FOLDER / "casts"), answers.calls_of("casts")[0][1])  # warm
    counts = collections.Counter()
    for seed in range(options.start, options.start + options.count):
        case = MIX[seed % len(MIX)]
        counts[case.__name__, attempt(case, seed) or "FAILED"] += 1
    for (name, result), count in sorted(counts.items()):
        print(f"{count:6} {name}: {result}")
    sys.exit(any(result == "FAILED" for _, result in counts))


main()
