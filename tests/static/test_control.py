import numpy as np
import pytest

import congeal as cg
from congeal import nn, static
from congeal.static.nn import cond, while_loop
from tests.static.models import assert_close, weight


def nested_results(x):
    chosen = cond(x.sum() > 0, lambda: {"a": x * x, "b": [x[:1]]}, lambda: {"a": -x, "b": [x]})
    return chosen["a"] + chosen["b"][0].sum()


def halve_until_small(x):
    start = [cg.zeros([], "int64"), x]
    count, y = while_loop(lambda i, y: y.abs().max() > 1, lambda i, y: (i + 1, y / 2), start)
    return y * count


def grow(x):
    (y,) = while_loop(lambda y: y.abs().sum() < 20, lambda y: cg.concat([y, y * 2]), [x])
    return y


def write_in_a_branch(x):
    y = x * 1
    first = y[:1]
    cond(x.sum() > 0, lambda: y.__setitem__(0, x[1] * 3))
    return y + first


def write_in_a_nested_loop(x):
    total = cg.zeros([2])

    def body(i):
        cond(x[i % 2] > 0, lambda: total.add_(x), lambda: total.subtract_(x * 2))
        return [i + 1]

    while_loop(lambda i: (i < 3) & (total.abs().sum() < 12), body, [cg.zeros([], "int64")])
    return total


CASES = [nested_results, halve_until_small, grow, write_in_a_branch, write_in_a_nested_loop]
INPUTS = np.array([[0.5, 0.25], [-9.0, 3.0], [2.0, -1.0]], "float32")


def with_gradient(function, array):
    x = cg.to_tensor(array, stop_gradient=False)
    y = function(x)
    return y.numpy(), cg.grad(y, x)[0].numpy()


@pytest.mark.parametrize("function", CASES)
def test_static_eager_and_compiled_agree(function, executor):
    x = static.data("x", [2])
    x.stop_gradient = False
    y = function(x)
    fetches = [y, *static.gradients(y, x)]
    cg.disable_static()
    compiled = cg.jit.to_static(function, backend="reference")
    for array in INPUTS:
        by_hand = executor.run(feed={"x": array}, fetch_list=fetches)
        results = by_hand, with_gradient(compiled, array), with_gradient(function, array)
        for first, second, eager in zip(*results, strict=True):
            assert_close(first, eager)
            assert_close(second, eager)


def test_layers_in_a_branch_change_only_when_it_is_taken(executor):
    x, flag = static.data("x", [None, 2]), static.data("flag", [1], "bool")
    net, scale = (
        nn.Sequential(nn.BatchNorm1D(2), nn.Dropout(0.5)),
        cg.create_parameter([1], "float32"),
    )
    y = cond(flag, lambda: net(x), lambda: x)
    cg.optimizer.SGD(0.1, weight_decay=0.5).minimize((y * scale).sum())
    test = static.default_main_program().clone(for_test=True)
    executor.run(static.default_startup_program())
    executor.run(feed={"x": INPUTS, "flag": [False]})
    assert net[0].weight.numpy().tolist() == [1, 1] and net[0]._mean.numpy().tolist() == [0, 0]
    executor.run(feed={"x": INPUTS, "flag": [True]})
    (out,) = executor.run(test, {"x": INPUTS, "flag": [True]}, [y])
    assert_close(weight(net[0]._mean.name), 0.1 * INPUTS.mean(axis=0))
    cg.disable_static()
    assert_close(out, net.eval()(cg.to_tensor(INPUTS)).numpy())


def test_each_pass_draws_new_numbers(executor):
    def draw():
        start = [cg.zeros([0])]
        return while_loop(lambda y: y.shape[0] < 3, lambda y: cg.concat([y, cg.rand([1])]), start)

    got = executor.run(fetch_list=draw())
    cg.disable_static()
    cg.seed(0)
    np.testing.assert_array_equal(got[0], draw()[0].numpy())


def test_functions_that_do_not_fit_are_errors():
    x = static.data("x", [2])
    for build, error, message in [
        (lambda: cond(x[0] > 0, lambda: x, lambda: [x, x]), TypeError, "one branch returns"),
        (lambda: cond(x[0] > 0, lambda: x, lambda: x > 0), TypeError, "differ in dtype"),
        (lambda: cond(x > 0, lambda: x, lambda: x), ValueError, "2 elements"),
        (lambda: cond(x[0] > 0, x, x), TypeError, "`true_fn` must be a function"),
        (lambda: while_loop(lambda y: y[0] > 0, lambda y: [y, y], [x]), TypeError, "body takes"),
        (lambda: while_loop(lambda: True, lambda: [], []), ValueError, "empty"),
        (lambda: while_loop(lambda y: cg.rand([]) > 0.5, lambda y: y, [x]), RuntimeError, "test"),
    ]:
        with pytest.raises(error, match=message):
            build()
