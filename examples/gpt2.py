"""GPT-2 in plain layers. Greedy decoding, with a growing cache and a stop token, is one program.

    python examples/gpt2.py "The meaning of life is"

The first run downloads the weights of distilbert/distilgpt2 (350 MB) from Hugging Face.
"""

import argparse
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import congeal as cg
import congeal.nn.functional as F
from congeal import nn
from congeal.static import InputSpec

REPOSITORY, END_OF_TEXT = "distilbert/distilgpt2", 50256


class Attention(nn.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x, past, hidden):
        projected = self.c_attn(x).reshape([-1, 3, self.heads, self.depth])
        query, key, value = projected.transpose([1, 2, 0, 3])  # each [heads, positions, depth]
        key, value = cg.concat([past[0], key], axis=1), cg.concat([past[1], value], axis=1)
        scores = cg.matmul(query, key, transpose_y=True) / self.depth**0.5
        mixed = F.softmax(scores.masked_fill(hidden, float("-inf"))) @ value
        return self.c_proj(mixed.transpose([1, 0, 2]).flatten(1)), (key, value)


class FeedForward(nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.c_fc, self.c_proj = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate=True))


class Block(nn.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads)
        self.ln_2, self.mlp = nn.LayerNorm(width), FeedForward(width)

    def forward(self, x, past, hidden):
        attended, present = self.attn(self.ln_1(x), past, hidden)
        x = x + attended
        return x + self.mlp(self.ln_2(x)), present


class GPT2(nn.Layer):
    def __init__(self, vocabulary=50257, context=1024, width=768, heads=12, layers=6):
        super().__init__()
        self.context, self.empty_shape = context, [heads, 0, width // heads]
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.h = nn.LayerList([Block(width, heads) for _ in range(layers)])
        self.ln_f = nn.LayerNorm(width)

    def next_logits(self, tokens, cache):
        """Read more tokens, and add their keys and values to `cache`."""
        seen = cache[0][0].shape[1]
        everything = cg.arange(seen + len(tokens))
        positions = everything[seen:]
        hidden = everything > positions[:, None]
        x = self.wte(tokens) + self.wpe(positions)
        for index, block in enumerate(self.h):
            x, cache[index] = block(x, cache[index], hidden)
        return self.wte.weight @ self.ln_f(x[-1])

    def forward(self, prompt, limit, stop):
        """At most `limit` tokens that continue `prompt`; the token `stop` is the last."""
        if len(prompt) == 0 or len(prompt) + limit > self.context:
            raise ValueError(f"a prompt needs a token, and must end within {self.context}")
        cache = [(cg.zeros(self.empty_shape), cg.zeros(self.empty_shape)) for _ in self.h]
        unread, written = prompt, cg.zeros([0], "int64")
        while len(written) < limit:
            unread = self.next_logits(unread, cache).argmax().reshape([1])
            written = cg.concat([written, unread])
            if unread == stop:
                break
        return written


INPUT_SPEC = [InputSpec([None], "int64"), InputSpec([], "int64"), InputSpec([], "int64")]


def pretrained(offline=False):
    """The model with its public weights, and its tokenizer."""
    weights, vocabulary = (
        hf_hub_download(REPOSITORY, name, local_files_only=offline)
        for name in ("model.safetensors", "tokenizer.json")
    )
    model, stored = GPT2(), cg.load(weights)
    model.set_state_dict({key: stored[f"transformer.{key}"] for key in model.state_dict()})
    model.eval()
    return model, Tokenizer.from_file(vocabulary)


@cg.no_grad()
def generate(model, prompt, limit, stop=END_OF_TEXT):
    return model(*(cg.to_tensor(value, "int64") for value in (prompt, limit, stop))).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", nargs="*", default=["The meaning of life is", "Hello"])
    parser.add_argument("--tokens", type=int, default=32, help="how many to write at most")
    options = parser.parse_args()
    model, tokenizer = pretrained()
    with tempfile.TemporaryDirectory() as folder:
        cg.jit.save(model, Path(folder, "gpt2"), input_spec=INPUT_SPEC)
        loaded = cg.jit.load(Path(folder, "gpt2"))
    generate(loaded, [END_OF_TEXT], 1)  # compiles, for prompts of every length
    for prompt in options.prompts:
        for label, runner in (("eager", model), ("loaded", loaded)):
            start = time.perf_counter()
            tokens = generate(runner, tokenizer.encode(prompt).ids, options.tokens)
            speed = len(tokens) / (time.perf_counter() - start)
            print(f"{label:6} {speed:4.0f} tokens/s  {prompt + tokenizer.decode(tokens)!r}")


if __name__ == "__main__":
    main()
