"""The gradient of `while`: the forward loop records its passes, and another replays them backwards.

The gradient of one pass is built first, as a block of its own. That shows which carried values
it reads, and only those are recorded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from congeal.runtime import dtypes, prims
from congeal.runtime.ir import Block, Op, TensorType, Value
from congeal.runtime.numbers import as_size, scalar_tensor
from congeal.runtime.replay import Replay
from congeal.runtime.reverse.recompute import (
    add_outputs,
    data_read,
    editing,
    host_results,
    loose_type,
    outer_shape,
    trim,
)
from congeal.runtime.reverse.sums import (
    Gradient,
    absent,
    gradient_param,
    gradients_from,
    values_of,
)
from congeal.runtime.sizes import Symbol, fresh_size, substitute
from congeal.runtime.tensor import Tensor, wrap
from congeal.runtime.tensor_list import TensorList, chain, empty_list, list_of

if TYPE_CHECKING:
    from congeal.runtime.reverse.sweep import Sweep


class _Pass(NamedTuple):
    """The gradient of one pass.

    The block takes the sizes that change between passes, the values in `forward`, and gradients.
    It gives the gradients as they are before the pass.
    """

    block: Block
    symbols: list[Symbol]
    forward: list[Value]
    needed: set[Value]  # those of `forward` whose data is read


def through_loop(sweep: Sweep, op: Op, arrived: Sequence[Gradient | None]) -> None:
    """Pass the gradients of a `while` to its initial values and to those that its body uses."""
    (body,), sums = op.regions, sweep.sums
    positions = [
        i for i, pair in enumerate(zip(body.params, op.outputs, strict=True))
        if not sweep.active.isdisjoint(pair)
    ]  # fmt: skip
    captured = sweep.active_captures(op)
    entering = [sums.settled(g) if (g := arrived[i]) else absent(op.outputs[i]) for i in positions]
    entering += map(sums.total, captured)

    flagged = [gradient.present is not None for gradient in entering]
    while (one_pass := _one_pass(sweep, body, positions, captured, flagged)) is None:
        pass  # a gradient turned out to need a flag
    leaving = _replay_backwards(sweep, op, one_pass, entering, flagged)

    for value, gradient in zip(captured, leaving[len(positions) :], strict=True):
        sums.put(value, gradient)
    for position, gradient in zip(positions, leaving, strict=False):
        sweep.send(op.inputs[1 + position], gradient)


def _one_pass(
    sweep: Sweep, body: Block, positions: list[int], captured: list[Value], flagged: list[bool]
) -> _Pass | None:
    """None if a gradient that is certain after a pass may be absent before it; it is flagged."""
    symbols = list(dict.fromkeys(s for param in body.params for s in param.defined_symbols()))
    kept = host_results(body)
    with sweep.tracer.inside(Block()) as block:
        # A size is a parameter of its own, so that knowing a value's shape does not need its data.
        sizes = {symbol: fresh_size() for symbol in symbols}
        for size in sizes.values():
            block.add_param(TensorType(dtypes.bool_, (size, 0)))
        args = [
            block.add_param(
                TensorType(p.dtype, substitute(p.shape, lambda s: sizes.get(s, s.size)))
            )
            for p in body.params
        ]
        given = {value: block.add_param(loose_type(value, body)) for value in kept}
        likes = [*(body.params[i] for i in positions), *captured]
        after = [
            gradient_param(block, loose_type(like, body), has_flag)
            for like, has_flag in zip(likes, flagged, strict=True)
        ]
        seeds = zip((body.results[1 + i] for i in positions), after, strict=False)
        sources: dict[Value, Gradient | None] = {args[i]: None for i in positions}
        sources.update(zip(captured, after[len(positions) :], strict=True))
        sums, copies = sweep.through_region(body, args, given, seeds, sources)

        before = [sums.total(value) for value in sources]
        needs_flag = [old or g.present is not None for old, g in zip(flagged, before, strict=True)]
        if needs_flag != flagged:
            flagged[:] = needs_flag
            return None
        for gradient, has_flag in zip(before, flagged, strict=True):
            block.results += values_of(gradient, has_flag)
    trim(block, copies)
    read = data_read(block)
    forward = [*body.params, *kept]
    pairs = zip(forward, [*args, *given.values()], strict=True)
    needed = {value for value, param in pairs if param in read or value in given}
    return _Pass(block, symbols, forward, needed)


def _replay_backwards(
    sweep: Sweep, op: Op, one_pass: _Pass, entering: list[Gradient], flagged: list[bool]
) -> list[Gradient]:
    tracer, recorder = sweep.tracer, _Recorder(sweep, op)
    count = recorder.count()
    sizes = [recorder.of(symbol) for symbol in one_pass.symbols]
    lists = {value: recorder.of(value) for value in one_pass.forward if value in one_pass.needed}

    with tracer.inside(Block()) as block:
        index = wrap(block.add_param(count._data.type)) - 1
        position, replay = as_size(index), Replay(tracer)
        args = [prims.bind_size(recorded.get(position))._data for recorded in sizes]
        params = one_pass.block.params
        replay.bind(params[: len(args)], args)
        for value, param in zip(one_pass.forward, params[len(args) :], strict=False):
            if value in lists:
                args.append(lists[value].get(position)._data)
            else:  # nothing reads it
                args.append(prims.zeros(replay.resolve(param.shape), param.dtype)._data)
        args += replay.params_like(params[len(args) :], block)
        results = replay.block(one_pass.block, args)
        carried = zip(results, block.params[1:], strict=True)
        results = [replay.fit(result, outer_shape(param, block)) for result, param in carried]
        block.results = [(index > 0)._data, index._data, *results]
    trim(block)

    initial = [v for pair in zip(entering, flagged, strict=True) for v in values_of(*pair)]
    outputs = tracer.emit(prims.while_, (count > 0)._data, count._data, *initial, regions=[block])
    return gradients_from(outputs[1:], flagged)


class _Recorder:
    """Adds carried values to a forward loop, in place, so that the loop still runs only once."""

    def __init__(self, sweep: Sweep, op: Op) -> None:
        self.op, self.body, self.records = op, op.regions[0], sweep.records

    def count(self) -> Tensor:
        """How many passes the loop made."""
        if self.op not in self.records:
            (self.records[self.op],) = self._carry(
                lambda: [scalar_tensor(0, int)], lambda parts: [parts[0] + 1]
            )
        return self.records[self.op]

    def of(self, item: Value | Symbol) -> TensorList:
        """What a value or size of the body was in each pass."""
        if item not in self.records:
            self.records[item] = self._record(item)
        return self.records[item]

    def _record(self, item: Value | Symbol) -> TensorList:
        lists: list[TensorList] = []

        def start() -> Sequence[Tensor]:
            if isinstance(item, Symbol):
                lists.append(empty_list(dtypes.int64, ()))
            else:
                lists.append(empty_list(item.dtype, outer_shape(item, self.body)))
            return lists[0].parts

        def append(parts: Sequence[Tensor]) -> Sequence[Tensor]:
            element = prims.size_value(size=item.size) if isinstance(item, Symbol) else wrap(item)
            return chain(lists[0].with_parts(parts), list_of(element)).parts

        parts = self._carry(start, append)
        return lists[0].with_parts(parts)

    def _carry(
        self,
        start: Callable[[], Sequence[Tensor]],
        step: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    ) -> list[Tensor]:
        """Carry tensors, which may grow along their first axis, and return their last values."""
        op, body = self.op, self.body
        with editing(op.outputs[0].block, before=op):
            initial = [part._data for part in start()]
        with editing(body) as tracer, tracer.located(op.location):
            shapes = [(fresh_size(), *v.shape[1:]) if v.ndim else () for v in initial]
            params = map(body.add_param, map(TensorType, [v.dtype for v in initial], shapes))
            body.results += [part._data for part in step(list(map(wrap, params)))]
        op.inputs += tuple(initial)
        return list(map(wrap, add_outputs(op)))
