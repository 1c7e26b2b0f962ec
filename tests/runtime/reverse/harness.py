"""Three ways to get the gradient of one function, and finite differences to hold them to."""

from functools import partial

import numpy as np

import congeal as cg
from congeal.runtime import gradients
from congeal.runtime.interpreter import interpret
from congeal.runtime.ir import TensorType
from congeal.runtime.reverse.compiled import DifferentiableProgram
from congeal.runtime.sizes import fresh_size
from congeal.runtime.tracer import Tracer
from congeal.runtime.verifier import verify


def checked(program):
    verify(program)
    return partial(interpret, program)


def floats(arrays):
    return [position for position, array in enumerate(arrays) if array.dtype.kind == "f"]


def tensors(arrays):
    return [cg.to_tensor(array, stop_gradient=array.dtype.kind != "f") for array in arrays]


def leaf_inputs(tracer, arrays, dynamic=True):
    """An input for each array, with a size of its own on each axis. Floats want gradients."""
    inputs = []
    for array in arrays:
        shape = tuple(fresh_size() if dynamic else size for size in array.shape)
        inputs.append(x := tracer.input(TensorType(array.dtype, shape)))
        if array.dtype.kind == "f":
            x._stop_gradient = False
            tracer.leaves[x._data] = x
    return inputs


def trace(function, arrays, dynamic=True):
    with Tracer() as tracer:
        results = function(*leaf_inputs(tracer, arrays, dynamic))
        return tracer.finish(results if isinstance(results, (list, tuple)) else [results])


def differentiable(function, arrays, dynamic=True, compile=checked):
    program = trace(function, arrays, dynamic)
    return DifferentiableProgram(program, floats(arrays), range(len(program.outputs)), compile)


def eager(function, arrays, dynamic=None):
    inputs = tensors(arrays)
    function(*inputs).backward()
    return [x.gradient() for x in inputs]


def inside(function, arrays, dynamic=True, compile=checked):
    """`backward()` is part of the program."""

    def step(*inputs):
        function(*inputs).backward()
        results = []
        for x in inputs:
            grad, present = gradients.stored_grad(x)
            flag = cg.to_tensor(grad is not None) if present is None else present
            results += [x if grad is None else grad, flag]
        return results

    results = compile(trace(step, arrays, dynamic))(*arrays)
    return [grad if flag else None for grad, flag in zip(results[::2], results[1::2], strict=True)]


def outside(function, arrays, dynamic=True, compile=checked):
    """`backward()` is eager, and goes through the program."""
    program = differentiable(function, arrays, dynamic, compile)
    return eager(lambda *inputs: program(inputs)[0], arrays)


WAYS = [eager, inside, outside]


def finite_differences(function, arrays, step=1e-6):
    def value(position, index, shift):
        moved = [array.copy() for array in arrays]
        moved[position][index] += shift
        return function(*tensors(moved)).numpy().sum()

    grads = [np.zeros(array.shape) for array in arrays]
    for position in floats(arrays):
        for index in np.ndindex(arrays[position].shape):
            change = value(position, index, step) - value(position, index, -step)
            grads[position][index] = change / (2 * step)
    return grads


def assert_gradients(way, function, arrays, dynamic=True):
    """The numbers are those of finite differences, and a gradient is absent where it is eagerly."""
    found, expected = way(function, arrays, dynamic), finite_differences(function, arrays)
    assert [g is None for g in found] == [g is None for g in eager(function, arrays)]
    for grad, reference in zip(found, expected, strict=True):
        grad = np.zeros_like(reference) if grad is None else grad
        assert grad.shape == reference.shape
        np.testing.assert_allclose(grad, reference, rtol=1e-5, atol=1e-6)


def gradient_penalty(function):
    """A function of the gradient for the first input, so that its own gradient is a second one."""
    return lambda *inputs: cg.sin(cg.grad(function(*inputs), inputs[0], create_graph=True)[0])


def assert_second_derivatives(way, function, arrays, dynamic=True):
    if way is outside:  # both derivatives are taken eagerly, through the program
        program = differentiable(function, arrays, dynamic)
        through = gradient_penalty(lambda *inputs: program(inputs)[0])
        way = lambda _, arrays, dynamic: eager(through, arrays)  # noqa: E731
    assert_gradients(way, gradient_penalty(function), arrays, dynamic)


def sample(*shapes):
    """For a tuple, numbers between 0.2 and 0.9 in that shape; for anything else, itself."""
    generator = np.random.default_rng(0)
    return [
        np.asarray(generator.uniform(0.2, 0.9, item) if type(item) is tuple else item)
        for item in shapes
    ]
