"""From a Program to something that runs it."""

from congeal.kernels.executable import BACKENDS, Executable, compile_program, kernel_source
from congeal.kernels.threads import get_num_threads, set_num_threads

__all__ = [
    "BACKENDS",
    "Executable",
    "compile_program",
    "get_num_threads",
    "kernel_source",
    "set_num_threads",
]
