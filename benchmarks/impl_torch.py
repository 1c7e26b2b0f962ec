"""The workloads in PyTorch: eager, torch.compile, and the source of the ONNX models."""

import torch
import torch.nn.functional as F
from torch import nn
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


class Call(nn.Module):
    def forward(self, x, y):
        return x + y


class Chain(nn.Module):
    def forward(self, x, y):
        a = F.gelu(x * 1.5 + y, approximate="tanh")
        b = F.relu(torch.sigmoid(y - 0.5) * a + x)
        return torch.sqrt(b * b + 1.0) - a


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln = nn.LayerNorm(1024)

    def forward(self, x, residual):
        return F.softmax(self.ln(x + residual), -1)


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2, self.fc3 = nn.Linear(784, 512), nn.Linear(512, 512), nn.Linear(512, 10)

    def forward(self, x):
        return self.fc3(F.relu(self.fc2(F.relu(self.fc1(x)))))


class LSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.ih, self.hh = nn.Linear(HIDDEN, 4 * HIDDEN), nn.Linear(HIDDEN, 4 * HIDDEN)
        self.hidden = HIDDEN  # TorchScript, which exports the loops to ONNX, cannot read globals

    def step(self, x, h, c, total):
        i, f, g, o = (self.ih(x) + self.hh(h)).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        return h, c, total + h

    def forward(self, xs):
        h, c, total = [torch.zeros(1, self.hidden) for _ in (0, 1, 2)]
        for t in range(xs.shape[0]):
            h, c, total = self.step(xs[t], h, c, total)
        return total


class CG(nn.Module):
    tol: torch.jit.Final[float] = CG_TOL

    def step(self, a, x, r, p, rs, stop):
        ap = a @ p
        alpha = rs / (p @ ap)
        x, r = x + alpha * p, r - alpha * ap
        new = r @ r
        return x, r, r + new / rs * p, new, new > stop

    def forward(self, a, b):
        x, r, p, rs = torch.zeros_like(b), b, b.clone(), b @ b
        stop = rs * self.tol
        more = rs > stop
        while bool(more):
            x, r, p, rs, more = self.step(a, x, r, p, rs, stop)
        return x


class NMS(nn.Module):
    iou: torch.jit.Final[float] = IOU

    def step(self, x1, y1, x2, y2, area, index, scores, keep):
        i = scores.argmax(0, keepdim=True)
        w = F.relu(torch.minimum(x2, x2[i]) - torch.maximum(x1, x1[i]))
        h = F.relu(torch.minimum(y2, y2[i]) - torch.maximum(y1, y1[i]))
        inter = w * h
        scores = scores.masked_fill(inter / (area + area[i] - inter) > self.iou, 0.0)
        return scores, keep.masked_fill(index == i, 1.0), scores.max() > 0

    def forward(self, boxes, scores):
        x1, y1, x2, y2 = boxes.t().contiguous().unbind(0)
        area, index = (x2 - x1) * (y2 - y1), torch.arange(scores.shape[0])
        keep, more = torch.zeros_like(scores), scores.max() > 0
        while bool(more):
            scores, keep, more = self.step(x1, y1, x2, y2, area, index, scores, keep)
        return keep


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.ln1, self.ln2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def project(self, x):
        return [
            t.view(x.shape[0], -1, self.heads, self.depth).transpose(1, 2)
            for t in self.qkv(x).chunk(3, 2)
        ]

    def attend(self, q, k, v, mask=None):
        return self.proj(F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))

    def forward(self, x):
        x = self.ln1(x + self.attend(*self.project(x)))
        return self.ln2(x + self.down(F.gelu(self.up(x))))


class CachedBlock(Block):
    def forward(self, x, past_k, past_v, mask):
        q, k, v = self.project(self.ln1(x))
        k, v = torch.cat([past_k, k], 2), torch.cat([past_v, v], 2)
        x = x + self.attend(q, k, v, mask)
        return x + self.down(F.gelu(self.up(self.ln2(x)), approximate="tanh")), k, v


class Encoder(nn.Module):
    def __init__(self, vocab, length, width, heads, layers, block=Block):
        super().__init__()
        self.tok, self.pos = nn.Embedding(vocab, width), nn.Embedding(length, width)
        self.ln = nn.LayerNorm(width)
        self.blocks = nn.Sequential(*[block(width, heads) for _ in range(layers)])

    def forward(self, ids):
        return self.blocks(self.ln(self.tok(ids) + self.pos(torch.arange(ids.shape[1]))))


class Classifier(Encoder):
    def __init__(self):
        super().__init__(**TRAIN_ENCODER)
        self.head = nn.Linear(TRAIN_ENCODER["width"], 10)

    def forward(self, ids):
        return self.head(super().forward(ids).mean(1))


class Decoder(Encoder):
    def __init__(self):
        super().__init__(**GPT, block=CachedBlock)

    def cache(self, length):
        shape = 1, GPT["heads"], length, GPT["width"] // GPT["heads"]
        return [torch.zeros(shape) for _ in range(2 * GPT["layers"])]

    def step(self, ids, pos, *cache):
        x, grown = self.tok(ids) + self.pos(pos), []
        mask = torch.arange(cache[0].shape[2] + ids.shape[1]) <= pos[:, None]
        for i, block in enumerate(self.blocks):
            x, k, v = block(x, cache[2 * i], cache[2 * i + 1], mask)
            grown += [k, v]
        return F.linear(self.ln(x[:, -1]), self.tok.weight), *grown

    def forward(self, ids, eos):
        pos, cache, tokens = torch.arange(PROMPT), self.cache(0), []
        while len(tokens) < NEW_TOKENS and not (tokens and tokens[-1] == eos):
            logits, *cache = self.step(ids, pos, *cache)
            ids, pos = logits.argmax(-1, keepdim=True), pos[-1:] + 1
            tokens.append(ids[0])
        return torch.cat(tokens), logits


class ConvBN(nn.Module):
    def __init__(self, n, m, k, stride):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(n, m, k, stride, k // 2, bias=False), nn.BatchNorm2d(m)

    def forward(self, x):
        return self.bn(self.conv(x))


class Residual(nn.Module):
    def __init__(self, n, m, stride):
        super().__init__()
        self.a, self.b = ConvBN(n, m, 3, stride), ConvBN(m, m, 3, 1)
        self.skip = ConvBN(n, m, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.b(F.relu(self.a(x))) + self.skip(x))


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.fc = ConvBN(3, 64, 7, 2), nn.Linear(512, 1000)
        self.blocks = nn.Sequential(*[Residual(*shape) for shape in RESNET])

    def forward(self, x):
        x = self.blocks(F.max_pool2d(F.relu(self.stem(x)), 3, 2, 1))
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
tensor, inference = torch.tensor, torch.inference_mode


def load(name, weights):
    model = MODELS[name]()
    for key, value in model.state_dict().items():
        if not key.endswith("num_batches_tracked"):
            array = weights[
                key.replace("running_mean", "_mean").replace("running_var", "_variance")
            ]
            linear = isinstance(model.get_submodule(key.rpartition(".")[0]), nn.Linear)
            value.copy_(torch.from_numpy(array.T if linear else array))
    return model.train(is_training(name))


def prepare(name, model, case, compiled, compiler=torch.compile):
    def compile_(fn):
        if not compiled:
            return fn
        from torch._inductor import config

        config.freezing = not is_training(name)  # globally: Dynamo does not see options={...}
        return compiler(fn, fullgraph=True)

    if name == "resnet18":
        model.to(memory_format=torch.channels_last)
    if hasattr(model, "step"):
        model.step = compile_(model.step)
        return model.forward
    if not is_training(name):
        return compile_(model.forward)
    if name == "train_mlp":
        optimizer = torch.optim.Adam(model.parameters(), LR, fused=True)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=DECAY, fused=True)
    forward = compile_(lambda x, labels: F.cross_entropy(model(x), labels))

    def step(x, labels):
        loss = forward(x, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def save(name, model, case, path):
    torch.export.save(torch.export.export(model, tuple(map(tensor, case))), f"{path}.pt2")


def export_onnx(name, model, case, path):
    args, axes = tuple(map(tensor, case)), {}
    if name == "decode":
        args, model.forward = (args[0], torch.arange(PROMPT), *model.cache(3)), model.step
        axes = {f"in{i}": {2: "past"} for i in range(2, len(args))}
        axes |= {"in0": {1: "new"}, "in1": {0: "new"}}
    elif hasattr(model, "step"):  # scripted, so that the whole loop becomes one ONNX Loop
        model, axes = torch.jit.script(model), {"in0": {0: "steps"}} if name == "lstm" else {}
    torch.onnx.export(
        model,
        args,
        path,
        input_names=[f"in{i}" for i in range(len(args))],
        dynamic_axes=axes,
        opset_version=20,
        dynamo=False,
    )
