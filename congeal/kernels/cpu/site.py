"""Evaluates expressions at one place in a loop nest, a vector of positions at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, TypeAlias

from congeal.kernels import expressions as ex
from congeal.kernels.cpu import approximations, formats, tables
from congeal.kernels.cpu.arithmetic import compute, extreme
from congeal.kernels.cpu.builder import Function, Int, Value
from congeal.kernels.cpu.lanes import (
    concatenated,
    first_lanes,
    load_lanes,
    load_places,
    store_lanes,
    store_places,
    stream,
)
from congeal.kernels.expressions import Buffer, Expr
from congeal.kernels.layouts import is_broadcast_step
from congeal.kernels.loops import Store
from congeal.runtime.dtypes import float32, float64
from congeal.runtime.sizes import Size, terms_of

# From lane to lane; or the distance of each lane from the first.
_Step: TypeAlias = "Int | tuple[int, ...]"


@dataclass
class Site:
    """`lanes` neighbouring positions along `axis`, of which `mask` may switch some off.

    In a patch the lanes run through several axes instead, and `patch` has each one's distances
    from `position`. A value that is the same in every lane stays a scalar.
    """

    f: Function
    operand: Callable[[Any], Value]  # a scalar's value, or a buffer's address
    position: dict[int, Int] = field(default_factory=dict)
    known: dict[Expr, Value] = field(default_factory=dict)
    axis: int | None = None
    lanes: int = 1
    mask: Value | None = None
    patch: dict[int, Sequence[int]] = field(default_factory=dict)
    streaming: dict[Buffer, Value] = field(default_factory=dict)  # whether to bypass the caches
    numbers: Container[Expr] = ()  # scalars that are known not to be NaN

    def at(self, position: dict[int, Int], **changes: Any) -> Site:
        """A site further in. What it computes is not known out here."""
        return replace(self, position=self.position | position, known=dict(self.known), **changes)

    def vectors(self, axis: int, start: Int, stop: Int, lanes: int, length: Size) -> Iterator[Site]:
        """Write a loop of whole vectors, and then a masked one if the axis may end amid a vector.

        The range starts on a whole vector, and stops on one or where the axis of `length` ends.
        """
        f, rest = self.f, length % lanes if isinstance(length, int) else None
        even = rest == 0
        end = stop if even else stop - (stop - start) % lanes
        if not (isinstance(start, int) and isinstance(end, int) and start == end):
            with f.loop(start, end, lanes) as first:
                yield self.at({axis: first}, axis=axis, lanes=lanes)
        if not even:
            with f.when(end < stop):
                mask = first_lanes(f, rest or stop - end, lanes)
                yield self.at({axis: end}, axis=axis, lanes=lanes, mask=mask)

    def size(self, size: Size) -> Any:
        """A Python int if the size is static."""
        return sum(math.prod(map(self.operand, m), start=factor) for m, factor in terms_of(size))

    def hoist(self, exprs: Iterable[Expr]) -> None:
        """Compute here each part that needs no loop further in."""
        unbound = ~sum(1 << axis for axis in self.position)
        for expr in ex.walk(exprs, self.known):
            is_ready = all(arg in self.known or arg.op == "index" for arg in expr.args)
            if is_ready and not expr.axes & unbound and expr.op not in ("reduce", "index"):
                self.known[expr] = self._compute(expr)

    def value(self, expr: Expr) -> Value:
        for part in ex.walk([expr], self.known):
            if part.op != "index" or part is expr:  # an address needs no vector of indices
                self.known[part] = self._compute(part)
        return self.known[expr]

    def _compute(self, expr: Expr) -> Value:
        f, op = self.f, expr.op
        if op == "constant":
            return f.constant(formats.register_type(expr.dtype), ex.number_in(expr))
        if op == "variable":
            return self.operand(expr.attr)
        if op == "index":
            return self._approximate(expr.attr[0]) if expr.dtype == float64 else self._index(expr)
        if op == "load":
            return self._load(expr.attr, *expr.args)
        args = [self.value(arg) for arg in expr.args]
        if op == "cast":
            return formats.cast(args[0], expr.args[0].dtype, expr.dtype)
        if op == "bits":
            return args[0].convert("bitcast", formats.register_type(expr.dtype))
        if op == "exp" and expr.dtype == float32 and _is_below_maximum(expr.args[0]):
            return (tables if f.module.has_avx512 else approximations).exp_of_nonpositive(args[0])
        if op in ("maximum", "minimum") and any(arg in self.numbers for arg in expr.args):
            return extreme(op, *(args if expr.args[0] in self.numbers else args[::-1]))
        return compute(op, expr.args[-1].dtype, *args)

    def _approximate(self, size: Size) -> Value:
        total = self.f.constant("double", 0)
        for symbols, factor in terms_of(size):
            floats = (self.operand(symbol).convert("sitofp", "double") for symbol in symbols)
            total += math.prod(floats, start=total.like(factor))
        return total

    def _line(self, index: Expr) -> tuple[Int, _Step]:
        """An index in the first lane, and its step from lane to lane."""
        offset, strides = index.attr
        moving = [(axis, self.size(by)) for axis, by in enumerate(strides) if by != 0]
        first = sum((by * self.position[axis] for axis, by in moving), self.size(offset))
        if self.patch:
            places = patch_places(self.patch, strides)
            return first + places[0], _step_through(places, self.lanes)
        return first, next((by for axis, by in moving if axis == self.axis), 0)

    def _steps(self, step: _Step) -> Value:
        if isinstance(step, Value):
            return self._steps(1) * step
        return self.f.vector("i64", self._places(step))

    def _places(self, step: int | tuple[int, ...]) -> Sequence[int]:
        return step if isinstance(step, tuple) else [lane * step for lane in range(self.lanes)]

    def _index(self, index: Expr) -> Value:
        first, step = self._line(index)
        is_uniform = self.lanes == 1 or (isinstance(step, int) and step == 0)
        return self.f.integer(first) if is_uniform else self._steps(step) + first

    def address(self, buffer: Buffer, at: Expr, shift: Expr) -> tuple[Value, _Step]:
        """The first lane's address and the step to the next; or an address for each lane."""
        element, (first, step) = formats.memory_type(buffer.dtype), self._line(at)
        address = self.operand(buffer).at(first, element)
        if shift is not ex.NO_SHIFT:
            address = address.at(self.value(shift), element)
        return address, step if self.lanes > 1 else 0

    def _load(self, buffer: Buffer, at: Expr, shift: Expr, guard: Expr) -> Value:
        f, element = self.f, formats.memory_type(buffer.dtype)
        address, step = self.address(buffer, at, shift)
        allowed = None if guard is ex.TRUE else self.value(guard)
        is_uniform = address.lanes == 1 and isinstance(step, int) and step == 0
        if is_uniform and (allowed is None or allowed.lanes == 1):
            if allowed is not None:
                blank = f.stack(element)
                blank.store(f.constant(element, 0))
                address = allowed.select(address, blank)
            return formats.from_memory(address.load(element), buffer.dtype)
        mask = allowed and allowed.splat(self.lanes)
        mask = mask & self.mask if mask and self.mask else mask or self.mask
        if not isinstance(step, Value) or address.lanes > 1:
            return formats.from_memory(self._fetch(element, address, step, mask), buffer.dtype)
        raw = f.cell(f.constant(element, 0, self.lanes))
        for is_adjacent in f.either(step.eq(1)):
            if not is_adjacent and allowed is None and is_broadcast_step(at.attr[1][self.axis]):
                raw.value = address.load(element)
            else:
                raw.value = self._fetch(element, address, 1 if is_adjacent else step, mask)
        return formats.from_memory(raw.value, buffer.dtype)

    def _fetch(self, element: str, address: Value, step: _Step, mask: Value | None) -> Value:
        if address.lanes > 1 or isinstance(step, Value) or step == 0:
            return load_lanes(address.at(self._steps(step), element), element, self.lanes, mask)
        if step == 1:
            return load_lanes(address, element, self.lanes, mask)
        # The spare lanes of a patch repeat its last one, so they need no mask.
        is_safe = isinstance(step, tuple)
        return load_places(address, element, self._places(step), None if is_safe else mask)

    def store(self, stores: Sequence[Store]) -> None:
        """Everything is read before anything is written, since an output may lie over an input."""
        for store in stores:
            self.value(store.value)
        for group in _side_by_side(stores, self.axis if self.mask is None else None):
            (self._store if len(group) == 1 else self._store_rows)(*group)

    def _store_rows(self, *columns: Store) -> None:
        buffer, count = columns[0].buffer, len(columns)
        values = (formats.to_memory(self.value(x.value), buffer.dtype) for x in columns)
        joined = concatenated([value.splat(self.lanes) for value in values])
        picks = [n * self.lanes + lane for lane in range(self.lanes) for n in range(count)]
        self.address(buffer, columns[0].at, ex.NO_SHIFT)[0].store(joined.shuffle(picks))

    def _store(self, store: Store) -> None:
        dtype, value = store.buffer.dtype, self.value(store.value)
        if store.adds:
            value = compute(
                "add", dtype, self._load(store.buffer, store.at, store.shift, ex.TRUE), value
            )
        raw = formats.to_memory(value, dtype).splat(self.lanes)
        address, step = self.address(store.buffer, store.at, store.shift)
        if address.lanes == 1 and isinstance(step, int) and step not in (0, 1):
            store_places(address, raw, self._places(step), self.mask)
            return
        if self.lanes > 1 and (address.lanes > 1 or not (isinstance(step, int) and step == 1)):
            address = address.at(self._steps(step), raw.element)
        is_whole = self.lanes > address.lanes and self.mask is None
        if is_whole and store.buffer in self.streaming:
            stream(address, raw, self.streaming[store.buffer])
        else:
            store_lanes(address, raw, self.mask)


def _side_by_side(stores: Sequence[Store], axis: int | None) -> Iterator[Sequence[Store]]:
    """The stores in groups: one alone, or all the columns of rows that follow along `axis`."""
    while stores:
        first, count = stores[0], 1
        if axis is not None and first.at.axes >> axis & 1:
            offset, strides = first.at.attr
            if strides[axis] in range(2, len(stores) + 1):
                row = [ex.index(offset + n, strides) for n in range(strides[axis])]
                found = [(x.buffer, x.at, x.shift, x.adds) for x in stores[: len(row)]]
                is_row = found == [(first.buffer, at, ex.NO_SHIFT, False) for at in row]
                count = len(row) if is_row else 1
        yield stores[:count]
        stores = stores[count:]


def patch_places(patch: Mapping[int, Sequence[int]], strides: Sequence[Any]) -> list[int]:
    """What each lane of a patch adds to an index, whose strides along the patch are static."""
    moves = [[at * by for at in patch[axis]] for axis, by in enumerate(strides) if axis in patch]
    return [sum(lane) for lane in zip(*moves, strict=True)] or [0]


def _step_through(places: list[int], lanes: int) -> _Step:
    steps = {later - earlier for earlier, later in pairwise(places)} or {0}
    if len(steps) == 1:
        return steps.pop()
    return tuple(places[min(lane, len(places) - 1)] - places[0] for lane in range(lanes))


def _is_below_maximum(expr: Expr) -> bool:
    """Whether it is an element less the largest of its row, as in a softmax."""
    if expr.op != "subtract":
        return False
    element, top = expr.args
    return top.op == "reduce" and top.attr[0] == "maximum" and top.args == (element,)
