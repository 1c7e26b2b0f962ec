"""Compares congeal with NumPy on random programs, and exits with 1 if any differs or crashes.

python -m tests.jit.fuzz --count 20000                the seeds 0 to 19999
python -m tests.jit.fuzz --seed 123 --shrink          a short program with that seed's verdict
"""

import argparse
import os
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from congeal.kernels import BACKENDS
from tests.jit.fuzz.generator import generate
from tests.jit.fuzz.shrink import shrink
from tests.jit.fuzz.worker import Worker


def run(seeds, backend, jobs, seconds, limit=60):
    """The verdict for each seed, in order, until the time is up."""
    remaining, verdicts, deadline = iter(seeds), {}, time.monotonic() + seconds

    def work(_):
        with Worker(backend, limit) as worker:
            while time.monotonic() < deadline and (seed := next(remaining, None)) is not None:
                verdict = verdicts[seed] = worker.judge(seed, generate(seed))
                if verdict.status == "failed":
                    print(f"seed {seed} failed: {verdict.reason}", flush=True)

    with ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(work, range(jobs)))
        finally:
            deadline = 0  # after Ctrl-C
    return dict(sorted(verdicts.items()))


def report(verdicts, backend):
    counts, groups = Counter(x.status for x in verdicts.values()), defaultdict(list)
    for seed, verdict in verdicts.items():
        if verdict.status != "passed":
            groups[verdict[:2]].append(seed)
    for (status, reason), seeds in sorted(groups.items(), key=lambda x: (x[0][0], -len(x[1]))):
        print(f"{len(seeds):6} {status}: {reason} (seeds {', '.join(map(str, seeds[:5]))})")
    print(
        f"{len(verdicts)} programs on the {backend} back end: {counts['passed']} passed, "
        f"{counts['refused']} refused ({counts['refused'] / max(len(verdicts), 1):.1%}), "
        f"{counts['unusable']} unusable, {counts['failed']} failed"
    )


def show_shrunk(seed, backend):
    with Worker(backend) as worker:
        source = generate(seed)
        verdict = worker.judge(seed, source)
        if verdict.status != "passed":
            source = shrink(source, lambda text: worker.judge(seed, text)[:2] == verdict[:2])
        print(source, *worker.judge(seed, source), sep="\n")


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.jit.fuzz",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--backend", choices=BACKENDS, default="native")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds for one program")
    parser.add_argument("--shrink", action="store_true", help="shrink the first seed's program")
    options = parser.parse_args()
    if options.shrink:
        return show_shrunk(options.seed, options.backend)
    seeds = range(options.seed, options.seed + options.count)
    verdicts = run(seeds, options.backend, options.jobs, options.seconds, options.limit)
    report(verdicts, options.backend)
    return any(verdict.status == "failed" for verdict in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
