"""Collectives and a data-parallel step, beside bare mpi4py and torch.distributed on gloo.

mpiexec.gforker -n 2 python benchmarks/distributed.py [collectives] [step] [scaling]
mpiexec.gforker -n 4 python benchmarks/distributed.py memory

Every contender has one thread on each rank, and their rounds are interleaved in the same processes.
A time is the median over the rounds of the slowest rank's. A line that says MISSED gives status 1.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")

import copy
import ctypes
import functools
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from mpi4py import MPI

import congeal as cg
import congeal.distributed as dist

WORLD = MPI.COMM_WORLD
missed = []


@functools.cache
def torch_on_gloo():
    import torch

    with tempfile.TemporaryDirectory() as folder:
        meeting = f"file://{WORLD.bcast(folder)}/meeting"
        torch.distributed.init_process_group(
            "gloo", meeting, rank=WORLD.rank, world_size=WORLD.size
        )
        WORLD.Barrier()
    return torch


def seconds_per_call(function, calls):
    WORLD.Barrier()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return WORLD.allreduce(time.perf_counter() - start, MPI.MAX) / calls


def microseconds(contenders, rounds=11):
    """A round gives each contender about 20 ms, or one call."""
    calls, times = {}, {name: [] for name in contenders}
    for name, function in contenders.items():
        warm = min(seconds_per_call(function, 1) for _ in range(3))
        calls[name] = max(1, int(0.02 / warm))
    for _ in range(rounds):
        for name, function in contenders.items():
            times[name].append(seconds_per_call(function, calls[name]) * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}


def report(title, times, demand, holds, unit="us"):
    missed.extend([] if holds else [title])
    if WORLD.rank == 0:
        figures = ", ".join(f"{name} {value:.1f} {unit}" for name, value in times.items())
        print(f"{title}: {figures}; {demand}: {'ok' if holds else 'MISSED'}", flush=True)


def all_reduce_of(count):
    array = np.zeros(count, "float32")
    torch = torch_on_gloo()
    ours, theirs = cg.zeros([count]), torch.zeros(count)
    return {
        "mpi4py": lambda: WORLD.Allreduce(MPI.IN_PLACE, array),
        "congeal": lambda: dist.all_reduce(ours),
        "gloo": lambda: torch.distributed.all_reduce(theirs),
    }


def collectives():
    for title, count in ("16 B", 4), ("4 MB", 1 << 20):
        times = microseconds(all_reduce_of(count))
        limit = 1.2 * times["mpi4py"] + 5
        report(f"all_reduce of {title}", times, f"at most {limit:.1f}", times["congeal"] <= limit)


def make_model(width, depth=3):
    cg.seed(0)
    layers = [part for _ in range(depth) for part in (cg.nn.Linear(width, width), cg.nn.ReLU())]
    return cg.nn.Sequential(*layers[:-1])


def batch_of(rows, width):
    return np.random.default_rng(WORLD.rank).normal(size=(rows, width)).astype("float32")


def training_step(model, optimizer, x):
    ((model(x) - x) ** 2).mean().backward()
    optimizer.step()
    optimizer.clear_grad()


def congeal_step(model, batch):
    optimizer = cg.optimizer.Momentum(0.01, 0.9, model.parameters())
    compiled, x = cg.jit.to_static(training_step), cg.to_tensor(batch)
    return lambda: compiled(model, optimizer, x)


def torch_step(like, batch):
    torch, layers = torch_on_gloo(), []
    for layer in like:
        if isinstance(layer, cg.nn.Linear):
            layers.append(twin := torch.nn.Linear(*layer.weight.shape))
            twin.weight.data = torch.tensor(layer.weight.numpy().T.copy())
            twin.bias.data = torch.tensor(layer.bias.numpy())
        else:
            layers.append(torch.nn.ReLU())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer, x = torch.optim.SGD(model.parameters(), 0.01, 0.9), torch.tensor(batch)
    optimizer.clear_grad = optimizer.zero_grad
    return lambda: training_step(model, optimizer, x), layers[0].weight


def step():
    for rows, width in (32, 128), (128, 1024):
        model, batch = make_model(width), batch_of(rows, width)
        theirs, weight = torch_step(model, batch)
        ours = congeal_step(cg.DataParallel(model), batch)
        for _ in range(3):
            ours(), theirs()
        np.testing.assert_allclose(model[0].weight.numpy().T, weight.detach().numpy(), atol=1e-6)
        times = microseconds({"congeal": ours, "torch DDP": theirs})
        holds = times["congeal"] <= times["torch DDP"]
        report(f"step, {rows} rows a rank, width {width}", times, "no slower", holds)


def scaling(rows=4096, width=512):
    """The same whole batch on one rank, while the others sleep, and split over all."""
    model = make_model(width)
    whole = congeal_step(copy.deepcopy(model), batch_of(rows, width))

    def alone():
        if WORLD.rank == 0:
            whole()
        request = WORLD.Ibarrier()
        while not request.Test():
            time.sleep(2e-4)

    split = congeal_step(cg.DataParallel(model), batch_of(rows // WORLD.size, width))
    times = microseconds({"one rank": alone, "all ranks": split})
    ratio, least = times["one rank"] / times["all ranks"], 0.8 * WORLD.size
    demand = f"{ratio:.2f} times the throughput, at least {least}"
    report(f"step, {rows} rows, width {width}", times, demand, ratio >= least)


def process_bytes(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


def memory(width=1024, depth=16):
    """At "p_g_os", as shares of the unsharded parameters and Adam state. It needs Linux."""
    whole, x = 3 * 4 * depth * (width + 1) * width, cg.to_tensor(batch_of(8, width))
    tracemalloc.start()  # which counts all that Python and NumPy allocate
    net = make_model(width, depth)
    adam = cg.optimizer.Adam(parameters=net.parameters())
    model, optimizer, _ = dist.sharding.group_sharded_parallel(net, adam, "p_g_os")
    tracemalloc.reset_peak()
    for _ in range(2):
        training_step(model, optimizer, x)
    found = dict(zip(("resident", "eager peak"), tracemalloc.get_traced_memory(), strict=True))
    tracemalloc.stop()

    # Native code has an allocator of its own, so here the growth of the whole process counts.
    compiled = cg.jit.to_static(training_step)
    compiled.get_concrete_program(model, optimizer, x)._entry.runner.executable  # noqa: B018
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = process_bytes("VmRSS")
    for _ in range(3):
        compiled(model, optimizer, x)
    found["compiled peak"] = found["resident"] + process_bytes("VmHWM") - before
    shares = {name: WORLD.allreduce(size, MPI.MAX) / whole * 100 for name, size in found.items()}
    title, limit = f"memory of a rank, of {whole / 1e6:.0f} MB", 120 / WORLD.size
    report(title, shares, f"resident at most {limit:.0f}", shares["resident"] <= limit, "%")


def main():
    parts = {part.__name__: part for part in (collectives, step, scaling, memory)}
    if unknown := set(sys.argv[1:]) - parts.keys():
        raise SystemExit(f"there is no part {min(unknown)!r}; choose from {list(parts)}")
    dist.init_parallel_env()
    for name in sys.argv[1:] or ["collectives", "step", "scaling"]:
        parts[name]()
    if "torch" in sys.modules:
        torch_on_gloo().distributed.destroy_process_group()
    WORLD.Barrier()
    return bool(missed) and WORLD.rank == 0


if __name__ == "__main__":
    sys.exit(main())
