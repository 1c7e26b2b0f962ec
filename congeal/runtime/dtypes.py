"""The element types, which are NumPy dtypes, and how they combine."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np

from congeal.runtime.state import structure_changed

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")

HALVES = {float16}  # bfloat16 joins these sets when it is first asked for
FLOATS = HALVES | {float32, float64}
INTEGERS = frozenset({int8, int16, int32, int64, uint8, uint16})
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {bool_}
ALL = NUMBERS | {bool_}
_BY_NAME = {dtype.name: dtype for dtype in ALL}
NAMES = {name: name for name in sorted([*_BY_NAME, "bfloat16"])}
OF_PYTHON_TYPE: dict[type, DType] = {bool: bool_, int: int64, float: float64}

_default = float32


def _load_bfloat16() -> DType:
    """ml_dtypes takes several times as long to import as all of congeal, so it waits for a use."""
    import ml_dtypes

    dtype = np.dtype(ml_dtypes.bfloat16)
    for group in (HALVES, FLOATS, NUMBERS, ALL):
        group.add(dtype)
    return _BY_NAME.setdefault("bfloat16", dtype)


def __getattr__(name: str) -> DType:
    if name != "bfloat16":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return as_dtype(name)


def is_bfloat16(dtype: DType) -> bool:
    """Whether `dtype` is bfloat16, without loading that type."""
    return dtype in HALVES and dtype != float16


def as_dtype(dtype: Any) -> DType:
    """The dtype named by a string, a NumPy dtype or a scalar type."""
    try:
        name = NAMES[dtype if dtype is None or isinstance(dtype, str) else np.dtype(dtype).name]  # type: ignore[index]
    except (KeyError, TypeError):
        names = ", ".join(NAMES)
        raise TypeError(f"{dtype!r} is not a supported dtype; use one of {names}") from None
    return _BY_NAME[name] if name in _BY_NAME else _load_bfloat16()


def float_info(dtype: DType) -> Any:
    """NumPy's `finfo`, for any floating dtype."""
    return (sys.modules["ml_dtypes"] if is_bfloat16(dtype) else np).finfo(dtype)


def default_float() -> DType:
    """The dtype of tensors made from Python floats."""
    return _default


def set_default_float(dtype: Any) -> None:
    """Choose the dtype of tensors made from Python floats."""
    global _default
    if as_dtype(dtype) not in FLOATS:
        raise TypeError(f"the default dtype must be a floating type, not {as_dtype(dtype)}")
    _default = as_dtype(dtype)
    structure_changed()


def category(dtype: DType) -> int:
    """0 for bool, 1 for integers, 2 for floats."""
    return 2 if dtype in FLOATS else 1 if dtype in INTEGERS else 0


def promote(a: DType, b: DType) -> DType:
    """The dtype of an operation on two tensors; an integer never widens a float."""
    if a == b:
        return a
    if category(a) != category(b):
        return max(a, b, key=category)
    if a in FLOATS:
        return float64 if float64 in (a, b) else float32
    return np.promote_types(a, b)


def python_type(dtype: DType) -> type:
    """The type of `item()`."""
    return (bool, int, float)[category(dtype)]


def accumulator(dtype: DType) -> DType:
    """The dtype in which sums and products of `dtype` are formed."""
    return float32 if dtype in HALVES else dtype
