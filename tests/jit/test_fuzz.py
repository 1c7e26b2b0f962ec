"""A few hundred of the random programs; `make fuzz` runs many more."""

import pytest

from tests.jit.fuzz.generator import generate
from tests.jit.fuzz.shrink import shrink
from tests.jit.fuzz.worker import Worker

_MAIN = "def main(v_x, v_y, v_z, d_w, count):\n"


@pytest.fixture(scope="module")
def workers():
    with Worker("reference") as reference, Worker("native") as native:
        yield {"reference": reference, "native": native}


@pytest.mark.parametrize(
    ("backend", "first"),
    [*(("reference", first) for first in range(0, 200, 20)), ("native", 200)],
)
def test_random_programs_agree_with_numpy(workers, backend, first):
    seeds = range(first, first + 20)
    verdicts = {seed: workers[backend].judge(seed, generate(seed)) for seed in seeds}
    assert {seed: x for seed, x in verdicts.items() if x.status == "failed"} == {}
    assert sum(x.status == "passed" for x in verdicts.values()) >= 17


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("v = v_x\n    v += 1\n    return v_x", "failed", "eager: result"),  # NumPy's is in place
        ("import os\n    os._exit(3)", "failed", "crash with exit code 3"),
        ("return v_x * 2.0**60", "unusable", "NumPy cannot run it exactly"),
        ("return hash(int(count))", "refused", "compiled: "),
    ],
)
def test_the_judge_notices(workers, body, status, reason):
    verdict = workers["reference"].judge(0, f"{_MAIN}    {body}\n")
    assert verdict.status == status and verdict.reason.startswith(reason)


def test_shrinking_keeps_only_what_matters():
    source = f"{_MAIN}    a = 1\n    for b in c:\n        if b:\n            d = f(needle + 2)\n"
    assert shrink(source, lambda text: "needle + 2" in text) == f"{_MAIN}    d = needle + 2\n"
