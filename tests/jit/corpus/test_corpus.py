"""Each case is one native program that agrees with NumPy: called, loaded and differentiated."""

import numpy as np
import pytest

import congeal as cg
from tests.jit.corpus.support import VOCABULARY, bind, load_cases, numpy_vocabulary

CASES = load_cases()


def leaves(result):
    if isinstance(result, (tuple, list)):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def weights(position, shape):
    """The loss is the sum of the float outputs, each element times one of these."""
    size = int(np.prod(shape))
    return np.array((1.5 + np.cos(np.arange(size) + position)).reshape(shape), "float32")


@np.errstate(all="ignore")
def numpy_answer(case, inputs):
    try:
        return [np.array(leaf) for leaf in leaves(case.fn(*inputs))]
    except Exception as error:
        return error


def central_differences(case, inputs, step=1e-6):
    def loss(index, shift):
        wide = [a.astype("float64" if a.dtype.kind == "f" else a.dtype) for a in inputs]
        wide[case.first_float][index] += shift
        outputs = enumerate(map(np.asarray, leaves(case.fn(*wide))))
        return sum((y * weights(k, y.shape)).sum() for k, y in outputs if y.dtype.kind == "f")

    shape = inputs[case.first_float].shape
    rises = [loss(index, step) - loss(index, -step) for index in np.ndindex(shape)]
    return np.reshape(rises, shape) / (2 * step)


def compile_case(case):
    bind({name: getattr(cg, name) for name in VOCABULARY})
    spec = [cg.static.InputSpec(list(a.shape), a.dtype) for a in case.arguments]
    return cg.jit.to_static(case.fn, input_spec=spec)


def assert_close(got, want, tolerance):
    got = np.array(got)
    assert got.shape == want.shape
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 10)
    else:
        np.testing.assert_array_equal(got, want)


def assert_answers(function, case, expected):
    for inputs, want in zip(case.inputs, expected, strict=True):
        tensors = list(map(cg.to_tensor, inputs))
        if isinstance(want, Exception):
            with pytest.raises(type(want)):
                function(*tensors)
            continue
        for pair in zip(leaves(function(*tensors)), want, strict=True):
            assert_close(*pair, tolerance=1e-3)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_called_and_saved(case, tmp_path):
    bind(numpy_vocabulary())
    expected = [numpy_answer(case, inputs) for inputs in case.inputs]
    compiled = compile_case(case)
    assert_answers(case.fn, case, expected)
    assert_answers(compiled, case, expected)
    assert len(compiled.program_cache) == 1
    cg.jit.save(compiled, tmp_path / "program")
    assert_answers(cg.jit.load(tmp_path / "program"), case, expected)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.grad])
def test_gradient(name):
    case = CASES[name]
    bind(numpy_vocabulary("float64"))
    expected = [central_differences(case, inputs) for inputs in case.inputs]
    compiled = compile_case(case)
    for inputs, want in zip(case.inputs, expected, strict=True):
        tensors = list(map(cg.to_tensor, inputs))
        x = tensors[case.first_float]
        x.stop_gradient = False
        terms = [
            (y * cg.to_tensor(weights(k, y.shape))).sum()
            for k, y in enumerate(leaves(compiled(*tensors)))
            if isinstance(y, cg.Tensor) and not y.stop_gradient
        ]
        if terms:
            sum(terms).backward()
        assert_close(cg.zeros_like(x) if x.grad is None else x.grad, want, tolerance=1e-2)
