"""Views, writes in place, dtypes, argument forms and interchange."""

import itertools

import numpy as np
import pytest

import congeal as cg
from congeal import kernels
from tests.ops.tracing import trace

GRID = np.arange(6, dtype="float32").reshape(2, 3)

VIEWS = [
    (lambda x: x[1, ::2], lambda x: x[1, ::2]),
    (lambda x: x.reshape([-1])[1:3], lambda x: x.reshape(-1)[1:3]),
    (lambda x: x[1:].flatten(), lambda x: x[1:]),
    (lambda x: x.T.unsqueeze(1)[2].squeeze(0), lambda x: x[:, 2]),
    (lambda x: x.moveaxis(0, 1)[0], lambda x: x[:, 0]),
    (lambda x: x.split([1, 2], axis=1)[1], np.copy),
    (lambda x: x.unbind(1)[1], lambda x: x[:, 1]),
    (lambda x: cg.slice(x, [1], [2], [3]).detach(), lambda x: x[:, 2]),
    (lambda x: x.T.reshape([-1]), np.copy),
    (lambda x: x.T.contiguous(), np.copy),
    (lambda x: x.cast("float32"), np.copy),
    (lambda x: x.expand([-1, -1]), np.copy),
]


@pytest.mark.parametrize(("view", "window"), VIEWS)
def test_a_write_reaches_the_base_only_through_a_view(view, window):
    def write(x):
        x = x.clone()
        view(x).scale_(2, 1)
        return x

    expected = GRID.copy()
    part = window(expected)
    part[...] = part * 2 + 1
    np.testing.assert_array_equal(write(cg.to_tensor(GRID)), expected)
    program = trace(write, ("float32", "a 3"))
    np.testing.assert_array_equal(
        kernels.compile_program(program, "reference").run(GRID)[0], expected
    )


def test_in_place_methods_chain_and_carry_gradients():
    x = cg.to_tensor(GRID, stop_gradient=False)
    y = x * 1
    assert y.add_(x, alpha=2).clip_(max=10).tril_(1) is y
    y.sum().backward()
    np.testing.assert_array_equal(y, np.tril(np.minimum(3 * GRID, 10), 1))
    np.testing.assert_array_equal(x.grad, [[3, 3, 0], [3, 0, 0]])


def test_a_leaf_may_be_refilled_but_not_updated():
    x = cg.to_tensor(GRID, stop_gradient=False)
    with pytest.raises(ValueError, match="leaf"):
        x.add_(1)
    for refill, expected in [
        (lambda: x.fill_(2), np.full((2, 3), 2)),
        (lambda: x[0].zero_(), [[0, 0, 0], [2, 2, 2]]),
        (lambda: x.set_value(GRID.astype("float64")), GRID),
        (lambda: x.copy_(cg.ones([3])), np.ones((2, 3))),
    ]:
        refill()
        np.testing.assert_array_equal(x, expected)
        assert x.is_leaf and not x.stop_gradient and x.dtype == cg.float32


def test_set_value_does_not_keep_the_array():
    x, array = cg.zeros([2, 3]), GRID.copy()
    x.set_value(array)
    array[:] = -1
    np.testing.assert_array_equal(x, GRID)


def test_ties_share_a_gradient_and_bounds_keep_it():
    x, y = (cg.to_tensor(values, stop_gradient=False) for values in ([1.0, 2, 0], [1.0, 1, 1]))
    assert [g.tolist() for g in cg.grad(cg.maximum(x, y), [x, y])] == [[0.5, 1, 0], [0.5, 0, 1]]
    assert cg.grad(x.clip(0, 1), x)[0].tolist() == [1, 0, 1]
    assert cg.grad((x * 0).norm(), x)[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "shape",
    [
        lambda: (2, 3),
        lambda: np.array([2, 3]),
        lambda: cg.to_tensor([2, 3], "int32"),
        lambda: [cg.to_tensor([2]), np.int64(3)],
        lambda: [2, cg.to_tensor(3)],
    ],
)
def test_forms_of_a_shape(shape):
    makers = [
        cg.zeros,
        cg.rand,
        cg.randn,
        cg.ones([6]).reshape,
        cg.ones([3]).expand,
        cg.ones([]).tile,
    ]
    assert [make(shape()).shape for make in makers] == [(2, 3)] * len(makers)


def test_pytorch_spellings():
    x = cg.to_tensor(GRID)
    assert cg.sum(input=x, dim=1).tolist() == [3, 12]
    assert cg.ones(2, 3).shape == cg.zeros(size=[2, 3]).shape == x.permute(1, 0).T.shape
    assert cg.gather(x, 1, cg.to_tensor([[2], [0]])).tolist() == [[2], [3]]
    with pytest.raises(TypeError, match="same argument"):
        x.sum(axis=0, dim=1)


def test_assigning_to_data_and_requires_grad():
    x = cg.zeros([2, 3])
    x.requires_grad, x.data = True, GRID
    x.data.add_(1)
    assert not x.stop_gradient and x.is_leaf
    np.testing.assert_array_equal(x, GRID + 1)
    with pytest.raises(NotImplementedError, match="x = x.reshape"):
        x.reshape_([6])


def test_out_and_requires_grad():
    out = cg.zeros([2, 3])
    assert cg.exp(cg.to_tensor(GRID), out=out) is out
    np.testing.assert_allclose(out, np.exp(GRID), 1e-6)
    assert not cg.ones([2], requires_grad=True).stop_gradient


def test_dtypes_of_results():
    small, half = cg.ones([2], "int8"), cg.ones([2], np.float16)
    results = {
        "float16": [
            half * 2.5,
            half + small,
            half.mean(),
            small.to(half),
            small.to("cpu", "float16"),
        ],
        "float32": [small * 0.5, small / small, small.sqrt(), cg.full([1], 1), cg.arange(2.0)],
        "int8": [small + 1, small.prod(), small.clip(0, 3), small.scale(2.0)],
        "int64": [small.sum(dtype="int32").sum(), small.cumsum(), cg.arange(2), (small > 0).sum()],
        "uint16": [cg.full([1], 65535, cg.uint16)],
        "bool": [cg.full([1], True), small.astype(cg.bool)],
    }
    for dtype, tensors in results.items():
        assert [x.dtype.name for x in tensors] == [dtype] * len(tensors)


def test_default_dtype():
    cg.set_default_dtype("float64")
    try:
        assert cg.get_default_dtype() == "float64"
        assert cg.ones([1]).dtype == cg.rand([1]).dtype == cg.to_tensor(1.0).dtype == cg.float64
    finally:
        cg.set_default_dtype("float32")


def test_limits():
    assert (cg.iinfo(cg.int8).min, cg.iinfo("uint16").max) == (-128, 65535)
    assert (cg.finfo("float16").max, cg.finfo(cg.bfloat16).eps) == (65504, 2**-7)
    assert cg.to_tensor([np.inf], "float16").nan_to_num().item() == 65504


def test_logs_of_exact_powers_are_exact():
    powers = np.arange(-20, 30)
    np.testing.assert_array_equal(cg.to_tensor(2.0**powers, "float32").log2(), powers)
    np.testing.assert_array_equal(cg.to_tensor(10.0**powers, "float32").log10(), powers)


def test_shared_memory():
    array = GRID.copy()
    with cg.dygraph.guard():
        shared, copied = cg.dygraph.to_variable(array), cg.to_tensor(array)
    derived = [shared.clone(), shared.flip(0).flip(0), shared.expand([2, 3]), shared.clip()]
    cg.from_dlpack(array).add_(1)
    np.testing.assert_array_equal(shared, GRID + 1)
    np.testing.assert_array_equal(np.from_dlpack(shared), array)
    for tensor in [copied, *derived]:
        np.testing.assert_array_equal(tensor, GRID)


def test_zero_size_operands():
    assert cg.concat([cg.zeros([2, 0, 8]), cg.ones([2, 1, 8])], 1).shape == [2, 1, 8]
    assert cg.zeros([200, 0]).uniform_().shape == [200, 0]
    assert cg.ones([4, 2]).index_select(cg.zeros([0], "int64")).shape == [0, 2]
    assert cg.zeros([2, 0]).reshape([0, 5]).shape == [0, 5]


def test_dynamic_sizes_stay_provable():
    def heads(x):
        batch, length, _ = x.shape
        y = x.reshape([batch, length, 2, -1]).transpose([0, 2, 1, 3]).reshape([-1, length, 4])
        y = cg.concat(cg.concat([y, y]).chunk(2), -1)[..., :4].reshape([batch, -1, 8])
        return y + cg.zeros(x.shape) + cg.arange(length).unsqueeze(-1)

    program = trace(heads, ("float32", "a b 8"))
    assert program.outputs[0].shape == program.inputs[0].shape
    assert "bind_size" not in {op.primitive.name for op in program.body.walk()}


@pytest.mark.parametrize("backend", kernels.BACKENDS)
def test_different_dynamic_sizes_broadcast(backend):
    program = trace(cg.multiply, ("float32", "a b"), ("float32", "c d"))
    run = kernels.compile_program(program, backend).run
    for x, y in [(GRID, GRID), (GRID[:1], GRID[:, :1]), (GRID[:0], GRID[:1])]:
        np.testing.assert_array_equal(run(x, y)[0], x * y)


def test_a_view_of_a_view_sees_outside_writes():
    array = GRID.copy()
    column = cg.to_variable(array).T[1]
    array += 1
    np.testing.assert_array_equal(column, array[:, 1])


def test_eager_and_traced_indexing_agree_with_numpy():
    """Eager indices of ints and slices take a path of their own."""
    items = [0, -1, slice(None), slice(1, None), slice(None, None, -2), slice(5, 1), slice(-9, 2)]
    for index in [(), *items, *itertools.product(items, items)]:

        def update(x, index=index):
            x.stop_gradient = False
            y = x * 1
            y[index].scale_(2)
            y[index].reshape([-1]).add_(1)  # it reaches `y` only where the view is contiguous
            return x[index], y, cg.grad(x[index].sum(), x)[0]

        chosen = np.zeros_like(GRID)
        chosen[index] = 1
        part, written, gradient = update(cg.to_tensor(GRID))
        np.testing.assert_array_equal(part, GRID[index], strict=True)
        np.testing.assert_array_equal(gradient, chosen)
        step = part.is_contiguous()
        np.testing.assert_array_equal(written, GRID + chosen * (GRID + step))
        run = kernels.compile_program(trace(update, ("float32", "2 3")), "reference").run
        np.testing.assert_array_equal(run(GRID)[1], written)
