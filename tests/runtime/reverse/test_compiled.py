"""An eager `backward()` through a whole program."""

import numpy as np
import pytest

import congeal as cg
from congeal.kernels.executable import compile_program
from congeal.runtime import prims
from congeal.runtime.reverse.compiled import DifferentiableProgram
from tests.runtime.reverse.harness import (
    checked,
    differentiable,
    eager,
    inside,
    outside,
    sample,
    tensors,
    trace,
)
from tests.runtime.reverse.test_control_flow import CASES, recurrence


def test_an_output_without_a_gradient_plays_no_part():
    arrays = [np.array([1.0, 2.0]), np.array([3.0, 0.0]), np.array([0.0, 1.0])]
    program = differentiable(lambda x, a, b: [x * x + a, cg.sqrt(a) + cg.log(b)], arrays)
    x, a, b = inputs = tensors(arrays)
    program(inputs)[0].backward()
    assert (x.grad.tolist(), a.grad.tolist(), b.grad) == ([2, 4], [1, 1], None)


def test_two_forwards_before_one_backward():
    short, long = sample((2,), (2,), 1), sample((3,), (3,), 4)
    program = differentiable(recurrence, short)
    first, second = tensors(short), tensors(long)
    (program(first)[0].sum() + program(second)[0].sum()).backward()
    for inputs, arrays in ((first, short), (second, long)):
        np.testing.assert_allclose(inputs[1].gradient(), eager(recurrence, arrays)[1])


def test_the_graph_is_freed_unless_it_is_retained():
    (x,) = inputs = tensors(arrays := sample((2,)))
    (y,) = differentiable(cg.exp, arrays)(inputs)
    y.backward(retain_graph=True)
    y.backward()
    np.testing.assert_allclose(x.gradient(), 2 * np.exp(arrays[0]))
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_a_backward_is_compiled_when_it_is_first_needed():
    compiled = []
    arrays = sample((2,))
    program = differentiable(cg.sin, arrays, compile=lambda p: compiled.append(p) or checked(p))
    outputs = [program(tensors(arrays))[0] for _ in range(2)]
    assert len(compiled) == 1
    for output in outputs:
        output.backward()
    assert len(compiled) == 2


def test_cheap_values_are_not_kept_and_products_are_not_repeated():
    def layers(x, w, b):
        return cg.maximum(x @ w.T + b, cg.zeros([], "float64")) @ w

    compiled = []
    arrays = sample((2, 3), (4, 3), (4,))
    outside(layers, arrays, False, lambda p: compiled.append(p) or checked(p))
    forward, backward = compiled
    assert [value.shape for value in forward.outputs] == [(2, 3), (2, 4)]
    assert sum(op.primitive is prims.matmul for op in backward.body.walk()) == 4


def test_only_chosen_inputs_and_outputs_are_tracked():
    arrays = sample((2,), (2,))
    program = trace(lambda x, w: [x * w, x + w, x], arrays)
    x, w = inputs = tensors(arrays)
    product, total, same = DifferentiableProgram(program, [1], [0], checked)(inputs)
    product.backward()
    assert total.stop_gradient and same.stop_gradient and x.grad is None
    np.testing.assert_array_equal(w.gradient(), arrays[0])


def test_shared_memory_that_changes_after_the_forward_does_not_change_the_gradient():
    memory, w = np.array([1.0, 2.0]), tensors(sample((2,)))[0]
    program = DifferentiableProgram(trace(cg.multiply, [memory] * 2), [1], [0], checked)
    (y,) = program([cg.to_variable(memory), w])
    memory[:] = 0
    y.backward()
    assert w.grad.tolist() == [1, 2]


def test_third_derivative():
    (x,) = inputs = tensors(arrays := sample((2,)))
    result = differentiable(cg.sin, arrays)(inputs)
    for _ in range(3):
        result = cg.grad(result, x, create_graph=True)
    np.testing.assert_allclose(result[0].numpy(), -np.cos(arrays[0]))


NATIVE = ["branch-0", "over_rows-(3, 2)", "growing-3", "power-2"]


@pytest.mark.parametrize("way", [inside, outside])
@pytest.mark.parametrize(("function", "shapes"), [entry for entry in CASES if entry.id in NATIVE])
def test_the_default_back_end_agrees_with_eager_code(function, shapes, way):
    arrays = sample(*shapes)
    found = way(function, arrays, compile=lambda program: compile_program(program).run)
    for grad, expected in zip(found, eager(function, arrays), strict=True):
        assert (grad is None) == (expected is None)
        if grad is not None:
            np.testing.assert_allclose(grad, expected, rtol=1e-10)
