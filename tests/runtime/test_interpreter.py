import numpy as np
import pytest

from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import to_tensor
from congeal.runtime.interpreter import interpret
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import wrap
from tests.runtime.programs import recursive, trace


@pytest.mark.parametrize(
    "shapes", [((2, 3), (3,)), ((1, 3), (1,)), ((2, 1), (4,)), ((0, 1), (0,)), ((2, 3), (2,))]
)
def test_dynamic_sizes_broadcast_as_numpys(shapes):
    program = trace(lambda x, y: x + y, "float64[a, b]", "float64[c]")
    x, y = (np.random.default_rng(0).random(shape) for shape in shapes)
    if shapes == ((2, 3), (2,)):
        with pytest.raises(ValueError, match="does not stretch"):
            interpret(program, x, y)
    else:
        np.testing.assert_array_equal(interpret(program, x, y)[0], x + y, strict=True)


@pytest.mark.parametrize(
    "other", [np.ones(3), np.ones(2, np.float32), np.ones(()), np.ones((2, 1))]
)
def test_inputs_must_have_their_types(other):
    program = trace(lambda x, y: x + y, "float64[n]", "float64[n]")
    for arrays in [(np.ones(2), other), (other, np.ones(2))]:
        with pytest.raises(ValueError, match="expected"):
            interpret(program, *arrays)


def test_outputs_share_memory_with_nothing():
    program, x = trace(lambda x: [x, x, x[::-1], to_tensor([5])], "int64[n]"), np.arange(3)
    for output in interpret(program, x):
        assert output.flags.c_contiguous
        output[...] = -1
    assert [y.tolist() for y in interpret(program, x)] == [[0, 1, 2], [0, 1, 2], [2, 1, 0], [5]]


def test_an_error_names_the_innermost_line():
    def pick(x):
        return [x[to_tensor([2])]]

    program = trace(lambda x: control.cond(x[0] == 0, lambda: pick(x), lambda: [x]), "int64[n]")
    with pytest.raises(IndexError, match="index 2 is out of range for a size of 2") as caught:
        interpret(program, np.arange(2))
    (note,) = caught.value.__notes__
    assert "in pick" in note
    assert "x[to_tensor([2])]" in note


def test_each_recursive_call_has_its_own_values():
    def fibonacci(recur, n):
        return control.cond(n < 2, lambda: [n], lambda: [recur(n - 1)[0] + recur(n - 2)[0]])

    program = trace(lambda n: recursive(fibonacci, [(dtypes.int64, ())], n), "int64[]")
    assert [interpret(program, np.array(n))[0] for n in range(8)] == [0, 1, 1, 2, 3, 5, 8, 13]


def test_a_host_call_gets_copies_and_its_results_are_checked():
    def repeat(array):
        array += 1
        return [np.repeat(array, 2) if len(array) > 1 else array.astype(float)]

    def function(x):
        attrs = {"function": repeat, "label": "repeat", "results": ((dtypes.int64, (None,)),)}
        y = wrap(*active_tracer().emit(prims.host_call, x._data, **attrs))
        return [x, y, to_tensor(y.shape[0])]

    program = trace(function, "int64[n]")
    assert [y.tolist() for y in interpret(program, np.arange(2))] == [[0, 1], [1, 1, 2, 2], 4]
    with pytest.raises(TypeError, match="repeat returned float64"):
        interpret(program, np.arange(1))
