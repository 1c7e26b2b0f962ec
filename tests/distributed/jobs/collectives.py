"""Each rank can work out what all the others hold, so NumPy gives the expected values."""

import functools
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import congeal as cg
import congeal.distributed as dist
from congeal.distributed import ReduceOp, pipeline
from congeal.static import InputSpec

DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
REDUCERS = {
    ReduceOp.SUM: np.sum,
    ReduceOp.PROD: np.prod,
    ReduceOp.MAX: np.max,
    ReduceOp.MIN: np.min,
    ReduceOp.AVG: np.mean,
}
compiled = functools.partial(cg.jit.to_static, backend="reference")


def place():
    return dist.get_rank(), dist.get_world_size()


def values(*shape):
    """Small whole numbers for each rank, whose sums and products every dtype holds."""
    return np.random.default_rng(0).integers(0, 4, (dist.get_world_size(), *shape)).astype(float)


def strided(array, dtype="float64"):
    """A view whose memory is in the opposite order."""
    stored = cg.to_tensor(array.T.copy()).astype(dtype)
    return stored.transpose(list(range(array.ndim))[::-1]) if array.ndim > 1 else stored


def same(x, expected):
    expected = cg.to_tensor(np.asarray(expected, float)).astype(x.dtype)
    assert_array_equal(x.astype("float64").numpy(), expected.astype("float64").numpy(), strict=True)


def each_collective(x, parts, sync_op=True):
    rank, size = place()
    summed, reduced, copied, mine, part = (x.clone() for _ in range(5))
    gathered, exchanged, received = [], [], cg.zeros_like(x)
    tasks = [
        dist.irecv(received, (rank - 1) % size),
        dist.isend(x, (rank + 1) % size),
        dist.all_reduce(summed, sync_op=sync_op),
        dist.reduce(reduced, size - 1, ReduceOp.MAX, sync_op=sync_op),
        dist.broadcast(copied, size - 1, use_calc_stream=sync_op),
        dist.all_gather(gathered, x, sync_op=sync_op),
        dist.reduce_scatter(mine, parts, sync_op=sync_op),
        dist.scatter(part, parts if rank == 0 else None, sync_op=sync_op),
        dist.alltoall(exchanged, parts, sync_op=sync_op),
    ]
    for task in tasks:
        if task is not None:
            task.wait()
    dist.barrier()
    return summed, reduced, copied, cg.stack(gathered), mine, part, cg.stack(exchanged), received


def compare_each(function, dtype, shape, *arguments):
    rank, size = place()
    xs, parts = values(*shape), values(size, *shape)
    given = strided(xs[rank, ...], dtype), [strided(np.asarray(p), dtype) for p in parts[rank]]
    expected = [xs.sum(0), xs.max(0) if rank == size - 1 else xs[rank], xs[-1], xs]
    expected += [parts.sum(0)[rank], parts[0, rank], parts[:, rank], xs[rank - 1]]
    for result, wanted in zip(function(*given, *arguments), expected, strict=True):
        assert result.dtype == given[0].dtype
        same(result, wanted)


def check_every_dtype_and_layout(_):
    for dtype in DTYPES:
        for shape in (2, 3), (), (0, 2):
            compare_each(each_collective, dtype, shape, dtype != "int32")


def check_compiled(_):
    function = cg.jit.to_static(each_collective)
    for dtype, shape in ("bfloat16", (2, 3)), ("bool", ()), ("float32", (0, 2)):
        for sync_op in [dtype == "bool"] * 2:
            compare_each(function, dtype, shape, sync_op)


def check_each_reduction(_):
    rank, size = place()
    for dtype in DTYPES:
        for op, reducer in REDUCERS.items():
            xs = values(4, 3) > 0 if dtype == "bool" else values(4, 3)
            if "float" in dtype:
                xs[0, 0, 0] = xs[-1, 1, 0] = np.nan
            elif op is ReduceOp.AVG:
                continue
            x = strided(xs[rank], dtype)
            dist.all_reduce(x, op)
            same(x, reducer(xs, axis=0))
            part = cg.zeros([4 // size, 3], dtype)
            dist.reduce_scatter(part, strided(xs[rank], dtype), op)
            same(part, np.split(reducer(xs, axis=0), size)[rank])


def check_reused_memory_changes_no_earlier_tensor(_):
    def summed(x):
        dist.all_reduce(y := x + 0)
        return y

    size = dist.get_world_size()
    for function in summed, compiled(summed), cg.jit.to_static(summed):
        results = [function(cg.full([99], k, "float32")) for k in range(3)]
        same(cg.stack(results)[:, 0], [0, size, 2 * size])
    x = cg.ones([3]) + 0
    dist.all_reduce(x)
    earlier = x.clone()
    dist.all_reduce(x)
    same(cg.stack([earlier, x])[:, 0], [size, size * size])


def check_a_mean_of_halves_does_not_overflow(_):
    x = cg.full([2], 60000.0, "float16")
    dist.all_reduce(x, ReduceOp.AVG)
    same(x, [60000.0, 60000.0])


def route(x, destination):
    """Send each row to the rank that the data names."""
    size = dist.get_world_size()
    sent = (destination[:, None] == cg.arange(size)).astype("int64").sum(0)
    received = cg.zeros_like(sent)
    dist.alltoall_single(received, sent)
    out = cg.zeros([received.sum(), 3], x.dtype)
    dist.alltoall_single(out, x[cg.argsort(destination, stable=True)], sent, received)
    return out


def check_uneven_splits_and_their_gradient(_):
    rank, size = place()
    specs = [InputSpec([None, 3], "float64"), InputSpec([None], "int64")]
    for function in route, cg.jit.to_static(route, input_spec=specs):
        for rows in 5, 2:
            xs, targets = values(rows, 3), values(rows).astype("int64") ** 2 % size
            x = cg.to_tensor(xs[rank], stop_gradient=False)
            out = function(x, cg.to_tensor(targets[rank]))
            same(out, xs[targets == rank])
            (out * out * (rank + 1)).sum().backward()
            same(x.grad, 2 * xs[rank] * (targets[rank, :, None] + 1))


def mixing(x, weight, passes):
    size = dist.get_world_size()
    for index in range(passes):
        whole = cg.zeros([size * 2, 3], x.dtype)
        dist.all_gather(whole, x)
        x = cg.zeros_like(x)
        dist.reduce_scatter(x, cg.sin(whole * weight), ReduceOp.AVG)
        if index == 1:
            swapped = []
            dist.alltoall(swapped, [x * (k + 1) for k in range(size)])
            x = cg.cos(cg.stack(swapped)).sum(0)
    return (x * x).sum()


def check_gradients_against_finite_differences(_):
    rank, size = place()
    xs, weight = values(2, 3) / 4, cg.to_tensor(values(size * 2, 3)[rank] / 3)

    def total(array, passes):
        loss = mixing(cg.to_tensor(array[rank]), weight, passes)
        dist.all_reduce(loss)
        return loss.item()

    def with_gradient(x, weight, passes):
        return cg.grad(mixing(x, weight, passes), x)[0]

    direction = np.random.default_rng(1).normal(size=xs.shape)
    expected = (total(xs + 1e-6 * direction, 3) - total(xs - 1e-6 * direction, 3)) / 2e-6
    for function in mixing, compiled(mixing), compiled(with_gradient):
        x = cg.to_tensor(xs[rank], stop_gradient=False)
        result = function(x, weight, 3)
        grad = result if result.ndim else cg.grad(result, x)[0]
        slope = (grad * cg.to_tensor(direction[rank])).sum()
        dist.all_reduce(slope)
        assert_allclose(slope.item(), expected, rtol=1e-6)


def until_large(x):
    """Ranks leave the loop together, but take different branches in it."""
    rank, size = place()
    total, parts = cg.zeros([], x.dtype), []
    while total < 100:
        x = x * 2
        total = x.sum()
        dist.all_reduce(total)
        unused = x.clone()
        if x.sum() > 8:
            dist.broadcast(unused, 0)
        else:
            dist.broadcast(unused * 3, 0)
    if total > 150:
        dist.all_gather(parts, x)
    else:
        dist.all_gather(parts, -x)
    return total, parts[size - 1]


def gathering(x, passes):
    while passes > 0:
        parts = []
        dist.all_gather(parts, x)
        x, passes = cg.tanh(cg.stack(parts).sum(0) * x), passes - 1
    if x.sum() > -9:
        mine = cg.zeros_like(x)
        dist.reduce_scatter(mine, [x] * dist.get_world_size())
        x = mine * x
    return x.sum()


def check_staged_loops_and_branches(_):
    rank, _ = place()
    function, differentiated = cg.jit.to_static(until_large), cg.jit.to_static(gathering)
    for start in 1.0, 1.5, 90.0:
        x = cg.full([2], start * (rank + 1))
        for result, wanted in zip(function(x), until_large(x), strict=True):
            same(result, wanted.numpy())
    for passes in 0, 3:
        x = cg.to_tensor([0.3, 0.1 * rank], stop_gradient=False)
        found, wanted = (
            cg.grad(f(x, cg.to_tensor(passes)), x)[0] for f in (differentiated, gathering)
        )
        assert_allclose(found.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-6)
    assert len(function.program_cache) == len(differentiated.program_cache) == 1


def check_static_mode(_):
    rank, size = place()
    cg.enable_static()
    try:
        with cg.static.program_guard(program := cg.static.Program()):
            x, parts = cg.static.data("x", [None], "float64") * 1, []
            dist.all_gather(parts, x)
            dist.all_reduce(x)
            task = dist.irecv(received := cg.zeros_like(x), (rank - 1) % size)
            dist.isend(cg.static.data("y", [None], "float64"), (rank + 1) % size)
            task.wait()  # no fetch depends on what is sent
        for xs in values(3), values(5):
            feed = {"x": xs[rank], "y": -xs[rank]}
            found = cg.static.Executor().run(program, feed, [x, parts[-1], received])
            assert_array_equal(found, [xs.sum(0), xs[-1], -xs[rank - 1]])
    finally:
        cg.disable_static()


def check_groups(_):
    rank, size = place()
    group = dist.new_group([99, *range(size - 1, -1, -2)])
    ranks = list(range(size))[(size - 1) % 2 :: 2]
    assert group.ranks == ranks and group.is_member() == (rank in ranks) and group.id > 0
    assert (group.process_group is None) == (rank not in ranks)
    assert group.rank == (ranks.index(rank) if rank in ranks else -1)

    def in_group(x):
        copied = x.clone()
        dist.all_reduce(x, group=group, sync_op=False)
        dist.wait(x)
        dist.broadcast(copied, size - 1, group)
        return cg.stack([x, copied])

    for function in in_group, compiled(in_group):
        expected = [sum(ranks), size - 1] if rank in ranks else [rank, rank]
        same(function(cg.to_tensor(rank)), expected)


def check_partial_messages(_):
    rank, size = place()
    for count in 8, 7:
        sent, x = cg.arange(count), cg.zeros([count], "int64")
        task = pipeline.send_partial(sent, rank, size, rank, sync_op=False)
        pipeline.recv_partial(x, rank, size, rank)
        pipeline.allgather_partial(x, size, rank)
        task.wait()
        same(x, np.arange(count))


def check_bad_arguments(_):
    rank, size = place()
    x = cg.ones([4])
    for error, text, call in [
        (TypeError, "takes a Tensor", lambda: dist.all_reduce([1.0])),
        (ValueError, "ReduceOp", lambda: dist.all_reduce(x, "sum")),
        (TypeError, "needs floats", lambda: dist.all_reduce(cg.arange(3), ReduceOp.AVG)),
        (TypeError, "new_group", lambda: dist.all_reduce(x, group=[0])),
        (ValueError, "`src` is 9", lambda: dist.broadcast(x, 9)),
        (ValueError, "for each of", lambda: dist.reduce_scatter(x, [x] * 5)),
        (ValueError, "all_gather", lambda: dist.all_gather(cg.ones([3]), x)),
        (TypeError, "one dtype", lambda: dist.all_gather(cg.arange(4 * size), x)),
        (ValueError, "add up", lambda: dist.alltoall_single(x, x, [5] * size)),
        (ValueError, "twice", lambda: dist.new_group([0, 0])),
    ]:
        with pytest.raises(error, match=text):
            call()
    for count in 3, 5:
        dist.isend(cg.ones([count]), (rank + 1) % size)
        with pytest.raises(ValueError, match="recv: rank"):
            dist.recv(x, (rank - 1) % size)
    same(x, np.ones(4))


def check_disagreements(_):
    rank, size = place()
    if size == 1:
        return
    with pytest.raises(ValueError, match=r"float32\[2, 1\].*float32\[2, 2\]"):
        cg.DataParallel(cg.nn.Linear(2, rank + 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONGEAL_CHECK_COLLECTIVES", "1")
        group = dist.new_group()
    x = cg.ones([2, 3] if rank else [3, 2])
    for function in dist.all_reduce, compiled(lambda x, group: dist.all_reduce(x, group=group)):
        with pytest.raises(ValueError, match=r"float32\[3, 2\].*rank 1 .*float32\[2, 3\]"):
            function(x, group=group)
    with pytest.raises(ValueError, match="barrier"):
        dist.barrier(group) if rank else dist.broadcast(x, 0, group)
    with pytest.raises(ValueError, match="expects"):
        dist.alltoall_single(cg.ones([size]), cg.ones([size * (rank + 1)]), group=group)
    dist.isend(x, rank ^ 1, group)
    with pytest.raises(ValueError, match=r"sent float32\[\d, \d\] for a tensor of float32\[6\]"):
        dist.recv(cg.ones([6]), rank ^ 1, group)


def check_ranks_share_the_cores(_):
    if "OMP_NUM_THREADS" not in os.environ and (size := dist.get_world_size()) > 1:
        assert cg.get_num_threads() == max(1, len(os.sched_getaffinity(0)) // size)
