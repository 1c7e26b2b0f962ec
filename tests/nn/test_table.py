"""Every row of the table: values and gradients, eager and as one program for all sizes."""

from collections import defaultdict

import numpy as np
import pytest

import congeal as cg
from congeal import kernels
from congeal.runtime.ir import TensorType
from congeal.runtime.sizes import fresh_size
from congeal.runtime.tracer import Tracer
from tests.nn.table import ACTIVATIONS, ROWS

SIZES = [{"n": 2, "h": 5, "w": 6}, {"n": 1, "h": 4, "w": 7}]
by_row = pytest.mark.parametrize("row", ROWS, ids=[row.label for row in ROWS])


def type_of(text, letters):
    shape = tuple(letters[n] if n.isalpha() else int(n) for n in text.strip("#").split())
    return TensorType(np.dtype("int64" if "#" in text else "float64"), shape)


def arrays_for(row, letters, seed=0):
    random = np.random.default_rng(seed)
    types = [type_of(text, letters) for text in row.inputs]
    return [
        random.normal(size=s) if d.kind == "f" else random.integers(3, size=s) for d, s in types
    ]


def several(result):
    return list(result) if isinstance(result, tuple) else [result]


def with_gradients(row, tensors):
    """The results, and the gradients of the sum of their sines."""
    wanted = [x for x in tensors if x.dtype == cg.float64]
    for x in wanted:
        x.stop_gradient = False
    results = several(row.function(*tensors))
    return results, cg.grad(sum(y.sin().sum() for y in results), wanted) if wanted else []


def check(row, arrays, results, grads):
    for got, expected in zip(results, several(row.formula(*arrays)), strict=True):
        assert got.shape == np.shape(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-10)
    positions = [position for position, x in enumerate(arrays) if x.dtype.kind == "f"]
    for position, grad in zip(positions, grads, strict=True):
        assert grad.shape == arrays[position].shape
        direction = np.random.default_rng(position).normal(size=grad.shape)
        ends = []
        for step in (1e-6, -1e-6):
            moved = [x + step * direction if i == position else x for i, x in enumerate(arrays)]
            ends.append(sum(np.sin(y).sum() for y in several(row.formula(*moved))))
        slope = (ends[0] - ends[1]) / 2e-6
        np.testing.assert_allclose((grad * direction).sum(), slope, rtol=1e-5, atol=1e-7)


@by_row
def test_eager(row):
    for letters in SIZES:
        arrays = arrays_for(row, letters)
        results, grads = with_gradients(row, [cg.to_tensor(x) for x in arrays])
        check(row, arrays, [y.numpy() for y in results], [g.numpy() for g in grads])


@by_row
@pytest.mark.parametrize("backend", kernels.BACKENDS)
def test_one_program_serves_all_sizes(row, backend):
    letters = defaultdict(fresh_size)
    with Tracer() as tracer:
        results, grads = with_gradients(
            row, [tracer.input(type_of(x, letters)) for x in row.inputs]
        )
        program = tracer.finish([*results, *grads])
    captured = [tensor.numpy() for tensor in tracer.twins]
    run = kernels.compile_program(program, backend).run
    for sizes in SIZES:
        arrays = arrays_for(row, sizes)
        outputs = run(*arrays, *captured)
        check(row, arrays, outputs[: len(results)], outputs[len(results) :])
    if row.label == "LogSoftmax(axis=0)":  # a program has no maximum over an empty dynamic axis
        return
    arrays = arrays_for(row, {"n": 0, "h": 4, "w": 4})
    results, grads = with_gradients(row, [cg.to_tensor(x) for x in arrays])
    for got, eager in zip(run(*arrays, *captured), [*results, *grads], strict=True):
        assert got.shape == eager.shape
        np.testing.assert_allclose(got, eager, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("row", ACTIVATIONS, ids=[row.label for row in ACTIVATIONS])
def test_activations_take_any_shape_and_float_dtype(row):
    for shape in ([], [0, 3], [3, 0]):
        assert row.function(cg.ones(shape)).shape == shape
    values = np.array([[-2.0, -0.25, 0.5, 1.0]])
    for dtype in (cg.float16, cg.bfloat16, cg.float32):
        result = row.function(cg.to_tensor(values, dtype))
        assert result.dtype == dtype
        np.testing.assert_allclose(result.astype("float64"), row.formula(values), 2e-2, 1e-3)
