"""Contenders that run in processes of their own, and take turns on the same CPUs."""

import json
import os
import select
import signal
import site
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from workloads import THREADS


class Failure(Exception):
    """args: a status for the table, and the reason."""


def pin():
    """XLA sizes its pool from the affinity mask, so every contender gets the same two CPUs."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])


def environment(package, home):
    """THREADS threads, and every cache under `home`."""
    env = dict(os.environ, BENCH_FRAMEWORK=package, JAX_PLATFORMS="cpu")
    env["PYTHONUSERBASE"] = site.getuserbase()
    if paths := env.get("PYTHONPATH"):  # workers run in another directory
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    env.pop("JAX_COMPILATION_CACHE_DIR", None)
    env |= {f"{k}_NUM_THREADS": str(THREADS) for k in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
    caches = "HOME", "TMPDIR", "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "CONGEAL_CACHE_DIR"
    return env | dict.fromkeys(caches, str(home))


class Process:
    """A worker. It is stopped between requests, so its spinning threads cost the others nothing."""

    def __init__(self, command, package, folder, limit):
        home = Path(tempfile.mkdtemp(dir=folder))
        self.log, self.left = home / "log", limit
        with self.log.open("w") as log:
            self.child = subprocess.Popen(
                [sys.executable, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd=folder,
                env=environment(package, home),
                process_group=0,
            )

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, number)

    def ask(self, *request):
        self.signal(signal.SIGCONT)
        start = time.monotonic()
        with suppress(BrokenPipeError):
            self.child.stdin.write(json.dumps(request).encode() + b"\n")
        ready = select.select([self.child.stdout], [], [], max(self.left, 0))[0]
        line = self.child.stdout.readline() if ready else b""
        self.left -= time.monotonic() - start
        self.signal(signal.SIGSTOP)
        if not ready:
            raise Failure("timeout", f"time limit reached in {request[0]}")
        if not line:
            raise Failure(
                "failed", self.log.read_text(errors="replace").strip()[-3000:] or "crashed"
            )
        if "absent" in (reply := json.loads(line)):
            raise Failure("absent", "")
        return reply["result"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal(signal.SIGKILL)
        self.child.communicate()
