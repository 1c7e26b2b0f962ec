"""Judges programs in another process, so that a crash or a hang is only one more verdict."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import tempfile

from tests.jit.fuzz.judge import Verdict, judge

_WALL_SECONDS = 900  # for a program that is blocked, and so uses no CPU


def _serve(connection, folder, backend, limit):
    os.environ["CONGEAL_CACHE_DIR"] = folder
    gc.freeze()
    gc.set_threshold(50_000)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # whose default is to end the process
    while True:
        seed, source = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, limit)
        connection.send(judge(seed, source, folder, backend))


class Worker:
    """One process, which is started again if it dies. A program gets `limit` seconds of CPU."""

    def __init__(self, backend, limit=60):
        self.backend, self.limit, self.process = backend, limit, None

    def __enter__(self):
        self.folder = tempfile.TemporaryDirectory()
        return self

    def __exit__(self, *error):
        self._stop()
        self.folder.cleanup()

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        arguments = theirs, self.folder.name, self.backend, self.limit
        self.process = context.Process(target=_serve, args=arguments, daemon=True)
        self.process.start()
        theirs.close()

    def _stop(self):
        process, self.process = self.process, None
        if process is not None:
            process.kill()
            process.join()
        return process and process.exitcode

    def judge(self, seed, source):
        if self.process is None:
            self._start()
        try:
            self.connection.send((seed, source))
            if self.connection.poll(_WALL_SECONDS):
                return self.connection.recv()
        except (EOFError, OSError):
            self.process.join(5)
        code = self._stop()
        has_hung = code in (-signal.SIGPROF, -signal.SIGKILL)
        return Verdict("failed", "hang" if has_hung else f"crash with exit code {code}")
