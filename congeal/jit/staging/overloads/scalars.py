"""Stand-ins for conversions, types and `math`."""

from __future__ import annotations

import functools
import operator
from types import ModuleType
from typing import Any

from congeal.jit.staging import lists, operators, staged_math, text
from congeal.jit.staging.overloads.registry import Function, call, overloads, when
from congeal.jit.staging.protocols import users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.standard import arithmetic
from congeal.jit.staging.values import (
    Choice,
    Opaque,
    holds_symbolic,
    is_symbolic,
)
from congeal.runtime.errors import StagingError
from congeal.runtime.numbers import (
    Number,
    convert,
    is_staged,
    number_from,
)
from congeal.runtime.tensor import Tensor


def _number_conversion(kind: type) -> None:
    @overloads(kind)
    def to_number(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and (is_staged(args[0]) or isinstance(args[0], Tensor)):
            return convert(number_from(args[0]) if isinstance(args[0], Tensor) else args[0], kind)
        method = args and users_special(args[0], f"__{kind.__name__}__")
        return method() if method else kind(*args, **kwargs)


def _math_function(original: Function, staged: Function) -> None:
    @overloads(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if not holds_symbolic([args, kwargs]):
            return original(*args, **kwargs)
        return staged(*map(staged_math.as_number, args), **kwargs)


_number_conversion(int)
_number_conversion(float)
for _original, _stand_in in staged_math.FUNCTIONS.items():
    _math_function(_original, _stand_in)


def _has_staged(*args: Any, **kwargs: Any) -> bool:
    return any(map(is_staged, (*args, *kwargs.values())))


@when(_has_staged, round)
def _round(number: Any, ndigits: Any = None) -> Any:
    return round(number) if ndigits is None else call(arithmetic.round_to, number, ndigits)


@overloads(pow)
def _power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return operators.binary(base, "pow", exp)
    is_staged_call = _has_staged(base, exp, mod)
    return call(arithmetic.modular_power, base, exp, mod) if is_staged_call else pow(base, exp, mod)


@overloads(id, splits=False)
def _identity(value: Any, /) -> int:
    if isinstance(value, (Number, Opaque)):
        raise StagingError("this value has no identity until the program runs", "compare with `is`")
    current().guards.use_as_key(value)
    return id(value)


def _test_class(value: Any, test: Function, *names: str) -> Any:
    def passes(known: Any) -> bool:
        current().guards.read_class_of(known, *names)
        return test(known)

    return current().paths.tag_test(value, passes) if type(value) is Choice else passes(value)


@overloads(callable, splits=False)
def _is_callable(value: Any, /) -> Any:
    return _test_class(value, callable, "__call__")


@overloads(operator.index)
def as_int(value: Any, /) -> Any:
    """`operator.index`."""
    value = lists.as_index(value)
    return +value if is_staged(value) and value.kind is not float else operator.index(value)


@overloads(type)
def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or kwargs:
        return type(*args, **kwargs)
    current().guards.read_class_of(args[0])
    return args[0].__class__ if is_symbolic(args[0]) else type(args[0])


@overloads(isinstance, splits=False)
def _is_instance(value: Any, kinds: Any, /) -> Any:
    return _test_class(value, lambda known: isinstance(known, kinds))


@when(lambda *args: len(args) == 1 and isinstance(args[0], (ModuleType, type)), vars)
def _members(owner: Any, /) -> Any:
    current().guards.read_members(owner)
    return vars(owner)


@when(lambda value: current().guards.is_outside(value), dir)
def _names(value: Any, /) -> list[str]:
    current().guards.pin(value)
    return list(current().guards.read_result(functools.partial(dir, value), (), {}))


@overloads(str)
def _str(*args: Any, **kwargs: Any) -> Any:
    return text.formatted(args[0], "s") if len(args) == 1 and not kwargs else str(*args, **kwargs)


@overloads((str, "format"))
def _format(template: str, /, *args: Any, **kwargs: Any) -> Any:
    current().guards.expose(*args, *kwargs.values())
    return text.with_holes(lambda: template.format(*args, **kwargs))
