"""What the table cannot say: extreme inputs, randomness, changes in place, and errors."""

# ruff: noqa: E501 (a row reads best on one line)

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import congeal as cg
from congeal import kernels, nn
from congeal.nn import functional as F
from congeal.runtime import random
from congeal.runtime.ir import TensorType
from congeal.runtime.sizes import fresh_size
from congeal.runtime.tracer import Tracer


def leaf(values):
    return cg.to_tensor(values, "float32", stop_gradient=False)


def compiled(function, arrays, backend):
    """The results of a program that knows none of its inputs' sizes."""
    with Tracer() as tracer:
        types = [TensorType(x.dtype, tuple(fresh_size() for _ in x.shape)) for x in arrays]
        program = tracer.finish(function(*map(tracer.input, types)))
    captured = [tensor.numpy() for tensor in tracer.twins]
    return kernels.compile_program(program, backend).run(*arrays, *captured)


INF, FAR = np.inf, [-1000.0, 0.0, 1000.0]
EXTREMES = [
    (F.softplus, FAR, [0, np.log(2), 1000], [0, 0.5, 1]),
    (F.elu, FAR, [-1, 0, 1000], [0, 1, 1]),
    (F.relu, FAR, [0, 0, 1000], [0, 0, 1]),
    (lambda x: F.gelu(x, True), FAR, [0, 0, 1000], [0, 0.5, 1]),
    (F.softmax, [1000, 1000, -INF], [0.5, 0.5, 0], [0, 0, 0]),
    (lambda x: F.cross_entropy(x, cg.to_tensor(0)), [-1000, -INF, 1000], 2000, [-1, 0, 1]),
    (lambda x: F.cross_entropy(x, cg.to_tensor([1.0, 0.0]), soft_label=True), [3, -INF], 0, [0, 0]),
    (lambda x: F.binary_cross_entropy_with_logits(x, cg.ones([3]), None, "none"), FAR, [1000, np.log(2), 0], [-1, -0.5, 0]),
    (lambda x: F.binary_cross_entropy(x, cg.ones([2]), None, "none"), [0, 1], [100, 0], [-1e12, -1]),
    (lambda x: F.normalize(x, axis=0, epsilon=0.5), [0, 0], [0, 0], [2, 2]),
    (lambda x: F.layer_norm(x, 2, epsilon=0), [4095, 4097], [-1, 1], [0, 0]),
    (lambda x: F.max_pool2d(x, 2), [[[[1, 5], [5, 5]]]], [[[[5]]]], [[[[0, 1], [0, 0]]]]),
]  # fmt: skip


@pytest.mark.parametrize(("function", "values", "expected", "slopes"), EXTREMES)
def test_extreme_inputs_and_ties(function, values, expected, slopes):
    x = leaf(values)
    y = function(x)
    y.sum().backward()
    assert_allclose(y, expected, rtol=1e-6)
    assert_allclose(x.grad, slopes, rtol=1e-6)


def test_rows_ignored_by_a_negative_index_still_count_in_the_mean():
    loss = F.cross_entropy(cg.zeros([2, 4]), cg.to_tensor([1, -100]))
    assert_allclose(loss, np.log(4) / 2, rtol=1e-6)
    assert F.cross_entropy(cg.zeros([1, 4]), cg.to_tensor([3]), ignore_index=3).item() == 0


def test_dropout_keeps_the_mean_and_follows_the_seed():
    x = leaf(np.ones((100, 100)))
    cg.seed(3)
    first, second = F.dropout(x, 0.2), F.dropout(x, 0.2)
    first.sum().backward()
    assert set(np.unique(first)) == {0, 1.25}
    assert abs(first.mean().item() - 1) < 0.02
    assert_array_equal(x.grad, first)
    assert (first != second).any()
    cg.seed(3)
    assert_array_equal(F.dropout(x, 0.2), first)


def test_dropout_options():
    x = cg.ones([20, 30])
    assert set(F.dropout(x, axis=0).sum(1).tolist()) == {0, 60}
    assert set(np.unique(F.dropout(x, mode="downscale_in_infer"))) == {0, 1}
    assert_array_equal(nn.Dropout(0.25, mode="downscale_in_infer").eval()(x), x * 0.75)
    assert_array_equal(nn.Dropout().eval()(x), x)
    assert F.dropout(x, 1.0, inplace=True) is x
    assert not x.numpy().any()


class Noisy(nn.RNNCellBase):
    state_shape = (4,)

    def forward(self, inputs, states):
        return F.dropout(inputs), states


@pytest.mark.parametrize("backend", kernels.BACKENDS)
@pytest.mark.parametrize("rate", [0.0, 0.4])
def test_a_program_draws_what_eager_code_draws(backend, rate):
    def function(x, p):
        return [F.dropout(x, p), nn.RNN(Noisy())(x)[0], random.generator_key.clone()]

    arrays = [np.ones((2, 5, 4), "float32"), np.array(rate)]
    cg.seed(1)
    results = compiled(function, arrays, backend)
    for got, expected in zip(results, function(*map(cg.to_tensor, arrays)), strict=True):
        assert_array_equal(got, expected)


def test_batch_norm_tracks_statistics_only_in_training():
    layer, x = nn.BatchNorm1D(2, momentum=0.75), np.array([[1, 2], [3, 8]], "float32")
    layer(cg.to_tensor(x))
    layer(cg.zeros([0, 2]))
    layer.eval()(cg.to_tensor(x * 5))
    assert_allclose(layer._mean, 0.25 * x.mean(0))
    assert_allclose(layer._variance, 0.75 + 0.25 * x.var(0))
    fixed = nn.BatchNorm(2, "relu", epsilon=0, use_global_stats=True)
    assert_array_equal(fixed(cg.to_tensor(x - 2)), np.maximum(x - 2, 0))
    assert fixed._mean.tolist() == [0, 0]


def test_embedding_limits_norms_and_scales_by_frequency():
    weight = leaf([[3, 4], [0.3, 0.4], [6, 8]])
    rows = F.embedding(cg.to_tensor([0, 0, 1]), weight, max_norm=1, scale_grad_by_freq=True)
    rows.sum().backward()
    assert_allclose(weight, [[0.6, 0.8], [0.3, 0.4], [6, 8]], rtol=1e-6)
    assert_array_equal(rows, weight.numpy()[[0, 0, 1]])
    assert_array_equal(weight.grad, [[1, 1], [1, 1], [0, 0]])


def test_decoding_with_a_cache_equals_decoding_at_once():
    model = nn.Transformer(8, 2, 1, 2, 6).eval()
    memory, target = cg.randn([2, 3, 8]), cg.randn([2, 4, 8])
    whole = model.decoder(target, memory, model.generate_square_subsequent_mask(4))
    cache = model.decoder.gen_cache(memory)
    for step in range(4):
        output, cache = model.decoder(target[:, step : step + 1], memory, cache=cache)
        assert_allclose(output[:, 0], whole[:, step], atol=1e-5)


def test_a_recurrent_layer_continues_from_its_states():
    layer, x = nn.LSTM(3, 4, 2, time_major=True), cg.randn([9, 2, 3])
    nothing, states = layer(x[:0])
    first, states = layer(x[:4], states)
    assert_allclose(cg.concat([nothing, first, layer(x[4:], states)[0]]), layer(x)[0], atol=1e-6)


def ones(*shape):
    return np.ones(shape, "float32")


filters = cg.ones([1, 2, 3, 3])
BAD_DATA = [
    (F.cross_entropy, [ones(2, 3), np.array([0, 3])], IndexError, "label is out of range for 3"),
    (F.nll_loss, [ones(2, 3), np.array([-1, 0])], IndexError, "label is out of range"),
    (F.cross_entropy, [ones(2, 3), np.array([0])], ValueError, "cross_entropy label"),
    (F.embedding, [np.array([-1]), ones(2, 3)], IndexError, "table of 2 rows"),
    (lambda x: F.one_hot(x, 2), [np.array([2])], IndexError, "2 classes"),
    (F.binary_cross_entropy, [2 * ones(2), ones(2)], ValueError, "probabilities"),
    (lambda x: F.conv2d(x, filters), [ones(1, 3, 4, 4)], ValueError, "3 channels"),
    (lambda x: F.conv2d(x, filters), [ones(1, 2, 2, 4)], ValueError, "window of 3"),
    (lambda x: F.layer_norm(x, 3), [ones(3, 1)], ValueError, "layer_norm"),
    (lambda x: F.pad(x, [2, 0], "reflect"), [ones(1, 1, 2)], ValueError, "too wide"),
]


@pytest.mark.parametrize(("function", "arrays", "error", "message"), BAD_DATA)
@pytest.mark.parametrize("backend", ["eager", *kernels.BACKENDS])
def test_bad_data_is_the_same_error_everywhere(function, arrays, error, message, backend):
    with pytest.raises(error, match=message):
        if backend == "eager":
            function(*map(cg.to_tensor, arrays))
        else:
            compiled(lambda *inputs: [function(*inputs)], arrays, backend)


image = cg.ones([1, 2, 4, 4])
BAD_ARGUMENTS = [
    (lambda: F.softmax(image, 4), ValueError, "axis 4"),
    (lambda: F.softmax(cg.arange(3)), TypeError, "floating-point"),
    (lambda: F.dropout(image, 1.5), ValueError, "between 0 and 1"),
    (lambda: F.conv2d(image, filters, padding=[1, 2, 3]), ValueError, "padding"),
    (lambda: F.conv2d(image, filters, stride=0), ValueError, "stride"),
    (lambda: F.conv2d_transpose(image, cg.ones([2, 1, 3, 3]), output_size=9), ValueError, "below"),
    (lambda: F.max_pool2d(image, 2, data_format="NCL"), ValueError, "data_format"),
    (lambda: F.interpolate(image), ValueError, "scale_factor"),
    (lambda: F.embedding(cg.arange(2), cg.ones([2, 2]), sparse=True), NotImplementedError, "dense"),
    (lambda: nn.MSELoss("average"), ValueError, "reduction"),
    (lambda: nn.Conv2D(3, 4, 1, groups=2), ValueError, "groups"),
    (lambda: nn.BatchNorm1D(2)(image), ValueError, "2 or 3 axes"),
    (lambda: nn.MultiHeadAttention(5, 2), ValueError, "heads"),
    (lambda: nn.GRU(2, 2)(cg.ones([1, 3, 2]), cg.ones([2, 1, 2])), ValueError, "initial state"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_ARGUMENTS)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
