"""Programs at "p_g_os": a unit is gathered just before the ops that read it, in both passes.

A gather is never inside a branch or loop of the model, whose gradient would keep every result.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from congeal.distributed import calls
from congeal.distributed.lending import HELD_UNITS, Lender, refuse_write
from congeal.distributed.slices import Unit
from congeal.runtime import prims
from congeal.runtime.ir import Op, Value
from congeal.runtime.placement import on_host
from congeal.runtime.tracer import Tracer


@dataclass(frozen=True, eq=False)
class _Gather:
    """The function of a host call. `source` is the storage as the program had it then."""

    lender: Lender
    unit: Unit
    source: Value

    def __call__(self) -> Any:
        return on_host(self.lender.fetch(self.unit))


@contextmanager
def running(tracer: Tracer, lender: Lender) -> Iterator[None]:
    """Let the parameters be read in a block. All are gathered first, and then each gather sinks."""
    sources = {unit: tracer.value_of(unit.values.storage) for unit in lender.units}
    changed = [unit for unit, v in sources.items() if v.producer or v.block is not tracer.root]
    storages = [unit.values.storage for unit in changed]
    calls.host_call("lend", partial(lender.offer, changed), storages)
    twins = {x: x._local() for unit in lender.units for x in unit.parameters}
    before = {x: (twin._data, twin._version) for x, twin in twins.items()}
    block, gathered = tracer.blocks[-1], dict[Value, Unit]()
    for unit, source in sources.items():
        start, result = len(block.ops), (source.dtype, (lender.members.size, *source.shape))
        (rows,) = calls.host_call("all_gather", _Gather(lender, unit, source), [], result)
        for x, whole in unit.wholes(unit.values, rows).items():
            if not twins[x]._stop_gradient:
                (whole._data,) = tracer.emit(prims.with_gradient_of, whole._data, before[x][0])
            twins[x]._data = whole._data
        gathered.update((op.output, unit) for op in block.ops[start:])
    try:
        yield
    finally:
        for x, (placeholder, _) in before.items():
            twins[x]._data = placeholder
    for x, (_, version) in before.items():
        if twins[x]._version != version:
            refuse_write(x.name)
    if tracer.blocks[-1] is block:  # otherwise a path has raised, and its ops are out of reach
        _gather_before_use(tracer, [op for op in block.ops if _is_apart(op, gathered)], gathered)
    calls.host_call("serve", lender.serve, [])


def after_backward(tracer: Tracer, lender: Lender) -> None:
    """Make the backward pass just recorded gather again, so that the forward's copies can go."""
    ops = [op for block in tracer.blocks for op in block.ops]
    ends = [at for at, op in enumerate(ops) if calls.function_of(op) == lender.serve]
    forward = ops[: max(ends, default=0)]
    gathers = {
        op.output: gather
        for op in forward
        if type(gather := calls.function_of(op)) is _Gather and gather.lender is lender
    }
    stale = {
        rows: gather.unit
        for rows, gather in list(gathers.items())[:-HELD_UNITS]  # the pass begins with the last
        if gather.source is tracer.value_of(gather.unit.values.storage)
    }
    for op in ops:
        is_view = op.primitive.kind == "layout" and not op.output.defined_symbols()
        if is_view and op.inputs[0] in stale:
            stale[op.output] = stale[op.inputs[0]]
    _gather_before_use(tracer, tracer.blocks[-1].ops, stale, set(forward))
    calls.host_call("serve", lender.serve, [])


def _is_apart(op: Op, gathered: dict[Value, Unit]) -> bool:
    return gathered.keys().isdisjoint(op.outputs)


def _gather_before_use(
    tracer: Tracer, ops: Sequence[Op], stale: dict[Value, Unit], settled: Container[Op] = ()
) -> None:
    """Make `ops` the current block; those not `settled` read copies of the `stale` values."""
    block, held = tracer.blocks[-1], dict[Unit, dict[Value | None, Value]]()

    def copy_of(value: Value) -> Value:
        if value not in stale:
            return value
        op, copies = value.producer, held.setdefault(stale[value], {})
        assert op is not None
        if (key := None if op.primitive is prims.host_call else value) not in copies:
            (copies[key],) = tracer.emit(op.primitive, *map(copy_of, op.inputs), **op.attrs)
        return copies[key]

    ops, block.ops = list(ops), []
    for op in ops:
        if op not in settled and _is_apart(op, stale):
            with tracer.located(op.location):
                for reader in (op, *(inner for region in op.regions for inner in region.walk())):
                    reader.inputs = tuple(map(copy_of, reader.inputs))
                    for region in reader.regions:
                        region.results = list(map(copy_of, region.results))
            for unit in list(held)[:-HELD_UNITS]:
                del held[unit]
        block.ops.append(op)
