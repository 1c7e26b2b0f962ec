"""Computing forward values again for the backward, and editing a forward op to keep them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from congeal.runtime import prims
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Block, Op, TensorType, Value
from congeal.runtime.replay import Replay
from congeal.runtime.reverse.flow import running_ops
from congeal.runtime.sizes import Size, fresh_size, symbols_in
from congeal.runtime.tracer import Tracer


class Recompute(Replay):
    """Copies ops without their effects. The results of the host calls in `kept` are given."""

    def __init__(self, tracer: Tracer, kept: Mapping[Value, Value] = {}) -> None:
        super().__init__(tracer)
        self.kept = kept
        self._in_custom_gradient = 0  # whose effects have not happened yet

    def op(self, op: Op) -> Sequence[Value]:
        has_happened = op.primitive.effect and not self._in_custom_gradient
        if has_happened and all(value in self.kept for value in op.outputs):
            return [self.kept[value] for value in op.outputs]
        self._in_custom_gradient += op.primitive is prims.custom_gradient
        outputs = super().op(op)
        self._in_custom_gradient -= op.primitive is prims.custom_gradient
        return outputs


def host_results(block: Block) -> list[Value]:
    """The values of a block that cannot be computed a second time."""
    return [value for op in block.ops if op.primitive is prims.host_call for value in op.outputs]


def refuse_host_calls(recomputed: Op) -> None:
    """Raise if a copy that the backward needs would call Python again."""
    for op in running_ops(recomputed):
        if op.primitive is prims.host_call:
            raise StagingError(
                f"the gradient needs the result of {op.attrs['label']} again, but that runs in "
                "Python, inside nested control flow or recursion, and cannot be repeated",
                "move the call out of the inner branch, loop or function, or compute it with "
                "tensor operations",
                at=op.location,
            )


def data_read(block: Block) -> set[Value]:
    """The values whose elements, and not only sizes, `block` reads."""
    regions = [block, *(region for op in block.walk() for region in op.regions)]
    inputs = {value for op in block.walk() for value in op.inputs}
    return inputs.union(*(region.results for region in regions))


def trim(block: Block, recomputed: Collection[Op] = ()) -> None:
    """Drop the ops that a backward block does not need."""
    live, needed = set(block.results), []
    for op in reversed(block.ops):
        is_copy = op in recomputed
        if not live.isdisjoint(op.outputs) or (not is_copy and op.has_effect()):
            if is_copy:
                refuse_host_calls(op)
            needed.append(op)
            live.update(op.dependencies())
    block.ops = needed[::-1]


def outer_shape(value: Value, block: Block) -> tuple[Size | None, ...]:
    """The shape of `value` as it is known outside `block`: None for a size that is not."""
    return tuple(
        None if any(s.origin and s.origin.block is block for s in symbols_in(size)) else size
        for size in value.shape
    )


def loose_type(value: Value, block: Block) -> TensorType:
    """The type of a parameter that can take `value` outside `block`, whatever its sizes there."""
    shape = outer_shape(value, block)
    return TensorType(value.dtype, tuple(fresh_size() if n is None else n for n in shape))


@contextmanager
def editing(block: Block, before: Op | None = None) -> Iterator[Tracer]:
    """Record into any block, at its end or ahead of one of its ops.

    The tracer is a new one, which knows no scalars from later in the program to reuse.
    """
    position = len(block.ops) if before is None else block.ops.index(before)
    later, was_open = block.ops[position:], block.is_open
    del block.ops[position:]
    try:
        with Tracer() as tracer, tracer.inside(block):
            tracer.location = before.location if before else None
            yield tracer
    finally:
        block.ops += later
        block.is_open = was_open


def add_outputs(op: Op) -> list[Value]:
    """Give `op` an output for each result that was added to its regions."""
    types = op.primitive.infer(*op.inputs, regions=op.regions)[len(op.outputs) :]
    added = [Value(type, op.outputs[0].block, op) for type in types]
    op.outputs += tuple(added)
    return added
