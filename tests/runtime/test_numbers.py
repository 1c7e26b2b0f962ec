import itertools
import math
import operator

import numpy as np
import pytest

from congeal.runtime.errors import StagingError
from congeal.runtime.interpreter import interpret
from congeal.runtime.numbers import (
    as_size,
    convert,
    is_staged,
    kind_of,
    larger,
    number_from,
    require,
    scalar_tensor,
    smaller,
)
from tests.runtime.programs import trace

VALUES = {
    bool: [False, True],
    int: [0, 1, -1, 2, -7, 63, 64, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)],
    float: [0.0, -0.0, 1.0, -2.5, 0.5, 3.0, 2.0**53, 2.0**63, 1e308, math.inf, -math.inf, math.nan],
}
BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift"]
BINARY += ["and_", "or_", "xor", "eq", "ne", "lt", "le", "gt", "ge"]


def outcome(function, *values):
    try:
        result = function(*values)
    except (ArithmeticError, ValueError, TypeError) as error:
        return type(error)
    return OverflowError if type(result) is int and not -(2**63) <= result < 2**63 else repr(result)


def staged(function, *kinds):
    """`function` of numbers of these kinds, traced once."""

    def body(*inputs):
        result = function(*map(number_from, inputs))
        return scalar_tensor(result, kind_of(result))

    def run(*values):
        return interpret(program, *map(np.array, values))[0].item()

    try:
        program = trace(body, *(f"{np.dtype(kind)}[]" for kind in kinds))
    except TypeError:
        return lambda *values: operator.neg(None)
    return run


def in_python(name, a, b):
    """The operator, but for what a staged number refuses, and without building a huge int."""
    if name in ("pow", "lshift") and float not in (type(a), type(b)):
        if name == "pow" and b < 0:
            raise ValueError("the kind of the result would depend on the value")
        b = min(b, 64 + b % 2)
    if name == "pow" and -math.inf < a < 0 and math.isfinite(b) and b % 1:
        raise ValueError("complex")
    if name == "truediv" and b:
        return float(a) / float(b)  # an int beyond 2**53 is rounded first
    return getattr(operator, name)(a, b)


@pytest.mark.parametrize("name", BINARY)
def test_binary_operators_are_pythons(name):
    wrong = []
    for kinds in itertools.product(VALUES, repeat=2):
        run = staged(getattr(operator, name), *kinds)
        for a, b in itertools.product(*map(VALUES.get, kinds)):
            with np.errstate(all="ignore"):
                got, expected = outcome(run, a, b), outcome(in_python, name, a, b)
            is_root = name == "pow" and b == 0.5  # NumPy takes `sqrt`, which differs at -0.0, -inf
            if got != expected and not (is_root and repr(a) in ("-0.0", "-inf")):
                wrong.append((a, b, got, expected))
    assert wrong == []


UNARY = [operator.neg, operator.pos, abs, round, math.floor, math.ceil, math.trunc]


@pytest.mark.parametrize(
    ("function", "reference"),
    [(function, function) for function in UNARY]
    + [(lambda x, kind=kind: convert(x, kind), kind) for kind in VALUES]
    + [(lambda x: x.is_integer(), lambda x: float(x).is_integer())]
    + [(lambda x: x**-1, lambda x: x**-1)],
)
def test_unary_operators_are_pythons(function, reference):
    for kind, values in VALUES.items():
        run = staged(function, kind)
        for x in [*values, *[1.5, 2.5] * (kind is float)]:
            assert outcome(run, x) == outcome(reference, x), x


@pytest.mark.parametrize(("function", "reference"), [(larger, max), (smaller, min)])
@pytest.mark.parametrize("kind", [int, float])
def test_larger_and_smaller(function, reference, kind):
    run = staged(function, kind, kind)
    for a, b in itertools.product(VALUES[kind], repeat=2):
        assert outcome(run, a, b) == outcome(reference, a, b)


def test_arithmetic_on_sizes_is_settled_while_tracing():
    def function(x):
        n, m = x.shape
        assert isinstance(n, int)
        assert [n >= 0, n + 1 > n, n * m == m * n, (4 * n) % 2, n - n] == [True, True, True, 0, 0]
        assert as_size((6 * n + 2) // 2) == 3 * x.sizes[0] + 1
        assert all(map(is_staged, [n > 0, n == m, n // 2, n - m < 0]))
        return x

    trace(function, "bool[n, m]")


@pytest.mark.parametrize("use", [bool, int, float, range, hash, lambda n: [0, 1][n]])
def test_a_staged_number_is_no_plain_one(use):
    with pytest.raises(StagingError, match="not known until the program runs") as caught:
        trace(lambda x: use(x.shape[0]), "bool[n]")
    assert caught.value.location.file == __file__


def test_require_says_the_same_eagerly_and_staged():
    def function(n):
        require(n < 2, KeyError, "{} in {}", n, [1, n])
        return n

    for run in (function, staged(function, int)):
        assert run(1) == 1
        with pytest.raises(KeyError, match=r"5 in \[1, 5\]"):
            run(5)
