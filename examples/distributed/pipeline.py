"""A transformer in two stages, which learns to reverse sequences.

mpiexec -n 2 python examples/distributed/pipeline.py
"""

import numpy as np

import congeal as cg
import congeal.distributed as dist
import congeal.nn.functional as F
from congeal import nn
from congeal.distributed.pipeline import PipelineParallel

SYMBOLS, LENGTH, WIDTH = 12, 8, 32


def block():
    return nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.0)


class First(nn.Layer):
    def __init__(self):
        super().__init__()
        self.symbols, self.places = nn.Embedding(SYMBOLS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.block = block()

    def forward(self, tokens):
        """The places go along, to be added again."""
        places = self.places(cg.arange(LENGTH))
        return self.block(self.symbols(tokens) + places), places


class Last(nn.Layer):
    def __init__(self):
        super().__init__()
        self.block, self.head = block(), nn.Linear(WIDTH, SYMBOLS)

    def forward(self, hidden, places):
        return self.head(self.block(hidden + places))


def make_stage(index):
    cg.seed(index)
    return (First, Last)[index]()


def make_optimizer(parameters):
    return cg.optimizer.Momentum(0.1, parameters=parameters, grad_clip=nn.ClipGradByGlobalNorm(1.0))


def batch_for(step):
    tokens = np.random.default_rng(step).integers(SYMBOLS, size=(32, LENGTH))
    return cg.to_tensor(tokens), cg.to_tensor(tokens[:, ::-1])


def main(steps=200, compiled=True):
    if dist.get_world_size() != 2:
        raise SystemExit("this model has two stages; start it with `mpiexec -n 2`")
    stage = make_stage(dist.get_rank())
    if compiled:
        cg.jit.to_static(stage)
    model = PipelineParallel(stage, F.cross_entropy, micro_batches=4)
    optimizer = make_optimizer(stage.parameters())
    for step in range(steps):
        loss = model.train_batch(batch_for(step), optimizer)
        if step % 40 == 0 and dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.4f}")
    return stage


if __name__ == "__main__":
    main()
