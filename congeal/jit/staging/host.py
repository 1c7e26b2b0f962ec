"""Calls that act on the world: the running program goes back to Python for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from congeal.jit.staging.forms import DIFFERS
from congeal.jit.staging.joining import Joiner
from congeal.jit.staging.session import current
from congeal.jit.staging.slots import CONTAINERS
from congeal.jit.staging.snapshots import Snapshots
from congeal.jit.staging.transport import Rebuilder, flatten_fully
from congeal.runtime import dtypes, prims
from congeal.runtime.numbers import Number
from congeal.runtime.state import untraced
from congeal.runtime.tensor import Tensor, from_program, wrap


def label_of(function: Any) -> str:
    """A function's name, for a message."""
    return f"`{getattr(function, '__qualname__', None) or type(function).__name__}`"


def call_on_host(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    kind: type | None = None,
) -> Any:
    """Record a call that gets copies of its arguments, and gives a number of `kind` or nothing."""
    session = current()

    def is_kept(item: Any) -> bool:
        return session.guards.is_outside(item) and not isinstance(
            item, (*CONTAINERS, tuple, Tensor)
        )

    snapshot = Snapshots(is_kept)((tuple(args), kwargs))
    form = Joiner(())(snapshot)
    for node in form.nodes():
        if node.same is not DIFFERS:
            session.guards.pin(node.same)
    dtype = dtypes.OF_PYTHON_TYPE.get(kind)  # type: ignore[arg-type]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        with untraced():
            positional, keywords = Rebuilder(form, list(map(from_program, arrays))).build()
            result = function(*positional, **keywords)
        return [] if kind is None else [np.array(result, dtype)]

    values, results = flatten_fully(snapshot, form), () if kind is None else ((dtype, ()),)
    outputs = session.emit(
        prims.host_call, *values, function=run, label=label_of(function), results=results
    )
    forget_payloads(form)
    return None if kind is None else Number(kind, wrap(outputs[0]))


def forget_payloads(form: Any) -> None:
    """Let a form that outlives its trace hold none of that trace's objects."""
    for node in form.nodes():
        node.origins = {}
        if node.same is not DIFFERS:
            node.children = []
        elif node.element is not None:
            forget_payloads(node.element)
