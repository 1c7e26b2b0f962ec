"""The workloads in JAX, each one jax.jit, with lax loops written by hand."""

from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax, nn
from workloads import (
    CG_TOL,
    DECAY,
    ENCODER,
    GPT,
    HIDDEN,
    IOU,
    LR,
    NEW_TOKENS,
    PROMPT,
    RESNET,
    TRAIN_ENCODER,
    is_training,
)

jax.config.update("jax_cpu_enable_async_dispatch", False)  # we wait for every result anyway


def linear(w, name, x):
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def layer_norm(w, name, x):
    x = x - x.mean(-1, keepdims=True)
    x = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)
    return x * w[f"{name}.weight"] + w[f"{name}.bias"]


def call(w, x, y):
    return x + y


def chain(w, x, y):
    a = nn.gelu(x * 1.5 + y, approximate=True)
    b = nn.relu(nn.sigmoid(y - 0.5) * a + x)
    return jnp.sqrt(b * b + 1.0) - a


def norm(w, x, residual):
    return nn.softmax(layer_norm(w, "ln", x + residual))


def mlp(w, x):
    return linear(w, "fc3", nn.relu(linear(w, "fc2", nn.relu(linear(w, "fc1", x)))))


def lstm(w, xs):
    def step(state, x):
        h, c, total = state
        i, f, g, o = jnp.split(linear(w, "ih", x) + linear(w, "hh", h), 4, 1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (h, c, total + h), None

    return lax.scan(step, (jnp.zeros((1, HIDDEN)),) * 3, xs)[0][2]


def cg(w, a, b):
    def step(state):
        x, r, p, rs = state
        ap = a @ p
        alpha = rs / (p @ ap)
        x, r = x + alpha * p, r - alpha * ap
        new = r @ r
        return x, r, r + new / rs * p, new

    rs = b @ b
    return lax.while_loop(lambda s: s[3] > rs * CG_TOL, step, (jnp.zeros_like(b), b, b, rs))[0]


def nms(w, boxes, scores):
    x1, y1, x2, y2 = boxes.T
    area = (x2 - x1) * (y2 - y1)

    def step(state):
        scores, keep = state
        i = scores.argmax()
        inter = nn.relu(jnp.minimum(x2, x2[i]) - jnp.maximum(x1, x1[i]))
        inter *= nn.relu(jnp.minimum(y2, y2[i]) - jnp.maximum(y1, y1[i]))
        return jnp.where(inter / (area + area[i] - inter) > IOU, 0, scores), keep.at[i].set(1)

    return lax.while_loop(lambda s: s[0].max() > 0, step, (scores, jnp.zeros_like(scores)))[1]


def project(w, block, x, heads):
    qkv = linear(w, f"{block}.qkv", x).reshape(*x.shape[:2], 3 * heads, -1)
    return jnp.split(qkv.swapaxes(1, 2), 3, 1)


def attend(w, block, q, k, v, mask=0.0):
    out = (nn.softmax((q * q.shape[-1] ** -0.5) @ k.swapaxes(2, 3) + mask) @ v).swapaxes(1, 2)
    return linear(w, f"{block}.proj", out.reshape(*out.shape[:2], -1))


def feed_forward(w, block, x, approximate):
    return linear(w, f"{block}.down", nn.gelu(linear(w, f"{block}.up", x), approximate))


def encoder(w, ids, config=ENCODER):
    x = layer_norm(w, "ln", w["tok.weight"][ids] + w["pos.weight"][: ids.shape[1]])
    for b in (f"blocks.{i}" for i in range(config["layers"])):
        x = layer_norm(w, f"{b}.ln1", x + attend(w, b, *project(w, b, x, config["heads"])))
        x = layer_norm(w, f"{b}.ln2", x + feed_forward(w, b, x, False))
    return x


def classifier(w, ids):
    return linear(w, "head", encoder(w, ids, TRAIN_ENCODER).mean(1))


def decode(w, prompt, eos):
    heads, total = GPT["heads"], PROMPT + NEW_TOKENS

    def step(n, ids, start, tokens, cache):
        pos = start + jnp.arange(ids.shape[1])
        x, updated = w["tok.weight"][ids] + w["pos.weight"][pos], []
        mask = jnp.where(jnp.arange(total) <= pos[:, None], 0.0, -1e9)
        for i, past in enumerate(cache):
            b = f"blocks.{i}"
            q, *kv = project(w, b, layer_norm(w, f"{b}.ln1", x), heads)
            updated.append(
                [lax.dynamic_update_slice_in_dim(*p, start, 2) for p in zip(past, kv, strict=True)]
            )
            x = x + attend(w, b, q, *updated[-1], mask)
            x = x + feed_forward(w, b, layer_norm(w, f"{b}.ln2", x), True)
        logits = jnp.einsum("bd,vd->bv", layer_norm(w, "ln", x[:, -1]), w["tok.weight"])
        return n + 1, tokens.at[n].set(logits.argmax()), logits, updated

    def body(state):
        n, tokens, _, cache = state
        return step(n, tokens[n - 1].reshape(1, 1), PROMPT + n - 1, tokens, cache)

    cache = [[jnp.zeros((1, heads, total, GPT["width"] // heads))] * 2] * GPT["layers"]
    state = step(0, prompt, 0, jnp.zeros(NEW_TOKENS, int), cache)
    return lax.while_loop(lambda s: (s[0] < NEW_TOKENS) & (s[1][s[0] - 1] != eos[0]), body, state)[
        :3
    ]


def resnet18(w, x):
    def conv_bn(name, x, stride):
        kernel = w[f"{name}.conv.weight"]
        x = lax.conv_general_dilated(
            x,
            kernel,
            [stride] * 2,
            [[len(kernel) // 2] * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        scale = w[f"{name}.bn.weight"] * lax.rsqrt(w[f"{name}.bn._variance"] + 1e-5)
        return (x - w[f"{name}.bn._mean"]) * scale + w[f"{name}.bn.bias"]

    x = nn.relu(conv_bn("stem", x.transpose(0, 2, 3, 1), 2))
    padding = (0, 0), (1, 1), (1, 1), (0, 0)
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for i, (_, _, stride) in enumerate(RESNET):
        y = conv_bn(f"blocks.{i}.b", nn.relu(conv_bn(f"blocks.{i}.a", x, stride)), 1)
        x = nn.relu(y + (conv_bn(f"blocks.{i}.skip", x, stride) if stride > 1 else x))
    return linear(w, "fc", x.mean((1, 2)))


def adam_step(forward, decay, state, x, labels):
    def loss_fn(w):
        return -jnp.take_along_axis(nn.log_softmax(forward(w, x)), labels[:, None], 1).mean()

    w, m, v, t = state
    (loss, g), t = jax.value_and_grad(loss_fn)(w), t + 1
    m = {k: 0.9 * m[k] + 0.1 * g[k] for k in w}
    v = {k: 0.999 * v[k] + 0.001 * g[k] ** 2 for k in w}
    rate, unbias = LR / (1 - 0.9**t), 1 / (1 - 0.999**t)
    w = {k: w[k] * (1 - LR * decay) - rate * m[k] / (jnp.sqrt(v[k] * unbias) + 1e-8) for k in w}
    return (w, m, v, t), loss


MODELS = {f.__name__: f for f in (call, chain, norm, mlp, lstm, cg, nms, encoder, resnet18, decode)}
MODELS |= {
    "train_mlp": partial(adam_step, mlp, 0.0),
    "train_encoder": partial(adam_step, classifier, DECAY),
}
tensor, inference = jnp.array, nullcontext


def load(name, weights):
    return {k: jnp.array(a.transpose(2, 3, 1, 0) if a.ndim == 4 else a) for k, a in weights.items()}


def prepare(name, w, case, compiled):
    if is_training(name):
        state = w, jax.tree.map(jnp.zeros_like, w), jax.tree.map(jnp.zeros_like, w), jnp.zeros(())
        update = jax.jit(MODELS[name], donate_argnums=0)

        def step(x, labels):
            nonlocal state
            state, loss = update(state, x, labels)
            return loss.block_until_ready()

        return step
    if name != "decode":
        fn = jax.jit(partial(MODELS[name], w))  # weights as constants: JAX's freezing
        return lambda *args: fn(*args).block_until_ready()
    fn = jax.jit(decode)  # here constants are no faster, and take 4x the memory and compile time

    def generate(prompt, eos):
        n, tokens, logits = jax.device_get(fn(w, prompt, eos))
        return tokens[:n], logits

    return generate
