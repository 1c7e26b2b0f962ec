"""Rules for reductions, running totals and sorting. ONNX does not say what they do with NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence

from congeal.onnx.graph import Graph, Wire
from congeal.onnx.rules import translates
from congeal.runtime import prims
from congeal.runtime.dtypes import FLOATS, int32, int64
from congeal.runtime.ir import Op
from congeal.runtime.sizes import Sizes, product


def _reduce(kind: str, x: Wire, axes: Sequence[int]) -> Wire:
    return x.apply(kind, x.graph.vector(axes), keepdims=0, noop_with_empty_axes=1)


def _axes_first(x: Wire, shape: Sizes, axes: Sequence[int]) -> Wire:
    """`x` as a matrix with a row for each position along `axes`."""
    rest = [axis for axis in range(len(shape)) if axis not in axes]
    sizes = [product(shape[axis] for axis in group) for group in (axes, rest)]
    return x.transpose([*axes, *rest]).reshape(sizes)


@translates(prims.reduce_sum, prims.reduce_prod)
def _total(graph: Graph, op: Op, x: Wire, axes: Sequence[int]) -> Wire:
    is_sum, shape = op.primitive is prims.reduce_sum, op.inputs[0].shape
    if x.dtype in FLOATS:
        return _reduce("ReduceSum" if is_sum else "ReduceProd", x, axes)
    # onnxruntime reduces integers in floating point, which rounds them and does not wrap.
    rows, count = _axes_first(x, shape, axes), product(shape[axis] for axis in axes)
    start = x.like(int(not is_sum)).expand([1, product(op.output.shape)])
    if is_sum:
        total = start.apply("Concat", rows, axis=0).apply("CumSum", graph.size(0)).take(-1)
    else:
        (total,) = graph.repeat(count, [start], lambda at, total: [total * rows.take(at)])
    return total.reshape(op.output.shape)


@translates(prims.reduce_any, prims.reduce_all)
def _logical(graph: Graph, op: Op, x: Wire, axes: Sequence[int]) -> Wire:
    if not axes:
        return x
    return x.any(axes) if op.primitive is prims.reduce_any else ~(~x).any(axes)


@translates(prims.reduce_max, prims.reduce_min)
def _extreme(graph: Graph, op: Op, x: Wire, axes: Sequence[int]) -> Wire:
    kind = "ReduceMax" if op.primitive is prims.reduce_max else "ReduceMin"
    result = _reduce(kind, x.ordered(), axes).cast(x.dtype)
    if x.dtype not in FLOATS or not axes:
        return result
    return x.apply("IsNaN").any(axes).choose(math.nan, result)


@translates(prims.argmax, prims.argmin)
def _position(graph: Graph, op: Op, x: Wire, axis: int) -> Wire:
    kind = "ArgMax" if op.primitive is prims.argmax else "ArgMin"
    result = x.ordered().apply(kind, axis=axis, keepdims=0)
    if x.dtype not in FLOATS:
        return result
    is_nan = x.apply("IsNaN")
    first_nan = is_nan.cast(int32).apply("ArgMax", axis=axis, keepdims=0)
    return is_nan.any([axis]).choose(first_nan, result)


@translates(prims.cumsum)
def _cumsum(graph: Graph, op: Op, x: Wire, axis: int) -> Wire:
    return x.apply("CumSum", graph.size(axis))


@translates(prims.cumprod)
def _cumprod(graph: Graph, op: Op, x: Wire, axis: int) -> Wire:
    shape = op.output.shape
    rest = shape[:axis] + shape[axis + 1 :]
    start = x.like(1).expand(rest)
    _, stacked = graph.repeat(
        shape[axis], [start], lambda at, total: [total * x.take(at, axis)] * 2
    )
    perm = [*range(1, axis + 1), 0, *range(axis + 1, len(shape))]
    return stacked.reshape([shape[axis], *rest]).transpose(perm)


@translates(prims.argsort)
def _argsort(graph: Graph, op: Op, x: Wire, axis: int, descending: bool) -> Wire:
    def order(keys: Wire) -> Wire:
        inputs = [keys, graph.vector([op.output.shape[axis]])]
        return graph.nodes("TopK", inputs, [keys.dtype, int64], axis=axis, largest=descending)[1]

    if x.dtype not in FLOATS:
        return order(x.ordered())
    is_nan = x.apply("IsNaN")  # TopK is stable, so a second pass can move these to the end
    first = order(is_nan.choose(0, x))
    second = order(is_nan.cast(int32).apply("GatherElements", first, axis=axis))
    return first.apply("GatherElements", second, axis=axis)
