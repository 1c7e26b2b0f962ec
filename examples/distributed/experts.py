"""A mixture of experts with one expert on each rank; tokens travel to their expert and back.

mpiexec -n 2 python examples/distributed/experts.py
"""

import numpy as np

import congeal as cg
import congeal.distributed as dist
import congeal.nn.functional as F
from congeal import nn

WIDTH, TOKENS = 16, 256


def make_expert(index):
    cg.seed(1 + index)
    return nn.Sequential(nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, WIDTH))


def make_gate():
    cg.seed(0)
    return nn.Linear(WIDTH, dist.get_world_size())


def exchange(tokens, sent, received):
    arrived = cg.zeros([received.sum(), WIDTH])
    dist.alltoall_single(arrived, tokens, sent, received)
    return arrived


def mixture(gate, expert, tokens):
    """How many tokens go where depends on the data, and one program serves every case."""
    weights = F.softmax(gate(tokens))
    choice = weights.argmax(axis=1)
    order = cg.argsort(choice, stable=True)
    sent = (choice[:, None] == cg.arange(dist.get_world_size())).astype("int64").sum(axis=0)
    received = cg.zeros_like(sent)
    dist.alltoall_single(received, sent)
    answers = exchange(expert(exchange(tokens[order], sent, received)), received, sent)
    return answers[cg.argsort(order)] * weights.max(axis=1, keepdim=True)


def batch_for(step):
    tokens = np.random.default_rng(step).normal(size=(TOKENS, WIDTH)).astype("float32")
    return tokens, np.where(tokens[:, :1] > 0, tokens[:, ::-1], -tokens)


def main(steps=300):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    gate, expert = cg.DataParallel(make_gate()), make_expert(rank)
    # An expert's gradient is the sum over all ranks' losses, and the gate's is their mean.
    groups = [{"params": gate.parameters()}]
    groups += [{"params": expert.parameters(), "rescale_grad": 1 / ranks}]
    optimizer = cg.optimizer.Momentum(0.3, parameters=groups)

    @cg.jit.to_static
    def step(tokens, targets):
        loss = F.mse_loss(mixture(gate, expert, tokens), targets)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        return loss

    for index in range(steps):
        loss = step(*(cg.to_tensor(part[rank::ranks]) for part in batch_for(index)))
        if index % 50 == 0 and rank == 0:
            print(f"step {index}: loss {loss.item():.4f}")
    return gate, expert


if __name__ == "__main__":
    main()
