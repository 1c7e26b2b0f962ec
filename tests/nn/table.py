"""Functions and layers beside their formulas.

An input is a shape in which a letter is a dynamic size; after "#", it holds integers below 3.
"""

# ruff: noqa: E501 (a row reads best on one line)

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

import congeal as cg
from congeal import nn
from congeal.nn import functional as F
from tests.nn import formulas as ref


class Row(NamedTuple):
    label: str
    function: Any
    formula: Any
    inputs: tuple


def row(label, function, formula, *inputs):
    return Row(label, function, formula, inputs)


def scrambled(layer):
    """The layer in float64, with no weight left at zero or one."""
    random = np.random.default_rng(1)
    for parameter in layer.astype("float64").parameters():
        low = -0.7 if parameter.trainable else 0.5
        parameter.set_value(random.uniform(low, 0.8, parameter.shape))
    return layer


def per_channel(parameter):
    return parameter.numpy()[:, None, None]


def unary(layer, formula):
    return row(repr(layer), lambda x: layer(x * 3), lambda x: formula(x * 3), "n 5")


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def weighted_mean(losses, weights):
    return (losses * weights).sum() / weights.sum()


def causal(q, k):
    return np.triu(np.full((q.shape[1], k.shape[1]), -np.inf), 1)


ACTIVATIONS = [
    unary(nn.ReLU(), lambda x: np.maximum(x, 0)),
    unary(nn.ReLU6(), lambda x: np.clip(x, 0, 6)),
    unary(nn.LeakyReLU(0.2), lambda x: np.maximum(x, 0.2 * x)),
    unary(nn.ELU(0.5), lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    unary(nn.GELU(), lambda x: x * stats.norm.cdf(x)),
    unary(nn.GELU(True), gelu_tanh),
    unary(nn.Silu(), lambda x: x * special.expit(x)),
    unary(nn.Swish(), lambda x: x * special.expit(x)),
    unary(nn.Sigmoid(), special.expit),
    unary(nn.Tanh(), np.tanh),
    unary(nn.Softplus(2, 5), lambda x: np.where(x > 2.5, x, np.logaddexp(0, 2 * x) / 2)),
    unary(nn.Hardswish(), lambda x: x * np.clip(x + 3, 0, 6) / 6),
    unary(nn.Hardsigmoid(), lambda x: np.clip(0.1666667 * x + 0.5, 0, 1)),
    unary(nn.Softmax(), lambda x: special.softmax(x, -1)),
    unary(nn.LogSoftmax(0), lambda x: special.log_softmax(x, 0)),
]

linear, norm = scrambled(nn.Linear(3, 2)), scrambled(nn.LayerNorm(3))
frozen, groups = scrambled(nn.BatchNorm2D(2)).eval(), scrambled(nn.GroupNorm(2, 4))
table = scrambled(nn.Embedding(3, 2))

DENSE = [
    row("Linear", linear, lambda x: ref.affine(linear, x), "n h 3"),
    row("Flatten", nn.Flatten(), lambda x: x.reshape(len(x), -1), "n h 3"),
    row("Embedding", table, lambda i: table.weight.numpy()[i], "# n h"),
    row("embedding padded", lambda i, w: F.embedding(i, w, -1), lambda i, w: w[i] * (i != 2)[:, None], "# h", "3 2"),
    row("one_hot", lambda i: F.one_hot(i, 4), lambda i: np.eye(4)[i], "# n h"),
    row("LayerNorm", norm, lambda x: ref.layer_norm(norm, x), "n h 3"),
    row("layer_norm two axes", lambda x, w: F.layer_norm(x, x.shape[1:], w), lambda x, w: ref.standardise(x, (1, 2)) * w, "n h 3", "h 3"),
    row("batch_norm training", lambda x, w, b: F.batch_norm(x, cg.zeros([2]), cg.ones([2]), w, b, True, data_format="NLC"), lambda x, w, b: ref.standardise(x, (0, 1)) * w + b, "n h 2", "2", "2"),
    row("BatchNorm2D", frozen, lambda x: (x - per_channel(frozen._mean)) / np.sqrt(per_channel(frozen._variance) + 1e-5) * per_channel(frozen.weight) + per_channel(frozen.bias), "n 2 h w"),
    row("GroupNorm", groups, lambda x: ref.standardise(x.reshape(len(x), 2, -1), 2).reshape(x.shape) * per_channel(groups.weight) + per_channel(groups.bias), "n 4 h 2"),
    row("group_norm last", lambda x: F.group_norm(x, 2, data_format="NLC"), lambda x: ref.standardise(x.reshape(len(x), -1, 2, 2), (1, 3)).reshape(x.shape), "n h 4"),
    row("normalize", F.normalize, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), "n h"),
    row("normalize p=3", lambda x: F.normalize(x, 3, 0), lambda x: x / np.linalg.norm(x, 3, 0), "h n"),
    row("cosine_similarity", F.cosine_similarity, lambda a, b: a @ b[0] / np.linalg.norm(a, axis=1) / np.linalg.norm(b), "n h", "1 h"),
]  # fmt: skip

image, ONE = "n 2 h w", ((1, 1), (1, 1))
wrapped = scrambled(nn.Conv2D(2, 3, 3, padding=1, padding_mode="circular"))
line = scrambled(nn.Conv1D(2, 3, 2, 2, [1, 0], bias=False))
grow = scrambled(nn.Conv2DTranspose(2, 3, 3, 2, 1, bias_attr=False))

IMAGES = [
    row("conv2d", lambda x, w, b: F.conv2d(x, w, b, 2, 1), lambda x, w, b: ref.conv(x, w, 2, ONE) + b[:, None, None], image, "3 2 3 3", "3"),
    row("conv2d groups", lambda x, w: F.conv2d(x, w, None, 1, [1, 0, 2, 1], 2, 2), lambda x, w: ref.conv(x, w, 1, ((1, 0), (2, 1)), 2, 2), image, "4 1 2 3"),
    row("conv2d same", lambda x, w: F.conv2d(x, w, None, 2, "same"), lambda x, w: ref.conv(x, w, 2, ref.same_margins(x.shape[2:], (3, 2), 2)), image, "1 2 3 2"),
    row("conv2d last", lambda x, w: F.conv2d(x, w, data_format="NHWC"), lambda x, w: np.moveaxis(ref.conv(np.moveaxis(x, 3, 1), w), 1, 3), "n h w 2", "3 2 2 2"),
    row("Conv2D circular", wrapped, lambda x: ref.conv(np.pad(x, ((0, 0), (0, 0), *ONE), "wrap"), wrapped.weight.numpy()) + per_channel(wrapped.bias), image),
    row("Conv1D", line, lambda x: ref.conv(x[:, :, None], line.weight.numpy()[:, :, None], 2, ((0, 0), (1, 0)))[:, :, 0], "n 2 w"),
    row("conv2d_transpose", lambda x, w: F.conv2d_transpose(x, w, None, 2, 1, 1), lambda x, w: ref.conv_transpose(x, w, 2, 1, 1), image, "2 3 3 2"),
    row("Conv2DTranspose", lambda x: grow(x, [2 * x.shape[2], 2 * x.shape[3]]), lambda x: ref.conv_transpose(x, grow.weight.numpy(), 2, 1, 1), image),
    row("MaxPool2D", nn.MaxPool2D(3, 2, 1), lambda x: ref.pool(np.max, x, 3, 2, 1), image),
    row("MaxPool2D ceil", nn.MaxPool2D(2, ceil_mode=True), lambda x: ref.pool(np.max, x, 2, 2, 0, np.ceil), image),
    row("max_pool2d mask", lambda x: x.flatten(2).take_along_axis(F.max_pool2d(x, 3, 2, 1, True)[1].flatten(2), 2), lambda x: ref.pool(np.max, x, 3, 2, 1).reshape(len(x), 2, -1), image),
    row("AvgPool2D", nn.AvgPool2D(3, 2, 1), lambda x: ref.pool(np.mean, x, 3, 2, 1), image),
    row("AvgPool2D inclusive", nn.AvgPool2D(3, 1, 1, exclusive=False, divisor_override=2), lambda x: ref.pool(np.sum, x, 3, 1, 1) / 2, image),
    row("AvgPool2D ceil", nn.AvgPool2D(2, ceil_mode=True), lambda x: ref.pool(np.mean, x, 2, 2, 0, np.ceil), image),
    row("AdaptiveAvgPool2D 1", nn.AdaptiveAvgPool2D(1), lambda x: x.mean((2, 3), keepdims=True), image),
    row("AdaptiveAvgPool2D", nn.AdaptiveAvgPool2D([3, 7]), lambda x: ref.adaptive_mean(x, 3, 7), image),
    row("AdaptiveAvgPool2D even", nn.AdaptiveAvgPool2D([None, 2]), lambda x: ref.adaptive_mean(x, x.shape[2], 2), "n 2 h 6"),
    row("Upsample", nn.Upsample(scale_factor=2.0), lambda x: x.repeat(2, 2).repeat(2, 3), image),
    row("bilinear", nn.Upsample([7, 3], mode="bilinear"), lambda x: ref.resize(x, (7, 3), ref.centres), image),
    row("linear corners", nn.Upsample(None, 1.5, "linear", True), lambda x: ref.resize(x, [x.shape[2] * 3 // 2], lambda _, n, count: np.linspace(0, n - 1, count)), "n 2 w"),
    row("trilinear starts", nn.Upsample([3, 2, 3], None, "trilinear", False, 1), lambda x: ref.resize(x, (3, 2, 3), lambda i, n, count: i * n / count), "1 1 2 h w"),
    row("bicubic", nn.Upsample(None, 2, "bicubic"), ref.double_cubic, image),
    row("antialias", lambda x: F.interpolate(x, [2, 3], mode="bilinear", antialias=True), lambda x: ref.shrink_smoothly(x, 2, 3), image),
    row("area", nn.Upsample([2, 3], mode="area"), lambda x: ref.adaptive_mean(x, 2, 3), image),
    row("pad every axis", lambda x: F.pad(x, [1, 0, -1, 2], value=x.shape[0]), lambda x: np.pad(x[:, 1:], ((1, 0), (0, 2)), constant_values=len(x)), "n w"),
    *[
        row(f"Pad2D {mode}", nn.Pad2D([1, 2, 0, 3], mode), lambda x, name=name: np.pad(x, ((0, 0), (0, 0), (0, 3), (1, 2)), name), image)
        for mode, name in {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}.items()
    ],
]  # fmt: skip

WEIGHTS, pair = np.array([0.2, 0.5, 2.0]), ("n 3", "n 3")
weights, chance = cg.to_tensor(WEIGHTS), special.expit

LOSSES = [
    row("CrossEntropyLoss", nn.CrossEntropyLoss(), lambda x, y: ref.surprise(x, y).mean(), "h w", "# h"),
    row("cross_entropy axis", nn.CrossEntropyLoss(axis=1, reduction="none"), lambda x, y: ref.surprise(x, y, 1), "n 3 h", "# n h"),
    row("cross_entropy ignored", nn.CrossEntropyLoss(ignore_index=1), lambda x, y: weighted_mean(ref.surprise(x, y[:, 0]), y[:, 0] != 1), "w 3", "# w 1"),
    row("cross_entropy weights", nn.CrossEntropyLoss(weights), lambda x, y: weighted_mean(ref.surprise(x, y), WEIGHTS[y]), "h 3", "# h"),
    row("cross_entropy smooth", nn.CrossEntropyLoss(label_smoothing=0.3), lambda x, y: 0.7 * ref.surprise(x, y).mean() - 0.3 * special.log_softmax(x, 1).mean(), "h 3", "# h"),
    row("cross_entropy soft", lambda x, y: F.cross_entropy(x, F.softmax(y), None, -100, "sum", True), lambda x, y: -(special.softmax(y, 1) * special.log_softmax(x, 1)).sum(), *pair),
    row("cross_entropy chances", lambda x, y: F.cross_entropy(F.softmax(x), y, use_softmax=False), lambda x, y: ref.surprise(x, y).mean(), "h 3", "# h"),
    row("NLLLoss", lambda x, y: nn.NLLLoss(weights, 0)(F.log_softmax(x, 1), y), lambda x, y: weighted_mean(ref.surprise(x, y, 1), WEIGHTS[y] * (y != 0)), "n 3 w", "# n w"),
    row("MSELoss", nn.MSELoss(), lambda x, y: np.mean((x - y) ** 2), *pair),
    row("L1Loss", nn.L1Loss("sum"), lambda x, y: abs(x - y).sum(), *pair),
    row("SmoothL1Loss", nn.SmoothL1Loss("none", 0.8), lambda x, y: special.huber(0.8, x - y), *pair),
    row("SmoothL1Loss scaled", nn.SmoothL1Loss("none", 0.8, False), lambda x, y: special.huber(0.8, x - y) / 0.8, *pair),
    row("BCELoss", lambda x, y: nn.BCELoss(weights)(F.sigmoid(x), F.sigmoid(y)), lambda x, y: np.mean(WEIGHTS * (np.logaddexp(0, x) - x * chance(y))), *pair),
    row("BCEWithLogitsLoss", lambda x, y: nn.BCEWithLogitsLoss(pos_weight=weights)(x, F.sigmoid(y)), lambda x, y: -np.mean(WEIGHTS * chance(y) * np.log(chance(x)) + chance(-y) * np.log(chance(-x))), *pair),
    row("KLDivLoss", lambda x, y: nn.KLDivLoss("batchmean")(x, F.relu(y)), lambda x, y: special.rel_entr(np.maximum(y, 0), np.exp(x)).sum() / len(x), *pair),
    row("KLDivLoss logs", nn.KLDivLoss("none", True), lambda x, y: special.rel_entr(np.exp(y), np.exp(x)), *pair),
]  # fmt: skip


class Leaky(nn.RNNCellBase):
    """A user's cell, with a nested state and a keyword."""

    state_shape = {"sum": [3]}

    def forward(self, inputs, states, rate):
        return [states["sum"]], {"sum": states["sum"] * rate + inputs}


def leaky(x):
    outputs, states = nn.RNN(Leaky(), time_major=True)(x, rate=0.5)
    return outputs[0], states["sum"]


def leaky_formula(x):
    sums = [
        sum((0.5**age * x[t - 1 - age] for age in range(t)), 0 * x[0]) for t in range(len(x) + 1)
    ]
    return np.stack(sums[:-1]), sums[-1]


def hidden_only(result):
    outputs, (hidden, _) = result
    return outputs, hidden


def whole_transformer(source, target):
    memory = ref.layer_norm(model.encoder.norm, ref.block(model.encoder.layers[0], source))
    x = ref.block(model.decoder.layers[0], target, memory, causal(target, target))
    return ref.layer_norm(model.decoder.norm, x)


elman, gru = scrambled(nn.RNN(nn.SimpleRNNCell(3, 2), True)), scrambled(nn.GRU(3, 2, 2, "bidirect"))
lstm, cell = scrambled(nn.LSTM(3, 4, proj_size=2)), scrambled(nn.LSTMCell(3, 2))
heads = scrambled(nn.MultiHeadAttention(4, 2))
encoder = scrambled(nn.TransformerEncoderLayer(4, 2, 3, 0.0, normalize_before=True))
model = scrambled(nn.Transformer(4, 2, 1, 1, 3, 0.0))

SEQUENCES = [
    row("LSTMCell", lambda x: cell(x)[0], lambda x: ref.recur(cell, x[:, None])[1], "n 3"),
    row("RNN reverse", elman, lambda x: ref.recur(elman.cell, x, reverse=True), "n h 3"),
    row("LSTM", lambda x: hidden_only(lstm(x)), lambda x: (ref.recur(lstm[0].cell, x)[0], ref.recur(lstm[0].cell, x)[1][None]), "n h 3"),
    row("GRU lengths", lambda x, n: gru(x, None, n + 2), lambda x, n: ref.both_ways(gru, x, n + 2), "n h 3", "# n"),
    row("RNN own cell", leaky, leaky_formula, "h n 3"),
    row("attention causal", lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), lambda q, k, v: ref.attention(q, k.repeat(2, 2), v.repeat(2, 2), causal(q, k)), "n h 4 2", "n w 2 2", "n w 2 3"),
    row("attention mask", lambda q, k, m: F.scaled_dot_product_attention(q, k, k, m), lambda q, k, m: ref.attention(q[None], k[None], k[None], m)[0], "h 2 2", "w 2 2", "h w"),
    row("MultiHeadAttention", lambda q, k, m: heads(q, k, k, m), lambda q, k, m: ref.multi_head(heads, q, k, (m == 0) * -1e9), "n h 4", "n w 4", "# w"),
    row("TransformerEncoderLayer", encoder, lambda x: ref.block(encoder, x), "n h 4"),
    row("Transformer", lambda s, t: model(s, t, tgt_mask=model.generate_square_subsequent_mask(t.shape[1])), whole_transformer, "n w 4", "n h 4"),
]  # fmt: skip

ROWS = ACTIVATIONS + DENSE + IMAGES + LOSSES + SEQUENCES
