"""The checks of `jobs/`, in one process without a launcher and on real ranks."""

import subprocess
import sys

import pytest

import congeal as cg
from tests.distributed.jobs.__main__ import checks_in
from tests.distributed.launching import launch

CHECKS = checks_in("collectives") | checks_in("training") | checks_in("sharding")
# Compiling is the same whatever the number of ranks, and takes most of the time.
ONLY_ON_TWO = (
    "collectives.check_compiled",
    "collectives.check_staged_loops_and_branches",
    "sharding.check_a_program_holds_few_layers",
    "sharding.check_misuse",
)
QUICK = [name for name in CHECKS if name not in ONLY_ON_TWO]
ALONE = [name for name in QUICK if "sharding" not in name and name != "training.check_no_sync"]


@pytest.mark.parametrize("name", ALONE)
def test_alone(name, tmp_path):
    CHECKS[name](tmp_path)


@pytest.mark.parametrize(
    ("ranks", "names", "checking"),
    [(2, list(CHECKS), "1"), (4, QUICK, "0"), (2, list(checks_in("examples")), "0")],
    ids=["two ranks", "four ranks", "examples"],
)
def test_on_ranks(ranks, names, checking, tmp_path):
    """All ranks compile into one cache, which starts empty."""
    variables = {"CONGEAL_CHECK_COLLECTIVES": checking, "CONGEAL_CACHE_DIR": str(tmp_path)}
    status, output, errors = launch(
        ranks, "-m", "tests.distributed.jobs", tmp_path, *names, **variables
    )
    assert status == 0, output + errors
    assert [line[7:] for line in output.splitlines() if line.startswith("passed ")] == names


@pytest.mark.parametrize(
    ("manner", "wanted", "last_line"),
    [
        ("raise", 1, "KeyError: 'no such sample'"),
        ("exit", 3, "SystemExit: 3"),
        ("give up", 1, "SystemExit: no data"),
        ("kill", None, None),
    ],
)
def test_one_failure_ends_the_job(manner, wanted, last_line, tmp_path):
    status, output, errors = launch(
        2, "-m", "tests.distributed.jobs.failing", tmp_path / "last", manner, timeout=30
    )
    assert status != 0 and "failing now" in output and "Timeout" not in output + errors
    assert cg.load(tmp_path / "last")["weight"].tolist() == [0, 1, 2]
    if last_line is not None:
        assert "Rank 1 of 2 failed" in errors and last_line in errors
        assert status == wanted and ('failing.py", line' in errors or manner != "raise")


def test_one_process_imports_only_what_it_needs():
    script = """
import sys, congeal as cg
assert "congeal.distributed" not in sys.modules
cg.distributed.all_reduce(cg.ones([1]))
assert "mpi4py" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
