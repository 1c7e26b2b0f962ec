"""The cost of one eager operation on small tensors, beside Paddle's."""

import argparse
import sys
import timeit

import numpy as np
import paddle

import congeal

STATEMENTS = [
    "x + y",
    "x * 2.0",
    "fw.add(x, y)",
    "x @ y",
    "fw.matmul(x, y)",
    "x.sum()",
    "fw.sum(x, axis=1)",
    "x[3]",
    "x[2, 5]",
    "x[:, 1:5]",
    "x[rows]",
    "w + y",
    "fw.matmul(x, w)",
    "w.sum()",
    "w[3]",
]
CALLS, ROUNDS = 500, 25


def variables(fw):
    """Three 16 by 16 tensors, of which `w` is recorded on the tape, and some row numbers."""
    x, y, w = map(fw.to_tensor, np.random.default_rng(0).random((3, 16, 16), np.float32))
    w.stop_gradient = False
    return {"fw": fw, "x": x, "y": y, "w": w, "rows": fw.to_tensor([1, 5, 2])}


def microseconds(statement):
    """The best time in each framework; they take turns, so that noise hits both."""
    timers = [timeit.Timer(statement, globals=variables(fw)) for fw in (congeal, paddle)]
    rounds = [[timer.timeit(CALLS) for timer in timers] for _ in range(ROUNDS)]
    return np.min(rounds, axis=0) / CALLS * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-ratio", type=float, default=1.5, help="fail above this ratio")
    limit, worst = parser.parse_args().max_ratio, 0.0
    print(f"{'':20}{'congeal µs':>12}{'Paddle µs':>12}{'ratio':>8}")
    for statement in STATEMENTS:
        ours, theirs = microseconds(statement)
        worst = max(worst, ours / theirs)
        print(f"{statement:20}{ours:12.2f}{theirs:12.2f}{ours / theirs:8.2f}")
    return int(worst > limit)


if __name__ == "__main__":
    sys.exit(main())
