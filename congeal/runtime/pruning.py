"""Dead-code elimination. A dead op that might have raised leaves its checks behind."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from congeal.runtime import prims
from congeal.runtime.ir import Block, Op, Program
from congeal.runtime.liveness import Liveness, Node
from congeal.runtime.preconditions import can_fail, emit_checks
from congeal.runtime.replay import rebuild
from congeal.runtime.sizes import Symbol
from congeal.runtime.tracer import Tracer


def prune(
    program: Program,
    outputs: Sequence[int] | None = None,
    keep_inputs: bool = False,
    keep_checks: bool = True,
) -> tuple[Program, list[int]]:
    """A new program with only what `outputs` need, and the positions of the inputs that it kept.

    Effects stay; but without `keep_checks`, not those that read an input which no output needs.
    """
    chosen = range(len(program.outputs)) if outputs is None else outputs
    body = rebuild(program).body
    body.results = [body.results[position] for position in chosen]
    before = list(body.params)
    remove_dead_code(body, keep_inputs, keep_checks)
    remaining = set(body.params)
    kept = [position for position, param in enumerate(before) if param in remaining]
    moved = {old: new for new, old in enumerate(kept)}
    steady = frozenset(moved[old] for old in program.steady if old in moved)
    # An output that is asked for twice can take over its input's memory only once.
    taken = {
        moved[program.updates[old]]: new
        for new, old in enumerate(chosen)
        if program.updates.get(old) in moved
    }
    updates = {new: old for old, new in taken.items()}
    return Program(body, program.name, steady, updates, program.switches), kept


def remove_dead_code(body: Block, keep_inputs: bool = True, keep_checks: bool = True) -> None:
    """Prune in place the body of a program that shares no value or symbol with another."""
    liveness, checks = Liveness(body), dict[Op, list[Op]]()
    liveness.mark(body.results)
    unwanted = [] if keep_checks else [v for v in body.params if v not in liveness.live]
    dropped = liveness.dependents(unwanted) if unwanted else set[Node]()
    liveness.mark(body.params if keep_inputs else ())
    liveness.mark(op for op in liveness.running if op.primitive.effect and op not in dropped)
    # Backwards, because a check may bring to life an earlier op, which then checks for itself.
    for op in reversed(liveness.running):
        if op not in liveness.live and op not in dropped and can_fail(op):
            checks[op] = _checks_of(op, liveness)
            liveness.mark(check for check in checks[op] if check.primitive.effect)
    for symbol in [node for node in liveness.live if isinstance(node, Symbol)]:
        if symbol.origin not in liveness.live:
            symbol.origin = liveness.supplier(symbol)
            symbol.axis = symbol.origin.shape.index(symbol.size)
    _sweep(body, liveness.live, checks)
    body.params = [param for param in body.params if param in liveness.live]


def _checks_of(op: Op, liveness: Liveness) -> list[Op]:
    """New ops for the block of `op`, which are not in it yet."""
    scopes = [liveness.block_of[op]]
    while scopes[-1] in liveness.owner:
        scopes.append(liveness.block_of[liveness.owner[scopes[-1]]])
    block, count = scopes[0], len(scopes[0].ops)
    with Tracer() as tracer, tracer.located(op.location):
        for scope in reversed(scopes):
            tracer.push(scope)
        emit_checks(op)
    checks = block.ops[count:]
    del block.ops[count:]
    liveness.block_of.update(dict.fromkeys(checks, block))
    return checks


def _sweep(block: Block, live: set[Node], checks: dict[Op, list[Op]]) -> None:
    block.ops = [new for op in block.ops for new in (*checks.get(op, ()), op) if new in live]
    for op in block.ops:
        for region in op.regions:
            _sweep(region, live, checks)
        if op.primitive in (prims.if_, prims.while_, prims.call, prims.recur):
            _narrow(op, live)


def _narrow(op: Op, live: set[Node]) -> None:
    """Drop the dead outputs and parameters of control flow. A `call` comes after its `recur`s."""
    outputs = [value in live for value in op.outputs]
    op.outputs = tuple(compress(op.outputs, outputs))
    if op.primitive is prims.while_:
        outputs = [True, *outputs]
        op.inputs = tuple(compress(op.inputs, outputs))
    elif op.primitive is not prims.if_:
        function = op.attrs["function"]
        op.inputs = tuple(compress(op.inputs, (param in live for param in function.body.params)))
        if op.primitive is prims.call:
            function.results = list(compress(function.results, outputs))
    for region in op.regions:
        region.params = [param for param in region.params if param in live]
        region.results = list(compress(region.results, outputs))
