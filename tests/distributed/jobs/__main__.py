"""Every rank runs every check in turn, because starting ranks takes longer than a check."""

import importlib
import sys
from pathlib import Path

import congeal.distributed as dist


def checks_in(name):
    module = importlib.import_module(f"tests.distributed.jobs.{name}")
    return {f"{name}.{key}": check for key, check in vars(module).items() if key[:6] == "check_"}


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    dist.init_parallel_env()
    for name in names:
        module, _, part = name.partition(".")
        for label, check in checks_in(module).items():
            if part in label:
                check(Path(folder))
                dist.barrier()
                if dist.get_rank() == 0:
                    print("passed", label, flush=True)
