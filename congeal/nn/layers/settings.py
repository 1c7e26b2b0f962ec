"""The base of layers that only remember arguments for a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from congeal.nn.layer import Layer
from congeal.runtime.tensor import Tensor


class Configured(Layer):
    """Keeps each setting as an attribute of the same name, and shows them in `repr`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _settings(self) -> dict[str, Any]:
        self._watch()
        return {name: getattr(self, name) for name in self._setting_names}

    def extra_repr(self) -> str:
        shown = self._settings().items()
        return ", ".join(f"{k}={v}" for k, v in shown if not isinstance(v, Tensor | None))


class Unary(Configured):
    """Applies `_function` to one tensor, with the settings as keywords."""

    _function: Callable[..., Any]

    def forward(self, x: Tensor) -> Any:
        return type(self)._function(x, **self._settings())
