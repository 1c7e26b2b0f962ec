"""The kernels: loop nests that say what to compute, and leave the schedule to a back end.

A kernel never fails. The plan checks sizes and indices before it launches one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer, Expr, Operand, Variable
from congeal.kernels.layouts import IndexMap, regroup, reindex
from congeal.runtime.sizes import Poly, Size, Sizes, Symbol


@dataclass(frozen=True)
class Store:
    """Write `value` to `buffer[at + shift]`, or add it to what is there."""

    buffer: Buffer
    at: Expr
    value: Expr
    per_row: bool = True  # once for each outer position, not once for each inner one too
    shift: Expr = ex.NO_SHIFT
    adds: bool = False

    @property
    def exprs(self) -> tuple[Expr, Expr, Expr]:
        return self.at, self.value, self.shift


@dataclass(frozen=True)
class Kernel:
    """What one launch does."""

    @cached_property
    def signature(self) -> tuple[Any, list[Operand]]:
        """A key that kernels with the same code share, and the operands that this one takes."""
        return signature_of(self)

    @cached_property
    def operands(self) -> list[Operand]:
        """Those of the signature, in any order."""
        return self.signature[1]

    @property
    def writes(self) -> set[Buffer]:
        raise NotImplementedError


@dataclass(frozen=True)
class Nest(Kernel):
    """A kernel with stores over the positions of `outer`, which may run in any order."""

    outer: Sizes
    stores: tuple[Store, ...]

    @property
    def exprs(self) -> list[Expr]:
        return [expr for store in self.stores for expr in store.exprs]

    @cached_property
    def parts(self) -> list[Expr]:
        return ex.walk(self.exprs)

    @property
    def writes(self) -> set[Buffer]:
        return {store.buffer for store in self.stores}

    def rewritten(self, change: Callable[[Expr], Expr]) -> Self:
        new = iter(ex.rewrite(self.exprs, change))
        stores = [replace(s, at=next(new), value=next(new), shift=next(new)) for s in self.stores]
        return replace(self, stores=tuple(stores))


@dataclass(frozen=True)
class Loops(Nest):
    """Each outer position is a row, which has the positions of `inner`; reductions combine them.

    The first `ordered` inner axes must run in sequence, as for a scan or a scatter.
    """

    inner: Sizes = ()
    ordered: int = 0

    @property
    def shape(self) -> Sizes:
        return self.outer + self.inner

    @cached_property
    def operands(self) -> list[Operand]:
        """Fusion asks this of many kernels whose signatures are never needed."""
        found: list[Any] = [store.buffer for store in self.stores]
        sizes = [*self.shape]
        for part in self.parts:
            if part.op in ("load", "variable"):
                found.append(part.attr)
            elif part.op == "index":
                sizes += (part.attr[0], *part.attr[1])
        dynamic = tuple([size for size in sizes if type(size) is not int])
        return list(dict.fromkeys(found + (signature_of(dynamic)[1] if dynamic else [])))

    def mapped(self, outer: Sizes, inner: Sizes, change: IndexMap) -> Loops:
        """The same work over other axes."""

        def update(expr: Expr) -> Expr:
            if expr.op in ("reduce", "scan"):
                return ex.make(expr.op, expr.dtype, *expr.args, attr=(expr.attr[0], len(outer)))
            return reindex(expr, len(self.shape), change)

        return replace(self.rewritten(update), outer=outer, inner=inner)

    def reshaped(self, outer: Sizes, inner: Sizes) -> Loops:
        """Split or merge axes on each side; raises NotStrided if some index cannot follow."""
        if (outer, inner) == (self.outer, self.inner):
            return self
        split = len(self.outer)

        def change(offset: Size, strides: Sizes) -> tuple[Size, Sizes]:
            first = regroup(self.outer, strides[:split], outer)
            return offset, first + regroup(self.inner, strides[split:], inner)

        return self.mapped(outer, inner, change)

    def coalesced(self) -> Loops:
        """The same work with as few axes as its indices allow."""
        rank, split = len(self.shape), len(self.outer)
        indices = [ex.strides_of(e, rank) for e in self.parts if e.op == "index"]
        outer = merged_sizes(self.outer, [strides[:split] for strides in indices])
        inner = merged_sizes(self.inner, [strides[split:] for strides in indices])
        keep = self.ordered or (self.inner and not inner)
        return self.reshaped(outer, self.inner if keep else inner)


def merged_sizes(shape: Sizes, indices: list[Sizes]) -> Sizes:
    """`shape` without ones, and with neighbours joined where every index steps through both."""
    merged: list[Size] = []
    previous = 0
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if merged and all(by[previous] == by[axis] * size for by in indices):
            merged[-1] *= size
        else:
            merged.append(size)
        previous = axis
    return tuple(merged)


@dataclass(frozen=True)
class Factor:
    """One side of a Product: where its element lies for each outer and each depth position."""

    buffer: Buffer
    offset: Size
    outer: Sizes
    depth: Sizes


@dataclass(frozen=True)
class Product(Nest):
    """Sums `left * right` over `depth`; the stores are an epilogue that reads "accumulated".

    The last outer axis holds the columns, along which `left` does not vary. `right` has them in
    panels of `panel` adjacent elements, and its last outer stride leads from panel to panel.
    """

    depth: Sizes
    left: Factor
    right: Factor
    panel: int
    is_padded: bool  # whether the whole of the last panel may be read
    across: Size | None = None  # if given, the step between columns; the kernel packs for itself


@dataclass(frozen=True)
class Sort(Kernel):
    """Writes the stable order of each row of int64 `keys`, using `spare` as scratch."""

    rows: Size
    length: Size
    keys: Buffer
    order: Buffer
    spare: Buffer  # twice the size of `keys`
    wanted: int | None = None  # if given, only so many places of each order are read

    @property
    def writes(self) -> set[Buffer]:
        return {self.order, self.spare}


@dataclass(frozen=True)
class Random(Kernel):
    """Fills `out` with Philox blocks of 32 bytes, as the `random` primitive defines them."""

    blocks: Size
    seed: Expr
    draw: Expr
    out: Buffer

    @property
    def writes(self) -> set[Buffer]:
        return {self.out}


_LEAVES = frozenset({int, bool, str, type(None)})


@cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)] if is_dataclass(kind) else []


def signature_of(item: Any) -> tuple[Any, list[Operand]]:
    """The structure of a kernel, expression or size with its operands numbered; and those."""
    operands: dict[Operand, int] = {}
    numbers: dict[Expr, int] = {}
    nodes: list[Any] = []

    def key(part: Any) -> Any:
        kind: Any = type(part)
        if kind is tuple:
            return tuple([p if type(p) in _LEAVES else key(p) for p in part])
        if kind is Expr:
            for expr in () if part in numbers else ex.walk([part], numbers):
                args, attr = tuple([numbers[arg] for arg in expr.args]), expr.attr
                nodes.append((expr.op, expr.dtype, args, key(attr) if attr else attr))
                numbers[expr] = len(numbers)
            return numbers[part]
        if isinstance(part, (Buffer, Variable, Symbol)):
            return kind, operands.setdefault(part, len(operands)), getattr(part, "dtype", "")
        if kind is Poly:
            return "size", key(part.terms)
        if names := _field_names(kind):
            return kind, key(tuple([getattr(part, name) for name in names]))
        return part

    return (key(item), tuple(nodes)), list(operands)
