"""How each dtype lies in memory and in a register, and the casts between them.

A bool is a byte in memory and a bit in a register. float16 and bfloat16 are float32 in registers;
where the CPU cannot convert them, integer arithmetic does, which needs no library.
"""

from __future__ import annotations

import math

from congeal.kernels.cpu.builder import BITS, Value
from congeal.runtime.dtypes import FLOATS, HALVES, DType, bool_, float64, is_bfloat16


def memory_type(dtype: DType) -> str:
    """The LLVM type of an element in a buffer."""
    return f"i{8 * dtype.itemsize}" if dtype in HALVES or dtype == bool_ else register_type(dtype)


def register_type(dtype: DType) -> str:
    """The LLVM type that an element is computed in."""
    if dtype in FLOATS:
        return "double" if dtype == float64 else "float"
    return "i1" if dtype == bool_ else f"i{8 * dtype.itemsize}"


def is_unsigned(dtype: DType) -> bool:
    """Whether a dtype is bool or an unsigned integer."""
    return dtype.kind in "ub"


def from_memory(raw: Value, dtype: DType) -> Value:
    """An element that was just loaded, ready to compute with."""
    if dtype not in HALVES:
        return raw.ne(0) if dtype == bool_ else raw
    if raw.f.module.has_halves and not is_bfloat16(dtype):
        return raw.convert("bitcast", "half").convert("fpext", "float")
    bits = raw.convert("zext", "i32")
    if is_bfloat16(dtype):
        return (bits << 16).convert("bitcast", "float")
    rest = (bits & 0x7FFF) << 13
    finite = (rest.convert("bitcast", "float") * 2.0**112).convert("bitcast", "i32")
    magnitude = (rest >= 0x7C00 << 13).select(rest | 0x7F800000, finite)
    return (magnitude | (bits & 0x8000) << 16).convert("bitcast", "float")


def to_memory(value: Value, dtype: DType) -> Value:
    """An element ready to be stored; a half is rounded to the nearest, ties to even."""
    if dtype not in HALVES:
        return value.convert("zext", "i8") if dtype == bool_ else value
    if value.f.module.has_halves and not is_bfloat16(dtype):
        return value.convert("fptrunc", "half").convert("bitcast", "i16")
    bits, is_nan = value.convert("bitcast", "i32"), value.ne(value)
    if is_bfloat16(dtype):
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return is_nan.select(0x7FC0, nearest).convert("trunc", "i16")
    size = value.f.intrinsic("fabs", value)
    rest = size.convert("bitcast", "i32")
    normal = (rest + (0xFFF - (112 << 23)) + (rest >> 13 & 1)) >> 13
    subnormal = (size + 0.5).convert("bitcast", "i32") - 0x3F000000  # the sum does the rounding
    finite = (size < 2.0**-14).select(subnormal, normal)
    magnitude = is_nan.select(0x7E00, (size >= 65520.0).select(0x7C00, finite))
    return (magnitude | bits >> 16 & 0x8000).convert("trunc", "i16")


def rounded(value: Value, dtype: DType) -> Value:
    """The result of an operation, with only the precision that `dtype` has."""
    return from_memory(to_memory(value, dtype), dtype) if dtype in HALVES else value


def cast(value: Value, source: DType, target: DType) -> Value:
    """What the `cast` primitive does."""
    element = register_type(target)
    if target == bool_:
        return value.ne(0)
    if source not in FLOATS and target not in FLOATS:
        widen = "zext" if is_unsigned(source) else "sext"
        return value.convert("trunc" if BITS[element] < BITS[value.element] else widen, element)
    if source not in FLOATS:
        how = "uitofp" if is_unsigned(source) else "sitofp"
        return rounded(value.convert(how, element), target)
    if target not in FLOATS:
        return _saturated(value, target)
    if source == float64 and target in HALVES:
        return rounded(_rounded_to_odd(value), target)
    return rounded(value.convert("fpext" if target == float64 else "fptrunc", element), target)


def _saturated(value: Value, target: DType) -> Value:
    bits = 8 * target.itemsize
    low, limit = (0, 2**bits) if is_unsigned(target) else (-(2 ** (bits - 1)), 2 ** (bits - 1))
    inside = ((value > low) & (value < limit)).select(value, 0.0)
    whole = inside.convert("fptoui" if is_unsigned(target) else "fptosi", register_type(target))
    return (value >= limit).select(limit - 1, (value <= low).select(low, whole))


def _rounded_to_odd(value: Value) -> Value:
    """float64 to float32 in the one way after which rounding again is still correct."""
    near = value.convert("fptrunc", "float")
    size, back = (value.f.intrinsic("fabs", x) for x in (value, near.convert("fpext", "double")))
    toward_zero = near.convert("bitcast", "i32") - (back > size).convert("zext", "i32")
    is_inexact = back.ne(size) & (size < math.inf)
    return (toward_zero | is_inexact.convert("zext", "i32")).convert("bitcast", "float")
