"""`backward()` and `grad` inside a trace."""

import numpy as np
import pytest

import congeal as cg
from congeal.runtime.control import cond
from congeal.runtime.errors import StagingError
from congeal.runtime.state import state
from tests.runtime.reverse.harness import checked, sample, tensors, trace
from tests.runtime.reverse.test_control_flow import branch, repeat


def two_steps(x, w):
    losses = []
    for _ in range(2):
        losses.append(cg.sin(x * w).sum())
        losses[-1].backward()
        with cg.no_grad():
            w.subtract_(0.1 * w.grad)
        w.clear_gradient(False)
    return [*losses, w, x.grad]


def accumulated(x, w):
    y = x * w
    y.backward(w, retain_graph=True)
    x.clear_grad()
    cg.autograd.backward([y, cg.exp(y)])
    return [x.grad, w.grad]


def of_intermediates(x, w):
    hidden = cg.sin(x)
    other = hidden * w
    return cg.grad(other * hidden * x, [hidden, x], no_grad_vars=other)


def inside_a_branch(x, w):
    y = cg.sin(x * w)
    return cond(x.sum() > 0, lambda: cg.grad(y * y, w), lambda: [w])


def inside_a_loop(x, w):
    def descend(i, h):
        h = h.detach()
        h.stop_gradient = False
        return [(h - 0.1 * cg.grad(cg.sin(h * w), h)[0]).detach()]

    return repeat(3, descend, x.detach())


def leaf_that_is_a_view(x, w):
    moved = (x * 2).detach()
    moved.stop_gradient = False
    for _ in range(2):
        (moved * moved * w).backward()
        with cg.no_grad():
            moved.add_(moved.grad)
    return [moved, moved.grad]


def untracked_parts(x, w):
    with cg.no_grad():
        constant = cg.sin(x)
    (constant * x + x.detach() * w).backward()
    return [x.grad, w.grad]


def hooked(x, w):
    seen, y = [], x * w
    earlier = cg.sin(y)
    y.register_hook(lambda grad: grad * grad)
    y.register_hook(lambda grad: grad + 1)
    y.register_hook(seen.append)
    y.register_hook(lambda grad: grad * 0).remove()
    y.retain_grads()
    loss = earlier * y
    (direct,) = cg.grad(loss, y, retain_graph=True)
    loss.backward()
    return [direct, x.grad, y.grad, *seen]


@pytest.mark.parametrize(
    "function",
    [
        two_steps,
        accumulated,
        of_intermediates,
        inside_a_branch,
        inside_a_loop,
        leaf_that_is_a_view,
        untracked_parts,
        hooked,
    ],
)
def test_it_matches_eager_code(function):
    arrays = sample((3,), (3,))
    found = checked(trace(function, arrays))(*arrays)
    for array, expected in zip(found, function(*tensors(arrays)), strict=True):
        np.testing.assert_allclose(array, expected.numpy())


def test_the_hooks_of_a_captured_leaf_run():
    (w,) = tensors(arrays := sample((2,)))
    w.register_hook(lambda grad: grad * 10)

    def function(x):
        (x * w).backward()
        return w.grad

    (grad,) = checked(trace(function, arrays, dynamic=False))(*arrays, w.numpy())
    np.testing.assert_allclose(grad, arrays[0] * 10)
    assert w.grad is None


def test_an_input_that_the_path_taken_does_not_use_is_an_error_of_that_run():
    run = checked(trace(lambda *xs: cg.grad(branch(*xs), xs[1]), sample((2,), (2,), (2,), 0)))
    assert run(*sample((2,), (2,), (2,), 1))[0].shape == (2,)
    with pytest.raises(ValueError, match="do not depend on input 0"):
        run(*sample((2,), (2,), (2,), 0))


def test_a_freed_graph_is_an_error():
    def function(x):
        y = cg.sin(x)
        y.backward()
        (y * 2).backward()

    with pytest.raises(RuntimeError, match="retain_graph"):
        trace(function, sample((2,)))


@pytest.mark.parametrize("take", [lambda y, w: y.backward(), cg.grad])
def test_a_gradient_cannot_reach_an_earlier_pass(take):
    def function(x, w):
        def step(i, h):
            state.tracer.carried_gradients.add(h._data)
            take(h * w, w)
            return [h * w]

        return repeat(2, step, x)

    with pytest.raises(StagingError, match="earlier pass") as caught:
        trace(function, sample((2,), (2,)))
    assert caught.value.location.file == __file__


def test_a_gradient_cannot_leave_the_program():
    def function(take, x):
        del state.tracer.leaves[x._data]
        state.tracer.carried_gradients.add(x._data)
        return take(x * x, x)

    arrays = sample((2,))
    (grad,) = checked(trace(lambda x: function(cg.grad, x), arrays))(*arrays)
    np.testing.assert_allclose(grad, 2 * arrays[0])
    with pytest.raises(StagingError, match="outside the compiled function"):
        trace(lambda x: function(lambda y, _: y.backward(), x), arrays)


def test_a_hook_on_an_input_is_refused():
    with pytest.raises(StagingError, match="from outside"):
        trace(lambda x: x.register_hook(print), sample((2,)))
