"""A mixture of experts, where the data decides how many rows each expert gets.

An expert that gets none is not run. It has no gradient, so the optimizer does not even decay it.
"""

import tempfile
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import congeal as cg
import congeal.nn.functional as F
from congeal import nn
from congeal.static import InputSpec

ROWS, LABELS = InputSpec([None, 64]), InputSpec([None], "int64")


class MixtureOfExperts(nn.Layer):
    def __init__(self, experts=4, chosen=2):
        super().__init__()
        self.chosen = chosen
        # The router starts out shunning the last expert, to show one that is never chosen.
        shun_last = nn.initializer.Assign([0.0] * (experts - 1) + [-100.0])
        self.router = nn.Linear(64, experts, bias_attr=shun_last)
        self.experts = nn.LayerList(
            nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)) for _ in range(experts)
        )

    def forward(self, x):
        """Logits, and the number of rows that each expert got."""
        scores, choices = self.router(x).topk(self.chosen)
        gates = F.softmax(scores)
        logits, counts = cg.zeros([len(x), 10]), []
        for index, expert in enumerate(self.experts):
            rows, ranks = cg.nonzero(choices == index).t()
            counts.append(len(rows))
            if len(rows) > 0:
                logits = logits.index_add(rows, 0, expert(x[rows]) * gates[rows, ranks][:, None])
        return logits, counts


def load_data():
    """Training rows, held-out rows, training labels and held-out labels."""
    pixels, labels = load_digits(return_X_y=True)
    parts = train_test_split((pixels / 16).astype("float32"), labels, random_state=0)
    return [cg.to_tensor(part) for part in parts]


def train(model, rows, labels, epochs=20):
    """The loss of each step."""
    loader = cg.io.DataLoader(cg.io.TensorDataset([rows, labels]), batch_size=64, shuffle=True)
    optimizer = cg.optimizer.AdamW(5e-3, parameters=model.parameters(), weight_decay=0.1)

    @cg.jit.to_static(input_spec=[ROWS, LABELS])
    def step(rows, labels):
        loss = F.cross_entropy(model(rows)[0], labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return [step(*batch).item() for _ in range(epochs) for batch in loader]


def main():
    cg.seed(0)
    rows, held_out, labels, answers = load_data()
    model = MixtureOfExperts()
    before = [expert[0].weight.clone() for expert in model.experts]
    train(model, rows, labels)
    with tempfile.TemporaryDirectory() as folder:
        cg.jit.save(model, Path(folder, "experts"), input_spec=[ROWS])
        logits, counts = cg.jit.load(Path(folder, "experts"))(held_out)
    accuracy = (logits.argmax(axis=1) == answers).astype("float32").mean()
    print(f"the loaded model gets {accuracy:.1%} of held-out digits right")
    for expert, start, count in zip(model.experts, before, counts, strict=True):
        moved = (expert[0].weight - start).abs().max()
        print(f"  an expert got {count:3} rows; training moved its weights by up to {moved:.2f}")


if __name__ == "__main__":
    main()
