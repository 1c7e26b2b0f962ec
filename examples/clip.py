"""CLIP in small: learn to match handwritten digits with captions, then classify them by caption."""

import math
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import congeal as cg
import congeal.nn.functional as F
from congeal import nn
from congeal.static import InputSpec

DIGITS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
OPENINGS = ["{}", "the {}", "a digit {}", "a small {}", "the handwritten {}", "the small digit {}"]
TEMPLATES = [opening + ending for opening in OPENINGS for ending in ("", " here", " in ink")]
WORDS = ["<pad>", "<end>", *DIGITS, *sorted(set(" ".join(TEMPLATES).split()) - {"{}"})]
PAD, END, LENGTH = 0, 1, 7
INPUT_SPEC = [InputSpec([None, 1, 8, 8]), InputSpec([None, LENGTH], "int64")]


def tokenize(captions):
    rows = [[*map(WORDS.index, caption.split()), END] for caption in captions]
    return cg.to_tensor([row + [PAD] * (LENGTH - len(row)) for row in rows])


class TextTower(nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.words, self.positions = nn.Embedding(len(WORDS), width), nn.Embedding(LENGTH, width)
        self.encoder = nn.TransformerEncoderLayer(width, 4, 2 * width, 0.0, normalize_before=True)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width, bias_attr=False))
        causal = cg.triu(cg.full([LENGTH, LENGTH], float("-inf")), diagonal=1)
        self.register_buffer("causal", causal, persistable=False)

    def forward(self, tokens):
        x = self.encoder(self.words(tokens) + self.positions.weight, self.causal)
        ends = (tokens == END).astype("int64").argmax(axis=1)  # which have seen the whole caption
        return self.head(x[cg.arange(len(tokens)), ends])


class CLIP(nn.Layer):
    def __init__(self, width=32):
        super().__init__()
        self.image_tower = nn.Sequential(
            nn.Conv2D(1, 32, 3, padding=1),
            nn.GELU(),
            nn.MaxPool2D(2),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, width),
        )
        self.text_tower = TextTower(width)
        start = nn.initializer.Constant(math.log(1 / 0.07))
        self.log_scale = self.create_parameter([], default_initializer=start)

    def forward(self, images, tokens):
        """How well each image (a row) goes with each caption (a column)."""
        seen, read = F.normalize(self.image_tower(images)), F.normalize(self.text_tower(tokens))
        return self.log_scale.exp() * (seen @ read.t())


def contrastive_loss(logits):
    """Each image should pick its own caption from the batch, and each caption its own image."""
    own = cg.arange(len(logits))
    return (F.cross_entropy(logits, own) + F.cross_entropy(logits.t(), own)) / 2


def load_data():
    """Training images, held-out images, training labels and held-out labels."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype("float32")
    return train_test_split(images, digits.target, test_size=0.2, random_state=0)


def train(model, images, labels, epochs=12):
    """The loss of each step."""
    captions = [TEMPLATES[i % len(TEMPLATES)].format(DIGITS[n]) for i, n in enumerate(labels)]
    pairs = cg.io.TensorDataset([images, tokenize(captions)])
    loader = cg.io.DataLoader(pairs, batch_size=32, shuffle=True, drop_last=True)
    optimizer = cg.optimizer.AdamW(2e-3, parameters=model.parameters())

    @cg.jit.to_static
    def step(images, tokens):
        loss = contrastive_loss(model(images, tokens))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return [step(*batch).item() for _ in range(epochs) for batch in loader]


@cg.no_grad()
def match(model, images, template="a handwritten {}"):
    """The logits of ten captions, in a wording that training never used."""
    return model(cg.to_tensor(images), tokenize(map(template.format, DIGITS))).numpy()


def main():
    cg.seed(0)
    images, held_out, labels, answers = load_data()
    model = CLIP()
    losses = train(model, images, labels)
    print(f"loss {losses[0]:.2f} -> {np.mean(losses[-20:]):.2f} in {len(losses)} steps")
    with tempfile.TemporaryDirectory() as folder:
        cg.jit.save(model, Path(folder, "clip"), input_spec=INPUT_SPEC)
        loaded = cg.jit.load(Path(folder, "clip"))
    accuracy = (match(loaded, held_out).argmax(axis=1) == answers).mean()
    print(f"the loaded model picks the right caption for {accuracy:.1%} of held-out digits")


if __name__ == "__main__":
    main()
