"""Tensor functions that give or take a list of staged length."""

from __future__ import annotations

from typing import Any

from congeal import ops


def to_lists(x: Any) -> list[Any]:
    """`x.tolist()`."""
    return [row.tolist() for row in x]


def unbind(x: Any, axis: int, is_copy: bool) -> list[Any]:
    """`unbind`, or `unstack`."""
    return [row.clone() if is_copy else row for row in ops.moveaxis(x, axis, 0)]


def split(x: Any, count: Any, axis: int) -> list[Any]:
    """`split` into `count` equal parts."""
    if count <= 0 or x.shape[axis] % count:
        raise ValueError(f"split: a size of {x.shape[axis]} does not make {count} equal parts")
    size = x.shape[axis] // count
    return [ops.slice(x, [axis], [at * size], [at * size + size]).clone() for at in range(count)]


def add_n(items: Any) -> Any:
    """`add_n`."""
    return ops.sum(ops.stack(items), axis=0, dtype=items[0].dtype)
