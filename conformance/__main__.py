"""Compare congeal with the installed Paddle, in eager mode."""

import argparse
import sys
import warnings
from collections import Counter

from conformance import examples, optimizers, signatures, vision
from conformance.comparison import Verdict

# Each part, and the share of its cases that must be the same. The rest must raise an error.
PARTS = {
    "signatures": (signatures.check, 1.0),
    "examples": (examples.check, 0.95),
    "optimizers": (optimizers.check, 1.0),
    "vision": (vision.check, 1.0),
}


def main() -> int:
    """Print each case that is not the same, and a total for each part; 1 if a part fails."""
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("-k", default="", help="only the cases whose name holds this text")
    parser.add_argument("-v", action="store_true", help="list the skipped cases too")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    failed = False
    for part in options.parts or PARTS:
        check, needed = PARTS[part]
        counts = Counter[Verdict]()
        for name, verdict, detail in check(options.k):
            counts[verdict] += 1
            if verdict is not Verdict.SAME and (options.v or verdict is not Verdict.SKIPPED):
                print(f"  {verdict.value:9} {name}: {detail}", flush=True)
        share = counts[Verdict.SAME] / max(counts.total() - counts[Verdict.SKIPPED], 1)
        passed = share >= needed and not counts[Verdict.DIFFERENT]
        totals = ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict)
        print(f"{part}: {totals}; {share:.1%} the same: {'pass' if passed else 'FAIL'}", flush=True)
        failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
