"""Lists of tensors whose length only the run knows, held in ordinary tensors.

Reverse mode, the back ends and the file format therefore need nothing new for them: appending is
a `concat`, which a back end does in place. A list is immutable, and positions are in range.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from congeal.runtime import dtypes, prims
from congeal.runtime.creation import as_tensor, stack
from congeal.runtime.numbers import as_size, number_from
from congeal.runtime.sizes import Size, Sizes, product
from congeal.runtime.tensor import Tensor

Pattern: TypeAlias = tuple[int | None, ...]


def _rows(x: Tensor, start: Any, count: Any, step: int = 1) -> Tensor:
    rest = x.ndim - 1
    window = {"starts": (as_size(start), *[0] * rest), "sizes": (as_size(count), *x.sizes[1:])}
    return prims.slice(x, steps=(step, *[1] * rest), **window)


def _row(x: Tensor, position: Any) -> Tensor:
    return prims.reshape(_rows(x, position, 1), shape=x.sizes[1:])


def _joined(*parts: Tensor) -> Tensor:
    kept = [x for x in parts if x.sizes[0] != 0] or [parts[0]]
    return kept[0] if len(kept) == 1 else prims.concat(*kept, axis=0)


@dataclass(frozen=True, eq=False)
class EvenList:
    """Elements of one shape: the rows of `data`."""

    data: Tensor

    @property
    def parts(self) -> tuple[Tensor, ...]:
        """The tensors to carry through control flow."""
        return (self.data,)

    def with_parts(self, parts: Sequence[Tensor]) -> EvenList:
        return EvenList(*parts)

    @property
    def length(self) -> Any:
        return self.data.shape[0]

    @property
    def pattern(self) -> Pattern:
        """The sizes that are constant and the same for every element."""
        return tuple(size if type(size) is int else None for size in self.data.sizes[1:])

    def get(self, position: Any) -> Tensor:
        return _row(self.data, position)

    def part(self, start: Any, count: Any, step: int = 1) -> EvenList:
        return EvenList(_rows(self.data, start, count, step))

    def ragged(self, pattern: Pattern) -> RaggedList:
        count, *sizes = self.data.sizes
        each = product(sizes)
        offsets = prims.reshape(
            prims.iota(size=count) * prims.size_value(size=each), shape=(count, 1)
        )
        columns = [prims.broadcast(prims.size_value(size=n), shape=(count, 1)) for n in sizes]
        flat = prims.reshape(self.data, shape=(count * each,))
        return RaggedList(flat, prims.concat(offsets, *columns, axis=1), pattern)


@dataclass(frozen=True, eq=False)
class RaggedList:
    """Elements of one rank, somewhere in `flat`; a row of `table` is an offset and sizes."""

    flat: Tensor
    table: Tensor
    pattern: Pattern

    @property
    def parts(self) -> tuple[Tensor, ...]:
        """The tensors to carry through control flow."""
        return self.flat, self.table

    def with_parts(self, parts: Sequence[Tensor]) -> RaggedList:
        return RaggedList(parts[0], parts[1], self.pattern)

    @property
    def length(self) -> Any:
        return self.table.shape[0]

    def get(self, position: Any) -> Tensor:
        entry = _row(self.table, position)
        sizes = tuple(
            as_size(_row(entry, 1 + axis)) if size is None else size
            for axis, size in enumerate(self.pattern)
        )
        run = _rows(self.flat, number_from(_row(entry, 0)), product(sizes))
        return prims.reshape(run, shape=sizes)

    def part(self, start: Any, count: Any, step: int = 1) -> RaggedList:
        """It keeps only its stretch of `flat`, or joining two parts would double that."""
        table = _rows(self.table, start, count, step)
        columns = prims.transpose(table, perm=(1, 0))
        offsets, *sizes = (_row(columns, at) for at in range(1 + len(self.pattern)))
        ends = offsets + functools.reduce(operator.mul, sizes)
        high = prims.reduce_max(_joined(ends, prims.zeros((1,), dtypes.int64)), axes=(0,))
        low = prims.reduce_min(_joined(offsets, prims.reshape(high, shape=(1,))), axes=(0,))
        shift = low * as_tensor([1, *[0] * len(self.pattern)], dtypes.int64)
        return RaggedList(_rows(self.flat, low, high - low), table - shift, self.pattern)

    def ragged(self, pattern: Pattern) -> RaggedList:
        return RaggedList(self.flat, self.table, pattern)


TensorList: TypeAlias = EvenList | RaggedList


def empty_list(dtype: dtypes.DType, shape: Sequence[Size | None]) -> TensorList:
    """A list for elements of `shape`, where None is a size that differs between them."""
    if None not in shape:
        return EvenList(prims.zeros((0, *shape), dtype))
    pattern = tuple(size if type(size) is int else None for size in shape)
    table = prims.zeros((0, 1 + len(shape)), dtypes.int64)
    return RaggedList(prims.zeros((0,), dtype), table, pattern)


def list_of(element: Tensor) -> EvenList:
    """A list with one element."""
    return EvenList(stack([element]))


def common_pattern(a: Pattern, b: Pattern) -> Pattern:
    """The sizes on which two lists agree."""
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def chain(a: TensorList, b: TensorList) -> TensorList:
    """The elements of `a` and then of `b`, which have one dtype and rank."""
    if isinstance(a, EvenList) and isinstance(b, EvenList):
        shapes: set[Sizes] = {a.data.sizes[1:], b.data.sizes[1:]}
        if len(shapes) == 1:
            return EvenList(_joined(a.data, b.data))
    pattern = common_pattern(a.pattern, b.pattern)
    first, second = a.ragged(pattern), b.ragged(pattern)
    shift = as_tensor([first.flat.shape[0], *[0] * len(pattern)], dtypes.int64)
    table = _joined(first.table, second.table + shift)
    return RaggedList(_joined(first.flat, second.flat), table, pattern)
