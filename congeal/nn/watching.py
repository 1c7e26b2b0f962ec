"""What layers owe a trace: news of every change, and a look at the user's code that they call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from congeal.runtime.modes import runs_at_once
from congeal.runtime.state import state, structure_changed, untraced
from congeal.runtime.tensor import Function


def _reporting(change: Callable[..., Any]) -> Any:
    def method(*args: Any, **kwargs: Any) -> Any:
        structure_changed()
        return change(*args, **kwargs)

    return method


class WatchedDict(dict[Any, Any]):
    """A dict that makes compiled functions check their guards again whenever it changes."""

    __setitem__ = _reporting(dict.__setitem__)
    __delitem__ = _reporting(dict.__delitem__)
    __ior__ = _reporting(dict.__ior__)
    clear = _reporting(dict.clear)
    pop = _reporting(dict.pop)
    popitem = _reporting(dict.popitem)
    setdefault = _reporting(dict.setdefault)
    update = _reporting(dict.update)


def callee(function: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in place of a function that may be the user's."""
    return function if state.tracer is None else state.tracer.callee(function)


def declaring(make: Function) -> Function:
    """In static mode, make a parameter or a layer at once, and enter it in the startup program."""

    @functools.wraps(make)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        tracer = state.tracer
        if tracer is None or not runs_at_once(*args, *kwargs.values()):
            return callee(make)(*args, **kwargs)
        with untraced():
            made = make(*args, **kwargs)
        tracer.declare(args[0] if made is None and args else made)
        return made

    return cast(Function, wrapper)
