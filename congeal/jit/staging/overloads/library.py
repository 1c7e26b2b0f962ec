"""Stand-ins for `itertools`, `heapq`, `bisect`, `operator`, `copy` and a few more modules."""

from __future__ import annotations

import bisect
import copy
import dataclasses
import functools
import heapq
import itertools
import math
import operator
import statistics
from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from congeal.jit.staging import logic, operators, records, tables
from congeal.jit.staging.overloads.registry import call, converted, overloads, when
from congeal.jit.staging.standard import arithmetic, iterators, mappings, ordering
from congeal.jit.staging.values import has_run, is_staged_set


def _is_staged_input(items: Any = None, *args: Any, **kwargs: Any) -> bool:
    """These stand-ins read all the items at once, so they leave an iterator to Python."""
    return not isinstance(items, Iterator) and logic.needs_conversion(items, *args, **kwargs)


_ITERATORS = """accumulate combinations compress cycle dropwhile filterfalse islice pairwise product
    repeat starmap takewhile zip_longest"""
for _name in _ITERATORS.split():
    overloads(getattr(itertools, _name), splits=False)(converted(getattr(iterators, _name)))
for _name in ("combinations_with_replacement", "groupby", "permutations", "tee"):
    when(_is_staged_input, getattr(itertools, _name))(converted(getattr(iterators, _name)))
overloads((itertools.chain, "from_iterable"))(lambda _, items: call(iterators.from_iterable, items))

_REWRITTEN: list[tuple[ModuleType, ModuleType, str]] = [
    (heapq, ordering, "heapify heappop heappush heappushpop heapreplace nlargest nsmallest"),
    (bisect, ordering, "bisect_left bisect_right insort_left insort_right"),
    (statistics, ordering, "median mode"),
    (statistics, arithmetic, "fmean"),
    (math, arithmetic, "cbrt comb dist erfc factorial fsum gamma gcd isqrt lcm lgamma modf perm"),
]
for _module, _rewritten, _names in _REWRITTEN:
    for _name in _names.split():
        when(logic.needs_conversion, getattr(_module, _name))(converted(getattr(_rewritten, _name)))

for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    overloads(getattr(operator, f"__{_name}__"))(
        lambda left, right, /, name=_name: operators.binary(left, name, right)
    )
for _name in ("neg", "pos", "invert", "abs"):
    overloads(getattr(operator, _name))(functools.partial(operators.unary, _name))
for _node, _name in logic.ORDERINGS.items():
    overloads(getattr(operator, _name))(
        lambda left, right, /, node=_node: logic.compare(left, node, right)
    )
overloads(abs)(functools.partial(operators.unary, "abs"))
overloads(dataclasses.replace)(records.replace)


def _is_container(value: Any) -> bool:
    return type(value) in (list, dict, deque) or is_staged_set(value)


@when(_is_container, copy.copy)
def _copy(value: Any) -> Any:
    return tables.duplicate(value) if type(value) is dict else value.copy()


when(lambda value, *memo: type(value) is list and has_run(value), copy.deepcopy)(
    converted(mappings.deep_copy)
)
