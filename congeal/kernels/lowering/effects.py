"""Rules for primitives that call Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from congeal.kernels.layouts import Lazy
from congeal.kernels.lowering.context import Lowering, is_scalar, lowers
from congeal.kernels.plan import Host
from congeal.runtime import prims
from congeal.runtime.ir import Op
from congeal.runtime.sizes import Symbol


def _visible(lower: Lowering, inputs: Sequence[Lazy]) -> tuple[Lazy, ...]:
    return tuple(x if is_scalar(x.shape) or 0 in x.shape else lower.stored(x) for x in inputs)


def _perform(op: Op, resolve: Callable[[Any], Any], arrays: list[np.ndarray]) -> Any:
    return op.primitive.reference(*arrays, **{k: resolve(attr) for k, attr in op.attrs.items()})


@lowers(prims.check)
def _check(lower: Lowering, holds: Lazy, *values: Lazy, failure: Any) -> list[Lazy]:
    def fail(_: Any, arrays: list[np.ndarray]) -> None:
        raise failure.build(arrays)

    lower.check(holds.expr, fail, arguments=_visible(lower, values))
    return []


@lowers(prims.print_text, prims.host_call)
def _host(lower: Lowering, *values: Lazy, results: tuple[Any, ...] = (), **_: Any) -> list[Lazy]:
    op, places = lower.op, []
    for value in op.outputs:
        own = {symbol.axis: symbol for symbol in value.defined_symbols()}
        symbols = tuple(own.get(axis) or Symbol() for axis in range(value.ndim))
        places.append((lower.buffer(value.dtype, 0, "shared"), symbols))
    arguments = _visible(lower, values)
    lower.steps.append(Host(partial(_perform, op), op.location, arguments, results, tuple(places)))
    return [Lazy.over(b, value.shape) for (b, _), value in zip(places, op.outputs, strict=True)]
