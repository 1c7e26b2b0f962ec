"""Beam search in plain Python, saved as one program: it completes words from a letter model."""

import re
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import congeal as cg
from congeal import nn
from congeal.static import InputSpec

LETTERS, END = " abcdefghijklmnopqrstuvwxyz", 0
ORDER = 3  # how many letters predict the next
INPUT_SPEC = [InputSpec([None], "int64"), InputSpec([], "int64"), InputSpec([], "int64")]


def encode(text):
    return [LETTERS.index(letter) for letter in text]


def count_letters():
    """The log probability of each letter after each `ORDER` letters, in Python's documentation."""
    counts = np.full([len(LETTERS)] * (ORDER + 1), 1e-4)
    for word in set(re.findall("[a-z]+", " ".join(topics.values()).lower())):
        letters = encode(" " * ORDER + word + " ")
        for start in range(len(word) + 1):
            counts[tuple(letters[start : start + ORDER + 1])] += 1
    return np.log(counts / counts.sum(axis=-1, keepdims=True)).astype("float32")


class BeamSearch(nn.Layer):
    def __init__(self, table):
        super().__init__()
        self.register_buffer("table", cg.to_tensor(table))

    def forward(self, prefix, width, limit):
        """Up to `width` likely rows of `prefix` and up to `limit` letters, and their scores."""
        beams, scores = cg.concat([cg.full([ORDER], END, "int64"), prefix])[None], cg.zeros([1])
        ended = cg.zeros([1], "bool")
        only_end = cg.where(cg.arange(len(LETTERS)) == END, 0.0, float("-inf"))
        for _ in range(limit):
            following = self.table[tuple(beams[:, i] for i in range(-ORDER, 0))]
            candidates = (scores[:, None] + cg.where(ended[:, None], only_end, following)).flatten()
            best = candidates.argsort(descending=True)[:width]
            parents, letters = best // len(LETTERS), best % len(LETTERS)
            beams, scores = cg.concat([beams[parents], letters[:, None]], axis=1), candidates[best]
            ended = letters == END
            if ended.all():
                break
        return beams[:, ORDER:], scores


def complete(search, prefix, width=4, limit=12):
    """Pairs of a word and its log probability, the likeliest first."""
    beams, scores = search(*(cg.to_tensor(x, "int64") for x in (encode(prefix), width, limit)))
    words = ["".join(LETTERS[i] for i in beam).strip() for beam in beams.tolist()]
    return list(zip(words, scores.tolist(), strict=True))


def main():
    with tempfile.TemporaryDirectory() as folder:
        cg.jit.save(BeamSearch(count_letters()), Path(folder, "beams"), input_spec=INPUT_SPEC)
        search = cg.jit.load(Path(folder, "beams"))
    for prefix in ("fun", "exce", "dict", "q"):
        found = ", ".join(f"{word} ({score:.1f})" for word, score in complete(search, prefix))
        print(f"{prefix:4} -> {found}")


if __name__ == "__main__":
    main()
