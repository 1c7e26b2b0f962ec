"""Seeded NumPy weights, inputs and roofline costs, shared by every contender.

Weights carry Paddle's names and layouts (a Linear is [in, out]). Inference is timed on cases[0];
cases[1] is an untimed probe with other values and another trip count, so a baked-in trace fails.
Training cycles through its cases. `flops` counts a multiply-add as 2 and a transcendental as 1;
`bytes` counts every input, weight and output once (decode: the weights once per token).
"""

from dataclasses import dataclass

import numpy as np

F32, THREADS = np.float32, 2
ENCODER = {"vocab": 30522, "length": 128, "width": 384, "heads": 12, "layers": 6}
TRAIN_ENCODER = {"vocab": 1000, "length": 64, "width": 256, "heads": 4, "layers": 2}
GPT = {"vocab": 50257, "length": 1024, "width": 768, "heads": 12, "layers": 6}
RESNET = [
    (64, 64, 1),
    (64, 64, 1),
    (64, 128, 2),
    (128, 128, 1),
    (128, 256, 2),
    (256, 256, 1),
    (256, 512, 2),
    (512, 512, 1),
]
HIDDEN, PROMPT, NEW_TOKENS, CG_TOL, IOU = 256, 16, 32, 1e-12, 0.5
LR, DECAY, BATCHES = 1e-4, 0.01, 32  # many batches, low rate: no drift into denormals
TRAIN_CHECK = [0, 0, 0, 1, 1, 0]  # batches repeat, so these losses depend on every update


@dataclass
class Data:
    cases: list
    flops: int
    bytes: int
    expected: list | None = None  # None: torch eager is the reference


class Weights(dict):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def randn(self, *shape, std=1.0):
        return self.rng.standard_normal(shape, F32) * F32(std)

    def ints(self, high, *shape):
        return self.rng.integers(0, high, shape, np.int64)

    def linear(self, name, n, m):
        self[f"{name}.weight"] = self.randn(n, m, std=n**-0.5)
        self[f"{name}.bias"] = self.randn(m, std=0.02)

    def norm(self, name, n):
        self[f"{name}.weight"] = 1 + self.randn(n, std=0.1)
        self[f"{name}.bias"] = self.randn(n, std=0.1)

    def conv_bn(self, name, n, m, k):
        self[f"{name}.conv.weight"] = self.randn(m, n, k, k, std=(n * k * k) ** -0.5)
        self.norm(f"{name}.bn", m)
        self[f"{name}.bn._mean"] = self.randn(m, std=0.1)
        self[f"{name}.bn._variance"] = self.rng.uniform(0.5, 1.5, m).astype(F32)

    def mlp(self):
        for i, shape in enumerate([(784, 512), (512, 512), (512, 10)], 1):
            self.linear(f"fc{i}", *shape)
        return 784 * 512 + 512 * 512 + 512 * 10

    def transformer(self, vocab, length, width, heads, layers):
        self["tok.weight"] = self.randn(vocab, width, std=0.05)
        self["pos.weight"] = self.randn(length, width, std=0.05)
        self.norm("ln", width)
        for i in range(layers):
            for name, n, m in [("qkv", 1, 3), ("proj", 1, 1), ("up", 1, 4), ("down", 4, 1)]:
                self.linear(f"blocks.{i}.{name}", n * width, m * width)
            self.norm(f"blocks.{i}.ln1", width)
            self.norm(f"blocks.{i}.ln2", width)
        return 12 * width * width * layers

    def nbytes(self, prefix=""):
        return sum(v.nbytes for k, v in self.items() if k.startswith(prefix))


def call(w):
    return Data([(w.randn(10), w.randn(10)) for _ in range(2)], 10, 120)


def chain(w):
    n = 4 << 20
    return Data([(w.randn(n), w.randn(n)) for _ in range(2)], 22 * n, 12 * n)


def norm(w):
    w.norm("ln", 1024)
    n = 4096 * 1024
    return Data([(w.randn(4096, 1024), w.randn(4096, 1024)) for _ in range(2)], 13 * n, 12 * n)


def mlp(w):
    macs = w.mlp()
    return Data([(w.randn(64, 784),) for _ in range(2)], 128 * macs, w.nbytes() + 4 * 64 * 794)


def lstm(w):
    w.linear("ih", HIDDEN, 4 * HIDDEN)
    w.linear("hh", HIDDEN, 4 * HIDDEN)
    cases = [(w.randn(steps, 1, HIDDEN),) for steps in (128, 77)]
    return Data(cases, 128 * 16 * HIDDEN**2, w.nbytes() + cases[0][0].nbytes)


def cg(w, n=128):
    def system(condition):
        q = np.linalg.qr(w.rng.standard_normal((n, n)))[0]
        return ((q * np.geomspace(1, condition, n)) @ q.T).astype(F32), w.randn(n)

    cases = [system(100), system(300)]
    a, b = cases[0]
    r, p, steps = b, b, 0
    while (rs := r @ r) > CG_TOL * (b @ b):
        r = r - rs / (p @ a @ p) * (a @ p)
        p, steps = r + (r @ r) / rs * p, steps + 1
    expected = [[np.linalg.solve(a.astype(float), b).astype(F32)] for a, b in cases]
    return Data(cases, steps * (2 * n * n + 10 * n), 4 * n * (n + 2), expected)


def nms(w, n=1000):
    def scene(objects):
        centre = w.rng.uniform(0, 1000, (objects, 2))[w.ints(objects, n)] + w.randn(n, 2, std=8)
        half = w.rng.uniform(25, 45, (n, 2))
        boxes = np.hstack([centre - half, centre + half]).astype(F32)
        scores = ((w.rng.permutation(n) + 1) / n).astype(F32)
        lo, hi, keep = boxes[:, :2], boxes[:, 2:], np.zeros(n, F32)
        area, live = (hi - lo).prod(1), np.ones(n, bool)
        for i in np.argsort(-scores):
            if live[i]:
                inter = (np.minimum(hi, hi[i]) - np.maximum(lo, lo[i])).clip(0).prod(1)
                iou = inter / (area + area[i] - inter)
                if abs(iou - IOU).min() < 1e-5:  # rounding must not decide the answer
                    return scene(objects)
                keep[i], live = 1, live & (iou <= IOU)
        return (boxes, scores), [keep]

    cases, expected = zip(scene(50), scene(100), strict=True)
    return Data(list(cases), int(expected[0][0].sum()) * 15 * n, 24 * n, list(expected))


def encoder(w):
    macs = w.transformer(**ENCODER) + 6 * 2 * 128 * 384
    cases = [(w.ints(ENCODER["vocab"], 1, 128),) for _ in range(2)]
    return Data(cases, 2 * 128 * macs, w.nbytes("blocks") + 3 * 4 * 128 * 384)


def resnet18(w):
    w.conv_bn("stem", 3, 64, 7)
    side, macs = 56, 112 * 112 * 64 * 3 * 49 + 512 * 1000
    for i, (n, m, stride) in enumerate(RESNET):
        w.conv_bn(f"blocks.{i}.a", n, m, 3)
        w.conv_bn(f"blocks.{i}.b", m, m, 3)
        if stride > 1:
            w.conv_bn(f"blocks.{i}.skip", n, m, 1)
        side //= stride
        macs += side * side * m * (9 * n + 9 * m + n * (stride > 1))
    w.linear("fc", 512, 1000)
    cases = [(w.randn(1, 3, 224, 224),) for _ in range(2)]
    return Data(cases, 2 * macs, w.nbytes() + cases[0][0].nbytes)


def decode(w):
    body, head = w.transformer(**GPT), w["tok.weight"].size
    w["pos.weight"] *= 40  # or the untrained model repeats one token
    # The stop token -1 never comes. The reference run gives the probe one that does.
    cases = [(w.ints(GPT["vocab"], 1, PROMPT), np.array([-1], np.int64)) for _ in range(2)]
    flops = 2 * (body * (PROMPT + NEW_TOKENS - 1) + head * NEW_TOKENS)
    return Data(cases, flops, NEW_TOKENS * (w.nbytes("blocks") + 4 * head))


def train_mlp(w):
    macs = 3 * w.mlp() - 784 * 512  # the input needs no gradient
    cases = [(w.randn(128, 784), w.ints(10, 128)) for _ in range(BATCHES)]
    return Data(cases, 256 * macs + 3 * w.nbytes(), 6 * w.nbytes() + cases[0][0].nbytes)


def train_encoder(w):
    macs = 3 * (w.transformer(**TRAIN_ENCODER) + 2 * 2 * 64 * 256)
    w.linear("head", 256, 10)
    cases = [(w.ints(TRAIN_ENCODER["vocab"], 8, 64), w.ints(10, 8)) for _ in range(BATCHES)]
    return Data(cases, 2 * 512 * macs + 3 * w.nbytes(), 6 * w.nbytes())


WORKLOADS = {
    f.__name__: f
    for f in (
        call,
        chain,
        norm,
        mlp,
        lstm,
        cg,
        nms,
        encoder,
        resnet18,
        decode,
        train_mlp,
        train_encoder,
    )
}


def is_training(name):
    return name.startswith("train_")
