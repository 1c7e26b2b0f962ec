"""The same elements in another shape or order. These give views where Paddle does."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from congeal.ops.arguments import (
    Name,
    axes_of,
    axis_of,
    check_rank,
    fresh,
    integers,
    sizes_of,
    stretched,
)
from congeal.ops.declaration import operation
from congeal.runtime import views
from congeal.runtime.numbers import as_size, is_staged, require
from congeal.runtime.sizes import divide_exactly, product
from congeal.runtime.tensor import Tensor

__all__ = [
    "broadcast_to", "expand", "expand_as", "flatten", "moveaxis", "reshape", "squeeze", "t",
    "transpose", "unsqueeze",
]  # fmt: skip

_MISFIT = "reshape: cannot turn the shape {} into {}"


def _spread(first: Any, second: Any, rest: tuple[Any, ...]) -> Any:
    """A list, whether it was given as one or spread over arguments, as in `x.reshape(2, 3)`."""
    return first if second is None or isinstance(second, str) else [first, second, *rest]


@operation
def reshape(x: Tensor, shape: Any, name: Any = None, *sizes: Any) -> Tensor:
    """The elements in another shape; a view where `x` is contiguous.

    One size may be -1, for whatever is left. A 0 copies the size that `x` has on that axis,
    unless `x` is empty. A size that only the running program knows may be neither.
    """
    asked = integers("reshape", _spread(shape, name, sizes))
    target = [_copied(x, axis, asked) if (n == 0) is True else n for axis, n in enumerate(asked)]
    open_axes = [axis for axis, n in enumerate(target) if type(n) is int and n == -1]
    known = [n for axis, n in enumerate(target) if axis not in open_axes[:1]]
    for length in known:
        require(length >= 0, ValueError, _MISFIT, x.shape, asked)
    if open_axes:
        target[open_axes[0]] = _left_over(x, known, asked)
    return views.reshape(x, target)


def _copied(x: Tensor, axis: int, asked: list[Any]) -> Any:
    is_empty = x.size == 0
    if is_empty is True or axis >= x.ndim:
        require(is_empty, ValueError, _MISFIT, x.shape, asked)
        return 0
    # Copying keeps the size provable; it is wrong only for an empty `x` that is not empty here.
    if is_empty is not False:
        message = "reshape: a 0 in {} is ambiguous for the empty shape {}; write the size itself"
        require((x.size != 0) | (x.shape[axis] == 0), ValueError, message, asked, x.shape)
    return x.shape[axis]


def _left_over(x: Tensor, known: list[Any], asked: list[Any]) -> Any:
    """The size that -1 stands for. Sizes that both shapes have cancel, even if they are zero."""
    have, want = Counter(x.sizes), Counter(map(as_size, known))
    rest, divisor = product((have - want).elements()), product((want - have).elements())
    if type(divisor) is not int or divisor == 0:
        require(math.prod(known) != 0, ValueError, _MISFIT, x.shape, asked)
    quotient = divide_exactly(rest, divisor)
    if quotient is not None:
        return quotient
    count = math.prod(known)
    require(count != 0, ValueError, _MISFIT, x.shape, asked)
    require(x.size % count == 0, ValueError, _MISFIT, x.shape, asked)
    return x.size // count


@operation
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: Name = None) -> Tensor:
    """Merge the axes from `start_axis` to `stop_axis`, both included."""
    first, last = axis_of("flatten", x, start_axis), axis_of("flatten", x, stop_axis)
    sizes = x.sizes
    if first > last:
        raise ValueError(f"flatten: axis {first} comes after {last} in the shape {list(sizes)}")
    merged = (*sizes[:first], product(sizes[first : last + 1]), *sizes[last + 1 :])
    return views.reshape(x, merged, keeps_order=first == last)


@operation
def squeeze(x: Tensor, axis: Any = None, name: Name = None) -> Tensor:
    """A view without those of the given axes, or of all, whose size is 1.

    A program has one rank, so it insists that a dynamic size is 1 if its axis is given, and is
    not 1 if no axis is.
    """
    given = () if axis is None else axes_of("squeeze", x, axis)
    kept = []
    for position, length in enumerate(x.shape):
        if given and position not in given:
            kept.append(length)
        elif is_staged(length):
            message = "squeeze: the rank would depend on axis {} of {}; use `reshape` or an index"
            require(length == 1 if given else length != 1, ValueError, message, position, x.shape)
            kept += [] if given else [length]
        elif length != 1:
            kept.append(length)
    return views.reshape(x, kept, keeps_order=True)


@operation
def unsqueeze(x: Tensor, axis: Any, name: Name = None) -> Tensor:
    """A view with new axes of size 1, put in one after the other."""
    sizes = list(x.sizes)
    for position in integers("unsqueeze", axis):
        sizes.insert(axis_of("unsqueeze", x, position, extra=len(sizes) - x.ndim + 1), 1)
    return views.reshape(x, sizes, keeps_order=True)


@operation
def transpose(x: Tensor, perm: Any, name: Any = None) -> Tensor:
    """A view whose axis `i` is axis `perm[i]` of `x`. `transpose(x, a, b)` swaps two axes."""
    if isinstance(perm, int) and isinstance(name, int):
        first, second = axis_of("transpose", x, perm), axis_of("transpose", x, name)
        swaps = {first: second, second: first}
        return views.transpose(x, [swaps.get(axis, axis) for axis in range(x.ndim)])
    return views.transpose(x, axes_of("transpose", x, perm))


@operation
def t(input: Tensor, name: Name = None) -> Tensor:
    """A view of a matrix, transposed; a vector or a scalar stays as it is."""
    check_rank("t", input, 0, 2)
    return views.transpose(input, reversed(range(input.ndim)))


@operation
def moveaxis(x: Tensor, source: Any, destination: Any, name: Name = None) -> Tensor:
    """A view with some axes in new places, and the others in their old order."""
    sources, places = axes_of("moveaxis", x, source), axes_of("moveaxis", x, destination)
    if len(sources) != len(places):
        raise ValueError(f"moveaxis: axes {list(sources)} cannot move to {list(places)}")
    perm = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        perm.insert(place, axis)
    return views.transpose(x, perm)


def _expanded(label: str, x: Tensor, shape: Any) -> Tensor:
    lengths = integers(label, shape)
    for back in range(1, min(x.ndim, len(lengths)) + 1):
        if (lengths[-back] == -1) is True:
            lengths[-back] = x.shape[-back]
    return fresh(stretched(label, x, sizes_of(label, lengths)), x)


@operation
def expand(x: Tensor, shape: Any, name: Any = None, *sizes: Any) -> Tensor:
    """`x` broadcast to `shape`, where -1 keeps a size. Writing to the result leaves `x` alone."""
    return _expanded("expand", x, _spread(shape, name, sizes))


@operation
def broadcast_to(x: Tensor, shape: Any, name: Name = None) -> Tensor:
    """Another name for `expand`."""
    return _expanded("broadcast_to", x, shape)


@operation
def expand_as(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """`x` broadcast to the shape of `y`."""
    return fresh(stretched("expand_as", x, y.sizes), x)
