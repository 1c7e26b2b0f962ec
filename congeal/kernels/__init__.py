"""From a Program to something that runs it."""

from congeal.kernels.executable import BACKENDS, Executable, compile_program

__all__ = ["BACKENDS", "Executable", "compile_program"]
