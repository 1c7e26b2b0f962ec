"""A rank that fails ends the job. It would otherwise wait in MPI, and the others for it."""

from __future__ import annotations

import ctypes
import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn


def end_job_on_failure(everyone: Any) -> None:
    """From now on an exception, an exit with a status, or a kill ends all ranks of `everyone`."""
    report, process = sys.excepthook, os.getpid()

    def abort(error: BaseException, status: int) -> None:
        if os.getpid() != process:  # a forked worker is no rank
            if not isinstance(error, SystemExit):
                report(type(error), error, error.__traceback__)
            return
        try:
            print(f"Rank {everyone.Get_rank()} of {everyone.Get_size()} failed:", file=sys.stderr)
            report(type(error), error, error.__traceback__)
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(0.1)  # a launcher drops the output that it has not read when the job ends
        finally:
            everyone.Abort(status)

    sys.excepthook = lambda kind, error, traceback: abort(error, 1)
    _on_failing_exit(abort)
    # When a rank is killed, `mpiexec.gforker` sends the others SIGQUIT, and reports success unless
    # one exits with a status. A handler in Python would not run while its rank waits in MPI.
    if hasattr(signal, "SIGQUIT") and signal.getsignal(signal.SIGQUIT) == signal.SIG_DFL:
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGQUIT, libc._exit)


def _on_failing_exit(action: Callable[[BaseException, int], None]) -> None:
    """Call `action` with a SystemExit that nothing has caught and its status, unless that is 0.

    Python has no hook for this: `atexit` does not learn the status, and a wrapper of `sys.exit`
    misses `raise SystemExit`. But the interpreter reads `code` from outside every frame, which
    nothing else does, so that attribute is watched.
    """
    stored = vars(SystemExit)["code"]

    def read(error: SystemExit) -> Any:
        code = stored.__get__(error)
        status = 0 if code is None else code % 256 if isinstance(code, int) else 1
        if status and sys._getframe().f_back is None:
            action(error, status)
        return code

    (attributes,) = gc.get_referents(vars(SystemExit))
    attributes["code"] = property(read, stored.__set__, stored.__delete__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):  # its own `sys.exit` passes the status on without an object
        sys.exit = _exit


def _exit(*status: Any) -> NoReturn:
    raise SystemExit(*status)
