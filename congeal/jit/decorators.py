"""`to_static`, and the switches that leave code as it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from congeal.jit.spec import ArgumentError, as_specs
from congeal.jit.staging import origins
from congeal.jit.static_function import StaticFunction, switch
from congeal.kernels import BACKENDS
from congeal.kernels.strategy import BuildStrategy, switches_of
from congeal.nn import Layer
from congeal.runtime.state import structure_changed


def checked_spec(input_spec: Any) -> list[Any] | None:
    """`input_spec` as a list, with a spec in place of each example tensor."""
    if input_spec is not None and not isinstance(input_spec, (list, tuple)):
        raise ArgumentError(f"input_spec must be a list or tuple, not {type(input_spec).__name__}")
    return None if input_spec is None else list(as_specs(input_spec))


def original(function: Any) -> Any:
    """The Python function behind a compiled one."""
    return function._function if isinstance(function, StaticFunction) else function


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = None,
    full_graph: bool = True,
) -> Any:
    """Compile a function, a method, or the `forward` of a Layer, which is then returned itself.

    Args:
        input_spec: an InputSpec for each tensor argument, nested as the arguments are.
        build_strategy: switches for the native back end.
        backend: "reference" runs programs on the interpreter and not as native code.
        full_graph: the whole function is always one program, whatever this says.
    """
    if backend not in (None, *BACKENDS):
        raise ValueError(f"the backend must be None or one of {BACKENDS}, not {backend!r}")
    specs, switches = checked_spec(input_spec), switches_of(build_strategy)

    def decorate(target: Any) -> Any:
        if isinstance(target, (staticmethod, classmethod)):
            return type(target)(decorate(target.__func__))
        if not callable(target) or isinstance(target, type):
            raise TypeError(f"to_static takes a function, a method or a Layer, not {target!r}")
        if not isinstance(target, Layer):
            return StaticFunction(original(target), specs, backend or "native", switches)
        target.forward = decorate(target.forward)  # type: ignore[method-assign]
        return target

    return decorate if function is None else decorate(function)


declarative = to_static


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    """Leave a function unconverted: it is traced as it is, so it cannot branch on a tensor."""
    if func is None:
        return not_to_static
    origins.ignored_functions.add(getattr(func, "__func__", func))
    return func


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """Leave the functions of these modules, and of their submodules, unconverted."""
    modules = [modules] if isinstance(modules, ModuleType) else modules
    origins.ignored_modules.update(module.__name__ for module in modules)


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every compiled function runs its original Python."""
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(
            f"enable_to_static takes a bool, not {type(enable_to_static_bool).__name__}"
        )
    switch.enabled = enable_to_static_bool
    structure_changed()


class ProgramTranslator:
    """The older spelling of `enable_to_static`."""

    @classmethod
    def get_instance(cls) -> ProgramTranslator:
        """A translator; all share one switch."""
        return cls()

    @property
    def enable_to_static(self) -> bool:
        """Whether compiled functions compile."""
        return switch.enabled

    def enable(self, enable_to_static_bool: bool) -> None:
        """With False, every compiled function runs its original Python."""
        enable_to_static(enable_to_static_bool)
