"""Staged numbers: Python ints, floats and bools whose values only the running program knows.

The functions here take plain numbers too, so library code is the same eagerly and in a trace.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from congeal.runtime import dtypes, prims
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Value
from congeal.runtime.messages import Failure, Field, Template
from congeal.runtime.sizes import Poly, Size, divide_exactly, never_negative
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import Tensor

_INT64_MIN = -(2**63)
_TOO_WIDE = "an integer in compiled code does not fit 64 bits"


class Number:
    """A staged `kind`: a polynomial of sizes, or else a 0-d bool, int64 or float64 tensor."""

    __slots__ = ("_tensor", "kind", "poly")
    __array_ufunc__ = None

    def __init__(self, kind: type, tensor: Tensor | None = None, poly: Poly | None = None) -> None:
        self.kind, self._tensor, self.poly = kind, tensor, poly

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(n, int)` says what it would eagerly, in any code."""
        return self.kind

    @property
    def tensor(self) -> Tensor:
        return prims.size_value(size=self.poly) if self._tensor is None else self._tensor

    def __neg__(self) -> Any:
        return (
            Number(float, prims.neg(self.tensor))
            if self.kind is float
            else arithmetic("sub", 0, self)
        )

    def __pos__(self) -> Any:
        return convert(self, int) if self.kind is bool else self

    def __abs__(self) -> Any:
        if self.kind is float:
            return Number(float, prims.abs(self.tensor))
        return select(arithmetic("lt", self, 0), -self, +self)

    def __invert__(self) -> Any:
        return arithmetic("xor", self, -1)

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __round__(self, digits: int | None = None) -> Any:
        if digits is not None:
            self._unknown()
        return self._whole(prims.round)

    def __floor__(self) -> Any:
        return self._whole(prims.floor)

    def __ceil__(self) -> Any:
        return self._whole(prims.ceil)

    def __trunc__(self) -> Any:
        return convert(self, int)

    def _whole(self, rounding: Callable[[Tensor], Tensor]) -> Any:
        return convert(Number(float, rounding(self.tensor)) if self.kind is float else self, int)

    def is_integer(self) -> Any:
        return self.kind is not float or arithmetic("mod", self, 1) == 0

    def _unknown(self, *_: Any, **__: Any) -> NoReturn:
        raise StagingError(
            f"this needs a plain Python {self.kind.__name__}, but the value is not known until the "
            "program runs",
            "compute it from constants or static sizes, or use tensor operations in its place",
        )

    __bool__ = __index__ = __int__ = __float__ = __hash__ = __array__ = _unknown

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and hasattr(self.kind, name):
            self._unknown()
        raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")

    def __deepcopy__(self, memo: Any = None) -> Number:
        return self

    __copy__ = __deepcopy__

    def __format__(self, spec: str) -> str:
        return active_tracer().describe(self, "", spec)

    def __repr__(self) -> str:
        return active_tracer().describe(self, "r", "")


def is_staged(value: Any) -> bool:
    """Whether `value` is a staged number."""
    return type(value) is Number


def kind_of(value: Any) -> type:
    """bool, int or float, for a plain or staged number."""
    return bool if isinstance(value, bool) else int if isinstance(value, int) else float


def scalar_tensor(value: Any, kind: type) -> Tensor:
    """A plain or staged number as a 0-d tensor of the widest dtype of `kind`."""
    dtype = dtypes.OF_PYTHON_TYPE[kind]
    if is_staged(value):
        return value.tensor if value.kind is kind else prims.cast(value.tensor, dtype=dtype)
    if kind is int and not _INT64_MIN <= value < -_INT64_MIN:
        raise StagingError(f"the integer {value} does not fit 64 bits", "use a float in its place")
    return prims.constant(value=np.array(value, dtype))


def number_from(tensor: Tensor) -> Any:
    """The one element of a tensor as a Python number, staged while tracing."""
    count = tensor.size
    require(count == 1, ValueError, "a tensor of {} elements is not one number", count)
    if type(tensor._local()._data) is not Value:
        return dtypes.python_type(tensor.dtype)(tensor._read().item())
    kind = dtypes.python_type(tensor.dtype)
    scalar = prims.detach(tensor) if kind is float else tensor
    scalar = prims.reshape(scalar, shape=()) if scalar.ndim else scalar
    # Always a new tensor, so that a later write to `tensor` does not reach the number.
    return Number(kind, prims.cast(scalar, dtype=dtypes.OF_PYTHON_TYPE[kind]))


def as_size(value: Any) -> Size:
    """An int, a staged int or a one-element integer tensor as a size that primitives take."""
    if isinstance(value, Tensor):
        value = number_from(value)
    if not is_staged(value):
        return value if isinstance(value, Poly) else operator.index(value)
    if value.kind is float:
        raise TypeError("'float' object cannot be interpreted as an integer")
    return value.poly or prims.bind_size(scalar_tensor(value, int)).sizes[0]


def require(holds: Any, error: type[Exception], message: str, *values: Any) -> None:
    """Raise `error` unless `holds`, now or when the program runs; `values` fill each `{}`."""
    if isinstance(holds, Tensor):
        holds = number_from(holds)
    if not is_staged(holds) and holds:
        return
    literals, staged = message.split("{}"), list[Tensor]()
    parts: list[str | Field] = [literals[0]]
    for value, literal in zip(values, literals[1:], strict=True):
        parts += [*_text_parts(value, staged), literal]
    if not is_staged(holds) and not staged:
        raise error(Template(tuple(parts)).render(()))
    failure = Failure(error, (Template(tuple(parts)),))
    active_tracer().require(scalar_tensor(holds, bool), failure, staged)


def _limit(holds: Any, error: type[Exception], message: str) -> None:
    """As `require`, for what Python itself can do, and a handler must therefore not hide."""
    if holds is not True:
        tracer, failure = active_tracer(), Failure(error, (Template((message,)),))
        flag = holds if isinstance(holds, Tensor) else scalar_tensor(holds, bool)
        tracer.emit(prims.check, tracer.value_of(flag), failure=failure)


def _text_parts(value: Any, staged: list[Tensor]) -> list[str | Field]:
    if isinstance(value, (list, tuple)):
        items = [part for item in value for part in (", ", *_text_parts(item, staged))]
        return ["[", *items[1:], "]"]
    if not is_staged(value):
        return [str(value)]
    staged.append(value.tensor)
    return [Field(len(staged) - 1)]


def convert(value: Any, kind: type) -> Any:
    """`bool(value)`, `int(value)` or `float(value)`."""
    if not is_staged(value):
        return kind(value)
    if value.kind is kind:
        return value
    if kind is bool:
        return value != 0
    if kind is int and value.kind is float:
        require(value == value, ValueError, "cannot convert float NaN to integer")
        require(abs(value) < np.inf, OverflowError, "cannot convert float infinity to integer")
        _limit(abs(value) < 2.0**63, OverflowError, _TOO_WIDE)
    return Number(kind, scalar_tensor(value, kind))


def select(flag: Any, if_true: Any, if_false: Any) -> Any:
    """One of two numbers, in the wider of their kinds when the flag is staged."""
    if not is_staged(flag):
        return if_true if flag else if_false
    kind = _wider(if_true, if_false)
    operands = (
        scalar_tensor(flag, bool),
        scalar_tensor(if_true, kind),
        scalar_tensor(if_false, kind),
    )
    return Number(kind, prims.where(*operands))


def larger(a: Any, b: Any) -> Any:
    """`max(a, b)`."""
    return a if (a >= b) is True else select(b > a, b, a)


def smaller(a: Any, b: Any) -> Any:
    """`min(a, b)`."""
    return a if (a <= b) is True else select(b < a, b, a)


def _wider(a: Any, b: Any) -> type:
    return max(kind_of(a), kind_of(b), key=(bool, int, float).index)


_COMPARISONS = {"eq": prims.equal, "ne": prims.not_equal, "lt": prims.less, "le": prims.less_equal}
_BITWISE = {"and": prims.bit_and, "or": prims.bit_or, "xor": prims.bit_xor}
_ARITHMETIC = {
    "add": prims.add,
    "sub": prims.subtract,
    "mul": prims.multiply,
    "truediv": prims.divide,
    "floordiv": prims.floor_divide,
    "mod": prims.remainder,
    "pow": prims.pow,
    "lshift": prims.shift_left,
    "rshift": prims.shift_right,
}


def arithmetic(name: str, a: Any, b: Any) -> Any:
    """The operator `name` with Python's meaning, where at least one operand is staged."""
    if name in ("gt", "ge"):
        return arithmetic("l" + name[1], b, a)
    known = _on_polynomials(name, a, b)
    if known is not None:
        return Number(int, poly=known) if isinstance(known, Poly) else known
    kind = _wider(a, b)
    if name in _COMPARISONS:
        return Number(bool, _COMPARISONS[name](*_comparable(a, b, kind)))
    if kind is float and (name in _BITWISE or name.endswith("shift")):
        raise TypeError("bitwise operators do not take a float")
    if name in _BITWISE:
        return Number(kind, _BITWISE[name](scalar_tensor(a, kind), scalar_tensor(b, kind)))
    is_fraction = name == "truediv" or (name == "pow" and (b < 0) is True)
    kind = float if is_fraction or kind is float else int
    _check_operands(name, a, b, kind)
    x, y = scalar_tensor(a, kind), scalar_tensor(b, kind)
    result = _ARITHMETIC[name](x, y)
    if kind is int and (fits := _fits(name, x, y, result)) is not None:
        _limit(fits, OverflowError, _TOO_WIDE)
    if kind is float and name == "pow":
        overflowed = (abs(result) == np.inf) & (abs(x) < np.inf) & (abs(y) < np.inf)
        require(~overflowed, OverflowError, "the result of a power is too large")
    return Number(kind, result)


def _comparable(a: Any, b: Any, kind: type) -> list[Tensor]:
    """Two tensors in the order of `a` and `b`, even if one is an int that a float would round."""
    may_round = (n.poly is None if is_staged(n) else 2**53 <= abs(n) < 2**63 for n in (a, b))
    if {kind_of(a), kind_of(b)} != {int, float} or not all(may_round):
        return [scalar_tensor(a, kind), scalar_tensor(b, kind)]
    whole, real = (a, b) if kind_of(a) is int else (b, a)
    exact = scalar_tensor(whole, int)
    high = prims.where((exact >= 2**53) | (exact <= -(2**53)), exact & -4096, exact & 0)
    low, high = (prims.cast(n, dtype=dtypes.float64) for n in (exact - high, high))
    return [low, scalar_tensor(real, float) - high][:: 1 if whole is a else -1]


def _on_polynomials(name: str, a: Any, b: Any) -> Any:
    """The result where algebra on sizes gives it, and otherwise None."""
    x, y = (n.poly if is_staged(n) else n if type(n) is int else None for n in (a, b))
    if x is None or y is None:
        return None
    if name in ("add", "sub", "mul"):
        small = all(type(n) is Poly or abs(n) < 2**24 for n in (x, y))  # far from overflow
        return getattr(operator, name)(x, y) if small else None
    if name in ("floordiv", "mod") and type(y) is int:
        quotient = divide_exactly(x, y)
        return quotient if name == "floordiv" or quotient is None else 0
    below, above = never_negative(y - x - 1), never_negative(x - y - 1)
    at_most, at_least = never_negative(y - x), never_negative(x - y)
    proofs = {
        "lt": (below, at_least),
        "le": (at_most, above),
        "eq": (x == y, below or above),
        "ne": (below or above, x == y),
    }
    true, false = proofs.get(name, (False, False))
    return True if true else False if false else None


def _check_operands(name: str, a: Any, b: Any, kind: type) -> None:
    if name in ("truediv", "floordiv", "mod") and (nonzero := b != 0) is not True:
        try:  # the wording differs between operators and Python versions
            getattr(operator, name)(kind_of(a)(1), kind_of(b)(0))
        except ZeroDivisionError as error:
            require(nonzero, ZeroDivisionError, str(error))
    elif name.endswith("shift"):
        require(b >= 0, ValueError, "negative shift count")
    elif name == "pow" and kind is int:
        _limit(b >= 0, ValueError, "a negative power of an int is a float; write `float(x) ** y`")
    elif name == "pow":
        is_pole = (a == 0) & (b < 0) & (b > -np.inf)
        require(is_pole ^ True, ZeroDivisionError, "0.0 cannot be raised to a negative power")
        is_complex = (a < 0) & (a > -np.inf) & (b % 1 > 0)
        _limit(is_complex ^ True, ValueError, "the result of this power is complex")


def _fits(name: str, x: Tensor, y: Tensor, result: Tensor) -> Tensor | None:
    """Whether an int64 operation did not wrap around; None if it cannot."""
    if name == "add":
        return (x ^ result) & (y ^ result) >= 0
    if name == "sub":
        return (x ^ y) & (x ^ result) >= 0
    if name == "lshift":
        return result >> y == x
    if name == "floordiv":
        return (x != _INT64_MIN) | (y != -1)
    if name in ("mul", "pow"):  # wrapping moves the result by a multiple of 2**64
        wide_x, wide_y, wide = (prims.cast(n, dtype=dtypes.float64) for n in (x, y, result))
        return abs(_ARITHMETIC[name](wide_x, wide_y) - wide) < 2.0**62
    return None


def _operator(name: str, reflected: bool) -> Callable[[Number, Any], Any]:
    def apply(self: Number, other: Any) -> Any:
        if isinstance(other, Poly):
            other = Number(int, poly=other)
        elif isinstance(other, np.generic):
            other = other.item()
        if not isinstance(other, (int, float)):
            return NotImplemented
        return arithmetic(name, other, self) if reflected else arithmetic(name, self, other)

    return apply


for _name in (*_ARITHMETIC, *_BITWISE):
    setattr(Number, f"__{_name}__", _operator(_name, reflected=False))
    setattr(Number, f"__r{_name}__", _operator(_name, reflected=True))
for _name in (*_COMPARISONS, "gt", "ge"):
    setattr(Number, f"__{_name}__", _operator(_name, reflected=False))
