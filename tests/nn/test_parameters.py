"""Initial values, fused parameters and gradient clipping."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import congeal as cg
from congeal import nn
from congeal.nn import initializer as init


def filled(initializer, shape=(40, 20, 5)):  # fan in 100, fan out 200
    return cg.create_parameter(shape, "float32", default_initializer=initializer)


def within(limit):
    return stats.uniform(-limit, 2 * limit)


DISTRIBUTIONS = [
    (lambda: filled(init.Normal(1, 2)), stats.norm(1, 2)),
    (lambda: filled(init.Uniform(1, 3)), stats.uniform(1, 2)),
    (lambda: filled(init.TruncatedNormal(1, 2)), stats.truncnorm(-1.5, 0.5, 1, 2)),
    (lambda: filled(init.TruncatedNormal(a=9, b=10)), stats.truncnorm(9, 10)),
    (lambda: filled(init.XavierNormal(gain=2)), stats.norm(0, 2 / 150**0.5)),
    (lambda: filled(init.XavierUniform(1, 5)), within(1)),
    (lambda: filled(init.KaimingNormal(mode="fan_out")), stats.norm(0, 0.1)),
    (lambda: filled(init.KaimingUniform(None, 1, "leaky_relu")), within(0.03**0.5)),
    (lambda: nn.Linear(100, 50).weight, within(0.2)),
    (lambda: nn.Conv2D(8, 20, 5).weight, stats.norm(0, 0.1)),
    (lambda: nn.LSTMCell(20, 25).weight_hh, within(0.2)),
]


@pytest.mark.parametrize(("make", "distribution"), DISTRIBUTIONS)
def test_initial_values_follow_their_distribution_and_the_seed(make, distribution):
    cg.seed(0)
    values = make().numpy()
    assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 0.001
    assert (make().numpy() != values).any()
    cg.seed(0)
    assert_array_equal(make(), values)


def test_fixed_initial_values():
    source = np.arange(6).reshape(2, 3)
    assert_array_equal(filled(init.Assign(source), [2, 3]), source)
    assert nn.Linear(1, 2, init.Constant(3)).weight.tolist() == [[3, 3]]
    assert nn.Embedding(2, 2, padding_idx=-1).weight[1].tolist() == [0, 0]
    with pytest.raises(ValueError, match="does not fit"):
        filled(init.Assign(source), [3, 2])


def test_param_attr_reaches_the_parameter():
    decay = cg.regularizer.L2Decay(0.1)
    layer = nn.Linear(1, 1, cg.ParamAttr("w", None, 0.5, decay, False, need_clip=False), False)
    weight = layer.weight
    assert (weight.name, weight.optimize_attr, weight.regularizer) == (
        "w",
        {"learning_rate": 0.5},
        decay,
    )
    assert (weight.stop_gradient, weight.need_clip, layer.bias) == (True, False, None)


@pytest.mark.parametrize("clear", ["optimizer", "layer"])
def test_training_a_fused_parameter_equals_training_its_parts(clear):
    plain, shared = nn.Linear(5, 20), nn.Linear(5, 20)
    shared.set_state_dict(plain.state_dict())
    fused, x = nn.utils.flatten_dense_tensors(shared.parameters()), cg.randn([4, 5])
    assert fused.shape == [128 + 64]
    for layer, parameters in ((plain, plain.parameters()), (shared, [fused])):
        optimizer = cg.optimizer.Adam(0.1, parameters=parameters)
        for _ in range(3):
            layer(x).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad() if clear == "optimizer" else layer.clear_gradients(False)
    assert_allclose(shared.weight, plain.weight, rtol=1e-6)
    assert_allclose(fused[128:148], plain.bias, rtol=1e-6)
    shared.bias.set_value(np.ones(20, "float32"))
    assert fused[127:149].tolist() == [0, *[1] * 20, 0]


@pytest.mark.parametrize(
    ("dtype", "attr", "message"),
    [("float64", None, "dtype"), ("float32", cg.ParamAttr(learning_rate=2), "optimize_attr")],
)
def test_only_like_parameters_fuse(dtype, attr, message):
    parameters = [filled(None, [2]), cg.create_parameter([2], dtype, attr=attr)]
    with pytest.raises(ValueError, match=message):
        nn.utils.flatten_dense_tensors(parameters)


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        (nn.ClipGradByValue(3.5), [3, -3.5, 3.5]),
        (nn.ClipGradByValue(5, 0), [3, 0, 5]),
        (nn.ClipGradByNorm(6), [3, -4, 6]),
        (nn.ClipGradByGlobalNorm(6.5), [1.5, -2, 6]),
        (nn.ClipGradByGlobalNorm(20), [3, -4, 12]),
    ],
)
def test_clipping_spares_exempt_parameters_and_the_stored_gradients(clip, expected):
    parameters = [nn.Parameter() for _ in range(4)]
    parameters[2].need_clip = False
    grads = [cg.to_tensor([3.0, -4.0]), cg.to_tensor([12.0]), cg.to_tensor([99.0]), None]
    clipped = clip(list(zip(parameters, grads, strict=True)))
    assert_allclose(np.concatenate([grad for _, grad in clipped]), [*expected, 99])
    assert grads[1].tolist() == [12]
