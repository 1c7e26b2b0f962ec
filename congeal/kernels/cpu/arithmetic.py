"""The elementwise primitives on scalars and vectors, with NumPy's results at the edges."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from congeal.kernels.cpu.angles import INVERSES, MAX_ANGLE, PERIODIC
from congeal.kernels.cpu.approximations import APPROXIMATIONS, magnitude, with_sign
from congeal.kernels.cpu.builder import BITS, Value
from congeal.kernels.cpu.doubles import DOUBLES
from congeal.kernels.cpu.formats import is_unsigned, rounded
from congeal.kernels.cpu.hyperbolics import HYPERBOLICS
from congeal.kernels.cpu.powers import power
from congeal.kernels.cpu.tables import LOOKED_UP
from congeal.runtime.dtypes import FLOATS, DType, bool_

_PLAIN: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "neg": operator.neg,
    "bit_not": operator.invert,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "equal": Value.eq,
    "not_equal": Value.ne,
}
_ON_BOOLS = {"add": "bit_or", "maximum": "bit_or", "multiply": "bit_and", "minimum": "bit_and"}
_INTRINSICS = {name: name for name in ("floor", "ceil", "trunc", "sqrt")}
_INTRINSICS |= {"abs": "fabs", "round": "rint"}
_ANY_FLOAT = {**HYPERBOLICS, **INVERSES, "pow": power}
POLYNOMIALS = {*APPROXIMATIONS, *PERIODIC, *_ANY_FLOAT}
_COSTS = {"divide": 6, "sqrt": 6} | dict.fromkeys(POLYNOMIALS, 48) | {"pow": 160}
_COSTS |= dict.fromkeys((*APPROXIMATIONS, "sin", "cos", "expm1"), 16)
_COSTS |= {"floor_divide": 200, "remainder": 200}
_EXACT = {"where", "neg", "abs", "sign", "maximum", "minimum", "less", "less_equal"}
_EXACT |= {"equal", "not_equal"}


def instruction_count(name: str) -> int:
    """A guess at what one vector of a primitive costs."""
    return _COSTS.get(name, 1)


def compute(name: str, dtype: DType, *args: Value) -> Value:
    """Apply a primitive to elements of `dtype`."""
    if name == "where":
        return args[0].select(*args[1:])
    name = _ON_BOOLS.get(name, name) if dtype == bool_ else name
    operands = args[0].f.alike(*args)
    if name in _PLAIN:
        result = _PLAIN[name](*operands)
    elif dtype in FLOATS:
        if (
            name in ("maximum", "minimum")
            and args[0].lanes > args[1].lanes
            and args[1].text[0] == "%"
        ):
            operands.reverse()  # the test for NaN then falls on the scalar, outside the loop
        result = _on_floats(name, *operands, is_constant=args[-1].text[0] != "%")
    else:
        result = _on_integers(name, is_unsigned(dtype), *operands)
    return result if name in _EXACT else rounded(result, dtype)


def extreme(name: str, number: Value, other: Value) -> Value:
    """The float "maximum" or "minimum" in one instruction, if `number` is not NaN."""
    return (number > other if name == "maximum" else number < other).select(number, other)


def _on_floats(name: str, x: Value, *rest: Value, is_constant: bool) -> Value:
    f, y = x.f, rest[0] if rest else x
    if name in _INTRINSICS:
        return f.intrinsic(_INTRINSICS[name], x)
    if name in LOOKED_UP and x.element == "float" and f.module.has_avx512:
        return LOOKED_UP[name](x)
    if name in APPROXIMATIONS:
        return (APPROXIMATIONS if x.element == "float" else DOUBLES)[name](x)
    if name in PERIODIC:
        return _or_from_library(PERIODIC[name](x), magnitude(x) > MAX_ANGLE, name, x)
    if name in _ANY_FLOAT:
        return _ANY_FLOAT[name](x, *rest)
    match name:
        case "less":
            return x < y
        case "less_equal":
            return x <= y
        case "maximum" | "minimum":
            wins = x.compare("ugt" if name == "maximum" else "ult", y)
            if is_constant:  # LLVM then folds the test for NaN away
                return (wins & y.eq(y)).select(x, y)
            # The instruction passes on a NaN in `y`; setting every bit makes one for `x`.
            integer = f"i{BITS[x.element]}"
            best = extreme(name, x, y).convert("bitcast", integer)
            return (best | x.ne(x).convert("sext", integer)).convert("bitcast", x.element)
        case "sign":
            return (x > 0).select(1, (x < 0).select(-1, x + 0.0))
    return _float_divmod(x, y)[("floor_divide", "remainder").index(name)]


def any_lane(flags: Value) -> Value:
    """Whether some flag of a vector is set."""
    if flags.lanes == 1:
        return flags
    return flags.f.call("i1", f"llvm.vector.reduce.or.{flags.suffix}", flags)


def _or_from_library(usual: Value, is_rare: Value, name: str, *args: Value) -> Value:
    """The C library's result in the rare lanes."""
    result = usual.f.cell(usual)
    with usual.f.when(any_lane(is_rare)):
        result.value = is_rare.select(_from_library(name, *args), usual)
    return result.value


def _from_library(name: str, *args: Value) -> Value:
    """Call the C library for each lane."""
    f, element, lanes = args[0].f, args[0].element, args[0].lanes
    name += "f" * (element == "float")
    if lanes == 1:
        return f.call(element, name, *args)
    spaces = [f.stack(element, lanes) for _ in args]
    for space, arg in zip(spaces, args, strict=True):
        space.store(arg)
    with f.loop(0, lanes) as lane:
        spaces[0].store(f.call(element, name, *(s.load(element, lane) for s in spaces)), lane)
    return spaces[0].load(element, 0, lanes)


def _fmod(x: Value, y: Value) -> Value:
    """A rounded quotient is at most one too large, and what it leaves is exact."""
    f, a, b = x.f, magnitude(x), magnitude(y)
    quotient = f.intrinsic("trunc", a / b)
    rest = f.intrinsic("fma", -quotient, b, a)
    is_usual = (quotient < 2.0 ** (23 if x.element == "float" else 52)) & (b < math.inf)
    return _or_from_library(
        with_sign((rest < 0).select(rest + b, rest), x), ~is_usual, "fmod", x, y
    )


def _float_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    f, rest = x.f, _fmod(x, y)
    wraps = rest.ne(0) & ((rest < 0) ^ (y < 0))
    near = (x - rest) / y - wraps.select(x.like(1), 0)
    whole = f.intrinsic("floor", near)
    whole = (near - whole > 0.5).select(whole + 1.0, whole)
    quotient = near.eq(0).select(f.intrinsic("copysign", x.like(0), x / y), whole)
    remainder = rest.eq(0).select(f.intrinsic("copysign", rest, y), wraps.select(rest + y, rest))
    return y.eq(0).select(x / y, quotient), remainder


def _on_integers(name: str, unsigned: bool, x: Value, y: Value | None = None) -> Value:
    f, letter = x.f, "u" if unsigned else "s"
    if y is None:
        if unsigned:
            return x if name == "abs" else x.ne(0).convert("zext", x.element)
        return (x < 0).select(-x, x) if name == "abs" else f.larger(f.smaller(x, 1), -1)
    match name:
        case "less" | "less_equal":
            return x.compare(letter + ("lt" if name == "less" else "le"), y)
        case "maximum" | "minimum":
            return f.intrinsic(letter + name[:3], x, y)
        case "shift_left" | "shift_right":
            width = BITS[x.element]
            if name == "shift_right" and not unsigned:
                return x >> f.intrinsic("umin", y, width - 1)
            moved = f.binary("shl" if name == "shift_left" else "lshr", x, y & width - 1)
            return y.compare("ult", width).select(moved, 0)
        case "pow":
            return _integer_power(x, y, unsigned)
    return _integer_divmod(x, y, unsigned)[name == "remainder"]


def _integer_divmod(x: Value, y: Value, unsigned: bool) -> tuple[Value, Value]:
    """Dividing by 0, or the smallest number by -1, would trap; so both divide by 1."""
    by_zero = y.eq(0)
    if unsigned:
        safe = by_zero.select(1, y)
        return by_zero.select(0, x // safe), x % safe
    safe = (by_zero | y.eq(-1)).select(1, y)
    quotient = x / safe
    rest = x - quotient * safe
    wraps = rest.ne(0) & ((rest ^ y) < 0)
    floor = y.eq(-1).select(-x, wraps.select(quotient - 1, quotient))
    return by_zero.select(0, floor), wraps.select(rest + y, rest)


def _integer_power(x: Value, y: Value, unsigned: bool) -> Value:
    f = x.f
    is_negative = f.constant("i1", False, x.lanes) if unsigned else y < 0
    result, base, left = f.cell(x.like(1)), f.cell(x), f.cell(is_negative.select(y & 1, y))
    with f.repeat() as done:
        f.leave_unless(any_lane(left.value.ne(0)), done)
        result.value *= (left.value & 1).ne(0).select(base.value, 1)
        base.value *= base.value
        left.value = f.binary("lshr", left.value, 1)
    return (is_negative & x.ne(1) & x.ne(-1)).select(0, result.value)
