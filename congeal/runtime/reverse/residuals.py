"""What a forward program hands to its backward, and what the backward computes again."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from congeal.runtime import dtypes, prims
from congeal.runtime.ir import Block, Op, Program, TensorType, Value
from congeal.runtime.replay import Replay
from congeal.runtime.reverse.recompute import Recompute, data_read, host_results, refuse_host_calls
from congeal.runtime.sizes import Symbol, fresh_size
from congeal.runtime.tensor_list import EvenList
from congeal.runtime.tracer import Tracer

# These fuse into the kernel that reads them, and cost less than a trip through memory.
_CHEAP = frozenset({
    prims.abs, prims.add, prims.bit_and, prims.bit_not, prims.bit_or, prims.bit_xor, prims.cast,
    prims.constant, prims.divide, prims.equal, prims.iota, prims.less,
    prims.less_equal, prims.maximum, prims.minimum, prims.multiply, prims.neg, prims.not_equal,
    prims.sign, prims.size_value, prims.subtract, prims.where,
})  # fmt: skip
_LONGEST_CHAIN = 8


def choose_residuals(forward: Block, needed: Collection[Value]) -> list[Value]:
    """The values to keep, besides the inputs, so that those in `needed` are cheap to get."""
    needed = set(needed)
    for op in reversed(forward.ops):  # a view is made again from what it shows, unless it is less
        if (
            op.primitive.kind == "layout"
            and op.primitive is not prims.slice
            and op.output in needed
        ):
            needed.remove(op.output)
            needed.update(op.inputs)
    kept = dict.fromkeys(host_results(forward))
    cost = dict.fromkeys([*forward.params, *kept], 0)
    for op in forward.ops:
        is_layout = op.primitive.kind == "layout"
        if (is_layout or op.primitive in _CHEAP) and all(value in cost for value in op.inputs):
            chain = max((cost[value] for value in op.inputs), default=0) + (not is_layout)
            if chain <= _LONGEST_CHAIN:
                cost.update(dict.fromkeys(op.outputs, chain))
        for value in op.outputs:
            if value in needed and value not in cost:
                kept[value], cost[value] = None, 0
    return list(kept)


class _Extraction(Recompute):
    """Copies ops of the forward without letting them define again a size that is known."""

    def bind_known(self, sources: Sequence[Value], copies: Sequence[Value]) -> None:
        for source, copy in zip(sources, copies, strict=True):
            for symbol in source.defined_symbols():
                self.sizes.setdefault(symbol, copy.shape[symbol.axis])
        for source, copy in zip(sources, copies, strict=True):
            if source not in self.values:
                self.values[source] = self.fit(copy, self.resolve(source.shape))


def extract_backward(
    forward: Block, backward: Block, symbols: Sequence[Symbol], available: Collection[Value]
) -> tuple[Program, list[Value]]:
    """`backward`, a block that may use any value of `forward`, as a program of its own.

    Returns:
        The program, and the `available` values that it takes. They come after a vector with
        the sizes of `symbols`, and before the block's own parameters.
    """
    taken, ops = _plan(forward, backward, set(symbols), available)
    with Tracer() as tracer:
        replay = _Extraction(tracer)
        sizes = EvenList(tracer.input(TensorType(dtypes.int64, (len(symbols),)), "sizes"))
        for position, symbol in enumerate(symbols):
            replay.sizes[symbol] = prims.bind_size(sizes.get(position)).sizes[0]
        replay.bind_known(taken, _loose_params(tracer.root, taken))
        for op in ops:
            with tracer.located(op.location):
                replay.bind_known(op.outputs, replay.op(op))
        for op in tracer.root.ops:
            refuse_host_calls(op)
        rest = Replay(tracer)
        rest.values, rest.sizes = replay.values, replay.sizes
        tracer.root.results = rest.block(backward, _loose_params(tracer.root, backward.params))
    return Program(tracer.root, "backward"), taken


def _loose_params(block: Block, likes: Iterable[Value]) -> list[Value]:
    return [
        block.add_param(
            TensorType(v.dtype, tuple(n if type(n) is int else fresh_size() for n in v.shape)),
            v.name,
        )
        for v in likes
    ]


def _plan(
    forward: Block, backward: Block, known: set[Symbol], available: Collection[Value]
) -> tuple[list[Value], list[Op]]:
    """The available values that the backward reads, and the ops that compute the rest."""

    def reads(data: Iterable[Value], dependencies: Iterable[Value]) -> set[Value]:
        origins = (v for v in dependencies if not known.issuperset(v.defined_symbols()))
        return {*data, *origins}

    needed, ops = reads(data_read(backward), backward.captures()), []
    for op in reversed(forward.ops):
        if any(value in needed and value not in available for value in op.outputs):
            ops.append(op)
            inner = [value for region in op.regions for value in data_read(region)]
            needed |= reads([*op.inputs, *inner], op.dependencies())
    return [value for value in available if value in needed], ops[::-1]
