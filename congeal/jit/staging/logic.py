"""Truth, `and`, `or`, `not`, conditional expressions and comparisons."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from congeal.jit.staging import prelude, sets, tables
from congeal.jit.staging.origins import is_users
from congeal.jit.staging.protocols import by_users_methods, special_member, users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.standard import mappings
from congeal.jit.staging.values import (
    Choice,
    StagedRange,
    Text,
    as_python,
    for_each,
    has_run,
    has_staged_keys,
    holds_symbolic,
    is_staged_key,
    is_staged_set,
    is_symbolic,
    list_length,
    members_of,
    plain_like,
    range_length,
)
from congeal.runtime import interchange
from congeal.runtime.numbers import Number, convert, is_staged
from congeal.runtime.tensor import Shape, Tensor

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
ORDERINGS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
_CONSTANTS = (type(None), bool, int, float, str)
_QUICK = (*_CONSTANTS, Tensor, Number)


def truth(value: Any) -> Any:
    """`bool(value)`: a bool, or a staged one."""
    if type(value) is bool:
        return value
    if isinstance(value, Tensor):
        value = interchange.truth(value)
    if is_staged(value):
        flag = convert(value, bool)
        known = current().paths.facts(flag) if is_staged(flag) else ()
        return known[0] if known else flag
    if type(value) is Choice:
        if all(type(x) in _CONSTANTS for x in value.alternatives.values()):
            return current().paths.tag_test(value, bool)
        return value.each(truth)
    if has_run(value) or type(value) is StagedRange:
        return (list_length(value) if has_run(value) else range_length(value)) > 0
    if type(value) is Text and any(type(part) is str and part for part in value.parts):
        return True
    if has_staged_keys(value) or is_staged_set(value) or type(value) is tables.View:
        return current().callee(len)(value) > 0
    method = users_special(value, "__bool__")
    if not hasattr(type(value), "__bool__"):
        method = users_special(value, "__len__")
    return truth(method()) if method else bool(value)


def not_(value: Any) -> Any:
    """`not value`."""
    return current().paths.negate(truth(value))


def and_(left: Any, right: Callable[[], Any]) -> Any:
    """`left and right()`."""
    return current().branch(truth(left), right, lambda: left)


def or_(left: Any, right: Callable[[], Any]) -> Any:
    """`left or right()`."""
    return current().branch(truth(left), lambda: left, right)


def choose(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if test else if_false()`."""
    return current().branch(truth(test), if_true, if_false)


def compare(left: Any, name: str, right: Any, *links: tuple[str, Callable[[], Any]]) -> Any:
    """One comparison, and the rest of its chain."""
    if links:
        (following, operand), *rest = links
        return and_(compare(left, name, right), lambda: compare(right, following, operand(), *rest))
    if name in ORDERINGS:
        return _order(left, ORDERINGS[name], right)
    result = is_same(left, right) if name.startswith("Is") else contains(right, left)
    return not_(result) if "Not" in name else result


def is_same(left: Any, right: Any) -> Any:
    """`left is right`."""
    session = current()
    if left is right or session.is_idle:
        return left is right
    if type(right) is Choice:
        left, right = right, left
    if type(left) is Choice:
        if (
            right is None
            or not holds_symbolic([right, *left.alternatives.values()])
            and not isinstance(right, (list, dict))
        ):
            return session.paths.tag_test(left, lambda value: value is right)
        return left.each(lambda value: is_same(value, right))
    if is_staged(left) or is_staged(right):
        return left.__class__ is right.__class__ and left == right
    if type(left) in _CONSTANTS or type(right) in _CONSTANTS:
        return False
    session.guards.compares_identity = True
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        left, right = session.twin(left), session.twin(right)
        session.check_alias(left._root(), right._root())
    else:
        session.check_alias(left, right)
    return left is right


def _order(left: Any, name: str, right: Any) -> Any:
    session, function = current(), getattr(operator, name)
    if session.is_idle or (type(left) in _QUICK and type(right) in _QUICK):
        return as_python(function, left, right)
    if type(left) is Choice and name in ("eq", "ne"):
        values = [right, *left.alternatives.values()]
        if all(type(value) in _CONSTANTS for value in values):
            return session.paths.tag_test(left, lambda value: function(value, right))
    if Choice in (type(left), type(right)):
        return for_each(_order, left, name, right)
    result = by_users_methods(left, f"__{name}__", right, f"__{_MIRRORED[name]}__")
    if result is NotImplemented and name == "ne" and any(map(_has_own_order, (left, right))):
        return not_(_order(left, "eq", right))
    if result is not NotImplemented:
        return result
    if is_staged_set(left) or is_staged_set(right):
        if isinstance(left, (set, frozenset)) and isinstance(right, (set, frozenset)):
            return sets.compare(left, name, right)
    elif any(isinstance(left, x) and isinstance(right, x) for x in (list, tuple, deque)):
        is_shape = type(left) is Shape and not has_run([*left, *right])
        if needs_conversion(left, right) and not is_shape:
            return session.callee(prelude.compare_sequences)(left, right, function)
    elif (
        isinstance(left, dict)
        and isinstance(right, dict)
        and name in ("eq", "ne")
        and needs_conversion(left, right)
    ):
        is_equal = session.callee(mappings.equal_dicts)(left, right)
        return is_equal if name == "eq" else not_(is_equal)
    session.guards.expose(left, right)
    return as_python(function, left, right)


class Compared:
    """What a key from `functools.cmp_to_key` makes of an item."""

    __hash__: Any = None

    def __init__(self, function: Callable[[Any, Any], Any], obj: Any) -> None:
        self.function, self.obj = function, obj

    def _compare(self, other: Compared, name: str) -> Any:
        return _order(current().callee(self.function)(self.obj, other.obj), name, 0)


for _name in ORDERINGS.values():
    setattr(Compared, f"__{_name}__", functools.partialmethod(Compared._compare, name=_name))


def _has_own_order(value: Any) -> bool:
    methods = ("__eq__", "__lt__", "__gt__")
    return type(value) is Compared or any(is_users(special_member(value, name)) for name in methods)


def needs_conversion(*values: Any, **named: Any) -> bool:
    """Whether comparing these values, or what they hold, may take staged or converted code."""

    def needs(value: Any, depth: int) -> bool:
        if type(value) in _CONSTANTS:
            return False
        if isinstance(value, (list, tuple, dict, deque, set)) and depth:
            items = value.values() if isinstance(value, dict) else value
            return any(needs(item, depth - 1) for item in items)
        is_code = isinstance(value, Iterator) or is_users(value)
        return is_symbolic(value) or is_code or _has_own_order(value)

    return needs([values, named], 6)


def contains(container: Any, item: Any) -> Any:
    """`item in container`."""
    session = current()
    if session.is_idle:
        return item in container
    if Choice in (type(container), type(item)):
        return for_each(contains, container, item)
    if is_staged(container):
        return operator.contains(plain_like(container), item)  # raises
    if isinstance(container, Tensor):
        return truth((container == item).any())
    if method := users_special(container, "__contains__"):
        return truth(method(item))
    if isinstance(container, range) and (is_symbolic(container) or is_symbolic(item)):
        offset = item - container.start
        index = offset // container.step
        return truth(
            (offset % container.step == 0) & (index >= 0) & (index < range_length(container))
        )
    if isinstance(container, dict):
        return tables.contains(container, item)
    if isinstance(container, (set, frozenset)):
        is_searched = is_staged_set(container) or is_staged_key(item)
        session.guards.use_as_key(item)
    else:
        is_searched = not isinstance(container, str) and needs_conversion(container, item)
    if is_searched:
        items = members_of(container) if isinstance(container, (set, frozenset)) else container
        return session.callee(prelude.contains)(items, item)
    if hasattr(container, "__contains__"):
        return session.callee(container.__contains__)(item)
    if not (hasattr(container, "__iter__") or hasattr(container, "__getitem__")):
        return operator.contains(container, item)  # raises
    return session.callee(prelude.contains)(container, item)
