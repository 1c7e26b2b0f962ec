"""Truth, `and`, `or`, `not`, conditional expressions and comparisons."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from congeal.jit.staging import prelude
from congeal.jit.staging.protocols import users_special
from congeal.jit.staging.session import current
from congeal.jit.staging.values import (
    UNBOUND,
    Choice,
    StagedRange,
    Text,
    for_each,
    has_run,
    holds_symbolic,
    is_optional,
    is_symbolic,
    list_length,
    range_length,
)
from congeal.runtime import interchange
from congeal.runtime.numbers import convert, is_staged
from congeal.runtime.tensor import Shape, Tensor

_ORDERINGS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
_CONSTANTS = (type(None), bool, int, float, str)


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
    if isinstance(value, dict) and any(map(is_optional, value.values())):
        return current().callee(len)(value) > 0
    name = "__bool__" if hasattr(type(value), "__bool__") else "__len__"
    method = users_special(value, name)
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
    if name in _ORDERINGS:
        return _order(left, _ORDERINGS[name], right)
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
    if session.is_idle:
        return function(left, right)
    if type(left) is Choice and name in ("eq", "ne"):
        values = [right, *left.alternatives.values()]
        if all(type(value) in _CONSTANTS for value in values):
            return session.paths.tag_test(left, lambda value: function(value, right))
    if Choice in (type(left), type(right)):
        return for_each(_order, left, name, right)
    for kind in (list, tuple):
        is_pair = isinstance(left, kind) and isinstance(right, kind)
        if (
            is_pair
            and holds_symbolic([left, right])
            and (has_run([*left, *right]) or type(left) is not Shape)
        ):
            return session.callee(prelude.compare_sequences)(left, right, function)
    method = users_special(left, f"__{name}__")
    if method and not issubclass(type(right), type(left)) or method and type(right) is type(left):
        result = method(right)
        if result is not NotImplemented:
            return result
    session.guards.expose(left, right)
    return function(left, right)


def contains(container: Any, item: Any) -> Any:
    """`item in container`."""
    session = current()
    if session.is_idle:
        return item in container
    if Choice in (type(container), type(item)):
        return for_each(contains, container, item)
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
    is_hashed = isinstance(container, (dict, set, frozenset))
    if isinstance(container, dict) and not is_staged(item) and is_optional(container.get(item)):
        return session.paths.tag_test(container[item], lambda value: value is not UNBOUND)
    if (
        is_staged(item)
        if is_hashed
        else not isinstance(container, str) and holds_symbolic([container, item])
    ):
        return session.callee(prelude.contains)(container, item)
    return session.callee(operator.contains)(container, item)
