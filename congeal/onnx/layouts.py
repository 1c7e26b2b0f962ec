"""Rules for the primitives that make, move and select elements."""

from __future__ import annotations

from typing import Any

from congeal.onnx.graph import Graph, Wire, working_dtype
from congeal.onnx.rules import RULES, translates
from congeal.runtime import prims
from congeal.runtime.dtypes import bool_, int32
from congeal.runtime.ir import Op
from congeal.runtime.sizes import Size, Sizes, product

RULES.update(
    {
        prims.size_value: lambda graph, op, size: graph.size(size),
        prims.iota: lambda graph, op, size: graph.positions(size),
        prims.detach: lambda graph, op, x: x,
        prims.with_gradient_of: lambda graph, op, x, carrier: x,
        prims.assume: lambda graph, op, x, shape, operation: x,
        prims.reshape: lambda graph, op, x, shape: x.reshape(shape),
        prims.broadcast: lambda graph, op, x, shape: x.expand(shape),
        prims.transpose: lambda graph, op, x, perm: x.transpose(perm),
        prims.concat: lambda graph, op, *parts, axis: graph.node("Concat", *parts, axis=axis),
        prims.take: lambda graph, op, x, index, axis: x.take(index, axis),
        prims.nonzero: lambda graph, op, mask: mask.apply("NonZero").take(0),
    }
)


@translates(prims.constant)
def _constant(graph: Graph, op: Op, value: Any) -> Wire:
    return graph.constant(value, working_dtype(value.dtype))


@translates(prims.bind_size)
def _bind_size(graph: Graph, op: Op, n: Wire) -> Wire:
    graph.scope.sizes[op.output.shape[0]] = n
    return graph.constant([], bool_).reshape([n, 0])


@translates(prims.wrap_index)
def wrap_index(graph: Graph, op: Op, index: Wire, size: Size) -> Wire:
    """Positions that are known to be in range, with the negative ones counted from the end."""
    return (index < 0).choose(index + graph.size(size), index)


@translates(prims.slice)
def _slice(graph: Graph, op: Op, x: Wire, starts: Sizes, sizes: Sizes, steps: Any) -> Wire:
    return window(x, op.inputs[0].shape, starts, sizes, steps)


def window(x: Wire, shape: Sizes, starts: Sizes, sizes: Sizes, steps: Any) -> Wire:
    """A strided window of `x`, which has `shape`."""
    forward = []
    for axis, (start, size, step) in enumerate(zip(starts, sizes, steps, strict=True)):
        if step < 0:  # Slice would take an end of -1 to be the last element
            x = x.take(x.graph.positions(size, start, step), axis)
        elif (start, size, step) != (0, shape[axis], 1):
            forward.append((start, start + size * step, axis, step))
    return x.apply("Slice", *map(x.graph.vector, zip(*forward, strict=True))) if forward else x


@translates(prims.update_slice)
def _update_slice(graph: Graph, op: Op, x: Wire, new: Wire, starts: Sizes, steps: Any) -> Wire:
    shape, sizes = (value.shape for value in op.inputs)
    index = graph.size(0)
    for length, start, size, step in zip(shape, starts, sizes, steps, strict=True):
        index = (index * graph.size(length)).unsqueeze(-1) + graph.positions(size, start, step)
    flat = (part.reshape([product(sizes)]) for part in (index, new))
    return x.reshape([product(shape)]).apply("ScatterElements", *flat).reshape(shape)


@translates(prims.pad)
def _pad(graph: Graph, op: Op, x: Wire, before: Sizes, after: Sizes, fill: float) -> Wire:
    return x.apply("Pad", graph.vector(before + after), x.like(fill)) if before else x


@translates(prims.scatter)
def _scatter(graph: Graph, op: Op, x: Wire, index: Wire, new: Wire, axis: int, add: bool) -> Wire:
    shape, count = op.output.shape, product(op.inputs[1].shape)
    spread = (*shape[:axis], count, *shape[axis + 1 :])
    index, new = wrap_index(graph, op, index, shape[axis]).reshape([count]), new.reshape(spread)
    if not add and count != 1:  # ONNX does not say which repeat wins, so all get the last's value
        order, blank = graph.positions(count), graph.size(0).expand([shape[axis]])
        winners = blank.apply("ScatterElements", index, order, reduction="max")
        new = new.take(winners.take(index), axis)
    index = index.unsqueeze(*range(1, len(shape) - axis)).expand(spread)
    if add and x.dtype == bool_:
        x, new = x.cast(int32), new.cast(int32)
    result = x.apply("ScatterElements", index, new, axis=axis, reduction="add" if add else "none")
    return result.cast(working_dtype(op.output.dtype))
