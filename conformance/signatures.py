"""A call that Paddle's signature allows binds to the same parameters, with the same defaults."""

import inspect
from collections.abc import Iterator
from functools import partial
from inspect import Parameter
from typing import Any

import paddle

import congeal
from conformance.comparison import Difference, Outcome, judge
from conformance.names import counterparts

_OPEN = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def check(only: str) -> Iterator[Outcome]:
    """An outcome for each name."""
    for name, theirs, ours in counterparts():
        if only in name:
            yield judge(name, partial(_compare, name, theirs, ours))


def _parameters(target: Any) -> list[Parameter]:
    if inspect.isclass(target):
        return list(inspect.signature(target.__init__).parameters.values())[1:]
    return list(inspect.signature(target).parameters.values())


def _plain(default: Any) -> Any:
    """congeal's defaults are tuples where Paddle's are lists, which a call could change."""
    return tuple(default) if isinstance(default, list) else default


def _compare(name: str, theirs: Any, ours: Any) -> None:
    if ours is None:
        raise Difference("it is missing")
    method = name.removeprefix("linalg.")
    takes_tensor = name != "create_parameter"  # a method of Paddle's all the same
    if takes_tensor and hasattr(paddle.Tensor, method) and not hasattr(congeal.Tensor, method):
        raise Difference("it is not a method of Tensor")
    offered = _parameters(ours)
    by_name = {parameter.name: parameter for parameter in offered}
    for position, wanted in enumerate(_parameters(theirs)):
        if wanted.kind in _OPEN:
            continue
        found = by_name.get(wanted.name)
        if found is None:
            raise Difference(f"`{wanted.name}` is missing")
        if wanted.kind is not Parameter.KEYWORD_ONLY and (
            offered.index(found) != position or found.kind is Parameter.KEYWORD_ONLY
        ):
            raise Difference(f"`{wanted.name}` is not at position {position}")
        if _plain(found.default) != _plain(wanted.default):
            raise Difference(f"`{wanted.name}` defaults to {found.default}, not {wanted.default}")
