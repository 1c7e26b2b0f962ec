import copy
import pickle
import random

import numpy as np
import pytest

from congeal.runtime import prims, views
from congeal.runtime.creation import to_tensor, to_variable
from congeal.runtime.interchange import from_dlpack
from congeal.runtime.interpreter import interpret
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor
from tests.runtime.programs import trace

START = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def play(seed, base):
    """Take views and copies and write through them, in the same way for an array or a tensor."""
    rng, pool, shapes = random.Random(seed), [base], [START]
    is_tensor = isinstance(base, Tensor)
    transpose = views.transpose if is_tensor else np.transpose
    for turn in range(12):
        at = rng.randrange(len(pool))
        x, like = pool[at], shapes[at]
        index = tuple(
            rng.choice(
                [slice(None), slice(None), slice(1, None), slice(None, None, -1), 0][: 4 + (n > 0)]
            )
            for n in like.shape
        ) + (...,)
        match rng.choice(["index", "transpose", "reshape", "copy", "write", "write", "pick"]):
            case "index":
                pool.append(x[index])
                shapes.append(like[index])
            case "transpose":
                perm = rng.sample(range(like.ndim), like.ndim)
                pool.append(transpose(x, perm))
                shapes.append(like.transpose(perm))
            case "reshape" if at == 0:
                pool.append(views.reshape(x, (6, 4)) if is_tensor else x.reshape(6, 4))
                shapes.append(like.reshape(6, 4))
            case "copy":
                pool.append(views.clone(x) if is_tensor else x.copy())
                shapes.append(like)
            case "write":
                x[index] = x[index] * 2 + turn
            case "pick":
                x[x > 20] = -turn
    return pool


@pytest.mark.parametrize("mode", ["own", "external", "traced"])
def test_views_and_writes_behave_as_numpys(mode):
    for seed in range(60):
        expected, memory = play(seed, START.copy()), START.copy()
        if mode == "traced":
            results = interpret(
                trace(lambda x, seed=seed: play(seed, x), "float32[a, b, 4]"), memory
            )
        else:
            base = to_variable(memory) if mode == "external" else to_tensor(memory)
            results = [x.numpy() for x in play(seed, base)]
        for result, array in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, array, f"seed {seed}", strict=True)
        np.testing.assert_array_equal(memory, expected[0] if mode == "external" else START)


@pytest.mark.parametrize("share", [to_variable, from_dlpack])
def test_outside_writes_reach_views_and_not_copies(share):
    memory = START.copy()
    x = share(memory)
    shown = [x, x[1], views.transpose(x, (2, 1, 0)), views.reshape(x, (24,)), x.detach()]
    kept = [views.clone(x), views.clone(x[1]), to_tensor(x), x + 0, copy.deepcopy(x)]
    memory[...] = -1
    assert all((view.numpy() == -1).all() for view in shown)
    assert all((other.numpy() >= 0).all() for other in kept)


def test_a_reshaped_view_of_strided_memory_stays_current():
    memory = START.copy().T
    flat = views.reshape(to_variable(memory), (24,))
    flat[0] = 5
    memory[0, 0, 1] = 6
    assert flat.numpy()[:2].tolist() == memory[0, 0].tolist() == [5, 6]


def test_exported_memory_is_shared_both_ways_and_earlier_copies_are_safe():
    x = to_tensor(START)
    row, before = x[1], views.clone(x)
    memory = np.from_dlpack(row)
    memory[0, 0] = -1
    x[1, 0, 1] = -2
    assert x.numpy()[1, 0, :2].tolist() == row.numpy()[0, :2].tolist() == [-1, -2]
    assert memory[0, 1] == -2
    np.testing.assert_array_equal(before.numpy(), START)


def test_a_write_does_not_reach_what_was_read_before():
    x = to_tensor(START)
    earlier = [
        x.numpy(),
        np.asarray(x),
        prims.reshape(x, shape=(2, 3, 4)),
        pickle.loads(pickle.dumps(x)),
    ]
    x[0] = -1
    for item in earlier:
        np.testing.assert_array_equal(np.asarray(item), START)


@pytest.mark.parametrize("make", [to_tensor, to_variable])
def test_backward_refuses_a_value_that_was_written_over(make):
    x, w = make(np.array([1.0, 2.0])), to_tensor(np.array([3.0, 4.0]), stop_gradient=False)
    y = x * w
    x[0] = 100
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


def test_gradients_pass_through_writes_and_a_leaf_is_protected():
    x = to_tensor([1.0, 2.0, 3.0], stop_gradient=False)
    y = x * 1
    tail = y[1:]
    y[1] = x[0] * 5
    (tail * tail).backward()
    assert x.grad.tolist() == [50, 0, 6]
    with pytest.raises(ValueError, match="leaf"):
        x[0] = 0
    with grad_mode(False):
        x[0] = 0
    assert (x.tolist(), x.stop_gradient) == ([0, 2, 3], False)
