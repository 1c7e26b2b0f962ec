import numpy as np
import pytest

from congeal.runtime import control, prims
from congeal.runtime.creation import to_tensor
from congeal.runtime.inlining import inline
from congeal.runtime.interpreter import interpret
from congeal.runtime.state import grad_mode
from tests.runtime.programs import names, observe, random_arrays, random_program, trace, type_of


def inlined(program, *types):
    return trace(lambda *inputs: inline(program, inputs), *types)


@pytest.mark.parametrize("seed", range(200, 240))
def test_random_programs_agree_at_static_sizes(seed):
    program, arrays = random_program(seed), random_arrays(seed)
    expected = observe(program, arrays)
    try:
        copy = inlined(program, *map(type_of, arrays))
    except (ValueError, IndexError, ArithmeticError):
        assert isinstance(expected[1], type)  # what is sure to fail may do so while tracing
    else:
        assert observe(copy, arrays) == expected


def test_static_sizes_stay_static_and_settle_branches():
    def function(x, y):
        total = x[1:] + y
        flatten = lambda: [prims.reshape(total, shape=(1,))]  # noqa: E731
        return control.cond(total.shape[0] == 1, flatten, lambda: [-total])

    copy = inlined(trace(function, "float32[n]", "float32[m]"), "float32[4]", "float32[1]")
    assert copy.outputs[0].shape == (3,)
    assert "if" not in names(copy)


@pytest.mark.parametrize("loops", [False, True])
def test_an_ill_typed_region_raises_only_when_it_runs(loops):
    def function(x, flag):
        def pair(*_):
            return [prims.reshape(x, shape=(2,))]

        if loops:
            return control.while_loop(lambda y: flag, pair, [x])
        return control.cond(flag, pair, lambda: [x])

    copy = inlined(trace(function, "int64[n]", "bool[]"), "int64[3]", "bool[]")
    assert interpret(copy, np.arange(3), np.array(False))[0].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"cannot turn the shape \[3\] into \[2\]"):
        interpret(copy, np.arange(3), np.array(True))


def test_inputs_must_fit():
    program = trace(lambda x, y: x[5] + y, "float32[n]", "float32[n]")
    with pytest.raises(ValueError, match="takes"):
        inlined(program, "float32[8]", "int64[8]")
    with pytest.raises(ValueError, match=r"expected the shape \[8\], not \[9\]"):
        inlined(program, "float32[8]", "float32[9]")
    with pytest.raises(IndexError, match="index 5 is out of range for a size of 2"):
        inlined(program, "float32[2]", "float32[2]")
    arrays = np.ones(8, np.float32), np.ones(9, np.float32)
    assert observe(inlined(program, "float32[a]", "float32[b]"), arrays)[1] is ValueError


@pytest.mark.parametrize("enabled", [True, False])
def test_stop_gradient_follows_dependence(enabled):
    def function(x, y, k):
        def shift(i, a, b, c):
            return [i + 1, b, c, c]

        late = control.while_loop(lambda i, *_: i < k, shift, [to_tensor(0), y, y, x])[1]
        return [x * y, -y, prims.detach(x) * y, prims.where(x > 0, y, y), x > 0, late]

    def caller(x, y, k):
        x.stop_gradient = False
        with grad_mode(enabled):
            results = inline(program, [x, y, k])
        wanted = [not result.stop_gradient for result in results]
        assert wanted == [enabled, False, False, False, False, enabled]
        (results[0] + x).backward()
        return x.grad

    types = "float32[]", "float32[]", "int64[]"
    program = trace(function, *types)
    arrays = np.array(2, np.float32), np.array(5, np.float32), np.array(0)
    assert interpret(trace(caller, *types), *arrays) == (6 if enabled else 1,)
