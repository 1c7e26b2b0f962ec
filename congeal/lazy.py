"""Names that a package loads on first use, so that `import congeal` stays quick."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable
from typing import Any


def on_first_use(
    package: str, **homes: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package; a home is `module` or `module:attribute`."""
    namespace = vars(sys.modules[package])

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return namespace.setdefault(name, pkgutil.resolve_name(homes[name]))

    return load, lambda: sorted({*namespace, *homes})
