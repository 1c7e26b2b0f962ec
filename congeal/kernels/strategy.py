"""`BuildStrategy`: the user's switches for the compiler."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from congeal.runtime.ir import Switches


@dataclass(slots=True)
class BuildStrategy:
    """Optimisations, all on by default. They are read when a program or function is compiled.

    Attributes:
        fuse: several operations share a kernel.
        memory_optimize: a temporary's place in the arena is used again after its last reader.
        enable_inplace: a kernel writes over a temporary, or a weight, that it is the last to read.
    """

    fuse: bool = True
    memory_optimize: bool = True
    enable_inplace: bool = True


def switches_of(strategy: BuildStrategy | None) -> Switches:
    """What a strategy says now."""
    if not isinstance(strategy, BuildStrategy | None):
        raise TypeError(f"expected a BuildStrategy, not {type(strategy).__name__}")
    settings = asdict(strategy or BuildStrategy())
    for name, setting in settings.items():
        if not isinstance(setting, bool):
            raise TypeError(f"BuildStrategy.{name} must be True or False, not {setting!r}")
    return Switches(**settings)
