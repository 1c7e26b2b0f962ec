"""Transformer-XL learns Python's own documentation, a byte at a time.

Each segment also attends to a memory of earlier ones, which starts empty and grows to a cap. One
program serves every length of it.
"""

import math
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import congeal as cg
import congeal.nn.functional as F
from congeal import nn
from congeal.static import InputSpec

WIDTH, HEADS, LAYERS, SEGMENT, MEMORY = 64, 4, 2, 32, 48
DEPTH = WIDTH // HEADS
TOKENS = InputSpec(["batch", "length"], "int64")
MEMORIES = [InputSpec(["batch", "remembered", WIDTH])] * LAYERS


def split_heads(x):
    return x.reshape([x.shape[0], x.shape[1], HEADS, DEPTH]).transpose([0, 2, 1, 3])


def sinusoids(count):
    """A code for each distance below `count`."""
    angles = cg.outer(cg.arange(count, dtype="float32"), 1e-4 ** (cg.arange(0, WIDTH, 2) / WIDTH))
    return cg.concat([angles.sin(), angles.cos()], axis=1)


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.distance, self.output = (
            nn.Linear(WIDTH, WIDTH, bias_attr=False) for _ in range(5)
        )
        self.content_bias = self.create_parameter([HEADS, 1, DEPTH], is_bias=True)
        self.distance_bias = self.create_parameter([HEADS, 1, DEPTH], is_bias=True)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x, context):
        """`context` is the memory followed by `x`."""
        length, span = x.shape[1], context.shape[1]
        query, context = split_heads(self.query(self.norm(x))), self.norm(context)
        key, value = split_heads(self.key(context)), split_heads(self.value(context))
        codes = split_heads(self.distance(sinusoids(span)[None]))
        by_content = cg.matmul(query + self.content_bias, key, transpose_y=True)
        by_distance = cg.matmul(query + self.distance_bias, codes, transpose_y=True)
        distances = cg.arange(span - length, span)[:, None] - cg.arange(span)
        scores = by_content + by_distance[:, :, cg.arange(length)[:, None], distances.clip(min=0)]
        weights = F.softmax((scores / math.sqrt(DEPTH)).masked_fill(distances < 0, float("-inf")))
        x = x + self.output((weights @ value).transpose([0, 2, 1, 3]).flatten(2))
        return x + self.feed_forward(x)


class TransformerXL(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(256, WIDTH)
        self.blocks = nn.LayerList([Block() for _ in range(LAYERS)])
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, tokens, memories):
        """Logits for each next byte, and the memories for the next segment."""
        x, kept = self.embedding(tokens) * math.sqrt(WIDTH), []
        for block, memory in zip(self.blocks, memories, strict=True):
            context = cg.concat([memory, x], axis=1)
            kept.append(context[:, -MEMORY:].detach())
            x = block(x, context)
        return self.head(x), kept


def no_memories(batch):
    return [cg.zeros([batch, 0, WIDTH]) for _ in range(LAYERS)]


def load_text():
    text = " ".join(" ".join(topics.values()).split())
    return np.frombuffer(text.encode(), np.uint8).astype("int64")


def make_step(model):
    clip = nn.ClipGradByGlobalNorm(1.0)
    schedule = cg.optimizer.lr.LinearWarmup(4e-3, 20, 4e-4, 4e-3)
    optimizer = cg.optimizer.Adam(schedule, parameters=model.parameters(), grad_clip=clip)

    @cg.jit.to_static(input_spec=[TOKENS, TOKENS, MEMORIES])
    def step(tokens, targets, memories):
        logits, memories = model(tokens, memories)
        loss = F.cross_entropy(logits, targets)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return loss, memories

    return step


def train(step, text, steps, batch=16):
    """Read `batch` parts of the text side by side. Yields the bits per byte of each new segment."""
    streams = cg.to_tensor(text[: len(text) // batch * batch].reshape(batch, -1))
    memories = no_memories(batch)
    for start in range(0, steps * SEGMENT, SEGMENT):
        window = streams[:, start : start + SEGMENT + 1]
        loss, memories = step(window[:, :-1], window[:, 1:], memories)
        yield loss.item() / math.log(2)


@cg.no_grad()
def write(model, prompt, count):
    text = unread = list(prompt.encode())
    memories = no_memories(1)
    for _ in range(count):
        logits, memories = model(cg.to_tensor([unread]), memories)
        unread = cg.multinomial(F.softmax(logits[0, -1] / 0.5)).tolist()
        text = text + unread
    return bytes(text).decode(errors="replace")


def main():
    cg.seed(0)
    model = TransformerXL()
    step = make_step(model)
    for count, bits in enumerate(train(step, load_text(), steps=601)):
        if count % 100 == 0:
            print(f"step {count:3}: {bits:.2f} bits per byte")
    print(f"{len(step.program_cache)} program for every length of memory")
    with tempfile.TemporaryDirectory() as folder:
        cg.jit.save(model, Path(folder, "xl"), input_spec=[TOKENS, MEMORIES])
        print(write(cg.jit.load(Path(folder, "xl")), "The function ", 160))


if __name__ == "__main__":
    main()
