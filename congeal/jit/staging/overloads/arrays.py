"""Stand-ins for NumPy's functions of staged numbers, and for tensor functions that make lists."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from congeal import ops
from congeal.jit.staging.forms import number_form
from congeal.jit.staging.overloads.registry import call, converted, when
from congeal.jit.staging.standard import tensors
from congeal.jit.staging.values import Run, has_run
from congeal.runtime import dtypes, prims
from congeal.runtime.numbers import Number, is_staged, scalar_tensor
from congeal.runtime.tensor import Tensor
from congeal.runtime.tensor_list import EvenList

_ELEMENTWISE = {
    **{getattr(np, name): getattr(ops, name) for name in "sqrt exp log log2 log10 log1p".split()},  # noqa: SIM905
    **{getattr(np, name): getattr(ops, name) for name in ("sin", "cos", "tanh", "floor", "ceil")},
}


def _is_one_staged_number(*args: Any, **kwargs: Any) -> bool:
    return len(args) == 1 and is_staged(args[0]) and not kwargs


def _of_number(function: Any, value: Number) -> Any:
    if value.kind is int and function in (ops.floor, ops.ceil) and np.floor(1).dtype.kind == "i":
        return value
    return Number(float, function(scalar_tensor(value, float)))


for _original, _function in _ELEMENTWISE.items():
    when(_is_one_staged_number, _original)(functools.partial(_of_number, _function))


_TESTS: dict[Any, Any] = {np.isnan: math.isnan, np.isinf: math.isinf, np.isfinite: math.isfinite}
for _original, _function in {np.abs: abs, **_TESTS}.items():
    when(_is_one_staged_number, _original)(converted(_function))


def _has_staged_sizes(*args: Any, **kwargs: Any) -> bool:
    items = args[0] if len(args) == 1 and not kwargs and isinstance(args[0], (list, tuple)) else ()
    return any(map(is_staged, items)) and all(isinstance(item, int) for item in items)


_FOLDS: dict[Any, Any] = {np.prod: math.prod, np.sum: sum, np.max: max, np.min: min}
for _original, _function in _FOLDS.items():
    when(_has_staged_sizes, _original)(converted(_function))


@when(lambda x: any(map(is_staged, x.shape)), Tensor.tolist)  # type: ignore[attr-defined]
def _to_list(x: Tensor) -> Any:
    if x.ndim > 1:
        return call(tensors.to_lists, x)
    kind = dtypes.python_type(x.dtype)
    numbers = prims.cast(prims.detach(x), dtype=dtypes.OF_PYTHON_TYPE[kind])
    columns = prims.zeros((x.sizes[0], 0), dtypes.bool_), numbers
    return [Run(number_form(kind), list(map(EvenList, columns)))]


def _has_staged_rows(x: Any = None, axis: Any = 0, *count: Any, **others: Any) -> bool:
    is_plain = isinstance(x, Tensor) and type(axis) is int and not (count or others)
    return is_plain and -x.ndim <= axis < x.ndim and is_staged(x.shape[axis])


when(_has_staged_rows, ops.unbind)(lambda x, axis=0: call(tensors.unbind, x, axis, False))
when(_has_staged_rows, ops.unstack)(lambda x, axis=0: call(tensors.unbind, x, axis, True))
when(lambda *args, **kwargs: len(args) > 1 and is_staged(args[1]), ops.split, ops.chunk)(
    lambda x, count, axis=0, name=None: call(tensors.split, x, count, axis)
)
when(lambda *args, **kwargs: len(args) == 1 and has_run(args[0]), ops.add_n)(
    lambda items, name=None: call(tensors.add_n, items)
)
