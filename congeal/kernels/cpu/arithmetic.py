"""The elementwise primitives on scalars and vectors, with NumPy's results at the edges."""

from __future__ import annotations

import operator
from collections.abc import Callable

from congeal.kernels.cpu.approximations import APPROXIMATIONS, MAX_ANGLE
from congeal.kernels.cpu.builder import BITS, Value
from congeal.kernels.cpu.doubles import DOUBLES
from congeal.kernels.cpu.formats import is_unsigned, rounded
from congeal.kernels.cpu.tables import LOOKED_UP
from congeal.runtime.dtypes import FLOATS, DType, bool_, float64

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
_LANE_BY_LANE = {*APPROXIMATIONS, "expm1", "log1p", "pow", "floor_divide", "remainder", "atan2"}
_LANE_BY_LANE |= {
    f"{a}{name}{h}" for name in ("sin", "cos", "tan") for a in ("", "a") for h in ("", "h")
}
_EXACT = {"where", "neg", "abs", "sign", "maximum", "minimum", "less", "less_equal"}
_EXACT |= {"equal", "not_equal"}


def instruction_count(name: str, dtype: DType) -> int:
    """A guess at what one vector of a primitive costs."""
    if name in (DOUBLES if dtype == float64 else APPROXIMATIONS):
        return 16
    return 200 if name in _LANE_BY_LANE else 6 if name in ("divide", "sqrt") else 1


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
    if name in APPROXIMATIONS and x.element == "float":
        return APPROXIMATIONS[name](x) if name not in ("sin", "cos") else _periodic(name, x)
    if name in DOUBLES:
        return DOUBLES[name](x)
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
        case "floor_divide" | "remainder":
            return _float_divmod(x, y)[name == "remainder"]
    return _from_library(name, x, *rest)


def any_lane(flags: Value) -> Value:
    """Whether some flag of a vector is set."""
    if flags.lanes == 1:
        return flags
    return flags.f.call("i1", f"llvm.vector.reduce.or.{flags.suffix}", flags)


def _periodic(name: str, x: Value) -> Value:
    """The polynomial, and the C library for the rare angles that it cannot reduce."""
    result, is_huge = x.f.cell(APPROXIMATIONS[name](x)), x.f.intrinsic("fabs", x) > MAX_ANGLE
    with x.f.when(any_lane(is_huge)):
        result.value = is_huge.select(_from_library(name, x), result.value)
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


def _float_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    f, rest = x.f, _from_library("fmod", x, y)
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
