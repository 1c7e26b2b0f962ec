"""Every way of training must end with the weights of one process on the whole batch."""

import copy
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import congeal as cg
import congeal.distributed as dist
from congeal import nn
from congeal.distributed.pipeline import PipelineParallel
from congeal.distributed.sharding import group_sharded_parallel

LEVELS = "os", "os_g", "p_g_os"
TINY_BUCKETS = {"comm_buffer_size": 1e-6}
QUARTERS = np.random.default_rng(0).normal(size=(4, 4, 2, 5)).astype("float32")  # by step
QUARTERS[:, :, 0, 0] = [[1, -1, -1, -1], [-1, -1, -1, -1], [-1, 1, -1, 1], [1, 1, 1, 1]]


class Net(nn.Layer):
    """`rare` is used by some quarters of a batch, or by none; `idle` never."""

    def __init__(self, seed):
        super().__init__()
        cg.seed(seed)
        slow = cg.ParamAttr(learning_rate=0.5, regularizer=cg.regularizer.L1Decay(0.01))
        self.first, self.idle = nn.Linear(5, 23, slow), nn.Linear(2, 2)
        self.rare, self.last = nn.Linear(23, 23), nn.Linear(23, 1)
        self.register_buffer("offset", cg.randn([23]))

    def forward(self, quarters):
        loss = 0
        for x in quarters.unbind():
            y = cg.tanh(self.first(x) + self.offset)
            if x[0, 0] > 0:
                y = self.rare(y)
            loss = loss + (self.last(y) ** 2).mean()
        return loss / len(quarters)


def optimizer_for(model, clip=nn.ClipGradByGlobalNorm):
    return cg.optimizer.Adam(0.01, epsilon=1e-3, parameters=model.parameters(), grad_clip=clip(0.5))


def step(model, optimizer, x):
    model(x).backward()
    optimizer.step()
    optimizer.clear_grad()


def reference(steps=4, clip=nn.ClipGradByGlobalNorm):
    model = Net(0)
    optimizer = optimizer_for(model, clip)
    for batch in QUARTERS[:steps]:
        step(model, optimizer, cg.to_tensor(batch))
    return model, optimizer


def my_batches():
    return cg.to_tensor(np.split(QUARTERS, dist.get_world_size(), axis=1)[dist.get_rank()]).unbind()


def assert_same_state(found, wanted):
    found, wanted = found.state_dict(), wanted.state_dict()
    for x, (key, y) in zip(found.values(), wanted.items(), strict=True):
        assert_allclose(x.numpy(), y.numpy(), rtol=2e-5, atol=2e-6, err_msg=key)


def train(wrap, mode, backend="reference", clip=nn.ClipGradByGlobalNorm):
    net = Net(dist.get_rank())
    if mode == "inner layer":
        cg.jit.to_static(net, backend=backend)
    model, optimizer = wrap(net, optimizer_for(net, clip))
    if mode == "outer layer":
        cg.jit.to_static(model, backend=backend)
    run = cg.jit.to_static(step, backend=backend) if mode == "step" else step
    for x in my_batches():
        run(model, optimizer, x)
    assert mode != "step" or len(run.program_cache) == 1
    for pair in zip((model, optimizer), reference(clip=clip), strict=True):
        assert_same_state(*pair)


def replicated(net, optimizer):
    return cg.DataParallel(net, comm_buffer_size=0.001), optimizer


def sharded(level):
    def wrap(net, optimizer):
        with mock.patch("congeal.distributed.slices.UNIT_BYTES", 1):  # a unit for each layer
            return group_sharded_parallel(net, optimizer, level)[:2]

    return wrap


def check_data_parallel(_):
    for mode in "eager", "inner layer", "outer layer", "step":
        train(replicated, mode)


def check_sharding(_):
    for level in LEVELS:
        train(sharded(level), "eager", clip=nn.ClipGradByNorm)
        train(sharded(level), "step")
    for mode in "inner layer", "outer layer":
        train(sharded("p_g_os"), mode)


def check_native_code(_):
    if dist.get_world_size() == 2:
        train(replicated, "step", "native")
        train(sharded("p_g_os"), "step", "native")
        train(sharded("p_g_os"), "inner layer", "native")


def check_no_sync(_):
    def backward(model, x):
        model(x).backward()

    def accumulate(model, x, y):
        with model.no_sync():
            backward(model, x)
        backward(model, y)

    x, _, y, _ = my_batches()
    wanted, alone = Net(0), Net(0)
    for batch in QUARTERS[0], QUARTERS[2]:
        backward(wanted, cg.to_tensor(batch))
    backward(alone, x)

    def compare(model, other):
        for found, expected in zip(model.parameters(), other.parameters(), strict=True):
            assert (found.grad is None) == (expected.grad is None)
            if found.grad is not None:
                assert_allclose(found.grad.numpy(), expected.grad.numpy(), rtol=1e-4, atol=1e-6)

    for run in backward, cg.jit.to_static(backward, backend="reference"):
        model = cg.DataParallel(Net(0))
        for is_explicit in False, True:
            model.clear_gradients(False)
            with model.no_sync():
                run(model, x)
            compare(model, alone)
            with model.no_sync() if is_explicit else nullcontext():
                run(model, y)
            if is_explicit:
                model.apply_collective_grads()
            compare(model, wanted)
    model.clear_gradients(False)
    cg.jit.to_static(accumulate, backend="reference")(model, x, y)
    compare(model, wanted)


def check_a_bucket_begins_before_the_pass_ends(_):
    first, last = nn.Linear(2, 2), nn.Linear(2, 2)
    model = cg.DataParallel(nn.Sequential(first, last), **TINY_BUCKETS)
    hidden, begun = first(cg.ones([1, 2])), []
    hidden.register_hook(lambda _: begun.append(len(model._reducer.progress.begun)))
    if dist.get_world_size() > 1:
        last(hidden).sum().backward()
        assert begun == [2]


def check_a_bucket_begins_inside_a_compiled_pass(_):
    model = cg.DataParallel(nn.Sequential(*(nn.Linear(2, 2) for _ in range(3))), **TINY_BUCKETS)
    run = cg.jit.to_static(lambda x: (model(x) ** 2).sum().backward())
    ops = run.get_concrete_program(cg.ones([3, 2])).main_program.body.ops
    letters = {"matmul": "M", "all_reduce": "R", "wait": "w"}
    found = "".join(
        letters.get(op.attrs.get("label", op.primitive.name).split()[0], "") for op in ops
    )
    if dist.get_world_size() > 1:  # each bias, the products of its layer, and the weight
        assert found == "MMM" + "RMMR" * 2 + "RMR" + "w" * 5


def check_a_bucket_begins_inside_a_compiled_layer(_):
    def forward(x):
        hidden = net[0](x)
        hidden.register_hook(note)
        return net[1](hidden)

    def note(_):
        begun.append(len(model._reducer.progress.begun))

    cg.seed(0)
    net, begun = nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5)), []
    wanted, model = copy.deepcopy(net), cg.DataParallel(net, **TINY_BUCKETS)
    compiled = cg.jit.to_static(forward)
    for run, x in (compiled, my_batches()[0]), (wanted, cg.to_tensor(QUARTERS[0])):
        (run(x) ** 2).mean().backward()
    assert begun == [2] or dist.get_world_size() == 1
    for run, layers, x in (compiled, net, my_batches()[1]), (wanted, wanted, QUARTERS[1]):
        # The program alone does not complete this weight's gradient.
        ((layers[1].weight ** 2).sum() + run(cg.to_tensor(x)).mean()).backward()
    for x, y in zip(net.parameters(), wanted.parameters(), strict=True):
        assert_allclose(x.grad.numpy(), y.grad.numpy(), rtol=1e-4, atol=1e-6)


class Recomputed(cg.autograd.PyLayer):
    """Its backward holds a backward pass of its own."""

    @staticmethod
    def forward(ctx, x, layer):
        ctx.x, ctx.layer = x.detach(), layer
        return layer(x)

    @staticmethod
    def backward(ctx, grad):
        ctx.x.stop_gradient = False
        with cg.enable_grad():
            ctx.layer(ctx.x).backward(grad)
        return ctx.x.grad


def check_a_backward_pass_inside_another(_):
    for wrap in lambda *pair: (cg.DataParallel(pair[0], **TINY_BUCKETS), pair[1]), sharded("os_g"):
        cg.seed(0)
        found = nn.Sequential(*(nn.Linear(5, 5) for _ in range(3)))
        wanted = copy.deepcopy(found)
        _, optimizer = wrap(found, cg.optimizer.SGD(1.0, found.parameters()))
        found[2](Recomputed.apply(found[0](my_batches()[0]), found[1])).mean().backward()
        wanted(cg.to_tensor(QUARTERS[0])).mean().backward()
        optimizer.step()
        cg.optimizer.SGD(1.0, wanted.parameters()).step()
        assert_same_state(found, wanted)


def check_static_data_parallel(_):
    def run(seed, batches, is_parallel):
        cg.seed(seed)
        main, startup, scope = cg.static.Program(), cg.static.Program(), cg.static.Scope()
        cg.enable_static()
        try:
            with cg.static.program_guard(main, startup):
                layer, x = nn.Linear(5, 3), cg.static.data("x", [None, 2, 5])
                rare, marked = nn.Linear(5, 1), (x[:, 0, 0] > 0).astype("float32")
                loss = (layer(x) ** 2).mean() + cg.static.nn.cond(
                    marked.sum() > 0,
                    lambda: (rare(x).sum([1, 2]) * marked).mean(),
                    lambda: cg.zeros([]),
                )
                fetched = cg.concat([layer.weight.flatten(), rare.weight.flatten()])
                cg.optimizer.Momentum(0.1).minimize(loss)
            executor, program = cg.static.Executor(), cg.static.CompiledProgram(main)
            executor.run(startup, scope=scope)
            if is_parallel:
                program.with_data_parallel(loss.name)
            return [executor.run(program, {"x": x}, [fetched], scope=scope) for x in batches]
        finally:
            cg.disable_static()

    found = run(dist.get_rank(), my_batches(), True)
    assert_allclose(found, run(0, QUARTERS, False), rtol=1e-5, atol=1e-6)


def check_checkpoints_move_between_world_sizes(folder):
    """The state goes from all ranks to pairs of them, and then to one process without sharding."""
    rank, size = dist.get_rank(), dist.get_world_size()
    pair = [dist.new_group([start, start + 1]) for start in range(0, size, 2)][rank // 2]
    for level in LEVELS:
        path = folder / f"{level}.state"
        for index, group in enumerate([dist.init_parallel_env(), pair]):
            net = Net(0 if index == 0 else 7)
            model, optimizer, _ = group_sharded_parallel(
                net, optimizer_for(net), level, group=group
            )
            if index:
                model.set_state_dict((state := cg.load(path))["model"])
                optimizer.set_state_dict(state["optimizer"])
            mine = np.split(QUARTERS[index], group.nranks)[group.rank]
            step(model, optimizer, cg.to_tensor(mine))
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            dist.barrier()
            if rank == 0:
                cg.save(state, path)
            dist.barrier()
        model, state = Net(8), cg.load(path)
        model.set_state_dict(state["model"])
        (optimizer := optimizer_for(model)).set_state_dict(state["optimizer"])
        step(model, optimizer, cg.to_tensor(QUARTERS[2]))
        assert_same_state(model, reference(3)[0])


class Stage(nn.Layer):
    """It passes on a tuple with an integer tensor, and one that the next stage leaves unused."""

    def __init__(self, seed):
        super().__init__()
        cg.seed(seed)
        self.linear = nn.Linear(5, 5)

    def forward(self, x, count=None, unused=None):
        count = cg.ones([], "int64") if count is None else count + 1
        return cg.tanh(self.linear(x)) * count.astype("float32"), count, x * 2


def stage_loss(output, labels):
    return ((output[0] - labels) ** 2).mean()


def run_pipeline(group, sharing, micro_batches, is_compiled):
    stages = [Stage(seed) for seed in range(group.nranks)]
    mine, wanted = copy.deepcopy(stages[group.rank]), nn.LayerList(stages)
    events = []
    mine.linear.weight.register_hook(lambda _: events.append("B"))
    if is_compiled:
        cg.jit.to_static(mine, backend="reference")
    mine.register_forward_pre_hook(lambda *_: events.append("F"))
    model = PipelineParallel(mine, stage_loss, micro_batches, group, sharing)
    optimizer, whole = optimizer_for(mine), optimizer_for(wanted)
    for batch in QUARTERS[:2]:
        x = cg.to_tensor(batch.reshape(8, 5))
        output, found = (x,), model.train_batch((x, -x), optimizer)
        for stage in stages:
            output = stage(*output)
        (loss := stage_loss(output, -x)).backward()
        whole.step()
        whole.clear_grad()
        assert_allclose(found.item(), loss.item(), rtol=1e-5)
    assert_same_state(mine, stages[group.rank])
    ahead = min(group.nranks - group.rank - 1, micro_batches)
    assert "".join(events) == ("F" * ahead + "FB" * (micro_batches - ahead) + "B" * ahead) * 2


def check_pipeline(_):
    rank, world = dist.get_rank(), dist.init_parallel_env()
    run_pipeline(world, None, 5, False)
    run_pipeline(world, None, 2, True)
    if world.nranks == 4:
        lines = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
        sharing = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])]
        run_pipeline(lines[rank % 2], sharing[rank // 2], 4, False)


def check_a_frozen_stage_takes_part_in_the_norm(_):
    rank, size = dist.get_rank(), dist.get_world_size()
    wanted = nn.Sequential(*(Stage(seed).linear for seed in range(size)))
    for x in wanted[0].parameters():
        x.trainable = size == 1
    mine, x = copy.deepcopy(wanted[rank]), cg.to_tensor(QUARTERS[0].reshape(8, 5))
    PipelineParallel(mine, nn.MSELoss(), 2).train_batch((x, -x), optimizer_for(mine))
    nn.MSELoss()(wanted(x), -x).backward()
    optimizer_for(wanted).step()
    assert_same_state(mine, wanted[rank])


def check_bad_arguments(_):
    net = Net(0)
    with pytest.raises(ValueError, match="level"):
        group_sharded_parallel(net, optimizer_for(net), "all")
    with pytest.raises(ValueError, match="not the model's"):
        group_sharded_parallel(net, optimizer_for(Net(0)), "os")
    with pytest.raises(NotImplementedError, match="grad_clip"):
        group_sharded_parallel(net, optimizer_for(net, lambda _: list), "os")
    group_sharded_parallel(net, optimizer_for(net), "os_g")
    with pytest.raises(ValueError, match="already wrapped"):
        cg.DataParallel(net)
