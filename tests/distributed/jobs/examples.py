"""The examples, against the same models written for one process."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import congeal as cg
import congeal.distributed as dist
import congeal.nn.functional as F
from congeal import nn
from examples.distributed import digits, experts, partial_fc, pipeline
from tests.distributed.jobs.training import assert_same_state


def descend(loss, optimizer):
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()


def check_digits(_):
    model, accuracy = digits.main(epochs=3)
    dist.all_gather(copies := [], model.parameters()[0].detach())
    assert_array_equal(copies[0].numpy(), copies[-1].numpy())
    assert accuracy > 0.8


def check_partial_fc(folder):
    partial_fc.main(folder, steps=2, sample_rate=1)
    found, head = partial_fc.main(folder, steps=2, sample_rate=1)
    cg.seed(0)
    backbone = nn.Linear(48, partial_fc.WIDTH)
    centres = nn.Parameter(partial_fc.from_all_ranks(partial_fc.PartialFC(1).centres))
    optimizer = cg.optimizer.Momentum(0.1, 0.9, [*backbone.parameters(), centres])
    for step in range(4):
        views, labels = map(partial_fc.from_all_ranks, partial_fc.batch_for(step))
        cosines = F.normalize(backbone(views)) @ F.normalize(centres).T
        logits = 16 * (cosines - 0.2 * F.one_hot(labels, partial_fc.CLASSES))
        descend(F.cross_entropy(logits, labels), optimizer)
    assert_same_state(found, backbone)
    assert_allclose(partial_fc.from_all_ranks(head.centres).numpy(), centres.numpy(), atol=2e-6)

    head = partial_fc.PartialFC(0.25)
    rows = head.sample(labels, 0).numpy() + head.first
    mine = np.intersect1d(labels.numpy(), np.arange(len(head.centres)) + head.first)
    assert len(set(rows)) == len(head.centres) // 4 and set(mine) <= set(rows)


def check_experts(_):
    found_gate, found_expert = experts.main(steps=3)
    gate = experts.make_gate()
    everyone = nn.LayerList([experts.make_expert(k) for k in range(dist.get_world_size())])
    optimizer = cg.optimizer.Momentum(0.3, parameters=gate.parameters() + everyone.parameters())
    for step in range(3):
        tokens, targets = map(cg.to_tensor, experts.batch_for(step))
        weights = F.softmax(gate(tokens))
        weights = weights * F.one_hot(weights.argmax(axis=1), len(everyone))
        mixed = sum(expert(tokens) * weights[:, k, None] for k, expert in enumerate(everyone))
        descend(F.mse_loss(mixed, targets), optimizer)
    assert_same_state(found_gate, gate)
    assert_same_state(found_expert, everyone[dist.get_rank()])


def check_pipeline(_):
    found = pipeline.main(steps=3, compiled=False)
    first, last = stages = nn.LayerList(map(pipeline.make_stage, range(2)))
    optimizer = pipeline.make_optimizer(stages.parameters())
    for step in range(3):
        tokens, labels = pipeline.batch_for(step)
        descend(F.cross_entropy(last(*first(tokens)), labels), optimizer)
    assert_same_state(found, stages[dist.get_rank()])
