"""PyLayer and hooks: eagerly, and as custom gradients in a program."""

import numpy as np
import pytest

import congeal as cg
from congeal.autograd import PyLayer
from congeal.jit.archive import Archive, read_archive, write_archive
from congeal.kernels.executable import compile_program
from congeal.runtime import prims
from congeal.runtime.control import cond
from congeal.runtime.errors import StagingError
from congeal.runtime.pruning import prune
from congeal.runtime.reverse.compiled import DifferentiableProgram
from congeal.runtime.reverse.custom import without_custom_gradients
from tests.runtime.reverse.harness import (
    WAYS,
    assert_gradients,
    assert_second_derivatives,
    checked,
    eager,
    inside,
    outside,
    sample,
    trace,
)
from tests.runtime.reverse.test_control_flow import repeat


class ScaledExp(PyLayer):
    """Saves an input and an output, and has two outputs."""

    @staticmethod
    def forward(ctx, x, w, scale=1.0):
        y, ctx.scale = cg.exp(x * w * scale), scale
        ctx.save_for_backward(x, w, y)
        return y, x + w

    @staticmethod
    def backward(ctx, grad, sum_grad):
        x, w, y = ctx.saved_tensor()
        return grad * y * w * ctx.scale + sum_grad, grad * y * x * ctx.scale + sum_grad


class NumPySine(PyLayer):
    @staticmethod
    def forward(ctx, x, w):
        ctx.cosine = np.cos(x.numpy() * w.numpy())
        ctx.save_for_backward(x, w)
        return cg.to_tensor(np.sin(x.numpy() * w.numpy()))

    @staticmethod
    def backward(ctx, grad):
        x, w = ctx.saved_tensor()
        slope = grad * cg.to_tensor(ctx.cosine)
        return slope * w, slope * x


class NumPyBackward(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 3

    @staticmethod
    def backward(ctx, grad):
        return cg.to_tensor(grad.numpy() * 3)


class Reversal(PyLayer):
    @staticmethod
    def forward(ctx, x, ignored):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -2 * grad, None


def straight(x, w):
    return cg.sin(ScaledExp.apply(x, w, scale=0.5)[0])


def in_a_loop(x, w):
    return repeat(2, lambda i, h: [cg.sin(cg.multiply(*ScaledExp.apply(h, w)))], x)[0]


def not_taken(x, w):
    y = NumPySine.apply(w, w)
    return cond(x.sum() < 0, lambda: [y], lambda: [x * x])[0]


def numpy_in_a_loop(x, w):
    return repeat(3, lambda i, h: [NumPySine.apply(h, w)], x)[0]


def numpy_in_a_branch(x, w):
    return cond(x.sum() > 0, lambda: [NumPySine.apply(x, w)], lambda: [x])[0]


def numpy_backward(x, w):
    return cg.sin(NumPyBackward.apply(x * w))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "function",
    [
        straight,
        in_a_loop,
        NumPySine.apply,
        not_taken,
        numpy_in_a_loop,
        numpy_in_a_branch,
        numpy_backward,
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_first_derivative(function, way, dynamic):
    assert_gradients(way, function, sample((2,), (2,)), dynamic)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("function", [straight, in_a_loop])
def test_second_derivative(function, way):
    assert_second_derivatives(way, function, sample((2,), (2,)), dynamic=False)


@pytest.mark.parametrize("way", WAYS)
def test_the_backward_replaces_the_true_gradient(way):
    grads = way(Reversal.apply, sample((2,), (2,)))
    assert (grads[0].tolist(), grads[1]) == ([-2, -2], None)


def test_pruning_keeps_the_backward_and_back_ends_do_not_see_it():
    arrays = sample((2,), (2,))
    program = prune(trace(Reversal.apply, arrays), keep_inputs=True)[0]
    assert prims.custom_gradient in [op.primitive for op in program.body.ops]
    assert not any(op.regions for op in without_custom_gradients(program).body.ops)
    np.testing.assert_array_equal(compile_program(program).run(*arrays)[0], arrays[0])


def test_the_backward_is_saved_with_the_program(tmp_path):
    arrays, path = sample((2,), (2,)), tmp_path / "layer.congeal"
    write_archive(path, Archive({"forward": trace(Reversal.apply, arrays)}, {}, {}))
    program = DifferentiableProgram(read_archive(path).programs["forward"], [0, 1], [0], checked)
    grads = eager(lambda *inputs: program(inputs)[0], arrays)
    assert (grads[0].tolist(), grads[1]) == ([-2, -2], None)


def test_a_numpy_layer_cannot_be_saved(tmp_path):
    program = trace(NumPySine.apply, sample((2,), (2,)))
    with pytest.raises(StagingError, match="NumPySine.*computes in NumPy"):
        write_archive(tmp_path / "layer.congeal", Archive({"forward": program}, {}, {}))


def test_the_backward_of_a_layer_behind_the_wanted_tensor_does_not_run():
    def function(x, w):
        y = NumPySine.apply(x, w)
        return cg.grad(y * y, y)

    program = without_custom_gradients(trace(function, sample((2,), (2,))))
    assert sum(op.primitive is prims.host_call for op in program.body.walk()) == 1


@pytest.mark.parametrize("way", WAYS)
def test_a_hook_in_a_loop_runs_once_for_each_pass(way):
    seen = []

    def step(i, h):
        y = h * 3
        y.register_hook(lambda grad: seen.append(grad.tolist()) or grad + 1)
        return [y]

    (grad,) = way(lambda x: repeat(2, step, x)[0], sample((1,)))
    assert (seen, grad.tolist()) == ([[1], [6]], [21])


@pytest.mark.parametrize("way", [inside, outside])
def test_a_numpy_layer_that_changes_its_argument_is_refused(way):
    class Doubles(NumPyBackward):
        @staticmethod
        def forward(ctx, x):
            return x.add_(cg.to_tensor(x.numpy()))

    with pytest.raises(StagingError, match="Doubles.*changes an argument"):
        way(lambda x: Doubles.apply(x * 1), sample((2,)))


@pytest.mark.parametrize("way", WAYS)
def test_a_layer_cannot_change_an_argument_that_wants_a_gradient(way):
    class Doubles(Reversal):
        @staticmethod
        def forward(ctx, x, ignored):
            return x.add_(x)

    with pytest.raises(NotImplementedError, match="Doubles.forward changes in place"):
        way(lambda x: Doubles.apply(x * 1, x), sample((2,)))
