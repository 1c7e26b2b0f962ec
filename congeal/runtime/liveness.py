"""Which values and ops of a program something needs, through regions, in linear time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from congeal.runtime import prims
from congeal.runtime.ir import Block, Op, Value
from congeal.runtime.sizes import Poly, Symbol, symbols_in

Node: TypeAlias = Value | Op | Symbol


class Liveness:
    """Grows the set `live`. A live op with regions may still have dead outputs and parameters."""

    def __init__(self, body: Block) -> None:
        self.live: set[Node] = set()
        self.owner: dict[Block, Op] = {}
        self.block_of: dict[Op, Block] = {}
        self.callers: dict[prims.Function, list[Op]] = {}  # the `call`, then each `recur`
        self.position: dict[Value, int] = {}  # among the outputs or parameters of control flow
        self.running: list[Op] = []  # all but those in a custom gradient, which only describe it
        self._index(body, runs=True)

    def _index(self, block: Block, runs: bool) -> None:
        self.position.update((param, i) for i, param in enumerate(block.params))
        for op in block.ops:
            self.block_of[op] = block
            if runs:
                self.running.append(op)
            if op.primitive.kind == "control":
                self.position.update((output, i) for i, output in enumerate(op.outputs))
                if op.primitive in (prims.call, prims.recur):
                    self.callers.setdefault(op.attrs["function"], []).append(op)
                for region in op.regions:
                    self.owner[region] = op
                    self._index(region, runs and op.primitive is not prims.custom_gradient)

    def mark(self, roots: Iterable[Node]) -> None:
        """Make `roots` live, and all that they need."""
        live, stack, symbols = self.live, list(roots), list[Symbol]()
        while stack or symbols:
            # A symbol waits until the rest is known, because any of several values may supply it.
            node = stack.pop() if stack else self.supplier(symbols.pop())
            if node not in live:
                live.add(node)
                if type(node) is Symbol:
                    symbols.append(node)
                else:
                    stack += self.needs(node)

    def supplier(self, symbol: Symbol) -> Value:
        """The value that defines `symbol`: a live one beside its origin, if the origin is dead."""
        origin = symbol.origin
        assert origin is not None
        if origin in self.live:
            return origin
        siblings = origin.block.params if origin.producer is None else origin.producer.outputs
        size = symbol.size
        return next((v for v in siblings if v in self.live and size in v.shape), origin)

    def dependents(self, sources: Iterable[Value]) -> set[Node]:
        """The ops and values that would make one of `sources` live."""
        users: dict[Node, list[Node]] = {}
        stack: list[Node] = list(self.block_of)
        seen = set(stack)
        while stack:
            node = stack.pop()
            for need in self.needs(node):
                users.setdefault(need, []).append(node)
                if need not in seen:
                    seen.add(need)
                    stack.append(need)
        stack = list(sources)
        found = set(stack)
        while stack:
            fresh = set(users.get(stack.pop(), ())) - found
            found |= fresh
            stack += fresh
        return found

    def needs(self, node: Node) -> list[Any]:
        """What must be live if `node` is."""
        if isinstance(node, Op):
            return self._op_needs(node)
        if isinstance(node, Symbol):
            return [self.supplier(node)]
        op = node.producer or self.owner.get(node.block)
        needs: list[Any] = [] if op is None else [op]
        for size in node.shape:
            if type(size) is Poly:
                needs += symbols_in(size)
        if op is not None and node in self.position:
            needs += self._tied(op, self.position[node], is_param=node.producer is None)
        return needs

    def _op_needs(self, op: Op) -> list[Any]:
        owner = self.owner.get(self.block_of[op])
        needs: list[Any] = [] if owner is None else [owner]
        if op.primitive is prims.if_:
            return [*needs, op.inputs[0]]
        if op.primitive is prims.while_:
            return [*needs, op.inputs[0], op.regions[0].results[0]]
        if op.primitive is prims.call:  # a deeper call may have effects, or fail
            return needs + self.callers[op.attrs["function"]]
        if op.primitive is prims.recur:
            return needs
        needs += op.inputs
        if op.attrs:
            needs += symbols_in(tuple(op.attrs.values()))
        if len(op.outputs) > 1:
            needs += op.outputs
        for region in op.regions:
            needs += region.params + region.results
            needs += [inner for inner in region.walk() if inner.primitive.effect]
        return needs

    def _tied(self, op: Op, i: int, is_param: bool) -> Iterator[Value]:
        """The values that stand at position `i` of control flow, which stay or go together."""
        if op.primitive is prims.if_:
            yield from (region.results[i] for region in op.regions)
        elif op.primitive is prims.while_:
            (body,) = op.regions
            yield from (op.inputs[i + 1], body.params[i], body.results[i + 1], op.outputs[i])
        elif op.primitive is prims.recur:
            yield self.callers[op.attrs["function"]][0].outputs[i]
        elif op.primitive is prims.call:
            callers = self.callers[op.attrs["function"]]
            yield from (caller.inputs[i] if is_param else caller.outputs[i] for caller in callers)
            if not is_param:
                yield op.regions[0].results[i]
