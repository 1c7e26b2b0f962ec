"""Recognises softmax, layer norm and attention among the primitives, as ONNX has them whole.

A pattern is tried on the op that ends it. The nodes of the ops before stay only if they are used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from congeal.onnx.graph import Graph, Wire
from congeal.runtime import prims
from congeal.runtime.dtypes import FLOATS, float32
from congeal.runtime.ir import Op, Value
from congeal.runtime.primitive import Primitive


class _Mismatch(Exception):
    """The ops are not the pattern that is being tried."""


def _expect(holds: bool) -> None:
    if not holds:
        raise _Mismatch


def _is_from(value: Value, *primitives: Primitive) -> bool:
    return value.producer is not None and value.producer.primitive in primitives


def _op(value: Value, *primitives: Primitive) -> Op:
    _expect(_is_from(value, *primitives))
    return value.producer  # type: ignore[return-value]


def _is_number(value: Value) -> bool:
    return _is_from(value, prims.constant) and not value.ndim


def _number(value: Value) -> float:
    _expect(_is_number(value))
    return float(_op(value, prims.constant).attrs["value"])


def _scaled(value: Value) -> tuple[Value, float]:
    """`value` as something times a constant, which may be 1."""
    if _is_from(value, prims.multiply, prims.divide):
        x, y = _op(value, prims.multiply, prims.divide).inputs
        if _is_number(y) and 0 < _number(y) < math.inf:
            return x, _number(y) if _is_from(value, prims.multiply) else 1 / _number(y)
    return value, 1.0


def _kept(value: Value, reduction: Primitive) -> tuple[Value, tuple[int, ...]]:
    """The input and the axes of a reduction whose result broadcasts against that input."""
    op = _op(
        _op(value, prims.reshape).inputs[0] if _is_from(value, prims.reshape) else value, reduction
    )
    (x,), axes = op.inputs, op.attrs["axes"]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    _expect((1,) * (x.ndim - value.ndim) + value.shape == shape)
    return x, axes


def _quotient(value: Value) -> Sequence[Value]:
    """`a` and `b`, if `value` is `a / b` or `a * (1 / b)`."""
    if _is_from(value, prims.divide):
        return _op(value, prims.divide).inputs
    a, inverse = _op(value, prims.multiply).inputs
    one, b = _op(inverse, prims.divide).inputs
    _expect(_number(one) == 1)
    return a, b


def _exponentials(total: Value) -> tuple[Value, Value, int]:
    """`exp(x - max(x))`, `x` and the axis, if `total` is the sum of the first along that axis."""
    weights, axes = _kept(total, prims.reduce_sum)
    x, largest = _op(_op(weights, prims.exp).inputs[0], prims.subtract).inputs
    _expect(len(axes) == 1 and _kept(largest, prims.reduce_max) == (x, axes))
    return weights, x, axes[0]


def _softmax_input(value: Value) -> tuple[Value, int]:
    weights, total = _quotient(value)
    summed, x, axis = _exponentials(total)
    _expect(summed is weights)
    return x, axis


def _softmax(graph: Graph, value: Value) -> Wire:
    x, axis = _softmax_input(value)
    return graph.wires[x].apply("Softmax", axis=axis)


def _log_softmax(graph: Graph, value: Value) -> Wire:
    shifted, logarithm = _op(value, prims.subtract).inputs
    weights, x, axis = _exponentials(_op(logarithm, prims.log).inputs[0])
    _expect(_op(weights, prims.exp).inputs[0] is shifted)
    return graph.wires[x].apply("LogSoftmax", axis=axis)


def _mean(value: Value) -> tuple[Value, int]:
    """The input of a mean over the last axes, and the first of those."""
    total, factor = _scaled(value)
    x, axes = _kept(total, prims.reduce_sum)
    first = x.ndim - len(axes)
    count = math.prod(x.shape[first:])
    _expect(bool(axes) and sorted(axes) == list(range(first, x.ndim)))
    _expect(type(count) is int and math.isclose(factor * count, 1, rel_tol=1e-7))
    return x, first


def _layer_norm(graph: Graph, value: Value) -> Wire:
    affine: dict[Primitive, Value] = {}
    for primitive in (prims.add, prims.multiply):
        if _is_from(value, primitive):
            inner, weight = _op(value, primitive).inputs
            if weight.ndim and not _is_from(weight, prims.divide):
                value, affine[primitive] = inner, weight
    centred, deviation = _quotient(value)
    variance, epsilon = _op(_op(deviation, prims.sqrt).inputs[0], prims.add).inputs
    x, mean = _op(centred, prims.subtract).inputs
    squares, axis = _mean(variance)
    _expect(_mean(mean) == (x, axis) and _op(squares, prims.multiply).inputs == (centred, centred))
    _expect(x.dtype == float32 and all(w.shape == x.shape[axis:] for w in affine.values()))
    wire = graph.wires[x]
    gain = (
        graph.wires[affine[prims.multiply]]
        if prims.multiply in affine
        else wire.like(1).expand(x.shape[axis:])
    )
    shift = [graph.wires[affine[prims.add]]] if prims.add in affine else []
    return wire.apply("LayerNormalization", gain, *shift, axis=axis, epsilon=_number(epsilon))


def _unmasked(graph: Graph, scores: Value) -> tuple[Value, Wire | None]:
    """The scores before masking, and what to add to them in its place."""
    if _is_from(scores, prims.add):
        scores, added = _op(scores, prims.add).inputs
        mask = graph.wires[added]
    elif _is_from(scores, prims.where):
        flags, *sides = _op(scores, prims.where).inputs
        hides_set = _is_number(sides[0])
        hidden, scores = sides if hides_set else sides[::-1]
        _expect(_number(hidden) == -math.inf)
        terms = graph.wires[hidden], graph.constant(0, scores.dtype)
        mask = graph.wires[flags].choose(*(terms if hides_set else terms[::-1]))
    else:
        return scores, None
    scores, earlier = _unmasked(graph, scores)
    return scores, mask if earlier is None else earlier + mask


def _attention(graph: Graph, value: Value) -> Wire:
    weights, v = _op(value, prims.matmul).inputs
    masked, axis = _softmax_input(weights)
    scores, mask = _unmasked(graph, masked)
    scores, late_scale = _scaled(scores)
    q, k = _op(scores, prims.matmul).inputs
    q, scale = _scaled(q)
    rank = value.ndim
    _expect(value.dtype == float32 and rank <= 4 and axis == rank - 1)
    _expect(scores.shape == weights.shape)
    _expect(all(x.shape[:-2] == value.shape[:-2] for x in (q, k, v)))
    extra = range(4 - rank)
    query, key, values = (graph.wires[x].unsqueeze(*extra) for x in (q, k, v))
    inputs = [query, key.transpose([0, 1, 3, 2]), values]
    if mask is not None:
        inputs.append(mask := mask.expand([1, 1, *scores.shape[-2:]]))
    mixed = graph.node("Attention", *inputs, scale=scale * late_scale)
    if mask is not None:  # softmax gives NaN for a query that sees no key, and Attention gives 0
        mixed = (~mask.equals(-math.inf)).any([3], keep=True).choose(mixed, math.nan)
    return mixed.apply("Squeeze", graph.vector(extra)) if extra else mixed


_ENDING_IN: dict[Primitive, Sequence[Callable[[Graph, Value], Wire]]] = {
    prims.multiply: (_softmax, _layer_norm),
    prims.divide: (_softmax, _layer_norm),
    prims.add: (_layer_norm,),
    prims.subtract: (_log_softmax,),
    prims.matmul: (_attention,),
}


def recognise(graph: Graph, op: Op) -> Wire | None:
    """The output of `op` from one of ONNX's own operators, if `op` ends a pattern."""
    for pattern in _ENDING_IN.get(op.primitive, ()):
        try:
            _expect(op.output.dtype in FLOATS)
            return pattern(graph, op.output)
        except _Mismatch:
            pass
    return None
