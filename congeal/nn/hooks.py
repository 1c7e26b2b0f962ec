"""Functions that run before and after a layer's `forward`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from congeal.nn.watching import WatchedDict, callee
from congeal.runtime.modes import at_once, refuse_in_trace

if TYPE_CHECKING:
    from congeal.nn.layer import Layer

_keys = itertools.count()


class Hook(NamedTuple):
    """A registered function, and how to call it."""

    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class HookHandle:
    """Takes a hook off its layer again."""

    @at_once
    def __init__(self, hooks: WatchedDict, hook: Hook, prepend: bool = False) -> None:
        refuse_in_trace("registering a hook on a layer")
        if not callable(hook.function):
            raise TypeError(f"a hook must be callable, not {type(hook.function).__name__}")
        # An unpickled layer may hold keys from another process's counter.
        self._hooks, self._key = hooks, next(key for key in _keys if key not in hooks)
        later = {key: hooks.pop(key) for key in list(hooks)} if prepend else {}
        hooks.update({self._key: hook} | later)

    @at_once
    def remove(self) -> None:
        """Stop calling the hook."""
        refuse_in_trace("removing a hook from a layer")
        self._hooks.pop(self._key, None)


def call_with_hooks(layer: Layer, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `forward` between the layer's hooks, any of which may replace what passes through."""
    waiting, outputs = list(layer._forward_post_hooks.values()), None

    def after(hook: Hook) -> Any:
        given = (inputs, kwargs) if hook.with_kwargs else (inputs,)
        return callee(hook.function)(layer, *given, outputs)

    try:
        for hook in list(layer._forward_pre_hooks.values()):
            if hook.with_kwargs:
                replaced = callee(hook.function)(layer, inputs, kwargs)
                if replaced is not None:
                    inputs, kwargs = replaced
            elif (replaced := callee(hook.function)(layer, inputs)) is not None:
                inputs = replaced if isinstance(replaced, tuple) else (replaced,)
        outputs = callee(layer.forward)(*inputs, **kwargs)
        while waiting:
            if (replaced := after(waiting.pop(0))) is not None:
                outputs = replaced
        return outputs
    except Exception:
        for hook in waiting:
            if hook.always_call:
                after(hook)
        raise
