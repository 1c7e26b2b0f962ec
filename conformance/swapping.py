"""Running Paddle's own source with `congeal` in the place of `paddle`."""

import builtins
import importlib
from typing import Any


def swapped_import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    """`__import__`, for which "paddle" means congeal."""
    root, dot, rest = name.partition(".")
    if root != "paddle":
        return builtins.__import__(name, globals, locals, fromlist, level)
    return importlib.__import__(f"congeal{dot}{rest}", fromlist=fromlist)


def namespace(name: str, **replacements: Any) -> dict[str, Any]:
    """The globals of a module for which some built-in functions are replaced."""
    return {"__name__": name, "__builtins__": vars(builtins) | replacements}
