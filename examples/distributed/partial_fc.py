"""PartialFC: a classifier whose class centres are split over the ranks, and only partly used.

mpiexec -n 2 python examples/distributed/partial_fc.py [FOLDER]

Each step samples some of each rank's centres, always with those of the batch's labels, and takes a
softmax with a margin (CosFace) across all ranks. Given a folder, a second run resumes from it.
"""

import sys
from pathlib import Path

import numpy as np

import congeal as cg
import congeal.distributed as dist
import congeal.nn.functional as F
from congeal import nn

CLASSES, WIDTH, BATCH = 512, 32, 64
SCALE, MARGIN, RATE, MOMENTUM = 16.0, 0.2, 0.1, 0.9


def from_all_ranks(x):
    parts = []
    dist.all_gather(parts, x)
    return cg.concat(parts)


@cg.jit.to_static
def margin_softmax(features, centres, is_label):
    """The loss, and a value with this rank's share of its gradient."""
    cosines = F.normalize(from_all_ranks(features)) @ F.normalize(centres).T
    logits = SCALE * (cosines - MARGIN * is_label)
    largest = logits.detach().max(axis=1, keepdim=True)
    dist.all_reduce(largest, dist.ReduceOp.MAX)
    shifted = logits.detach() - largest
    sums = cg.stack([cg.exp(shifted).sum(axis=1), (shifted * is_label).sum(axis=1)])
    dist.all_reduce(sums)
    slopes = cg.exp(shifted) / sums[0][:, None] - is_label
    return (cg.log(sums[0]) - sums[1]).mean(), (slopes * logits).sum(axis=1).mean()


class PartialFC:
    """This rank's centres and their momentum. Only sampled rows are read and updated."""

    def __init__(self, sample_rate):
        count = CLASSES // dist.get_world_size()
        self.first, self.sampled = dist.get_rank() * count, int(sample_rate * count)
        centres = np.random.default_rng(0).normal(0, 0.1, (CLASSES, WIDTH)).astype("float32")
        self.centres = cg.to_tensor(centres[self.first : self.first + count])
        self.momentum = cg.zeros_like(self.centres)

    def sample(self, labels, step):
        scores = np.random.default_rng([step, self.first]).random(len(self.centres))
        is_wanted = np.isin(np.arange(len(scores)) + self.first, labels.numpy())
        return cg.to_tensor(np.argsort(-scores - is_wanted)[: max(self.sampled, is_wanted.sum())])

    def train(self, features, labels, step):
        """Update the centres, and send gradients back through `features`."""
        rows = self.sample(labels := from_all_ranks(labels), step)
        centres = self.centres[rows]
        centres.stop_gradient = False
        is_label = (labels[:, None] == rows + self.first).astype("float32")
        loss, share = margin_softmax(features, centres, is_label)
        # DataParallel will average the backbone's gradients, where their sum is wanted.
        (share * dist.get_world_size()).backward()
        velocity = MOMENTUM * self.momentum[rows] + centres.grad / dist.get_world_size()
        self.momentum[rows], self.centres[rows] = velocity, centres.detach() - RATE * velocity
        return loss.item()


def batch_for(step):
    """This rank's share of some noisy views of made-up identities."""
    identities = np.random.default_rng(1).normal(size=(CLASSES, 48))
    generator, mine = (
        np.random.default_rng([2, step]),
        slice(dist.get_rank(), None, dist.get_world_size()),
    )
    labels = generator.integers(CLASSES, size=BATCH)
    views = identities[labels] + 0.3 * generator.normal(size=(BATCH, 48))
    return cg.to_tensor(views[mine], "float32"), cg.to_tensor(labels[mine])


def main(folder=None, steps=200, sample_rate=0.25):
    cg.seed(0)
    backbone, head, start = cg.DataParallel(nn.Linear(48, WIDTH)), PartialFC(sample_rate), 0
    optimizer = cg.optimizer.Momentum(RATE, MOMENTUM, backbone.parameters())
    path = folder and Path(folder, f"rank_{dist.get_rank()}_of_{dist.get_world_size()}.state")
    if path and path.exists():
        state = cg.load(path)
        backbone.set_state_dict(state["backbone"])
        optimizer.set_state_dict(state["optimizer"])
        start, head.centres, head.momentum = state["step"], state["centres"], state["momentum"]
    for step in range(start, start + steps):
        views, labels = batch_for(step)
        loss = head.train(backbone(views), labels, step)
        optimizer.step()
        optimizer.clear_grad()
        if step % 40 == 0 and dist.get_rank() == 0:
            print(f"step {step}: loss {loss:.3f}")
    if path:
        state = {"backbone": backbone.state_dict(), "optimizer": optimizer.state_dict()}
        state |= {"step": start + steps, "centres": head.centres, "momentum": head.momentum}
        cg.save(state, path)
    return backbone, head


if __name__ == "__main__":
    main(*sys.argv[1:2])
