"""The loop over time that recurrent layers share. A trace of it is one loop, for any length."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from congeal.ops import layout
from congeal.runtime import control, dtypes, prims, views
from congeal.runtime.creation import scalar, stack
from congeal.runtime.numbers import as_size
from congeal.runtime.random import generator_key
from congeal.runtime.state import active_tracer, state
from congeal.runtime.tensor import Tensor

Tensors = Sequence[Tensor]
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]


def leaves(nest: Any) -> list[Any]:
    """What is inside nested lists, tuples and dicts, in order."""
    if not isinstance(nest, (list, tuple, dict)):
        return [nest]
    return [x for part in (nest.values() if isinstance(nest, dict) else nest) for x in leaves(part)]


def refill(nest: Any, items: Iterable[Any]) -> Any:
    """`nest` with `items` in place of its leaves."""
    remaining = iter(items)
    if isinstance(nest, dict):
        return {key: refill(part, remaining) for key, part in nest.items()}
    if not isinstance(nest, (list, tuple)):
        return next(remaining)
    parts = [refill(part, remaining) for part in nest]
    return type(nest)(*parts) if hasattr(nest, "_fields") else type(nest)(parts)


def row(x: Tensor, position: Any) -> Tensor:
    """One place on the first axis."""
    return prims.reshape(layout.part(x, 0, position, 1), shape=x.sizes[1:])


def _rows(x: Tensor) -> Iterator[Tensor]:
    """The rows, found by halving: the gradient of each cut is as large as what it was cut from."""
    count = len(x)
    if count <= 4:
        yield from (row(x, position) for position in range(count))
    else:
        yield from _rows(layout.part(x, 0, 0, count // 2))
        yield from _rows(layout.part(x, 0, count // 2, count - count // 2))


def scan(
    step: Step, inputs: Tensors, states: Tensors, like: Tensors, draws: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """Run `outputs, states = step(rows, states)` down the first axis of `inputs`.

    Returns the stacked outputs, each of the type of one in `like`, and the last states. `draws`
    says that `step` runs the user's code, which may use random numbers; any other writes nothing.
    """
    empty = [prims.zeros((0, *x.sizes), x.dtype) for x in like]
    if state.tracer is not None:
        return _staged(step, inputs, states, empty, [generator_key] if draws else [])
    history = []
    for rows in zip(*map(_rows, inputs), strict=True):
        outputs, new = step(rows, states)
        states = _like_before(new, states)
        history.append(outputs)
    stacked = [stack(column) for column in zip(*history, strict=True)]
    return stacked or empty, [views.clone(x) for x in states]


def _like_before(new: Tensors, old: Tensors) -> list[Tensor]:
    if [x.dtype for x in new] != [x.dtype for x in old]:
        found, given = ([x.dtype.name for x in states] for states in (new, old))
        raise TypeError(f"a recurrent cell turned states of {given} into {found}")
    return [
        prims.fit(x, before.sizes, "recurrent state") for x, before in zip(new, old, strict=True)
    ]


def _staged(
    step: Step, inputs: Tensors, states: Tensors, empty: Tensors, written: Tensors
) -> tuple[list[Tensor], list[Tensor]]:
    length = inputs[0].sizes[0]
    inputs = [prims.fit(x, (length, *x.sizes[1:]), "recurrent input") for x in inputs]
    groups = [list(written), list(states), list(empty)]

    def body(time: Tensor, *carried: Tensor) -> Tensors:
        values, before, history = refill(groups, carried)
        for target, value in zip(written, values, strict=True):
            views.assign(target, value)
        position = as_size(time)
        outputs, after = step([row(x, position) for x in inputs], before)
        grown = [prims.concat(a, stack([b]), axis=0) for a, b in zip(history, outputs, strict=True)]
        return [time + 1, *map(views.clone, written), *_like_before(after, before), *grown]

    end = prims.size_value(size=length)
    initial = [scalar(0, dtypes.int64), *map(views.clone, written), *states, *empty]
    loop = (lambda time, *_: time < end), body, initial
    _, *final = (written and active_tracer().repeat(*loop)) or control.while_loop(*loop)
    values, last, history = refill(groups, final)
    for target, value in zip(written, values, strict=True):
        views.assign(target, value)
    return [prims.fit(x, (length, *x.sizes[1:]), "scan") for x in history], last
