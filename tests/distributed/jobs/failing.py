"""Rank 1 fails while rank 0, which has saved a checkpoint, waits for it."""

import contextlib
import os
import signal
import sys

import congeal as cg
import congeal.distributed as dist

path, manner = sys.argv[1:]
if dist.get_rank() == 0:
    cg.save({"weight": cg.arange(3)}, path)
with contextlib.suppress(SystemExit):  # one that is caught ends nothing
    sys.exit(9)
dist.barrier()
if dist.get_rank() == 1:
    print("failing now", flush=True)
    if manner == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if manner == "exit":
        sys.exit(3)
    if manner == "give up":
        sys.exit("no data")
    raise KeyError("no such sample")
dist.barrier()
