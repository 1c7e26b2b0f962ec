import numpy as np
import pytest

from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import to_tensor
from congeal.runtime.errors import StagingError
from congeal.runtime.interpreter import interpret
from tests.runtime.programs import names, trace


def collatz(x):
    def step(n, seen):
        (n,) = control.cond(n % 2 == 0, lambda: [n // 2], lambda: [3 * n + 1])
        return [n, prims.concat(seen, n[None], axis=0)]

    return control.while_loop(lambda n, _: n > 1, step, [x[0], x[:0]])[1]


def swap_until_long(x):
    def step(a, b):
        return [b, prims.concat(a, b, axis=0)]

    return control.while_loop(lambda a, b: a.shape[0] < 4, step, [x[:1], x])[0]


def drop_small(x):
    return control.cond(x[:1] > 2, lambda: [x[x > 2]], lambda: [x])[0]


CASES = [
    (collatz, [([6], [3, 10, 5, 16, 8, 4, 2, 1]), ([1, 9], [])]),
    (swap_until_long, [([1, 2], [1, 2, 1, 1, 2]), ([1, 2, 3, 4], [1, 2, 3, 4])]),
    (drop_small, [([3, 1, 4], [3, 4]), ([1, 4], [1, 4])]),
]


@pytest.mark.parametrize(("function", "runs"), CASES)
def test_one_program_takes_every_path(function, runs):
    program = trace(function, "int64[n]")
    for argument, expected in runs:
        assert function(to_tensor(argument)).tolist() == expected
        assert interpret(program, np.array(argument))[0].tolist() == expected


def test_a_plain_condition_is_not_staged():
    program = trace(lambda x: control.cond(x.shape[0] >= 0, lambda: [-x], list), "int64[n]")
    assert names(program) == ["neg"]


def test_sizes_that_agree_stay_known():
    def function(x, flag):
        (y,) = control.cond(flag, lambda: [x + 1], lambda: [x])
        return control.while_loop(lambda z: flag, lambda z: [z + y], [y])

    program = trace(function, "int64[n, 3]", "bool[]")
    assert program.outputs[0].shape == program.inputs[0].shape


def test_the_paths_must_agree_in_dtype_and_rank():
    with pytest.raises(TypeError, match="differ in dtype or rank"):
        trace(lambda x: control.cond(x[0], lambda: [x], lambda: [x[None]]), "bool[2]")
    with pytest.raises(TypeError, match="differ in dtype or rank"):
        body = lambda y: [prims.cast(y, dtype=dtypes.int8)]  # noqa: E731
        trace(lambda x: control.while_loop(lambda y: y, body, [x]), "bool[]")


def test_a_condition_has_one_element():
    program = trace(lambda x: control.cond(x, lambda: [x], lambda: [x]), "bool[n]")
    with pytest.raises(ValueError, match="2 elements is ambiguous"):
        interpret(program, np.ones(2, bool))


def test_a_tensor_cannot_escape_its_branch():
    def function(x):
        leaked = []
        control.cond(x, lambda: leaked.append(~x) or [], list)
        return leaked

    with pytest.raises(StagingError, match="outside the branch"):
        trace(function, "bool[]")
