"""Eager gradients: the tape, `grad`, grad mode, hooks and PyLayer."""

import copy
import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import congeal as cg
from congeal.autograd import PyLayer
from congeal.runtime.state import structure
from tests.runtime.reverse.harness import WAYS, assert_gradients, sample


def leaf(*values):
    return cg.to_tensor(values, "float64", stop_gradient=False)


def test_gradients_accumulate_until_they_are_cleared():
    x = leaf(1, 2)
    assert x.grad is None and x.gradient() is None
    (x * x).backward()
    (x * 3).backward(cg.to_tensor([1.0, 10.0]))
    assert x.gradient().tolist() == [5, 34]
    x.clear_grad()
    assert x.grad.tolist() == [0, 0]
    x.clear_gradient(False)
    assert x.grad is None


def test_gradients_share_no_storage():
    x, y, seed = leaf(1), leaf(2), cg.to_tensor([3.0], "float64")
    (x + y).backward(seed)
    x.grad.add_(seed)
    assert (x.grad.tolist(), y.grad.tolist(), seed.tolist()) == ([6], [3], [3])


def test_backward_of_several_tensors():
    x = leaf(2)
    y = x * x
    cg.autograd.backward([y, y * x], [None, cg.to_tensor([10.0])])
    assert x.grad.tolist() == [4 + 120]


def test_a_freed_graph_is_an_error_that_changes_no_gradient():
    x = leaf(2)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        (y + x).backward()
    assert x.grad.tolist() == [8]


def test_grad_of_leaves_and_intermediates():
    x = leaf(3)
    y = x * x
    grads = cg.grad(y * x, [x, y], retain_graph=True)
    assert [g.tolist() for g in grads] == [[27], [3]] and grads[0].stop_gradient
    assert cg.grad(y * x, x, no_grad_vars=y)[0].tolist() == [9]
    assert cg.grad(x, x)[0].tolist() == [1]
    assert x.grad is None


def test_grad_leaves_the_rest_of_the_graph_alone():
    x = leaf(3)
    y = x * x
    cg.grad(y * 2, y)
    y.backward()
    assert x.grad.tolist() == [6]


def test_higher_derivatives():
    x = leaf(2)
    found, y = [], x * x * x
    for _ in range(3):
        (y,) = cg.grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [12, 12, 6] and not y.stop_gradient


def test_grad_outputs_can_be_differentiated():
    x, v = leaf(3), leaf(5)
    (grad,) = cg.grad(x * x, x, v, create_graph=True)
    assert cg.grad(grad, v)[0].tolist() == [6]


@pytest.mark.parametrize("unused", [leaf(1), cg.ones([1])])
def test_unused_inputs(unused):
    x = leaf(1)
    assert cg.grad(x * 2, [x, unused], allow_unused=True)[1] is None
    with pytest.raises(ValueError, match="input 1.*allow_unused"):
        cg.grad(x * 2, [x, unused])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cg.grad(x * 2, [x, x]), RuntimeError, "same tensor twice"),
        (lambda x: cg.grad(x * 2, []), ValueError, "empty"),
        (lambda x: cg.grad(x * 2, 1.0), TypeError, "must hold tensors"),
        (lambda x: cg.grad(x * 2, x, [x, x]), ValueError, "2 gradient"),
        (lambda x: cg.grad(x * 2, x, only_inputs=False), NotImplementedError, "only_inputs"),
        (lambda x: (x * 2).backward(cg.ones([3])), ValueError, r"shape \[2\], not \[3\]"),
        (lambda x: (x * 2).backward(1.0), TypeError, "must be a Tensor"),
        (lambda x: x.backward(dump_backward_graph_path="g"), NotImplementedError, "dump"),
        (lambda x: x.detach().register_hook(print), RuntimeError, "stop_gradient"),
        (lambda x: x.register_hook(None), TypeError, "callable"),
        (lambda x: x.add_(x), ValueError, "leaf"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(leaf(1, 2))


def changed_input(x, w):
    y = x * 1
    z = y * w
    y[0] = 5.0
    return z


def changed_output(x, w):
    return cg.exp(x).add_(w)


def changed_through_the_base(x, w):
    y = x * 1
    z = y[:1] * w
    y.zero_()
    return z


def changed_parameter(x, w):
    z = x * w
    with cg.no_grad():
        w.add_(w)
    return z


@pytest.mark.parametrize(
    "function", [changed_input, changed_output, changed_through_the_base, changed_parameter]
)
def test_changing_what_a_rule_reads_is_an_error(function):
    result = function(leaf(1, 2), leaf(3, 4))
    with pytest.raises(RuntimeError, match="changed in place"):
        result.backward()


def change_what_no_rule_reads(x, w):
    y = x * 1
    z = y * w.detach()[:1].clone() * 0 + (y + w) * 2
    y.zero_()
    return z


def in_place_methods(x, w):
    y = x * 2
    return y.sin_().multiply_(w).multiply_(y).clip_(-5, 5)


def write_to_a_view(x, w):
    y = (x * 1).reshape([2, 2])
    column = y.T[0]
    y[1] = w[:2] * w[2:]
    column.add_(w[1:3])
    return cg.sin(y) + column


def write_to_a_constant(x, w):
    y = cg.zeros([2, 4], "float64")
    row = y[0]
    y[0, 1:] = x[:3]
    y[1, [3, 0]] = w[:2]
    return cg.sin(y * row)


def overlapping_write(x, w):
    y = x * w
    y[1:] = y[:-1]
    return cg.sin(y)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "function",
    [
        change_what_no_rule_reads,
        in_place_methods,
        write_to_a_view,
        write_to_a_constant,
        overlapping_write,
    ],
)
def test_views_and_writes(function, way):
    assert_gradients(way, function, sample((4,), (4,)))


@pytest.mark.parametrize("way", WAYS)
def test_a_write_to_a_detached_view_has_a_gradient_apart_from_the_base(way):
    def function(x, w):
        base = x * 1
        memory = base.detach()
        front = memory[:2]
        memory[0] = w[0] * 2
        memory[[2]] = w[1:2] * 3
        memory[1:].multiply_(w[2])
        return front.sum() * 10 + memory.sum() + (base * base).sum() / 2

    grads = way(function, [np.array([1.0, 2.0, 3.0]), np.array([4.0, 5.0, 6.0])])
    assert [grad.tolist() for grad in grads] == [[8, 12, 90], [22, 18, 37]]


def test_shared_memory_that_changes_does_not_change_the_gradient():
    memory = np.array([1.0, 2.0])
    x = cg.to_variable(memory)
    x.stop_gradient = False
    y = x[1:] * x
    memory[:] = 0
    y.backward()
    assert x.grad.tolist() == [2, 5]


def test_a_long_tape_needs_no_recursion():
    y = x = leaf(1)
    for _ in range(5 * sys.getrecursionlimit()):
        y = y + x
    y.backward()
    assert x.grad.tolist() == [5 * sys.getrecursionlimit() + 1]


class Exp(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := cg.exp(x))
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensor()[0]


def test_a_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        y = Exp.apply(cg.exp(leaf(1, 2)))
        y.multiply_(y)
        y.retain_grads()
        references = [weakref.ref(y), weakref.ref(y._node)]
        cg.grad(y * y, y, create_graph=True)
        del y
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_hooks_run_in_order_on_the_whole_gradient():
    x, seen = leaf(1), []
    y = x * 2
    early = y * 3
    y.register_hook(lambda grad: grad + 1)
    y.register_hook(lambda grad: seen.append(grad.item()))
    x.register_hook(lambda grad: grad * 10)
    (early + y).backward()
    assert (seen, x.grad.item()) == ([5], 100)


def test_a_hook_that_writes_changes_only_its_own_gradient():
    x, w = leaf(1), leaf(1)
    y = x * 1
    y.register_hook(lambda grad: grad.zero_())
    (y + w).backward()
    assert (x.grad.item(), w.grad.item()) == (0, 1)


def test_adding_and_removing_the_hook_of_a_leaf():
    x = leaf(1)
    epochs = [structure.epoch]
    handle = x.register_hook(lambda grad: grad * 10)
    epochs.append(structure.epoch)
    twin = copy.deepcopy(x)
    assert (handle.remove(), handle.remove()) == (True, False)
    assert epochs[0] < epochs[1] < structure.epoch
    (x + twin).backward()
    assert (x.grad.item(), twin.grad.item()) == (1, 1)


@pytest.mark.parametrize(
    ("result", "error"), [(1.0, TypeError), (cg.ones([1]), TypeError), (leaf(1, 2), ValueError)]
)
def test_a_hook_must_return_a_like_tensor(result, error):
    x = leaf(1)
    x.register_hook(lambda grad: result)
    with pytest.raises(error, match="hook"):
        x.backward()


def test_retain_grads():
    y, other = leaf(3) * 1, leaf(3) * 1
    y.retain_grads()
    y.retain_grads()
    (y * y + other).backward()
    assert (y.grad.item(), other.grad) == (6, None)


@pytest.mark.parametrize(
    "decorate", [cg.no_grad, cg.no_grad(), lambda f: cg.set_grad_enabled(False)(f)]
)
def test_decorators(decorate):
    class Model:
        @decorate
        def double(self, x):
            """Twice."""
            return x * 2

        @decorate
        def modes(self):
            yield (yield cg.is_grad_enabled())

    assert Model().double(leaf(1)).stop_gradient and Model.double.__doc__ == "Twice."
    modes = Model().modes()
    assert (next(modes), cg.is_grad_enabled(), modes.send("sent")) == (False, True, "sent")


def test_modes_nest_survive_errors_and_belong_to_a_thread():
    seen = []
    with pytest.raises(KeyError), cg.no_grad():
        with cg.enable_grad():
            seen.append(cg.is_grad_enabled())
        seen.append(cg.is_grad_enabled())
        thread = threading.Thread(target=lambda: seen.append(cg.is_grad_enabled()))
        thread.start()
        thread.join()
        raise KeyError
    with cg.set_grad_enabled(False):
        seen.append(cg.is_grad_enabled())
    assert seen == [True, False, True, False] and cg.is_grad_enabled()


def test_set_grad_enabled_acts_at_once():
    with cg.enable_grad():
        cg.set_grad_enabled(False)
        assert (leaf(1) * 2).stop_gradient


def layer_of(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (PyLayer,), methods)


def test_py_layer_outputs_without_gradients():
    seen = []

    def forward(ctx, xs):
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(fixed := xs[0] + 1)
        return [xs[0] * 2, xs[1] * 2, fixed, "label"]

    def backward(ctx, *grads):
        seen.extend(grads)
        return [grads[0] * 7, None]

    x, w = leaf(1), leaf(1)
    first, second, fixed, label = layer_of(forward, backward).apply([x, w])
    first.backward()
    assert fixed.stop_gradient and not second.stop_gradient and label == "label"
    assert seen[1:] == [None, None] and (x.grad.item(), w.grad) == (7, None)


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, grad: (grad, grad), ValueError, "it returned 2"),
        (lambda ctx, grad: 1.0, TypeError, "not float"),
        (lambda ctx, grad: grad[:1], ValueError, "Custom.backward: expected the shape"),
        (lambda ctx, grad: ctx.saved_tensor(), RuntimeError, "changed in place"),
    ],
)
def test_py_layer_errors(backward, error, message):
    x = leaf(1, 2) * 1
    y = layer_of(lambda ctx, x: ctx.save_for_backward(x) or x * 2, backward).apply(x)
    x.zero_()
    with pytest.raises(error, match=message):
        y.backward()
