"""Stand-ins for the built-ins that would need the value of something staged."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

from congeal.jit.staging import access, lists, logic, prelude, subscripts, text
from congeal.jit.staging.cursors import Counting, backwards
from congeal.jit.staging.overloads import (  # noqa: F401
    arrays,
    containers,
    hashed,
    iteration,
    library,
    queues,
    scalars,
)
from congeal.jit.staging.overloads.registry import (
    Conditional,
    Function,
    call,
    converted,
    find,
    overloads,
)
from congeal.jit.staging.sets import in_any_order

__all__ = ["Conditional", "find"]

_DIRECT: dict[Any, Function] = {
    print: text.print_,
    getattr: access.get_attribute,
    setattr: access.set_attribute,
    delattr: access.delete_attribute,
    hasattr: access.has_attribute,
    operator.getitem: subscripts.get_item,
    operator.setitem: subscripts.set_item,
    operator.contains: logic.contains,
    operator.countOf: converted(prelude.count_of),
    operator.is_not: lambda left, right, /: logic.compare(left, "IsNot", right),
    operator.not_: logic.not_,
    operator.truth: logic.truth,
    operator.is_: logic.is_same,
    reversed: backwards,
    itertools.count: lambda start=0, step=1: Counting(start, step),
    format: lambda value, spec="", /: text.formatted(value, "", spec),
    repr: lambda value, /: text.formatted(value, "r"),
    bool: lambda value=False, /: logic.truth(value),
    any: lambda items, /: call(prelude.any_, in_any_order(items)),
    all: lambda items, /: call(prelude.all_, in_any_order(items)),
    filter: converted(prelude.filter_),
    itertools.chain: converted(prelude.chain),
    functools.reduce: converted(prelude.reduce),
    (list, "pop"): lists.pop,
    (list, "insert"): lists.insert,
    (list, "reverse"): lists.reverse,
}
for _original, _stand_in in _DIRECT.items():
    overloads(_original, splits=False)(_stand_in)
