"""Rules that compute while compiling: on constants, and on sizes."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from congeal.kernels.passes.rewriting import constant, emit, rewrites, stretched
from congeal.runtime import dtypes, prims
from congeal.runtime.folding import constant_of
from congeal.runtime.ir import Op, Value
from congeal.runtime.positions import known_elements, size_of
from congeal.runtime.primitive import PRIMITIVES
from congeal.runtime.sizes import Size, divide_exactly, never_negative, symbols_in, terms_of
from congeal.runtime.state import state

_MAX_FOLDED_ELEMENTS = 2**16
_SMALL = 2**24  # factors below this keep a size far from overflow
_MAX_DEGREE = 2


@rewrites(*(p for p in PRIMITIVES.values() if p.kind != "control" and p is not prims.broadcast))
def fold_constants(op: Op) -> Value | None:
    """The reference gives the result, where that takes no more memory than the inputs did."""
    arrays = []
    for value in op.inputs:
        if (array := constant_of(value)) is None:
            return None
        arrays.append(array)
    shape: Any = op.output.shape
    if not arrays or any(symbols_in((shape, *op.attrs.values()))):
        return None
    if not math.prod(shape) <= sum(array.size for array in arrays) <= _MAX_FOLDED_ELEMENTS:
        return None
    try:
        result = state.quiet.run(op.primitive.reference, *arrays, **op.attrs)
    except (IndexError, ValueError):
        return None  # the op may never run; if it does, it raises then
    return emit(prims.constant, value=np.array(result, order="C"))


@rewrites(prims.reduce_all)
def fold_test_of_counters(op: Op) -> Value | None:
    """Such as the check that `arange(n)` is in range."""
    flags = None if op.output.shape else known_elements(op.inputs[0])
    return None if flags is None else emit(prims.constant, value=np.array(flags.all()))


def _small_sizes(op: Op) -> tuple[Size, Size] | None:
    if op.outputs[0].shape:
        return None
    a, b = map(size_of, op.inputs)
    if a is None or b is None:
        return None
    terms = terms_of(a) + terms_of(b)
    return (a, b) if all(abs(f) < _SMALL and len(m) <= _MAX_DEGREE for m, f in terms) else None


@rewrites(prims.size_value)
def fold_static_size(op: Op) -> Value | None:
    """A size with no symbol left is a constant."""
    size = op.attrs["size"]
    return constant(size, dtypes.int64) if type(size) is int and abs(size) < 2**63 else None


@rewrites(prims.bind_size)
def reuse_size(op: Op) -> Value | None:
    """A number that is a size already needs no new symbol, so more becomes provable."""
    size = size_of(op.inputs[0])
    return None if size is None else stretched(constant(False, dtypes.bool_), (size, 0))


_ALGEBRA = {prims.add: operator.add, prims.subtract: operator.sub, prims.multiply: operator.mul}


@rewrites(*_ALGEBRA)
def combine_sizes(op: Op) -> Value | None:
    """Sums and products of sizes are sizes."""
    if (sizes := _small_sizes(op)) is None:
        return None
    return emit(prims.size_value, size=_ALGEBRA[op.primitive](*sizes))


@rewrites(prims.floor_divide, prims.remainder)
def divide_sizes(op: Op) -> Value | None:
    """Only by a constant, because a dynamic divisor may be 0."""
    if (sizes := _small_sizes(op)) is None or type(sizes[1]) is not int:
        return None
    if (quotient := divide_exactly(*sizes)) is None:
        return None
    return emit(prims.size_value, size=quotient if op.primitive is prims.floor_divide else 0)


@rewrites(prims.less, prims.less_equal, prims.equal, prims.not_equal)
def compare_sizes(op: Op) -> Value | None:
    """Symbols are never negative, which settles many comparisons."""
    if (sizes := _small_sizes(op)) is None:
        return None
    excess = sizes[0] - sizes[1]
    may_be_below, may_be_above = not never_negative(excess), not never_negative(-excess)
    may_be_equal = not (never_negative(excess - 1) or never_negative(-excess - 1))
    possible = [-1] * may_be_below + [0] * may_be_equal + [1] * may_be_above
    answers = set(op.primitive.reference(np.array(possible), np.array(0)).tolist())
    return constant(answers.pop(), dtypes.bool_) if len(answers) == 1 else None


@rewrites(prims.maximum, prims.minimum)
def order_sizes(op: Op) -> Value | None:
    """One of two sizes may be provably the larger."""
    if (sizes := _small_sizes(op)) is not None:
        for larger in (0, 1):
            if never_negative(sizes[larger] - sizes[1 - larger]):
                return op.inputs[larger if op.primitive is prims.maximum else 1 - larger]
    return None
