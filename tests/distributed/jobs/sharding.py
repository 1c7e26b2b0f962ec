"""What sharding promises beyond the weights: its storage, and how little of a model it holds."""

import copy
import tracemalloc

import numpy as np
import pytest

import congeal as cg
import congeal.distributed as dist
from congeal import nn
from congeal.distributed.sharding import group_sharded_parallel
from congeal.runtime import prims
from tests.distributed.jobs.training import (
    QUARTERS,
    assert_same_state,
    my_batches,
    optimizer_for,
    sharded,
    step,
)

DEPTH, WIDTH = 12, 320


class Deep(nn.Sequential):
    def __init__(self):
        super().__init__(*(nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH)))

    def forward(self, x):
        return super().forward(x).mean()


def check_memory(_):
    """Everything that Python and NumPy allocate counts."""
    x, whole = cg.ones([1, WIDTH]), DEPTH * (WIDTH + 1) * WIDTH * 4
    step(*sharded("p_g_os")(net := nn.Linear(WIDTH, 1), optimizer_for(net)), x)  # for its imports
    tracemalloc.start()
    try:
        model, optimizer = sharded("p_g_os")(net := Deep(), optimizer_for(net))
        step(model, optimizer, x)
        resident = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        loss = model(x)
        forward_peak = tracemalloc.get_traced_memory()[1]
        loss.backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    share = 1 / dist.get_world_size()
    assert resident < 1.2 * share * 3 * whole
    assert forward_peak - resident < 0.4 * whole
    assert peak - resident < (share + 0.6) * whole
    assert all(np.isnan(x.numpy()).all() for x in net.parameters())


def check_storage_is_fused_and_aligned(_):
    net = nn.Sequential(nn.Linear(5, 99), nn.Linear(99, 99), nn.Linear(99, 1))
    model, optimizer, _ = group_sharded_parallel(net, optimizer_for(net), "p_g_os")
    step(model, optimizer, my_batches()[0])
    model(my_batches()[1]).backward()
    ((unit, slots),) = optimizer._states.items()
    grad = unit.values.storage.grad
    for fused, storage in (unit.values, grad), (unit.values, None), (slots["moment1"], None):
        storage = fused.storage if storage is None else storage
        for x in net.parameters():
            part = fused.part_of(storage, x)._data
            assert np.shares_memory(part, storage._data) and part.ctypes.data % 64 == 0


def check_a_program_holds_few_layers(_):
    model, optimizer = sharded("p_g_os")(net := Deep(), optimizer_for(net))
    run = cg.jit.to_static(step).get_concrete_program(model, optimizer, cg.ones([1, WIDTH]))
    ops, gather_of, last_use = run.main_program.body.ops, {}, {}
    for position, op in enumerate(ops):
        if op.attrs.get("label") == "all_gather":
            gather_of[op.output] = position
        elif op.primitive.kind == "layout" and op.inputs[0] in gather_of:
            gather_of[op.output] = gather_of[op.inputs[0]]
        else:
            last_use.update({gather_of[x]: position for x in op.inputs if x in gather_of})
    assert len(last_use) > DEPTH
    assert max(sum(a <= at <= b for a, b in last_use.items()) for at in range(len(ops))) <= 3
    products = [at for at, op in enumerate(ops) if op.primitive is prims.matmul]
    sent = [at for at, op in enumerate(ops) if "reduce_scatter" in op.attrs.get("label", "")]
    assert sum(at < products[-1] for at in sent) == DEPTH - 1


class Tangled(nn.Layer):
    """It reads a sublayer's weight, runs one in a loop, and skips one as Python decides."""

    def __init__(self):
        super().__init__()
        cg.seed(0)
        self.tied, self.looped, self.optional, self.frozen = (nn.Linear(5, 5) for _ in range(4))
        self.frozen.weight.trainable = False

    def forward(self, quarters, skipped):
        losses = []
        for x, is_skipped in zip(quarters.unbind(), skipped, strict=True):
            y, passes = self.tied(x), (x[0, 0] > 0).astype("int64") + 1
            while passes > 0:
                y, passes = cg.tanh(self.looped(y)), passes - 1
            y = self.frozen(y if is_skipped else self.optional(y))
            losses.append(((y @ self.tied.weight.T[1:].T) ** 2).mean())
        return cg.stack(losses).mean()


def two_steps(model, optimizer, x, skipped):
    for _ in range(2):
        model(x, skipped).backward()
        optimizer.step()
        optimizer.clear_grad()


def check_ranks_that_run_different_layers(_):
    rank, size = dist.get_rank(), dist.get_world_size()
    skipped, batch = [True, True, True, False], cg.to_tensor(QUARTERS[0])
    mine = my_batches()[0], skipped[rank * 4 // size : (rank + 1) * 4 // size]
    for run in two_steps, cg.jit.to_static(two_steps, backend="reference"):
        net, wanted = Tangled(), Tangled()
        found, whole = sharded("p_g_os")(net, optimizer_for(net)), optimizer_for(wanted)
        for is_thawed in (False, True) if run is two_steps else (False,):
            net.frozen.weight.trainable = wanted.frozen.weight.trainable = is_thawed
            run(*found, *mine)
            two_steps(wanted, whole, batch, skipped)
        assert_same_state(found[0], wanted)
        assert_same_state(found[1], whole)


def check_master_weights_statistics_and_a_late_start(_):
    cg.seed(0)
    wanted = nn.Sequential(nn.BatchNorm1D(2), nn.Linear(5, 3).astype("float16"))
    wanted[0].register_forward_post_hook(lambda layer, inputs, y: y.astype("float16"))
    x = cg.to_tensor(QUARTERS[0])
    net = copy.deepcopy(wanted)
    given, whole = (
        cg.optimizer.AdamW(0.01, parameters=layer.parameters(), multi_precision=True)
        for layer in (net, wanted)
    )
    step(net, given, x)
    model, optimizer = sharded("p_g_os")(net, given)
    step(model, optimizer, x)
    for _ in range(2):
        step(wanted, whole, x)
    assert_same_state(model, wanted)
    masters = (each.state_dict()["master_weights"].values() for each in (optimizer, whole))
    for found, expected in zip(*masters, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-6)


class Clamped(nn.Linear):
    def forward(self, x):
        with cg.no_grad():
            self.weight.clip_(-1, 1)
        return super().forward(x)


def check_misuse(_):
    x = cg.ones([1, 2])
    x.stop_gradient = False
    model, _ = sharded("p_g_os")(net := Clamped(2, 2), optimizer_for(net))
    for run in model, cg.jit.to_static(lambda x: model(x), backend="reference"):
        with pytest.raises(RuntimeError, match="writes to"):
            run(x)
    model, optimizer = sharded("p_g_os")(net := nn.Linear(2, 2), optimizer_for(net))
    stale = model(x).sum()
    step(model, optimizer, x)
    with pytest.raises(RuntimeError, match="changed in place"):
        stale.backward()
    optimizer.clear_grad()
    before = model.state_dict()
    optimizer.step()
    assert all((before[key] == value).all() for key, value in model.state_dict().items())
