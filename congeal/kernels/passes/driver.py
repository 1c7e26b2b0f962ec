"""The one walk over a program: it copies each op through the rules, and then drops dead code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from congeal.kernels.passes import batching, branches, loops
from congeal.kernels.passes.rewriting import Rewriter
from congeal.runtime import prims
from congeal.runtime.folding import FoldingReplay
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.pruning import remove_dead_code


def optimize(program: Program) -> Program:
    """A cheaper program with the same inputs, outputs, effects and errors.

    It is for running only: what marks the paths of gradients is gone.
    """
    with Rewriter() as rewriter:
        optimizer = _Optimizer(rewriter)
        params = optimizer.params_like(program.inputs, rewriter.root)
        rewriter.root.results = optimizer.block_or_failure(program.body, params)
    remove_dead_code(rewriter.root)
    return replace(program, body=rewriter.root)


class _Optimizer(FoldingReplay):
    tracer: Rewriter

    def known_flag(self, flag: Value) -> bool | None:
        return self.tracer.known(flag)

    def leaf(self, op: Op, inputs: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        return self.tracer.emit(op.primitive, *inputs, **attrs)  # the rules do the folding

    def schedule(self, block: Block) -> Iterator[Op]:
        """Merge the `if`s on one flag that have only scalar arithmetic between them."""
        group: list[Op] = []
        held: set[Value] = set()
        for op in block.ops:
            is_branch = op.primitive is prims.if_
            if group and not (
                op.inputs[0] not in held and self._test(op) is self._test(group[0])
                if is_branch
                else branches.is_scalar_arithmetic(op) and held.isdisjoint(op.operands())
            ):
                yield branches.merged(group)
                group, held = [], set()
            if is_branch and (group or self.known_flag(self._test(op)) is None):
                group.append(op)
                held.update(op.outputs)
            else:
                yield op
        if group:
            yield branches.merged(group)

    def _test(self, op: Op) -> Value:
        return branches.positive(self.value(op.inputs[0]))

    def op(self, op: Op) -> Sequence[Value]:
        if op.primitive is prims.if_:
            flag = self.value(op.inputs[0])
            if self.known_flag(flag) is None:
                return self._branch(flag, op.regions)
        elif op.primitive is prims.while_:
            flag, *initial = map(self.value, op.inputs)
            if self.known_flag(flag) is not False:
                return self._loop(flag, initial, op.regions[0])
        elif op.primitive is prims.custom_gradient:
            return [self.value(value) for value in op.inputs[: op.attrs["count"]]]
        return super().op(op)

    def _branch(self, flag: Value, sources: Sequence[Block]) -> Sequence[Value]:
        arms = []
        for source, truth in zip(sources, (True, False), strict=True):
            with self.tracer.inside(Block()) as arm:
                self.tracer.learn(flag, truth)
                arm.results = self.block_or_failure(source, ())
            arms.append(arm)
        if all(map(branches.is_trivial, arms)):
            arms = [Block(results=self.block(arm)) for arm in arms]
        outputs = self.tracer.emit(prims.if_, flag, regions=arms)
        sides = zip(outputs, *(arm.results for arm in arms), strict=True)
        return [branches.choose(flag, first, second) or output for output, first, second in sides]

    def _loop(self, flag: Value, initial: Sequence[Value], source: Block) -> Sequence[Value]:
        self.loop_bodies.add(source)
        body = self.region(source, Block())
        values, sizes = loops.unchanging(body, initial)
        if not values and not sizes:
            loops.hoist_invariants(body, self.tracer.blocks[-1])
            batching.batch_projections(body, self.tracer)
            more = loops.search_one_pass_ahead(body, initial, self.tracer)
            outputs = self.tracer.emit(prims.while_, flag, *initial, *more, regions=[body])
            return outputs[: len(initial)]
        # Simplify the body again, now as a source in which those are known.
        self.values.update(values)
        self.sizes.update(sizes)
        for symbol in sizes:
            symbol.origin = None  # so that no parameter defines it any more
        params, varies = body.params, [param not in values for param in body.params]
        body.params = list(compress(params, varies))
        body.results = list(compress(body.results, [True, *varies]))
        changed = iter(self._loop(flag, list(compress(initial, varies)), body))
        return [values[param] if param in values else next(changed) for param in params]
