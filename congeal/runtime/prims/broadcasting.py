"""Broadcasting between dynamic sizes, either of which may turn out to be 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import prims
from congeal.runtime.sizes import Size, Sizes, terms_of
from congeal.runtime.tensor import Tensor


def joint_shape(shapes: Sequence[Sizes]) -> Sizes:
    """The shape that all will have once broadcast; stretching to it checks that they fit."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = _joint_size(result[axis], size)
    return tuple(result)


def _joint_size(a: Size, b: Size) -> Size:
    if a == 1 or b in (1, a):
        return b if a == 1 else a
    if type(a) is int or type(b) is int:
        return a if type(a) is int else b
    for wide, narrow in ((a, b), (b, a)):  # one size for a whole formula lets it fuse
        if _parts(narrow) <= _parts(wide):
            return wide
    first, second = (prims.size_value(size=size) for size in sorted((a, b), key=terms_of))
    is_one = prims.equal(first, prims.constant(value=np.ones((), np.int64)))
    joint: Any = prims.bind_size(prims.where(is_one, second, first)).sizes[0]
    joint.symbol.joins = _parts(a) | _parts(b)
    return joint


def _parts(size: Any) -> frozenset[Size]:
    return (size.symbol and size.symbol.joins) or frozenset([size])


def align(*inputs: Tensor, core: int = 0) -> Sequence[Tensor]:
    """Stretch the inputs until their sizes are provably equal or 1, except on `core` last axes."""
    shapes = [x.sizes[: x.ndim - core] for x in inputs]
    joint = joint_shape(shapes)
    aligned = []
    for x, shape in zip(inputs, shapes, strict=True):
        pairs = zip(shape, joint[len(joint) - len(shape) :], strict=True)
        target = tuple(size if type(size) is int else goal for size, goal in pairs)
        stretched = target + x.sizes[len(shape) :]
        aligned.append(x if target == shape else prims.broadcast(x, shape=stretched))
    return aligned
