"""Data-parallel training on handwritten digits.

mpiexec -n 2 python examples/distributed/digits.py
"""

from sklearn.datasets import load_digits

import congeal as cg
import congeal.distributed as dist
import congeal.nn.functional as F
from congeal import nn


def main(epochs=10):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    digits = load_digits()
    images, labels = (digits.data / 16).astype("float32"), digits.target.astype("int64")
    training = cg.io.TensorDataset([images[:1536], labels[:1536]])
    sampler = cg.io.DistributedBatchSampler(training, batch_size=64 // ranks, shuffle=True)

    cg.seed(rank)  # whatever each rank starts with, all take the first one's weights
    model = cg.DataParallel(nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)))
    optimizer = cg.optimizer.Adam(0.01, parameters=model.parameters())

    @cg.jit.to_static
    def step(images, labels):
        loss = F.cross_entropy(model(images), labels)
        loss.backward()  # this averages the gradients
        optimizer.step()
        optimizer.clear_grad()
        return loss

    for epoch in range(epochs):
        losses = [step(*batch) for batch in cg.io.DataLoader(training, batch_sampler=sampler)]
        dist.all_reduce(loss := cg.stack(losses).mean(), dist.ReduceOp.AVG)
        if rank == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")

    guesses = model(cg.to_tensor(images[1536:])).argmax(axis=1).numpy()
    accuracy = (guesses == labels[1536:]).mean()
    if rank == 0:
        print(f"{accuracy:.1%} of held-out digits are right")
    return model, accuracy


if __name__ == "__main__":
    main()
