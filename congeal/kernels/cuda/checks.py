"""Keeps the checks that depend on data on the device, so that the host need not wait for them.

A check that fails leaves its number and the values of its message in a few cells, which the host
reads when it next waits. Until then every generated kernel returns at once, so none uses a bad
position or changes a weight. cuBLAS and copies go on, but only the host's sizes steer them.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.cuda.coordinates import element_at, unravelled
from congeal.kernels.expressions import Expr, Operand, Variable
from congeal.kernels.layouts import Lazy, dense_strides
from congeal.kernels.lowering import reductions, selection
from congeal.kernels.lowering.context import Lowering, is_scalar
from congeal.kernels.plan import Assign, Host, Plan, Step, every_block, operands_in
from congeal.runtime import prims
from congeal.runtime.dtypes import int64
from congeal.runtime.preconditions import can_fail
from congeal.runtime.sizes import Size, Symbol

_ZERO, _NOWHERE = ex.constant(0, int64), ex.constant(np.iinfo(int64).max, int64)


def checked_positions(lower: Lowering, index: Lazy, size: Size) -> Lazy:
    """The rule for `wrap_index`. Its check needs only the first position that is out of range."""
    if 0 in index.shape:
        return index
    index = index if is_scalar(index.shape) else lower.reusable(index)
    wrapped, length = selection.wrapped(index.expr, size), ex.index(size)
    if can_fail(lower.op):
        inside = ex.both(ex.apply("less_equal", _ZERO, wrapped), ex.apply("less", wrapped, length))
        order = ex.apply("where", inside, _NOWHERE, ex.index(0, dense_strides(index.shape)))
        axes = range(len(index.shape))
        first = reductions.reduce(lower, Lazy(index.shape, order), axes, "minimum").expr
        lower.check(
            ex.apply("equal", first, _NOWHERE),
            partial(_reject, size),
            arguments=(Lazy((), _element(index, first)),),
            sizes=(size,),
        )
    return Lazy(index.shape, wrapped)


def _reject(size: Size, resolve: Any, arrays: list[np.ndarray]) -> Any:
    return prims.wrap_index.reference(arrays[0], resolve(size))


def _element(x: Lazy, number: Expr) -> Expr:
    """The element of `x` with a row-major number; for `_NOWHERE`, one that reads no memory."""
    exists = ex.apply("not_equal", number, _NOWHERE)

    def guarded(part: Expr) -> Expr:
        return ex.load(part.attr, part.args[0], guard=exists) if part.op == "load" else part

    (expr,) = ex.rewrite([x.expr], guarded)
    return element_at(expr, unravelled(number, x.shape))


class Deferred(NamedTuple):
    """A check, and the cells that hold its arguments and sizes."""

    step: Host
    arguments: list[Variable]
    sizes: dict[Symbol, Variable]


@dataclass
class Checks:
    """A plan's deferred checks. `failed` is 0, or one more than a position in `deferred`."""

    failed: Variable = field(default_factory=partial(Variable, int64))
    deferred: list[Deferred] = field(default_factory=list)

    @property
    def cells(self) -> list[Variable]:
        """The variables that the host reads, in the order of their memory."""
        kept = [x for each in self.deferred for x in (*each.arguments, *each.sizes.values())]
        return [self.failed, *kept] if self.deferred else []

    def defer(self, step: Host, holds: Expr) -> list[Step]:
        """The assignments that stand for a check."""
        symbols = [symbol for symbol in operands_in(step.sizes) if isinstance(symbol, Symbol)]
        values = [x.expr for x in step.arguments] + [ex.index(symbol.size) for symbol in symbols]
        cells, count = [Variable(value.dtype) for value in values], len(step.arguments)
        sizes = dict(zip(symbols, cells[count:], strict=True))
        self.deferred.append(Deferred(step, cells[:count], sizes))
        number = Variable(int64)  # not a constant, so that checks alike share their code
        return [
            Assign(number, ex.constant(len(self.deferred), int64)),
            *map(Assign, cells, values),
            Assign(self.failed, ex.apply("where", holds, _ZERO, ex.read(number))),
        ]


def can_be_deferred(step: Step) -> bool:
    """Whether a step is a check whose message shows no tensor."""
    is_check = isinstance(step, Host) and step.unless is not None
    return is_check and all(is_scalar(x.shape) for x in step.arguments)  # type: ignore[attr-defined]


def _conjuncts(holds: Expr) -> list[Expr]:
    return [x for arg in holds.args for x in _conjuncts(arg)] if holds.op == "bit_and" else [holds]


def defer_checks(plan: Plan, on_device: set[Operand]) -> Checks:
    """Rewrite the plan, and add the cells to `on_device`.

    The host still tests at once what it can test alone, since its next sizes may rely on that.
    """
    checks = Checks()

    def replacement(step: Any) -> list[Step]:
        parts = _conjuncts(step.unless) if can_be_deferred(step) else []
        later = [x for x in parts if x.buffers or not on_device.isdisjoint(operands_in(x))]
        if not later:
            return [step]
        now = [part for part in parts if part not in later]
        kept = [replace(step, unless=reduce(ex.both, now))] if now else []
        return [*kept, *checks.defer(step, reduce(ex.both, later))]

    for block in every_block(plan.steps):
        block[:] = [new for step in block for new in replacement(step)]
    on_device.update(checks.cells)
    return checks
