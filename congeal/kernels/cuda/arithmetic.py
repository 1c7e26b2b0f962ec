"""Types, constants and elementwise primitives in CUDA C, with NumPy's results at the edges.

float16 and bfloat16 are floats in registers, rounded after each operation as they are eagerly.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from congeal.runtime.dtypes import FLOATS, HALVES, DType, bool_, float64

_TYPES = {"bool": "bool", "int8": "signed char", "int16": "short", "int32": "int", "int64": "i64"}
_TYPES |= {"uint8": "unsigned char", "uint16": "unsigned short"}
_TYPES |= {"float16": "f16", "bfloat16": "bf16", "float32": "float", "float64": "double"}

_EXACT = {
    "where": "{0} ? {1} : {2}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "maximum": "larger<{type}>({0}, {1})",
    "minimum": "smaller<{type}>({0}, {1})",
}
_ON_BOOLS = {"add": "{0} | {1}", "multiply": "{0} & {1}", "bit_not": "!{0}"}
# Unsigned arithmetic wraps around, where signed overflow would be undefined.
_ON_INTEGERS = {
    "add": "(u64){0} + (u64){1}",
    "subtract": "(u64){0} - (u64){1}",
    "multiply": "(u64){0} * (u64){1}",
    "neg": "0 - (u64){0}",
    "abs": "(i64){0} < 0 ? 0 - (u64){0} : (u64){0}",
    "sign": "((i64){0} > 0) - ((i64){0} < 0)",
    "floor_divide": "floor_divide((i64){0}, (i64){1})",
    "remainder": "floor_remainder((i64){0}, (i64){1})",
    "pow": "integer_power({0}, {1})",
    "bit_not": "~{0}",
    "bit_and": "{0} & {1}",
    "bit_or": "{0} | {1}",
    "bit_xor": "{0} ^ {1}",
    "shift_left": "(u64){1} < 64 ? (u64){0} << {1} : 0",
    "shift_right": "(i64){0} >> ((u64){1} < 64 ? {1} : 63)",
}
_ON_FLOATS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    # This never fuses with a sum, so an element that is computed twice has the same bits twice.
    "multiply": "__{letter}mul_rn({0}, {1})",
    "divide": "{0} / {1}",
    "neg": "-{0}",
    "abs": "fabs{suffix}({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} + 0",
    "round": "rint{suffix}({0})",
    "sigmoid": "1 / (1 + exp{suffix}(-{0}))",
    "floor_divide": "floor_divide<{type}>({0}, {1})",
    "remainder": "floor_remainder<{type}>({0}, {1})",
}


def memory_type(dtype: DType) -> str:
    """The type of an element in a buffer."""
    return _TYPES[dtype.name]


def register_type(dtype: DType) -> str:
    """The type that an element is computed in."""
    return "float" if dtype in HALVES else memory_type(dtype)


def from_memory(element: str, dtype: DType) -> str:
    """An element of a buffer, ready to compute with."""
    return f"widen({element})" if dtype in HALVES else element


def to_memory(value: str, dtype: DType) -> str:
    """A value ready to be stored."""
    return f"to_{memory_type(dtype)}({value})" if dtype in HALVES else value


def _rounded(value: str, dtype: DType) -> str:
    return from_memory(to_memory(value, dtype), dtype)


def literal(number: Any, dtype: DType) -> str:
    """A number that `dtype` holds exactly."""
    if dtype not in FLOATS:
        text = "-9223372036854775807LL - 1" if number == -(2**63) else f"{int(number)}LL"
        return f"(({register_type(dtype)})({text}))"
    if math.isfinite(number):
        return f"({float(number)!r}{'' if dtype == float64 else 'f'})"
    bits = int(np.float32(number).view(np.uint32))
    return f"(({register_type(dtype)})__uint_as_float({bits:#x}u))"


def identity(how: str, dtype: DType) -> str:
    """What a reduction starts from."""
    if how in ("add", "multiply") or dtype == bool_:
        return literal(how in ("multiply", "minimum"), dtype)
    limits = (-np.inf, np.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return literal(limits[how == "minimum"], dtype)


def compute(name: str, dtype: DType, *args: str) -> str:
    """A primitive applied to elements of `dtype`. The arguments are names, or in parentheses."""
    kind, is_wide = register_type(dtype), dtype == float64
    if name in _EXACT:
        return _EXACT[name].format(*args, type=kind)
    if dtype == bool_ and name in _ON_BOOLS:
        return _ON_BOOLS[name].format(*args)
    if dtype not in FLOATS:
        return f"({kind})({_ON_INTEGERS[name].format(*args)})"
    suffix = "" if is_wide else "f"
    if name not in _ON_FLOATS:
        return _rounded(f"{name}{suffix}({', '.join(args)})", dtype)
    text = _ON_FLOATS[name].format(*args, type=kind, suffix=suffix, letter="d" if is_wide else "f")
    return _rounded(text, dtype)


def cast(value: str, source: DType, target: DType) -> str:
    """What the `cast` primitive does."""
    kind = register_type(target)
    if target == bool_:
        return f"{value} != 0"
    if source in FLOATS and target not in FLOATS:
        low, high = np.iinfo(target).min, np.iinfo(target).max
        bounds = f"{literal(low, target)}, {literal(high, target)}, {literal(high + 1, source)}"
        return f"saturate<{kind}, {register_type(source)}>({value}, {bounds})"
    if source == float64 and target in HALVES:
        return _rounded(f"round_to_odd({value})", target)
    return _rounded(f"({kind}){value}", target)
