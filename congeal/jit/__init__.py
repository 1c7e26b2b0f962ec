"""Compiling Python functions into programs, and saving and loading those."""

from typing import TYPE_CHECKING

from congeal.jit.spec import InputSpec
from congeal.lazy import on_first_use
from congeal.runtime.errors import StagingError

if TYPE_CHECKING:
    from congeal.inspection.profiling import profile
    from congeal.jit.archive import LoadError
    from congeal.jit.concrete import ConcreteProgram, ProgramCache
    from congeal.jit.decorators import (
        ProgramTranslator,
        declarative,
        enable_to_static,
        ignore_module,
        not_to_static,
        to_static,
    )
    from congeal.jit.explaining import explain
    from congeal.jit.saving import save
    from congeal.jit.static_function import StaticFunction
    from congeal.jit.translated import TranslatedLayer, load

__all__ = [
    "ConcreteProgram",
    "InputSpec",
    "LoadError",
    "ProgramCache",
    "ProgramTranslator",
    "StagingError",
    "StaticFunction",
    "TranslatedLayer",
    "declarative",
    "enable_to_static",
    "explain",
    "ignore_module",
    "load",
    "not_to_static",
    "profile",
    "save",
    "to_static",
]

__getattr__, __dir__ = on_first_use(
    __name__,
    ".decorators",
    ".concrete",
    LoadError=".archive",
    TranslatedLayer=".translated",
    explain=".explaining",
    load=".translated",
    profile="..inspection.profiling",
    save=".saving",
)
