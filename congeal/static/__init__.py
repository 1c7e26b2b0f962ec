"""Programs that are built by hand, in static mode, and run by an `Executor` (docs/static.md)."""

from typing import TYPE_CHECKING

from congeal.jit.spec import InputSpec
from congeal.kernels.strategy import BuildStrategy
from congeal.lazy import on_first_use

if TYPE_CHECKING:
    from congeal.static import nn
    from congeal.static.backward import append_backward, gradients
    from congeal.static.executor import CompiledProgram, Executor
    from congeal.static.feeder import DataFeeder
    from congeal.static.graph import IrGraph
    from congeal.static.program import (
        Program,
        data,
        default_main_program,
        default_startup_program,
        program_guard,
    )
    from congeal.static.saving import (
        load_inference_model,
        load_persistables,
        save_inference_model,
        save_persistables,
    )
    from congeal.static.scope import Scope, global_scope, scope_guard

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "DataFeeder",
    "Executor",
    "InputSpec",
    "IrGraph",
    "Program",
    "Scope",
    "append_backward",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "load_inference_model",
    "load_persistables",
    "nn",
    "program_guard",
    "save_inference_model",
    "save_persistables",
    "scope_guard",
]

__getattr__, __dir__ = on_first_use(
    __name__,
    ".program",
    ".scope",
    ".backward",
    ".executor",
    ".feeder",
    ".saving",
    ".graph",
    nn=".nn",
)
