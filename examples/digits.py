"""Train a convolutional net on handwritten digits, save it, and run it in a new process."""

import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import congeal as cg
import congeal.nn.functional as F
from congeal import nn
from congeal.static import InputSpec

IMAGES, LABELS = InputSpec([None, 1, 8, 8], "float32"), InputSpec([None], "int64")


class DigitNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2D(1, 16, 3, padding=1),
            nn.BatchNorm2D(16),
            nn.ReLU(),
            nn.Conv2D(16, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2D(2),
        )
        self.classifier = nn.Sequential(nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 4 * 4, 10))

    def forward(self, images, labels):
        logits = self.classifier(self.features(images))
        return logits, F.cross_entropy(logits, labels)


def load_data():
    """Images and labels to train on, then the held-out ones."""
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype("float32"), digits.target.astype("int64")
    parts = train_test_split(images, labels, test_size=0.2, stratify=labels, random_state=0)
    return parts[0::2], parts[1::2]


def train(model, data, epochs=15):
    loader = cg.io.DataLoader(cg.io.TensorDataset(data), batch_size=32, shuffle=True)
    schedule = cg.optimizer.lr.CosineAnnealingDecay(3e-3, T_max=epochs)
    optimizer = cg.optimizer.AdamW(schedule, parameters=model.parameters())

    @cg.jit.to_static(input_spec=[IMAGES, LABELS])
    def step(images, labels):  # forward, backward and the update are one native call
        _, loss = model(images, labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    model.train()
    for _ in (progress := trange(epochs, desc="Training", unit="epoch")):
        losses = [step(images, labels).item() for images, labels in loader]
        progress.set_postfix(loss=f"{statistics.mean(losses):.4f}")
        schedule.step()
    model.eval()


def save(model, path):
    """Keep only the logits, so the file needs no labels."""
    cg.jit.to_static(model, input_spec=[IMAGES, LABELS])
    logits, _loss = model.forward.outputs
    cg.jit.save(model, path, output_spec=[logits])


# The new process has the file and the data, and none of the source above.
EVALUATE = """
import sys, numpy as np, congeal as cg
model, data = cg.jit.load(sys.argv[1]), np.load(sys.argv[2])
images, labels = data["images"], data["labels"]
for size in map(int, sys.argv[3:]):
    batches = [images[start : start + size] for start in range(0, len(images), size)]
    guesses = np.concatenate([model(batch).argmax(axis=1).numpy() for batch in batches])
    print((guesses == labels).mean())
"""


def evaluate_in_new_process(path, data, batch_sizes):
    np.savez(f"{path}.npz", images=data[0], labels=data[1])
    command = [sys.executable, "-c", EVALUATE, path, f"{path}.npz", *map(str, batch_sizes)]
    accuracies = map(float, subprocess.check_output(command).split())
    return dict(zip(batch_sizes, accuracies, strict=True))


def microseconds(function, *arguments):
    """The median time of a call, after a first one."""
    with cg.no_grad():
        times = timeit.repeat(lambda: function(*arguments), number=1, repeat=201)
    return statistics.median(times[1:]) * 1e6


def collatz_steps(n):
    """How often this loop runs is only known once the data is."""
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def main():
    cg.seed(0)
    training, held_out = load_data()
    model = DigitNet()
    train(model, training)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "digits.congeal")
        save(model, path)
        print(f"\nSaved without the loss, in {path.stat().st_size // 1024} KB. In a new process:")
        for size, accuracy in evaluate_in_new_process(path, held_out, [1, 32, 360]).items():
            print(f"  batches of {size:3}: {accuracy:.1%} of held-out digits are right")

        print("\nTime per call:")
        for size in (1, 32, 360):
            batch = [cg.to_tensor(part[:size]) for part in held_out]
            eager = microseconds(model.forward.dygraph_function, *batch)
            compiled = microseconds(model, *batch)
            print(f"  batch of {size:3}: {eager:6.0f} µs eager, {compiled:5.0f} µs compiled")

        print("\nA loop whose count depends on its data, saved and loaded:")
        cg.jit.save(collatz_steps, Path(folder, "collatz"), input_spec=[InputSpec([], "int64")])
        loaded = cg.jit.load(Path(folder, "collatz"))
        for start in (1, 6, 27, 837799):
            print(f"  {start} reaches 1 in {loaded(cg.to_tensor(start))} steps")


if __name__ == "__main__":
    main()
