"""The running values of reductions and scans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from congeal.kernels.cpu import formats
from congeal.kernels.cpu.arithmetic import any_lane, compute, extreme
from congeal.kernels.cpu.builder import BITS, Function, Value
from congeal.kernels.cpu.site import Site
from congeal.kernels.cpu.transposing import swapped
from congeal.kernels.expressions import Expr
from congeal.runtime.dtypes import FLOATS, DType, bool_


def _identity(f: Function, how: str, dtype: DType) -> Value:
    number: Any = int(how in ("multiply", "minimum"))
    if how in ("maximum", "minimum") and dtype != bool_:
        limits = (
            (-np.inf, np.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        number = limits[number]
    return f.constant(formats.register_type(dtype), number)


class Accumulator:
    """One value for each lane. A long float sum is flushed into a float64 total as it goes.

    A float extreme skips NaN and notes it aside, so that each step is one instruction.
    """

    def __init__(
        self, f: Function, expr: Expr, lanes: int, is_long: bool, across_lanes: bool
    ) -> None:
        self.expr, self.how, self.across_lanes = expr, expr.attr[0], across_lanes and lanes > 1
        self.identity = _identity(f, self.how, expr.dtype)
        self.running = f.cell(self.identity.splat(lanes))
        is_float = expr.op == "reduce" and expr.dtype in FLOATS
        self.is_float_sum = is_float and self.how == "add"
        self.saw_nan = None
        if is_float and self.how in ("maximum", "minimum"):
            flag = f"i{BITS[self.identity.element]}"
            self.saw_nan = f.cell(f.constant(flag, 0, lanes // (1 + self.across_lanes)))
        self.total = (
            f.cell(f.constant("double", 0, lanes)) if self.is_float_sum and is_long else None
        )

    def add(self, site: Site) -> Value:
        (element,), before = self.expr.args, self.running.value
        if self.is_float_sum and element.op == "multiply":
            after = site.f.intrinsic("fmuladd", *map(site.value, element.args), before)
        elif self.saw_nan:
            x = site.value(element).splat(before.lanes)
            x = site.mask.select(x, self.identity) if site.mask else x
            a, b = x.halves() if self.across_lanes else (x, x)
            flags = self.saw_nan.value
            self.saw_nan.value = flags | a.compare("uno", b).convert("sext", flags.element)
            self.running.value = after = extreme(self.how, x, before)
            return after
        else:
            after = compute(
                self.how, self.expr.dtype, site.value(element).splat(before.lanes), before
            )
        self.running.value = after = site.mask.select(after, before) if site.mask else after
        return after

    def flush(self) -> None:
        if self.total:
            self.total.value += self.running.value.convert("fpext", "double")
            self.running.value = 0

    def combine(self, a: Value, b: Value) -> Value:
        """Two partial results as one."""
        if self.saw_nan:
            return extreme(self.how, a, b)
        return compute(self.how, self.expr.dtype, a, b)

    def partial(self, most_bytes: int) -> Value:
        """The running values, in one register if they are to be combined."""
        value = (self.total or self.running).value
        while self.across_lanes and value.lanes * BITS[value.element] > 8 * most_bytes:
            value = self.combine(*value.halves())
        return value

    def finished(self, value: Value) -> Value:
        """The result, given the running values with their lanes combined as need be."""
        if self.saw_nan:
            is_nan = self.saw_nan.value < 0
            return (any_lane(is_nan) if self.across_lanes else is_nan).select(np.nan, value)
        return value.convert("fptrunc", self.identity.element)


def results_of(totals: Sequence[Accumulator], vector_bytes: int) -> dict[Expr, Value]:
    """The value of each reduction."""
    alike: dict[Any, list[Accumulator]] = defaultdict(list)
    for total in totals:
        alike[total.how, total.expr.dtype].append(total)
    results: dict[Expr, Value] = {}
    for group in alike.values():
        values = [total.partial(vector_bytes) for total in group]
        if group[0].across_lanes:
            values = _across_lanes(values, group[0].combine)
        results |= {x.expr: x.finished(value) for x, value in zip(group, values, strict=True)}
    return results


def _across_lanes(values: list[Value], combine: Callable[[Value, Value], Value]) -> list[Value]:
    """A scalar for each vector. A step frees half of a register, so two vectors then share one."""
    places, half = [(number, 0) for number in range(len(values))], values[0].lanes // 2
    while half and len(values) > 1:
        pairs = zip(values[::2], [*values[1::2], values[-1]], strict=False)
        values = [combine(*swapped(a, b, half)) for a, b in pairs]
        places = [(number // 2, lane + number % 2 * half) for number, lane in places]
        half //= 2
    while half:
        (value,) = values
        if len(places) == 1:
            values = [combine(*value.halves())]
        else:
            values = [combine(value, value.shuffle([n ^ half for n in range(value.lanes)]))]
        half //= 2
    return [values[n].shuffle([lane]) if values[n].lanes > 1 else values[n] for n, lane in places]
