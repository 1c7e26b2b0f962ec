"""What can be done to a `while` once its body is simplified."""

from __future__ import annotations

from collections.abc import Sequence

from congeal.runtime import prims
from congeal.runtime.ir import Block, Op, Value
from congeal.runtime.preconditions import can_fail
from congeal.runtime.primitive import Primitive
from congeal.runtime.sizes import Size, Symbol
from congeal.runtime.tracer import Tracer

_EXTREMES = {prims.argmax: prims.reduce_max, prims.argmin: prims.reduce_min}


def unchanging(
    body: Block, initial: Sequence[Value]
) -> tuple[dict[Value, Value], dict[Symbol, Size]]:
    """The parameters, and the sizes that they define, which every pass leaves as they began."""
    values, sizes = {}, {}
    for param, start, result in zip(body.params, initial, body.results[1:], strict=True):
        if result is param or result is start:
            values[param] = start
        for symbol in param.defined_symbols():
            if result.shape[symbol.axis] in (symbol.size, start.shape[symbol.axis]):
                sizes[symbol] = start.shape[symbol.axis]
    return values, sizes


def search_one_pass_ahead(body: Block, initial: Sequence[Value], tracer: Tracer) -> list[Value]:
    """Carry the `argmax` of a vector whose maximum the pass before has taken, so the two can fuse.

    It cannot fail where that maximum has not. Returns the first values of the new parameters.
    """
    starts: list[Value] = []
    for param, start, result in list(zip(body.params, initial, body.results[1:], strict=True)):
        for search, extreme in _EXTREMES.items() if param.ndim == 1 else ():
            now, ahead = _applied(search, param, body), _applied(extreme, result, body)
            if now and ahead and _applied(extreme, start, tracer.blocks[-1]):
                starts += tracer.emit(search, start, **now.attrs)
                following = Op(search, (result,), now.attrs, (), now.location)
                following.outputs = (Value(now.output.type, body, following),)
                body.ops.insert(body.ops.index(ahead) + 1, following)
                body.results = [*body.results, following.output]
                carried = body.add_param(now.output.type)
                now.primitive, now.inputs, now.attrs = prims.reshape, (carried,), {"shape": ()}
    return starts


def _applied(primitive: Primitive, value: Value, block: Block) -> Op | None:
    return next(
        (
            op
            for op in block.ops
            if op.primitive is primitive and op.inputs == (value,) and not op.output.ndim
        ),
        None,
    )


def hoist_invariants(body: Block, outer: Block) -> None:
    """Move to the end of `outer` the work that is the same in every pass.

    The loop may not run at all, so an op that can fail stays. One that fuses into its user for
    nothing moves only along with a user; alone, it would turn into a buffer.
    """
    invariant: dict[Op, list[Value]] = {}

    def is_fixed(value: Value) -> bool:
        return value.block is not body or value.producer in invariant

    for op in body.ops:
        is_plain = not (op.regions or op.primitive.effect or op.primitive is prims.recur)
        if is_plain and all(map(is_fixed, op.inputs)):
            operands = op.operands()
            if all(map(is_fixed, operands)) and not can_fail(op):
                invariant[op] = operands
    moved: set[Op | None] = set()
    for op in reversed(invariant):
        if op in moved or not (op.primitive.kind == "layout" or op.primitive is prims.iota):
            moved.add(op)
            moved.update(value.producer for value in invariant[op])
            op.output.block = outer
    outer.ops += [op for op in body.ops if op in moved]
    body.ops = [op for op in body.ops if op not in moved]
