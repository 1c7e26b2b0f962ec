"""Rules that drop or merge ops which only move elements."""

from __future__ import annotations

from congeal.kernels.passes.rewriting import constant, emit, made_by, rewrites, stretched, uniform
from congeal.runtime import prims
from congeal.runtime.ir import Op, Value
from congeal.runtime.preconditions import can_fail
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.sizes import Size, never_negative


@rewrites(prims.detach, prims.with_gradient_of)
def drop_gradient_marker(op: Op) -> Value:
    """Nothing is differentiated after this point."""
    return op.inputs[0]


@rewrites(prims.reshape, prims.broadcast, prims.assume)
def drop_same_shape(op: Op) -> Value | None:
    """These keep the order of the elements."""
    (x,) = op.inputs
    return x if x.shape == op.outputs[0].shape else None


@rewrites(prims.reshape, prims.transpose, prims.slice, prims.assume)
def rearrange_uniform(op: Op) -> Value | None:
    """Where all elements are the same, only the shape changes."""
    (x,) = op.inputs
    number = uniform(x)
    return None if number is None else stretched(constant(number, x.dtype), op.output.shape)


@rewrites(prims.reshape, prims.broadcast)
def keep_last_shape(op: Op) -> Value | None:
    """Two of a kind in a row do what the second would alone."""
    inner = made_by(op.inputs[0], op.primitive)
    return emit(op.primitive, *inner.inputs, **op.attrs) if inner else None


@rewrites(prims.transpose)
def merge_transposes(op: Op) -> Value | None:
    """Permutations compose."""
    (x,), perm = op.inputs, op.attrs["perm"]
    if perm == tuple(range(x.ndim)):
        return x
    if inner := made_by(x, prims.transpose):
        return emit(
            prims.transpose, *inner.inputs, perm=tuple(inner.attrs["perm"][i] for i in perm)
        )
    return None


def is_whole(x: Value, op: Op, part: Value) -> bool:
    """Whether the window of `op`, which has the shape of `part`, is all of `x` in order."""
    return part.shape == x.shape and not any(op.attrs["starts"]) and {*op.attrs["steps"]} <= {1}


@rewrites(prims.slice)
def merge_slices(op: Op) -> Value | None:
    """A window of a window is a window. Those that can fail stay apart, to be checked once."""
    (x,), starts, steps = op.inputs, op.attrs["starts"], op.attrs["steps"]
    if is_whole(x, op, op.output):
        return x
    inner = made_by(x, prims.slice)
    if inner is None or can_fail(inner) or can_fail(op):
        return None
    axes = list(zip(inner.attrs["starts"], inner.attrs["steps"], starts, steps, strict=True))
    return emit(
        prims.slice,
        *inner.inputs,
        starts=tuple(base + start * stride for base, stride, start, _ in axes),
        sizes=op.attrs["sizes"],
        steps=tuple(stride * step for _, stride, _, step in axes),
    )


@rewrites(prims.slice)
def slice_one_part(op: Op) -> Value | None:
    """A window that lies inside one part of a `concat` does not need the others."""
    joined = made_by(op.inputs[0], prims.concat)
    if joined is None:
        return None
    axis = joined.attrs["axis"]
    start: Size = op.attrs["starts"][axis]
    if op.attrs["steps"][axis] != 1:
        return None
    for part in joined.inputs:
        if not never_negative(start):
            break
        if never_negative(part.shape[axis] - start - op.attrs["sizes"][axis]):
            starts = replace_at(op.attrs["starts"], axis, start)
            return emit(prims.slice, part, **{**op.attrs, "starts": starts})
        start -= part.shape[axis]
    return None


@rewrites(prims.concat)
def drop_empty_parts(op: Op) -> Value | None:
    """They add nothing, and a single part is its own `concat`."""
    parts = [x for x in op.inputs if x.shape[op.attrs["axis"]] != 0] or [op.inputs[0]]
    if len(parts) == 1:
        return parts[0]
    return emit(prims.concat, *parts, **op.attrs) if len(parts) < len(op.inputs) else None


@rewrites(prims.pad)
def drop_empty_padding(op: Op) -> Value | None:
    """Padding by nothing leaves the tensor as it is."""
    return None if any(op.attrs["before"] + op.attrs["after"]) else op.inputs[0]


@rewrites(prims.reduce_any, prims.reduce_all, prims.reduce_max, prims.reduce_min)
def reduce_single_element(op: Op) -> Value | None:
    """These choose among the elements, so one element is the result."""
    (x,) = op.inputs
    if all(x.shape[axis] == 1 for axis in op.attrs["axes"]):
        return emit(prims.reshape, x, shape=op.output.shape)
    return None
