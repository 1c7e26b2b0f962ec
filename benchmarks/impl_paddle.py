"""The workloads in Paddle spelling. BENCH_FRAMEWORK (paddle or congeal) says what runs them."""

import importlib
import os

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

FRAMEWORK = os.environ.get("BENCH_FRAMEWORK", "paddle")
paddle = importlib.import_module(FRAMEWORK)
nn, F = paddle.nn, paddle.nn.functional


class Call(nn.Layer):
    def forward(self, x, y):
        return x + y


class Chain(nn.Layer):
    def forward(self, x, y):
        a = F.gelu(x * 1.5 + y, approximate=True)
        b = F.relu(F.sigmoid(y - 0.5) * a + x)
        return paddle.sqrt(b * b + 1.0) - a


class Norm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.ln = nn.LayerNorm(1024)

    def forward(self, x, residual):
        return F.softmax(self.ln(x + residual), axis=-1)


class MLP(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2, self.fc3 = nn.Linear(784, 512), nn.Linear(512, 512), nn.Linear(512, 10)

    def forward(self, x):
        return self.fc3(F.relu(self.fc2(F.relu(self.fc1(x)))))


class LSTM(nn.Layer):
    def __init__(self):
        super().__init__()
        self.ih, self.hh = nn.Linear(HIDDEN, 4 * HIDDEN), nn.Linear(HIDDEN, 4 * HIDDEN)

    def forward(self, xs):
        h, c = paddle.zeros([1, HIDDEN]), paddle.zeros([1, HIDDEN])
        total = paddle.zeros([1, HIDDEN])  # an LSTM forgets: the sum makes every step count
        for t in range(xs.shape[0]):
            i, f, g, o = paddle.split(self.ih(xs[t]) + self.hh(h), 4, axis=1)
            c = F.sigmoid(f) * c + F.sigmoid(i) * paddle.tanh(g)
            h = F.sigmoid(o) * paddle.tanh(c)
            total = total + h
        return total


class CG(nn.Layer):
    def forward(self, a, b):
        x, r, p, rs = paddle.zeros_like(b), b, b, paddle.dot(b, b)
        stop = rs * CG_TOL
        while rs > stop:
            ap = paddle.matmul(a, p)
            alpha = rs / paddle.dot(p, ap)
            x, r = x + alpha * p, r - alpha * ap
            new = paddle.dot(r, r)
            p, rs = r + new / rs * p, new
        return x


class NMS(nn.Layer):
    def forward(self, boxes, scores):
        x1, y1, x2, y2 = boxes[:, 0], boxes[:, 1], boxes[:, 2], boxes[:, 3]
        area, index = (x2 - x1) * (y2 - y1), paddle.arange(scores.shape[0])
        zero, one = paddle.zeros_like(scores), paddle.ones_like(scores)
        keep = paddle.zeros_like(scores)
        while scores.max() > 0:
            i = paddle.argmax(scores)
            w = F.relu(paddle.minimum(x2, x2[i]) - paddle.maximum(x1, x1[i]))
            h = F.relu(paddle.minimum(y2, y2[i]) - paddle.maximum(y1, y1[i]))
            inter = w * h
            scores = paddle.where(inter / (area + area[i] - inter) > IOU, zero, scores)
            keep = paddle.where(index == i, one, keep)
        return keep


class Block(nn.Layer):
    """A post-norm (BERT) block."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.ln1, self.ln2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def project(self, x):
        qkv = self.qkv(x).reshape([x.shape[0], x.shape[1], 3 * self.heads, self.depth])
        return paddle.split(qkv.transpose([0, 2, 1, 3]), 3, axis=1)

    def attend(self, q, k, v, mask=None):
        scores = paddle.matmul(q * self.depth**-0.5, k, transpose_y=True)
        if mask is not None:
            scores = scores + mask
        out = paddle.matmul(F.softmax(scores, axis=-1), v)
        return self.proj(out.transpose([0, 2, 1, 3]).flatten(2))

    def forward(self, x):
        q, k, v = self.project(x)
        x = self.ln1(x + self.attend(q, k, v))
        return self.ln2(x + self.down(F.gelu(self.up(x))))


class CachedBlock(Block):
    """A pre-norm (GPT) block with a growing KV cache."""

    def forward(self, x, past, mask):
        q, k, v = self.project(self.ln1(x))
        if past is not None:
            k, v = paddle.concat([past[0], k], axis=2), paddle.concat([past[1], v], axis=2)
        x = x + self.attend(q, k, v, mask)
        return x + self.down(F.gelu(self.up(self.ln2(x)), approximate=True)), [k, v]


class Encoder(nn.Layer):
    def __init__(self, vocab, length, width, heads, layers, block=Block):
        super().__init__()
        self.tok, self.pos = nn.Embedding(vocab, width), nn.Embedding(length, width)
        self.ln = nn.LayerNorm(width)
        self.blocks = nn.LayerList([block(width, heads) for _ in range(layers)])

    def encode(self, ids):
        x = self.ln(self.tok(ids) + self.pos(paddle.arange(ids.shape[1])))
        for block in self.blocks:
            x = block(x)
        return x

    def forward(self, ids):
        return self.encode(ids)


class Classifier(Encoder):
    def __init__(self):
        super().__init__(**TRAIN_ENCODER)
        self.head = nn.Linear(TRAIN_ENCODER["width"], 10)

    def forward(self, ids):
        return self.head(self.encode(ids).mean(axis=1))


class Decoder(Encoder):
    def __init__(self):
        super().__init__(**GPT, block=CachedBlock)

    def step(self, ids, pos, cache, mask):
        x, grown = self.tok(ids) + self.pos(pos), []
        for i, block in enumerate(self.blocks):
            x, kv = block(x, cache[i], mask)
            grown.append(kv)
        return paddle.matmul(self.ln(x[:, -1]), self.tok.weight, transpose_y=True), grown

    def forward(self, prompt, eos):
        mask = paddle.triu(paddle.full([PROMPT, PROMPT], -1e9), 1)
        logits, cache = self.step(prompt, paddle.arange(PROMPT), [None] * GPT["layers"], mask)
        token, pos = paddle.argmax(logits, axis=-1), paddle.full([1], PROMPT, "int64")
        tokens = token
        while pos < PROMPT + NEW_TOKENS - 1 and token != eos:
            logits, cache = self.step(token.reshape([1, 1]), pos, cache, None)
            token, pos = paddle.argmax(logits, axis=-1), pos + 1
            tokens = paddle.concat([tokens, token])
        return tokens, logits


class ConvBN(nn.Layer):
    def __init__(self, n, m, k, stride):
        super().__init__()
        self.conv = nn.Conv2D(n, m, k, stride=stride, padding=k // 2, bias_attr=False)
        self.bn = nn.BatchNorm2D(m)

    def forward(self, x):
        return self.bn(self.conv(x))


class Residual(nn.Layer):
    def __init__(self, n, m, stride):
        super().__init__()
        self.a, self.b = ConvBN(n, m, 3, stride), ConvBN(m, m, 3, 1)
        self.skip = ConvBN(n, m, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.b(F.relu(self.a(x))) + self.skip(x))


class ResNet18(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem, self.fc = ConvBN(3, 64, 7, 2), nn.Linear(512, 1000)
        self.blocks = nn.Sequential(*[Residual(*shape) for shape in RESNET])

    def forward(self, x):
        x = self.blocks(F.max_pool2d(F.relu(self.stem(x)), 3, stride=2, padding=1))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


MODELS = {
    "call": Call,
    "chain": Chain,
    "norm": Norm,
    "mlp": MLP,
    "lstm": LSTM,
    "cg": CG,
    "nms": NMS,
    "encoder": lambda: Encoder(**ENCODER),
    "resnet18": ResNet18,
    "decode": Decoder,
    "train_mlp": MLP,
    "train_encoder": Classifier,
}
tensor, inference = paddle.to_tensor, paddle.no_grad


def load(name, weights):
    model = MODELS[name]()
    for key, value in model.state_dict().items():
        value.set_value(weights[key])
    model.train() if is_training(name) else model.eval()
    return model


def input_spec(name, case):
    if name == "lstm":
        return [paddle.static.InputSpec([None, 1, HIDDEN], "float32")]
    return [paddle.static.InputSpec(list(a.shape), a.dtype.name) for a in case]


def prepare(name, model, case, compiled, spec=None):
    def static(fn):
        if not compiled:
            return fn
        return paddle.jit.to_static(fn, input_spec=spec or input_spec(name, case), full_graph=True)

    if not is_training(name):
        return static(model.forward)
    if name == "train_mlp":
        optimizer = paddle.optimizer.Adam(LR, parameters=model.parameters())
    else:
        optimizer = paddle.optimizer.AdamW(LR, parameters=model.parameters(), weight_decay=DECAY)

    def loss_fn(x, labels):
        return F.cross_entropy(model(x), labels)

    # Paddle compiles forward and backward, but not the optimizer; congeal takes all of it.
    whole = FRAMEWORK == "congeal"
    forward = loss_fn if whole else static(loss_fn)

    def step(x, labels):
        loss = forward(x, labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return static(step) if whole else step


def save(name, model, case, path):
    spec = input_spec(name, case)
    paddle.jit.save(paddle.jit.to_static(model, input_spec=spec, full_graph=True), path)
