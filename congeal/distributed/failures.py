"""A rank that fails ends the job. It would otherwise wait in MPI, and the others for it."""

from __future__ import annotations

import ctypes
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
    """Call `action` for a `sys.exit` that nothing has caught, with its status unless that is 0.

    `atexit` does not learn the status. But the interpreter reads `code` from outside every frame,
    which nothing else does.
    """

    class RankExit(SystemExit):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            is_final = name == "code" and value is not None and sys._getframe().f_back is None
            if is_final and (status := value % 256 if isinstance(value, int) else 1):
                action(SystemExit(value).with_traceback(self.__traceback__), status)
            return value

    def exit(status: Any = None, /) -> NoReturn:
        raise RankExit(status)

    sys.exit = exit
