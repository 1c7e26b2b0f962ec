"""The running values of reductions and scans."""

from __future__ import annotations

from typing import Any

import numpy as np

from congeal.kernels.cpu import formats
from congeal.kernels.cpu.arithmetic import compute
from congeal.kernels.cpu.builder import Function, Value
from congeal.kernels.cpu.site import Site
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
    """One value for each lane. A long float sum is flushed into a float64 total as it goes."""

    def __init__(self, f: Function, expr: Expr, lanes: int, is_long: bool) -> None:
        self.expr, self.how = expr, expr.attr[0]
        self.identity = _identity(f, self.how, expr.dtype)
        self.running = f.cell(self.identity.splat(lanes))
        self.is_float_sum = expr.op == "reduce" and self.how == "add" and expr.dtype in FLOATS
        self.total = (
            f.cell(f.constant("double", 0, lanes)) if self.is_float_sum and is_long else None
        )

    def add(self, site: Site) -> Value:
        (element,), before = self.expr.args, self.running.value
        if self.is_float_sum and element.op == "multiply":
            after = site.f.intrinsic("fmuladd", *map(site.value, element.args), before)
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

    def result(self, across_lanes: bool) -> Value:
        value = (self.total or self.running).value
        while across_lanes and value.lanes > 1:
            half = value.lanes // 2
            low, high = value.shuffle(range(half)), value.shuffle(range(half, 2 * half))
            value = compute(self.how, self.expr.dtype, low, high)
        return value.convert("fptrunc", self.identity.element)
