"""Training across processes, on MPI and NCCL. Start a job with `mpiexec -n 4 python train.py`."""

from congeal.distributed import pipeline, sharding
from congeal.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_reduce,
    alltoall,
    alltoall_single,
    barrier,
    broadcast,
    irecv,
    isend,
    recv,
    reduce,
    reduce_scatter,
    scatter,
    send,
    wait,
)
from congeal.distributed.groups import Group, get_rank, get_world_size, init_parallel_env, new_group
from congeal.distributed.parallel import DataParallel

__all__ = ["Group", "get_rank", "get_world_size", "init_parallel_env", "new_group"]
__all__ += ["ReduceOp", "all_gather", "all_reduce", "alltoall", "alltoall_single", "barrier"]
__all__ += ["broadcast", "reduce", "reduce_scatter", "scatter"]
__all__ += ["irecv", "isend", "recv", "send", "wait"]
__all__ += ["DataParallel", "pipeline", "sharding"]
