"""Conditions on sizes, decided while compiling where algebra allows, and the errors they guard."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, NoReturn, TypeAlias

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Expr
from congeal.runtime.dtypes import float64
from congeal.runtime.ir import Op
from congeal.runtime.sizes import Size, Sizes, never_negative, product, terms_of

Condition: TypeAlias = bool | Expr

_MAX_ELEMENTS = 2**58  # so that neither bytes nor doubled capacities overflow


def at_most(a: Size, b: Size) -> Condition:
    """Whether `a <= b`."""
    if type(a) is int and type(b) is int:
        return a <= b
    if never_negative(b - a) or never_negative(a - b - 1):
        return never_negative(b - a)
    return ex.apply("less_equal", ex.index(a), ex.index(b))


def equal(a: Size, b: Size) -> Condition:
    """Whether `a == b`."""
    return a == b if isinstance(a - b, int) else ex.apply("equal", ex.index(a), ex.index(b))


def all_of(*parts: Condition) -> Condition:
    """Whether every part holds."""
    open_parts = [part for part in parts if isinstance(part, Expr)]
    return False not in parts and (not open_parts or reduce(ex.both, open_parts))


def either(a: Condition, b: Condition) -> Condition:
    """Whether one part holds."""
    if isinstance(a, bool):
        return a or b
    return (b or a) if isinstance(b, bool) else ex.apply("bit_or", a, b)


def within(size: Size, limit: int) -> Condition:
    """Whether `abs(size) < limit`, computed in floating point because the size may overflow."""
    if isinstance(size, int):
        return abs(size) < limit
    magnitude = ex.apply("abs", ex.make("index", float64, attr=(size, ())))
    return ex.apply("less", magnitude, ex.constant(limit, float64))


def fits_int64(size: Size) -> Condition:
    """Whether computing a size does not wrap around; sums of real lengths are taken not to."""
    is_plain = all(len(m) <= 1 and (not m or abs(factor) == 1) for m, factor in terms_of(size))
    return is_plain or within(size, 2**63)


def is_shape(shape: Sizes) -> Condition:
    """Whether an array could have this shape."""
    return all_of(*(at_most(0, size) for size in shape), within(product(shape), _MAX_ELEMENTS))


def in_window(shape: Sizes, starts: Sizes, sizes: Sizes, steps: Sizes) -> Condition:
    """Whether a strided window lies inside `shape`."""
    axes = []
    for length, start, size, step in zip(shape, starts, sizes, steps, strict=True):
        last = start + (size - 1) * step
        low, high = (start, last) if never_negative(step) else (last, start)
        inside = all_of(
            at_most(0, low),
            at_most(high, length - 1),
            at_most(start, length),  # these two keep `last` from overflowing
            at_most(size, length),
            step in (1, -1) or within((size - 1) * step, 2**62),
        )
        axes.append(either(equal(size, 0), inside))
    return all_of(*axes)


def windows_fit(
    area: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes, count: Sizes
) -> Condition:
    """Whether sliding windows lie inside an area."""
    axes = zip(area, kernel, stride, dilation, count, strict=True)
    return all_of(
        *(either(equal(n, 0), at_most((n - 1) * s + (k - 1) * d + 1, a)) for a, k, s, d, n in axes)
    )


def explain(op: Op, resolve: Callable[[Any], Any], _: list[np.ndarray]) -> NoReturn:
    """Raise the interpreter's error, by giving the primitive blank arrays of the real shapes."""
    blanks = [np.broadcast_to(np.zeros((), v.dtype), resolve(v.shape)) for v in op.inputs]
    attrs = {name: resolve(attr) for name, attr in op.attrs.items()}
    op.primitive.infer(*blanks, **attrs)
    op.primitive.reference(*blanks, **attrs)
    raise MemoryError(f"{op.primitive.name}: the result is too large")
