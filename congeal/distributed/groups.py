"""The processes of a job, and groups of them."""

from __future__ import annotations

import atexit
import functools
import importlib
import itertools
import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from congeal.distributed.failures import end_job_on_failure
from congeal.distributed.process_group import ProcessGroup
from congeal.io.samplers import from_launcher
from congeal.kernels import get_num_threads, set_num_threads
from congeal.kernels.threads import usable_cpus
from congeal.runtime.modes import at_once, refuse_in_trace

_ids = itertools.count(1)


@dataclass(frozen=True, eq=False)
class Group:
    """Some of the job's ranks. In a process that is not among them, `rank` and `nranks` are -1."""

    id: int
    rank: int
    nranks: int
    ranks: list[int]
    process_group: ProcessGroup | None

    def is_member(self) -> bool:
        """Whether this process is in the group."""
        return self.process_group is not None

    def get_group_rank(self, rank: int) -> int:
        """The position in the group of one of the job's ranks, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1

    def __deepcopy__(self, memo: Any) -> Group:
        return self


def _group_of(identity: int, ranks: list[int], communicator: Any) -> Group:
    members = ProcessGroup(communicator)
    atexit.register(members.flush)
    return Group(identity, members.rank, members.size, ranks, members)


@functools.cache
def init_parallel_env() -> Group:
    """Join the job that the launcher started, or be a job of one; return the group of all ranks.

    Every other function calls this one. From then on a rank that fails ends the whole job,
    and ranks that share cores divide them between their compiled programs.
    """
    if (size := from_launcher("SIZE", 1)) == 1:
        return _group_of(0, [0], None)
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"a job of {size} processes needs MPI; `pip install 'congeal[distributed]'`"
        ) from error
    everyone = mpi.COMM_WORLD.Dup()
    if everyone.Get_size() != size:
        raise RuntimeError(
            f"the launcher started {size} processes, but MPI sees {everyone.Get_size()}; "
            "use the `mpiexec` of the MPI library that mpi4py loads"
        )
    end_job_on_failure(mpi.COMM_WORLD)
    _share_cores(everyone.Split_type(mpi.COMM_TYPE_SHARED))
    return _group_of(0, list(range(size)), everyone)


def _share_cores(on_this_host: Any) -> None:
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    sharing = sum(not mine.isdisjoint(theirs) for theirs in on_this_host.allgather(mine))
    if "OMP_NUM_THREADS" not in os.environ:
        set_num_threads(max(1, min(get_num_threads(), usable_cpus() // sharing)))
    on_this_host.Free()


def group_or_world(group: Group | None) -> Group:
    """The group that an argument stands for."""
    if group is None:
        return init_parallel_env()
    if not isinstance(group, Group):
        raise TypeError(f"`group` must come from `new_group`, not be a {type(group).__name__}")
    return group


def members_of(group: Group | None, user: str) -> ProcessGroup:
    """The ranks of a group that this process has to be in."""
    if (members := group_or_world(group).process_group) is None:
        raise ValueError(f"{user}: rank {get_rank()} is not in the group")
    return members


def position_in(group: Group, rank: int, argument: str) -> int:
    """Where one of the job's ranks is in a group."""
    if (position := group.get_group_rank(operator.index(rank))) < 0:
        raise ValueError(f"`{argument}` is {rank}, but the group has the ranks {group.ranks}")
    return position


def get_rank(group: Group | None = None) -> int:
    """The number of this process in the job, or in a group."""
    return group_or_world(group).rank


def get_world_size(group: Group | None = None) -> int:
    """How many processes the job has, or a group."""
    return group_or_world(group).nranks


@at_once
def new_group(ranks: Iterable[int] | None = None) -> Group:
    """A group of some ranks, in ascending order; all by default. Every process must call it.

    Ranks that the job does not have are left out.
    """
    refuse_in_trace("making a group")
    world = init_parallel_env()
    wanted = world.ranks if ranks is None else list(map(operator.index, ranks))
    if len(set(wanted)) < len(wanted):
        raise ValueError(f"new_group: {wanted} has a rank twice")
    chosen, identity = sorted(set(wanted) & set(world.ranks)), next(_ids)
    everyone = members_of(world, "new_group")
    everyone.agree("a new group", str(chosen))
    if world.rank not in chosen:
        return Group(identity, -1, -1, chosen, None)
    if len(chosen) == 1:
        return _group_of(identity, chosen, None)
    communicator = everyone.comm.Create_group(everyone.comm.Get_group().Incl(chosen))
    return _group_of(identity, chosen, communicator)
