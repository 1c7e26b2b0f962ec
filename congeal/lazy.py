"""Names that a package loads on first use, so that a process imports only what it needs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from congeal.runtime.state import untraced


def on_first_use(
    package: str, *modules: str, **homes: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package, which lists these names in its `__all__`.

    Args:
        modules: where to look, in order, for the names that have no home.
        homes: the module that has each name, or that is it. All are relative to the package.
    """
    namespace = vars(sys.modules[package])

    def load(name: str) -> Any:
        is_public = name in namespace["__all__"]
        for home in [homes[name]] if name in homes else modules if is_public else ():
            with untraced():  # what a module makes when it is imported belongs to no program
                module = import_module(home, package)
            if name in namespace:  # importing a submodule has put it there
                return namespace[name]
            if hasattr(module, name):
                return namespace.setdefault(name, getattr(module, name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load, lambda: sorted({*namespace, *namespace["__all__"]})
