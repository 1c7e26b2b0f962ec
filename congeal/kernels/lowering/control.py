"""Rules for branches, loops and recursion, which hand values on through carriers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer, Operand, Variable
from congeal.kernels.layouts import Lazy, pitched_strides
from congeal.kernels.lowering.context import Lowering, is_scalar, lowers
from congeal.kernels.lowering.updates import IN_PLACE, free_from_readers
from congeal.kernels.plan import Assign, Call, If, Routine, Share, Step, While
from congeal.runtime import prims
from congeal.runtime.dtypes import bool_
from congeal.runtime.ir import Block, Value
from congeal.runtime.sizes import Poly, Size, Symbol, product


class Carrier:
    """The operands that hold a value on its way into or out of a block.

    A tensor is row-major. If just one inner axis changes size, as in a key/value cache, its rows
    may have gaps between them, so that it can grow in place.
    """

    def __init__(
        self, lower: Lowering, value: Value, changing: Sequence[bool], is_named: bool = True
    ) -> None:
        """The sizes that are `changing` travel too; in the value's own symbols if `is_named`."""
        own = {symbol.axis: symbol for symbol in value.defined_symbols() if is_named}
        axes = [axis for axis, changes in enumerate(changing) if changes]
        self.sizes = {axis: own.get(axis) or Symbol() for axis in axes}
        self.shape = value.shape
        self.axis = axes[0] if len(axes) == 1 and product(value.shape[: axes[0]]) != 1 else 0
        self.pitch = Symbol() if self.axis else None
        self.data: Buffer | Variable = Variable(value.dtype)
        if axes or not (is_scalar(value.shape) or 0 in value.shape):
            self.data = lower.buffer(value.dtype, 0, "shared")

    @property
    def operands(self) -> list[Operand]:
        return [self.data, *self.sizes.values(), *([self.pitch] if self.pitch else [])]

    def ready(self, lower: Lowering, x: Lazy) -> Lazy:
        """`x` in a form that `put` takes."""
        if isinstance(self.data, Variable):
            return Lazy(x.shape, ex.constant(0, x.expr.dtype)) if 0 in x.shape else x
        return lower.copied(x) if x.pitch(self.axis) is None else x

    def put(self, lower: Lowering, x: Lazy) -> None:
        sizes: list[tuple[Symbol | None, Any]] = [(s, x.shape[a]) for a, s in self.sizes.items()]
        sizes.append((self.pitch, x.pitch(self.axis)))
        lower.steps += [Assign(symbol, ex.index(size)) for symbol, size in sizes if symbol]
        if isinstance(self.data, Variable):
            lower.steps.append(Assign(self.data, x.expr))
        else:
            lower.steps.append(Share(self.data, x.buffer, x.offset))

    def take_from(self, lower: Lowering, other: Carrier) -> None:
        for mine, theirs in zip(self.operands, other.operands, strict=True):
            if isinstance(mine, Buffer):
                lower.steps.append(Share(mine, theirs, moves=True))  # type: ignore[arg-type]
            else:
                value = ex.index(theirs.size) if isinstance(theirs, Symbol) else ex.read(theirs)  # type: ignore[arg-type]
                lower.steps.append(Assign(mine, value))

    @property
    def lazy(self) -> Lazy:
        if isinstance(self.data, Variable):
            return Lazy(self.shape, ex.read(self.data))
        pitch: Size = self.pitch.size if self.pitch else 0
        return Lazy.over(self.data, self.shape, pitched_strides(self.shape, self.axis, pitch))


def _changing(values: Sequence[Value]) -> list[list[bool]]:
    """For each axis of each value, whether its size is one that the values themselves define."""
    own = {symbol for value in values for symbol in value.defined_symbols()}
    return [[isinstance(n, Poly) and n.symbol in own for n in value.shape] for value in values]


def _carriers(lower: Lowering, values: Sequence[Value], is_named: bool = True) -> list[Carrier]:
    pairs = zip(values, _changing(values), strict=True)
    return [Carrier(lower, value, changing, is_named) for value, changing in pairs]


def _put(lower: Lowering, carriers: Sequence[Carrier], tensors: Sequence[Lazy]) -> None:
    """All kernels come first and side by side, so that they can fuse."""
    ready = [carrier.ready(lower, x) for carrier, x in zip(carriers, tensors, strict=True)]
    for carrier, x in zip(carriers, ready, strict=True):
        carrier.put(lower, x)


def _operands(carriers: Sequence[Carrier]) -> tuple[Operand, ...]:
    return tuple(operand for carrier in carriers for operand in carrier.operands)


def _bind_params(lower: Lowering, block: Block, carriers: Sequence[Carrier]) -> None:
    for param, carrier in zip(block.params, carriers, strict=True):
        lower.bind(param, carrier.lazy)


@lowers(prims.if_)
def _if(lower: Lowering, flag: Lazy) -> list[Lazy]:
    op = lower.op
    for inner in (inner for region in op.regions for inner in region.walk()):
        if inner.primitive in IN_PLACE and inner.inputs[0] in lower.values:
            free_from_readers(lower, lower.values[inner.inputs[0]])
    outputs = _carriers(lower, op.outputs)
    step = If(flag.expr, [], [])
    for region, steps in zip(op.regions, step.blocks, strict=True):
        with lower.inside(steps):
            _put(lower, outputs, lower.block(region))
    lower.steps.append(step)
    return [carrier.lazy for carrier in outputs]


def _gather_before_loop(lower: Lowering, body: Block) -> None:
    """Copy, once, the strided views that every pass would otherwise read element by element."""
    read = (value for op in body.ops if op.primitive.kind == "elementwise" for value in op.inputs)
    for value in dict.fromkeys(read):
        x = lower.values.get(value)
        if x is None or not x.is_view:
            continue
        strides = [stride for size, stride in zip(x.shape, x.strides, strict=True) if size != 1]
        if strides and all(isinstance(stride, int) and stride not in (0, 1) for stride in strides):
            lower.values[value] = lower.copied(x)


@lowers(prims.while_)
def _while(lower: Lowering, flag: Lazy, *initial: Lazy) -> list[Lazy]:
    (region,) = lower.op.regions
    _gather_before_loop(lower, region)
    outputs = _carriers(lower, lower.op.outputs)
    step = While(Variable(bool_), [])
    lower.steps.append(Assign(step.flag, flag.expr))
    _put(lower, outputs, initial)
    with lower.inside(step.body, repeats=True):
        params = _carriers(lower, region.params)
        for param, output in zip(params, outputs, strict=True):
            param.take_from(lower, output)
        _bind_params(lower, region, params)
        again, *results = lower.block(region)
        lower.steps.append(Assign(step.flag, again.expr))
        _put(lower, outputs, results)
    lower.steps.append(step)
    return [carrier.lazy for carrier in outputs]


@lowers(prims.call, prims.recur)
def _call(lower: Lowering, *args: Lazy, function: prims.Function) -> list[Lazy]:
    op, body = lower.op, function.body
    if op.regions:
        routine = lower.routines[function] = Routine()
        steps: list[Step] = routine.body
        with lower.inside(steps, repeats=True):
            params, results = _carriers(lower, body.params), _carriers(lower, op.outputs, False)
            routine.params, routine.results = _operands(params), _operands(results)
            _bind_params(lower, body, params)
            _put(lower, results, lower.block(body))
    arguments, outputs = _carriers(lower, body.params, False), _carriers(lower, op.outputs)
    _put(lower, arguments, args)
    operands = _operands(arguments), _operands(outputs)
    lower.steps.append(Call(lower.routines[function], *operands, bool(op.regions), op.location))
    return [carrier.lazy for carrier in outputs]
