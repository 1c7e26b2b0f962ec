"""Bad input gives one error, which names the operation, whether it is eager or compiled."""

# ruff: noqa: E501 (a case reads best on one line)

import re

import numpy as np
import pytest

import congeal as cg
from congeal import kernels
from tests.ops.tracing import trace

# fmt: off
CASES = [  # each function gets a [2, 3] tensor of ones
    (lambda x: x + x.T, ValueError, "add: shapes [2, 3] and [3, 2]"),
    (lambda x: x @ x, ValueError, "matmul: shapes [2, 3] and [2, 3]"),
    (lambda x: x.matmul(x[:, 0]), ValueError, "matmul: shapes [2, 3] and [2]"),
    (lambda x: x.sum(2), ValueError, "sum: axis 2 is out of range for the shape [2, 3]"),
    (lambda x: x.mean([1, -1]), ValueError, "mean: axes [1, 1] repeat"),
    (lambda x: x[:0].max(), ValueError, "max: the shape [0, 3] is empty"),
    (lambda x: x.reshape([4, -1]), ValueError, "reshape: cannot turn the shape [2, 3] into [4, -1]"),
    (lambda x: x.reshape([-1, -1]), ValueError, "reshape: cannot turn"),
    (lambda x: x.reshape([5]), ValueError, "reshape: cannot turn the shape [2, 3] into [5]"),
    (lambda x: x.reshape([2.0, 3]), TypeError, "reshape: expected an integer, not float"),
    (lambda x: x.transpose([0]), ValueError, "transpose: [0] does not order"),
    (lambda x: x.expand([4, 3]), ValueError, "[2, 3] does not stretch to [4, 3]"),
    (lambda x: x.flatten(1, 0), ValueError, "flatten: axis 1 comes after 0"),
    (lambda x: cg.concat([x, x.T]), ValueError, "concat: shapes [2, 3] and [3, 2]"),
    (lambda x: cg.concat([]), ValueError, "concat: there must be"),
    (lambda x: cg.stack([x, x.T]), ValueError, "stack: shapes [2, 3] and [3, 2]"),
    (lambda x: x.split(2, 1), ValueError, "split: cannot cut axis 1 of the shape [2, 3]"),
    (lambda x: x.split([4, -1]), ValueError, "split: cannot cut axis 0"),
    (lambda x: x.split([-1, -1]), ValueError, "split: cannot cut axis 0"),
    (lambda x: x.unstack(0, 3), ValueError, "unstack: axis 0 of the shape [2, 3]"),
    (lambda x: x.gather(cg.to_tensor([2])), IndexError, "index 2 is out of range for a size of 2"),
    (lambda x: x.gather(x[0]), TypeError, "gather: an index must hold integers"),
    (lambda x: x.gather_nd(cg.to_tensor([0, 3])), IndexError, "index 3 is out of range"),
    (lambda x: x.take_along_axis(cg.to_tensor([[3]]), 1), IndexError, "index 3 is out of range"),
    (lambda x: x.scatter(cg.arange(2), x.T), ValueError, "scatter: shapes [2, 3] and [2] and [3, 2]"),
    (lambda x: cg.where(x, x, x), TypeError, "where: the mask must be bool"),
    (lambda x: x.topk(4), ValueError, "topk: cannot take 4 elements"),
    (lambda x: x.clip(2, 1), ValueError, "clip: min 2 is above max 1"),
    (lambda x: x.dot(x.T), ValueError, "dot: shapes [2, 3] and [3, 2]"),
    (lambda x: x.bitwise_and(x), TypeError, "float32 tensors are not supported"),
    (lambda x: cg.einsum("ij,jk", x), ValueError, "einsum: 'ij,jk' does not fit"),
    (lambda x: cg.einsum("ij->k", x), ValueError, "einsum: the result"),
    (lambda x: cg.zeros([x.shape[0] - 3]), ValueError, "zeros: the shape [-1] has a negative size"),
    (lambda x: cg.arange(0, 3, x.shape[0] - 2), ValueError, "arange: the step cannot be zero"),
    (lambda x: (-x[0]).cast("int64").bincount(), ValueError, "bincount: an element is negative"),
    (lambda x: (x * 2).bernoulli(), ValueError, "bernoulli: a probability"),
    (lambda x: x.multinomial(4), ValueError, "multinomial: too few weights"),
    (lambda x: cg.linalg.inv(x), ValueError, "inv: expected square matrices, not the shape [2, 3]"),
    (lambda x: cg.linalg.inv(x[:, :2]), ValueError, "inv: a matrix is singular"),
    (lambda x: cg.linalg.cholesky(-x[:, :2]), ValueError, "not positive definite"),
    (lambda x: x[0].clone().add_(x), ValueError, "shape [2, 3] cannot be written to a tensor of shape [3]"),
    (lambda x: x.cast("int32").add_(0.5), TypeError, "float32 result cannot be written"),
    (lambda x: x.clone().set_value(x[:1]) or x, ValueError, "set_value: a tensor of shape [2, 3]"),
    (lambda x: cg.sum([1, 2]), TypeError, "sum: expected a Tensor, not list"),
]
# fmt: on
ONES = np.ones((2, 3), "float32")


def run_traced(function, shape):
    program = trace(function, ("float32", shape))
    random_key = [np.zeros(2, "int64")] * (len(program.inputs) - 1)
    return kernels.compile_program(program, "reference").run(ONES, *random_key)


@pytest.mark.parametrize(("function", "error", "text"), CASES, ids=[case[2] for case in CASES])
def test_same_error_eager_and_compiled(function, error, text):
    with pytest.raises(error, match=re.escape(text)) as eager:
        function(cg.to_tensor(ONES))
    with pytest.raises(error) as static:
        run_traced(function, "2 3")
    assert str(static.value) == str(eager.value)
    with pytest.raises(error):
        run_traced(function, "a b")


@pytest.mark.parametrize(
    ("function", "fits", "does_not"),
    [
        (lambda x: x.squeeze(0), (1, 2), (2, 2)),
        (lambda x: x.squeeze(), (2, 2), (1, 2)),
        (lambda x: x.reshape([0, 0, 1]), (2, 2), (0, 2)),
        (lambda x: x.tile([1, 5]).reshape([x.size, -1]), (2, 2), (0, 2)),
    ],
)
def test_a_shape_that_would_differ_from_eager_is_refused(function, fits, does_not):
    run = kernels.compile_program(trace(function, ("float32", "a b")), "reference").run
    assert run(np.ones(fits, "float32"))[0].shape == function(cg.ones(fits)).shape
    with pytest.raises(ValueError, match="squeeze|reshape"):
        run(np.ones(does_not, "float32"))
