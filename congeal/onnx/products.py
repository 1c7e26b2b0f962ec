"""Rules for matrix products, convolution and sliding windows."""

from __future__ import annotations

from typing import Any

from congeal.onnx.arithmetic import refuse_float64
from congeal.onnx.graph import Graph, Wire
from congeal.onnx.layouts import window
from congeal.onnx.rules import translates
from congeal.runtime import prims
from congeal.runtime.ir import Op
from congeal.runtime.sizes import Sizes, product


@translates(prims.matmul)
def _matmul(graph: Graph, op: Op, a: Wire, b: Wire) -> Wire:
    return a.apply("MatMul", b)


@translates(prims.conv2d)
def _conv2d(
    graph: Graph, op: Op, x: Wire, w: Wire, stride: Any, dilation: Any, groups: int, count: Sizes
) -> Wire:
    refuse_float64(graph, op)
    area, kernel = (value.shape[2:] for value in op.inputs)
    full = x.apply("Conv", w, strides=stride, dilations=dilation, group=groups, kernel_shape=kernel)
    spare = [
        size - (n - 1) * s - (k - 1) * d - 1
        for size, k, s, d, n in zip(area, kernel, stride, dilation, count, strict=True)
    ]
    if all(type(n) is int and n < s for n, s in zip(spare, stride, strict=True)):
        return full
    return window(full, (*op.output.shape[:2], -1, -1), (0,) * 4, op.output.shape, (1,) * 4)


def _places(
    graph: Graph, width: Any, kernel: Sizes, stride: Any, dilation: Any, count: Sizes
) -> Wire:
    """For each element of each window, its position in the flattened area: [*count, *kernel]."""
    rows, columns = (
        graph.positions(n, step=s).unsqueeze(1) + graph.positions(k, step=d)
        for k, s, d, n in zip(kernel, stride, dilation, count, strict=True)
    )
    return (rows * graph.size(width)).unsqueeze(1, 3) + columns.unsqueeze(0, 2)


@translates(prims.windows)
def _windows(graph: Graph, op: Op, x: Wire, **sliding: Any) -> Wire:
    *batch, height, width = op.inputs[0].shape
    return x.reshape([*batch, height * width]).take(_places(graph, width, **sliding), len(batch))


@translates(prims.fold)
def _fold(graph: Graph, op: Op, x: Wire, stride: Any, dilation: Any, area: Sizes) -> Wire:
    shape = op.inputs[0].shape
    flat = product(shape[:-4]), product(shape[-4:])
    places = _places(graph, area[1], shape[-2:], stride, dilation, shape[-4:-2])
    updates = places.reshape(flat[1:]).expand(flat), x.reshape(flat)
    blank = x.like(0).expand([flat[0], product(area)])
    return blank.apply("ScatterElements", *updates, axis=1, reduction="add").reshape(
        op.output.shape
    )
