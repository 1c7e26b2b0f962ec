"""Takes the input projection out of a recurrence.

A loop that multiplies one row of a sequence by a weight in each pass reads the whole weight for
little arithmetic. One product of the whole sequence, before the loop, runs at the CPU's peak.
"""

from __future__ import annotations

from congeal.runtime import prims
from congeal.runtime.folding import constant_of
from congeal.runtime.ir import Block, Op, TensorType, Value
from congeal.runtime.sizes import Size, product
from congeal.runtime.tracer import Tracer

_FEW_ROWS = 32  # a pass with more rows than this already uses each weight often enough
_MOST_GROWTH = 16  # how much larger than the sequence its projection may be


def batch_projections(body: Block, tracer: Tracer) -> None:
    """Rewrite a loop's body in place; the whole products go to the tracer's current block."""
    length = _count_of(body.results[0])
    for op in list(body.ops) if length is not None else ():
        if op.primitive is prims.matmul and (cut := _row_of_sequence(op, body, length)):
            (whole,) = tracer.emit(prims.matmul, cut.inputs[0], op.inputs[1])
            sizes = (*cut.attrs["sizes"][:-1], whole.shape[-1])
            row = Op(prims.slice, (whole,), cut.attrs | {"sizes": sizes}, (), cut.location)
            row.outputs = (Value(TensorType(whole.dtype, sizes), body, row),)
            body.ops.insert(body.ops.index(op), row)
            op.primitive, op.inputs, op.attrs = (
                prims.reshape,
                row.outputs,
                {"shape": op.output.shape},
            )


def _count_of(flag: Value) -> Size | None:
    """`n`, if only `i < n` ends the loop; one that may stop early could waste most of the work."""
    if flag.producer is None or flag.producer.primitive is not prims.less:
        return None
    bound = flag.producer.inputs[1]
    if (array := constant_of(bound)) is not None:
        return array.item()
    is_size = bound.producer is not None and bound.producer.primitive is prims.size_value
    return bound.producer.attrs["size"] if bound.producer and is_size else None


def _row_of_sequence(op: Op, body: Block, length: Size | None) -> Op | None:
    """The slice, if `op` multiplies one step of an outside tensor by an outside matrix."""
    left, weight = op.inputs
    cut = left.producer
    if cut is not None and cut.primitive is prims.reshape:
        cut = cut.inputs[0].producer
    if cut is None or cut.primitive is not prims.slice or weight.ndim != 2:
        return None
    sequence, (depth, columns) = cut.inputs[0], weight.shape
    if body in (sequence.block, weight.block) or sequence.shape[-1] != depth:
        return None
    if type(depth) is not int or type(columns) is not int or columns > _MOST_GROWTH * depth:
        return None
    narrowed = [
        pair for pair in zip(sequence.shape, cut.output.shape, strict=True) if pair[0] != pair[1]
    ]
    is_plain = (
        cut.output.shape[-1] == depth
        and set(cut.attrs["steps"]) == {1}
        and cut.attrs["starts"][-1] == 0
    )
    rows = product(left.shape[:-1])
    is_few = type(rows) is not int or rows <= _FEW_ROWS
    return cut if narrowed == [(length, 1)] and is_plain and is_few else None
