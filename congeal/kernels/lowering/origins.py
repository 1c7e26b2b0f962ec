"""Follows ops into the kernels that compute them, for reports. No generated code depends on it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from congeal.kernels.expressions import Buffer, Expr
from congeal.kernels.layouts import Lazy
from congeal.kernels.loops import Kernel, Loops
from congeal.runtime.ir import Op, Value


def _outline(expr: Expr) -> object:
    return expr.op, expr.depth, expr.buffers


class Origins:
    """Knows which ops each value's expression still holds.

    Layout changes rewrite expressions, so one is recognised by the buffers that it reads.
    """

    def __init__(self) -> None:
        self._held: dict[Value, tuple[Expr, tuple[Op, ...]]] = {}
        self.begin(None, (), {})

    def begin(self, op: Op | None, reads: Sequence[Value], lazies: dict[Value, Lazy]) -> None:
        """What follows lowers `op`, or without one hands on the results of a block."""
        self._op, self._has_launched = op, False
        self._reads = [(value, lazies[value].expr) for value in reads]
        held = ((expr, self._held.get(value)) for value, expr in self._reads)
        self._sources = [entry for expr, entry in held if entry and entry[0] is expr]

    def _reading(self, buffers: Iterable[object]) -> list[Op]:
        read = {buffer for buffer in buffers if isinstance(buffer, Buffer)}
        return [op for expr, ops in self._sources if expr.buffers <= read for op in ops]

    def of_kernel(self, kernel: Kernel) -> tuple[Op, ...]:
        """The ops whose work a new kernel does."""
        self._has_launched = True
        stored = _outline(kernel.stores[0].value) if isinstance(kernel, Loops) else None
        for expr, ops in self._sources:
            if expr.op != "load" and _outline(expr) == stored:
                return ops  # it only puts an operand in memory
        found = self._reading(kernel.operands) + ([self._op] if self._op else [])
        copied = (value.producer for value, expr in self._reads if _outline(expr) == stored)
        return tuple(dict.fromkeys(found or filter(None, copied)))

    def bind(self, value: Value, lazy: Lazy, is_computed: bool) -> None:
        """Note what a value holds. It holds nothing once a kernel or the plan has computed it."""
        op = value.producer
        if is_computed or op is None or op.regions or (self._has_launched and lazy.is_view):
            return
        ops = [*self._reading(lazy.expr.buffers), op]
        self._held[value] = lazy.expr, tuple(dict.fromkeys(ops))
