"""Branches and loops for library code, which is not converted. They work eagerly too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from congeal.runtime import dtypes, prims
from congeal.runtime.interchange import truth
from congeal.runtime.ir import Block, TensorType, Value
from congeal.runtime.numbers import is_staged, scalar_tensor
from congeal.runtime.sizes import Size, fresh_size
from congeal.runtime.state import active_tracer, state
from congeal.runtime.tensor import Tensor, wrap

Tensors = Sequence[Tensor]


def _flag(test: Any) -> Any:
    return truth(test) if isinstance(test, Tensor) else test


def traced(value: Value, wants_gradient: bool) -> Tensor:
    """A tensor over a value that control flow made."""
    tensor = wrap(value)
    tensor._stop_gradient = not (wants_gradient and value.dtype in dtypes.FLOATS)
    return tensor


def cond(
    test: Any, if_true: Callable[[], Tensors], if_false: Callable[[], Tensors]
) -> list[Tensor]:
    """The results of one function or the other: alike in dtypes and ranks, and writing nothing."""
    flag = _flag(test)
    if not is_staged(flag):
        return list(if_true() if flag else if_false())
    tracer, regions, wanted = active_tracer(), [], []
    for branch in (if_true, if_false):
        with tracer.inside(Block()) as block:
            results = branch()
            block.results = [tracer.value_of(x) for x in results]
            wanted.append([not x.stop_gradient for x in results])
        regions.append(block)
    outputs = tracer.emit(prims.if_, tracer.value_of(scalar_tensor(flag, bool)), regions=regions)
    return [traced(value, a or b) for value, a, b in zip(outputs, *wanted, strict=True)]


def while_loop(
    test: Callable[..., Any], body: Callable[..., Tensors], initial: Tensors
) -> list[Tensor]:
    """Repeat `carried = body(*carried)` while `test(*carried)`. Sizes may change; dtypes not."""
    if state.tracer is None:
        while _flag(test(*initial)):
            initial = body(*initial)
        return list(initial)
    tracer = state.tracer
    entry = [tracer.value_of(x) for x in (scalar_tensor(_flag(test(*initial)), bool), *initial)]
    types = [value.type for value in entry[1:]]
    wanted = [not x.stop_gradient for x in initial]
    varying: set[tuple[int, int]] = set()
    while True:
        with tracer.inside(Block()) as block:
            params = [block.add_param(t) for t in _with_fresh_sizes(types, varying)]
            results = body(*map(traced, params, wanted))
            flag = scalar_tensor(_flag(test(*results)), bool)
            block.results = [tracer.value_of(x) for x in (flag, *results)]
            now_wanted = [a or not x.stop_gradient for a, x in zip(wanted, results, strict=True)]
        changed = {
            (position, axis)
            for position, (param, result) in enumerate(zip(params, block.results[1:], strict=True))
            for axis, (before, after) in enumerate(zip(param.shape, result.shape, strict=False))
            if before != after
        }
        if changed <= varying and now_wanted == wanted:
            return list(map(traced, tracer.emit(prims.while_, *entry, regions=[block]), wanted))
        varying, wanted = varying | changed, now_wanted


def _with_fresh_sizes(
    types: Sequence[TensorType], varying: set[tuple[int, int]]
) -> list[TensorType]:
    def size_at(position: int, axis: int, size: Size) -> Size:
        return fresh_size() if (position, axis) in varying else size

    return [
        TensorType(dtype, tuple(size_at(position, *entry) for entry in enumerate(shape)))
        for position, (dtype, shape) in enumerate(types)
    ]
