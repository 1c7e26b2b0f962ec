"""Which of the slow tests run, and where."""

import inspect
import os

import pytest

from congeal.kernels import Executable, compile_program
from congeal.runtime.placement import on_host
from congeal.runtime.places import as_gpu

ON_DEVICE = os.environ.get("CONGEAL_TEST_GPU") == "1"
IS_EXHAUSTIVE = ON_DEVICE or os.environ.get("CONGEAL_TEST_ALL") == "1"


def sampled(items, every):
    """A fixed share of the items, or all of them in an exhaustive run."""
    return list(items)[:: 1 if IS_EXHAUSTIVE else every]


def executable_for_gpu(program, backend="native"):
    """`compile_program` for the GPU, from and to NumPy's arrays."""
    compiled = compile_program(program, backend, as_gpu(None))
    return Executable(*(lambda *xs, run=run: tuple(map(on_host, run(*xs))) for run in compiled))


def _cases_of(function):
    """The arguments with which pytest would call a test of another folder."""
    cases = [{}]
    for mark in getattr(function, "pytestmark", []):
        if mark.name == "parametrize":
            names, rows = mark.args[:2]
            names = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
            rows = [[row] if len(names) == 1 else row for row in rows]
            cases = [case | dict(zip(names, row, strict=True)) for case in cases for row in rows]
    return cases


def borrowed(*functions, every=1):
    """Parametrises `test` with tests of other folders, each as a function of `request`."""
    tests = [
        pytest.param(_bound(function, case), id=f"{function.__name__[5:]}-{at}")
        for function in functions
        for at, case in sampled(enumerate(_cases_of(function)), every)
    ]
    return pytest.mark.parametrize("test", tests)


def _bound(function, case):
    fixtures = [name for name in inspect.signature(function).parameters if name not in case]
    return lambda request: function(**case, **{n: request.getfixturevalue(n) for n in fixtures})
