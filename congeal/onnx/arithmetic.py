"""Rules for the elementwise primitives, with congeal's answers where ONNX leaves them open."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from congeal.onnx.graph import Graph, Wire, working_dtype
from congeal.onnx.rules import RULES, translates
from congeal.runtime import prims
from congeal.runtime.dtypes import FLOATS, INTEGERS, DType, bool_, float64
from congeal.runtime.ir import Op
from congeal.runtime.primitive import PRIMITIVES, Primitive

_SINGLE_ONLY = ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "erf"]
_SAME_NAME = ["neg", "abs", "sign", "floor", "ceil", "round", "sqrt", "exp", "log", "sin", "cos"]
_SAME_NAME += ["tanh", "sigmoid"]


def refuse_float64(graph: Graph, op: Op) -> None:
    """Some operators are in the standard for float64, but onnxruntime cannot run them."""
    if op.output.dtype == float64:
        problem = f"onnxruntime has no `{op.primitive.name}` for float64"
        graph.refuse(problem, "compute it on a float32 tensor")


@translates(*(PRIMITIVES[name] for name in _SAME_NAME + _SINGLE_ONLY))
def _same_name(graph: Graph, op: Op, x: Wire) -> Wire:
    if op.primitive.name in _SINGLE_ONLY:
        refuse_float64(graph, op)
    return x.apply(op.primitive.name.capitalize())


def _trunc(x: Wire) -> Wire:
    return (x < 0).choose(x.apply("Ceil"), x.apply("Floor"))


def _log1p(x: Wire) -> Wire:
    """The quotient makes up for what rounding `1 + x` loses."""
    u = x + 1
    return (u.equals(1) | u.equals(math.inf)).choose(x, u.apply("Log") * (x / (u - 1)))


def _expm1(x: Wire) -> Wire:
    u = x.apply("Exp")
    small = u.equals(1).choose(x, (u - 1) * (x / u.apply("Log")))
    return (x.apply("Abs") < 1).choose(small, u - 1)


def _divmod(x: Wire, y: Wire) -> tuple[Wire, Wire]:
    """Python's, but for integers a divisor of 0 gives 0. A CPU traps on that one, and on -1."""
    is_float = x.dtype in FLOATS
    if is_float:
        rest = x.apply("Mod", y, fmod=1)
        quotient = ((x - rest) / y).apply("Round")
    else:
        traps = y.equals(0) | y.equals(-1)
        safe = traps.choose(1, y)
        quotient = x / safe
        quotient, rest = traps.choose(x * y, quotient), x - quotient * safe
    is_off = ~rest.equals(0) & ((rest < 0) ^ (y < 0))
    quotient = is_off.choose(quotient - 1, quotient)
    return y.equals(0).choose(x / y, quotient) if is_float else quotient, is_off.choose(
        rest + y, rest
    )


def _power(x: Wire, y: Wire) -> Wire:
    """Integers are squared and multiplied, since runtimes take their powers in floating point."""
    if x.dtype in FLOATS:
        return x.apply("Pow", y)

    def step(_: Wire, result: Wire, base: Wire, rest: Wire) -> list[Wire]:
        return [(rest & 1).equals(1).choose(result * base, result), base * base, rest / 2]

    start = [(x + y) * 0 + 1, x, (y < 0).choose(y & 1, y)]
    power = x.graph.repeat(8 * x.dtype.itemsize - 1, start, step)[0]
    return ((y < 0) & ~x.apply("Abs").equals(1)).choose(0, power)


def _two_to_the(count: Wire, limit: int) -> tuple[Wire, Wire]:
    """Whether `count` is in `range(limit)`, and where it is, that power of two."""
    inside = (count >= 0) & (count < limit)
    table = (np.uint64(1) << np.arange(limit, dtype=np.uint64)).astype(count.dtype)
    return inside, count.like(table).take(inside.choose(count, 0))


def _shift_left(x: Wire, count: Wire) -> Wire:
    inside, factor = _two_to_the(count, 8 * x.dtype.itemsize)
    return inside.choose(x * factor, 0)


def _shift_right(x: Wire, count: Wire) -> Wire:
    inside, factor = _two_to_the(count, 8 * x.dtype.itemsize - 1)
    return inside.choose((x & -factor) / factor, -(x < 0).cast(x.dtype))


def _register(formulas: dict[Primitive, Callable[..., Wire]]) -> None:
    for primitive, formula in formulas.items():
        RULES[primitive] = lambda graph, op, *inputs, formula=formula: formula(*inputs)


_register(
    {
        prims.add: operator.add,
        prims.subtract: operator.sub,
        prims.multiply: operator.mul,
        prims.divide: operator.truediv,
        prims.floor_divide: lambda x, y: _divmod(x, y)[0],
        prims.remainder: lambda x, y: _divmod(x, y)[1],
        prims.pow: _power,
        prims.maximum: lambda x, y: x | y if x.dtype == bool_ else x.apply("Max", y),
        prims.minimum: lambda x, y: x & y if x.dtype == bool_ else x.apply("Min", y),
        prims.trunc: _trunc,
        prims.log1p: _log1p,
        prims.expm1: _expm1,
        prims.bit_not: operator.invert,
        prims.bit_and: operator.and_,
        prims.bit_or: operator.or_,
        prims.bit_xor: operator.xor,
        prims.shift_left: _shift_left,
        prims.shift_right: _shift_right,
        prims.equal: Wire.equals,
        prims.not_equal: lambda x, y: ~x.equals(y),
        prims.less: lambda x, y: x.ordered() < y.ordered(),
        prims.less_equal: lambda x, y: x.ordered() <= y.ordered(),
        prims.where: Wire.choose,
    }
)


@translates(prims.atan2)
def _atan2(graph: Graph, op: Op, y: Wire, x: Wire) -> Wire:
    refuse_float64(graph, op)
    rise, run = y.apply("Abs"), x.apply("Abs")
    angle = rise.equals(run).choose((rise > 0).cast(x.dtype), rise / run).apply("Atan")
    is_left, is_below = ((z < 0) | (z.like(1) / z < 0) for z in (x, y))  # -0.0 counts
    angle = is_left.choose(x.like(math.pi) - angle, angle)
    return is_below.choose(-angle, angle)


@translates(prims.cast)
def _cast(graph: Graph, op: Op, x: Wire, dtype: DType) -> Wire:
    target = working_dtype(dtype)
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return x.cast(target)
    limits = np.iinfo(dtype)
    low, high = float(limits.min), float(limits.max)
    inside = ((x > low) & (x < high)).choose(x, 0).cast(target)
    return (x >= high).choose(limits.max, (x <= low).choose(limits.min, inside))
