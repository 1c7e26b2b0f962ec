"""Starting real ranks, on this machine only."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Unlike `mpiexec`, it listens on no port.
LAUNCHER = shutil.which("mpiexec.gforker", path=os.path.dirname(sys.executable))


def launch(ranks, *arguments, timeout=300, **variables):
    """Run `python *arguments` on some ranks; return the status, the output and the errors."""
    if LAUNCHER is None:
        pytest.skip("needs `pip install 'congeal[distributed]'`")
    command = [LAUNCHER, "-n", str(ranks), sys.executable, *map(str, arguments)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": str(timeout)}
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment | variables,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as job:
        try:
            output, errors = job.communicate(timeout=timeout + 10)
        except BaseException:
            job.send_signal(signal.SIGINT)  # which the launcher passes on to the ranks
            raise
    return job.returncode, output, errors
