"""Keeps the checks that depend on data on the device, so that the host need not wait for them.

The first check to fail leaves its number and the values of its message in a few cells, which the
host reads when it next waits. The kernels in between compute nonsense, but harmlessly: a position
that is out of range counts as 0, and an input that would be overwritten keeps its elements.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.cuda.coordinates import element_at, unravelled
from congeal.kernels.expressions import Buffer, Expr, Variable
from congeal.kernels.layouts import Lazy, dense_strides
from congeal.kernels.loops import Loops
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering, is_scalar
from congeal.kernels.lowering.reductions import reduce
from congeal.kernels.plan import Assign, Host, Launch, Plan, Step, every_block, operands_in
from congeal.runtime import prims
from congeal.runtime.dtypes import int64
from congeal.runtime.preconditions import can_fail
from congeal.runtime.sizes import Size, Symbol

_ZERO, _NOWHERE = ex.constant(0, int64), ex.constant(np.iinfo(int64).max, int64)


def safe_positions(lower: Lowering, index: Lazy, size: Size) -> Lazy:
    """The rule for `wrap_index`. Its result is in range whether or not the check has been read."""
    if 0 in index.shape:
        return index
    index = index if is_scalar(index.shape) else lower.reusable(index)
    position, length = index.expr, ex.index(size)
    is_negative = ex.apply("less", position, _ZERO)
    wrapped = ex.apply("where", is_negative, ex.apply("add", position, length), position)
    if not can_fail(lower.op):
        return Lazy(index.shape, wrapped)

    def check(holds: conditions.Condition, shown: Lazy) -> None:
        lower.check(holds, partial(_reject, size), arguments=(shown,), sizes=(size,))

    inside = ex.both(ex.apply("less_equal", _ZERO, wrapped), ex.apply("less", wrapped, length))
    order = ex.apply("where", inside, _NOWHERE, ex.index(0, dense_strides(index.shape)))
    first = reduce(lower, Lazy(index.shape, order), range(len(index.shape)), "minimum").expr
    culprit = Lazy((), _element(index, first))
    # In an empty axis not even 0 is safe, so the host finds that out for itself.
    check(conditions.either(conditions.at_most(1, size), conditions.equal(index.size, 0)), culprit)
    check(ex.apply("equal", first, _NOWHERE), culprit)
    return Lazy(index.shape, ex.apply("where", inside, wrapped, _ZERO))


def _reject(size: Size, resolve: Any, arrays: list[np.ndarray]) -> Any:
    return prims.wrap_index.reference(arrays[0], resolve(size))


def _element(x: Lazy, number: Expr) -> Expr:
    """The element of `x` with a row-major number; for `_NOWHERE`, one that reads no memory."""
    exists = ex.apply("not_equal", number, _NOWHERE)

    def guarded(part: Expr) -> Expr:
        return ex.load(part.attr, *part.args[:2], exists) if part.op == "load" else part

    (expr,) = ex.rewrite([x.expr], guarded)
    return element_at(expr, unravelled(number, x.shape))


class Deferred(NamedTuple):
    """A check, and the cells that hold its arguments and sizes if it is the one that failed."""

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

    @property
    def all_held(self) -> Expr:
        """Whether no check has failed so far."""
        return ex.apply("equal", ex.read(self.failed), _ZERO)

    def defer(self, step: Host, holds: Expr) -> list[Step]:
        """The assignments that stand for a check."""
        symbols = [symbol for symbol in operands_in(step.sizes) if isinstance(symbol, Symbol)]
        values = [x.expr for x in step.arguments] + [ex.index(symbol.size) for symbol in symbols]
        cells, count = [Variable(value.dtype) for value in values], len(step.arguments)
        sizes = dict(zip(symbols, cells[count:], strict=True))
        self.deferred.append(Deferred(step, cells[:count], sizes))
        number = Variable(int64)  # not a constant, so that checks alike share their code
        values.append(ex.apply("where", holds, _ZERO, ex.read(number)))
        return [
            Assign(number, ex.constant(len(self.deferred), int64)),
            *(
                Assign(cell, ex.apply("where", self.all_held, value, ex.read(cell)))
                for cell, value in zip([*cells, self.failed], values, strict=True)
            ),
        ]


def defer_checks(plan: Plan, on_device: set[Variable], overwriting: Mapping[Buffer, int]) -> Checks:
    """Rewrite the plan, and add to `on_device`. A check whose message shows a tensor stays.

    `overwriting` has the outputs that may lie over an input, and the position of that.
    """
    checks = Checks()

    def replacement(step: Step) -> list[Step]:
        if not isinstance(step, Host) or step.unless is None:
            return [step]
        would_wait = step.unless.buffers or not on_device.isdisjoint(operands_in(step.unless))
        fits = all(is_scalar(x.shape) for x in step.arguments)
        return checks.defer(step, step.unless) if would_wait and fits else [step]

    for block in every_block(plan.steps):
        block[:] = [new for step in block for new in replacement(step)]
    if checks.deferred:
        on_device.update(checks.cells)
        plan.steps[:] = [_sparing(step, overwriting, checks.all_held) for step in plan.steps]
    return checks


def _sparing(step: Step, overwriting: Mapping[Buffer, int], all_held: Expr) -> Step:
    """A launch that, after a failure, writes over an input only what is there already."""
    if not isinstance(step, Launch) or step.kernel.writes.isdisjoint(overwriting):
        return step
    kernel = step.kernel
    assert isinstance(kernel, Loops)
    inputs = {b.position: b for e in kernel.exprs for b in e.buffers if b.storage == "input"}
    stores = list(kernel.stores)
    for at, store in enumerate(stores):
        if store.buffer in overwriting:
            old = ex.load(inputs[overwriting[store.buffer]], store.at)
            stores[at] = replace(store, value=ex.apply("where", all_held, store.value, old))
    return Launch(replace(kernel, stores=tuple(stores)), step.ops)
