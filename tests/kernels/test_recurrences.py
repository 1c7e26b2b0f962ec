"""Matrix-vector products, and projections that leave their loop, against NumPy."""

import numpy as np
import pytest

import congeal as cg
from congeal.kernels.passes import optimize

rng = np.random.default_rng(0)


def noise(*shape):
    return rng.normal(size=shape).astype("float32")


@pytest.mark.parametrize(("rows", "depth"), [(16, 8), (19, 33), (130, 128), (2051, 300)])
def test_a_matrix_times_a_vector_in_both_directions(rows, depth):
    a, x = noise(rows, depth), noise(depth)
    product = cg.jit.to_static(lambda a, x: a @ x)
    first, second = product(a, x).numpy(), product(a, x).numpy()
    np.testing.assert_allclose(first, a.astype(float) @ x, atol=1e-4)
    np.testing.assert_array_equal(first, second)


def test_rows_that_do_not_divide_may_be_updated_in_place():
    total, a, x = noise(19), noise(19, 32), noise(32)
    state = cg.to_tensor(total)
    step = cg.jit.to_static(lambda a, x: state.add_(a @ x))
    for _ in range(3):
        step(a, x)
    np.testing.assert_allclose(state.numpy(), total + 3 * (a @ x), atol=1e-4)


def time_major(xs, w, u, h):
    for t in range(xs.shape[0]):
        h = xs[t] @ w + 0.1 * (h @ u)
    return h


def batch_major(xs, w, u, h):
    for t in range(xs.shape[1]):
        h = xs[:, t] @ w + 0.1 * (h @ u)
    return h


def stops_early(xs, w, u, h):
    for x in xs:
        h = x @ w + 0.1 * (h @ u)
        if h.max() > 4:
            break
    return h


@pytest.mark.parametrize(
    ("function", "axis", "products_in_loop"),
    [(time_major, 0, 1), (batch_major, 1, 1), (stops_early, 0, 2)],
)
def test_a_projection_leaves_a_counted_loop(function, axis, products_in_loop):
    sizes = [2, 2, 5]
    sizes[axis] = None
    compiled = cg.jit.to_static(function, input_spec=[cg.jit.InputSpec(sizes)])
    for steps in (0, 1, 9):
        sizes[axis] = steps
        arguments = noise(*sizes), noise(5, 7), noise(7, 7), noise(2, 7)
        np.testing.assert_allclose(compiled(*arguments).numpy(), function(*arguments), atol=1e-5)
    (loop,) = [
        op for op in optimize(compiled.main_program).body.ops if op.primitive.name == "while"
    ]
    assert sum(op.primitive.name == "matmul" for op in loop.regions[0].walk()) == products_in_loop


def marks(x, places, new):
    counter = cg.arange(x.shape[-1])
    for place in places:
        x = cg.where(counter == place, new, x)
    return x


def marks_rows(x, places, new):
    counter, before = cg.arange(x.shape[0])[:, None], x
    for place in places:
        x, before = cg.where(place == counter, before * 2 + new, x), x
    return x + before


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("function", "shape", "new"),
    [
        (marks, (70,), ()),
        (marks, (70,), (70,)),
        (marks, (3, 70), (3, 1)),
        (marks_rows, (70, 5), ()),
    ],
)
def test_a_mask_of_one_position_in_a_loop(function, shape, new, is_dynamic):
    sizes = [None if n == 70 and is_dynamic and 70 not in new else n for n in shape]
    specs = [cg.jit.InputSpec(sizes), cg.jit.InputSpec([None], "int64")]
    compiled, places = cg.jit.to_static(function, specs), cg.to_tensor([3, -1, 69, 70, 0, 3])
    for length in (70, 1, 0) if None in sizes else (70,):
        x = noise(*(length if n == 70 else n for n in shape))
        arguments = cg.to_tensor(x), places, cg.to_tensor(noise(*new))
        np.testing.assert_array_equal(compiled(*arguments).numpy(), function(*arguments).numpy())
        np.testing.assert_array_equal(arguments[0].numpy(), x)


def take_largest(x):
    total, counter = cg.zeros([]), cg.arange(x.shape[0])
    while x.max() > 0:
        place = x.argmax()
        total, x = total * 0.5 + place, cg.where(counter == place, -x, x * 0.9 - 0.01)
    return total, x


def test_a_search_joins_the_maximum_of_the_pass_before():
    compiled = cg.jit.to_static(take_largest, [cg.jit.InputSpec([None])])
    for x in (noise(300), noise(5), -abs(noise(5)), np.round(noise(40))):
        for got, expected in zip(compiled(x), take_largest(cg.to_tensor(x)), strict=True):
            np.testing.assert_array_equal(got.numpy(), expected.numpy())
    with pytest.raises(ValueError, match="max"):
        compiled(noise(0))
    (loop,) = [op for op in optimize(compiled.main_program).body.ops if op.regions]
    (search,) = [op for op in loop.regions[0].ops if op.primitive.name == "argmax"]
    assert search.inputs[0] in loop.regions[0].results
