"""What is known about a tensor of positions from the way that it is computed."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from congeal.runtime import prims
from congeal.runtime.dtypes import int64
from congeal.runtime.ir import Value
from congeal.runtime.sizes import Size, never_negative, product
from congeal.runtime.state import state

LAYOUTS = (prims.reshape, prims.broadcast, prims.transpose, prims.slice)
_MAX_DEPTH = 10  # of a formula that is looked through
_MAX_KNOWN = 1 << 20  # elements


def lies_below(positions: Value, limit: Size) -> bool:
    """Whether every element is provably from 0 up to, but not including, `limit`."""
    largest = _largest(positions, _MAX_DEPTH)
    return largest is not None and never_negative(limit - 1 - largest)


def has_distinct_rows(positions: Value) -> bool:
    """Whether elements provably differ unless they have the same place along the first axis."""
    op = positions.producer
    if op is None or not positions.shape:
        return False
    if op.primitive is prims.reshape:
        (source,) = op.inputs
        return source.shape[:1] == positions.shape[:1] and has_distinct_rows(source)
    if op.primitive is prims.add and (scaled := _scaled(op.inputs[0])):
        rows, pitch = scaled
        is_aligned = (rows.ndim, rows.shape[:1]) == (positions.ndim, positions.shape[:1])
        return is_aligned and lies_below(op.inputs[1], pitch) and has_distinct_rows(rows)
    return op.primitive is prims.iota


def known_elements(tensor: Value) -> np.ndarray | None:
    """The elements, if a short formula makes them from constants and counters."""
    known: dict[Value, np.ndarray] = {}

    def is_known(value: Value, depth: int) -> bool:
        op = value.producer
        if value in known or op is None or not depth:
            return value in known
        is_small = isinstance(size := product(value.shape), int) and size <= _MAX_KNOWN
        is_plain = op.primitive.kind == "elementwise" or op.primitive in (
            prims.iota,
            prims.constant,
        )
        if not (is_small and is_plain) or op.primitive is prims.wrap_index:
            return False
        if all(is_known(part, depth - 1) for part in op.inputs):
            arrays = (known[part] for part in op.inputs)
            with suppress(ValueError):  # the op raises that itself, if it runs
                known[value] = state.quiet.run(op.primitive.reference, *arrays, **op.attrs)
        return value in known

    return known[tensor] if is_known(tensor, _MAX_DEPTH) else None


def size_of(value: Value) -> Size | None:
    """An int64 scalar as a size, if it is one or a constant."""
    op = value.producer
    if op is None or value.shape or value.dtype != int64:
        return None
    if op.primitive is prims.size_value:
        return op.attrs["size"]
    return int(op.attrs["value"]) if op.primitive is prims.constant else None


def _scaled(value: Value) -> tuple[Value, Size] | None:
    """The factors, if it is a tensor times a size."""
    op = value.producer
    if op is None or op.primitive is not prims.multiply:
        return None
    factor = size_of(op.inputs[1])
    return (op.inputs[0], factor) if factor is not None and never_negative(factor) else None


def _largest(value: Value, depth: int) -> Size | None:
    """A bound on the elements, if none can be negative."""
    while (op := value.producer) is not None and op.primitive in LAYOUTS:
        value = op.inputs[0]
    if op is None or not depth:
        return None
    if op.primitive in (prims.iota, prims.wrap_index):
        size: Size = op.attrs["size"]
        return size - 1
    if op.primitive in (prims.argmax, prims.argmin, prims.argsort):
        return op.inputs[0].shape[op.attrs["axis"]] - 1
    if op.primitive is prims.add:
        first, second = (_largest(part, depth - 1) for part in op.inputs)
        return None if first is None or second is None else first + second
    if (scaled := _scaled(value)) and (largest := _largest(scaled[0], depth - 1)) is not None:
        return largest * scaled[1]
    return None
