"""Finds `softmax(f(q @ k)) @ v`, for any elementwise `f`, and makes it one kernel.

Broadcasts and reshapes may come between the steps. Working back from the last product, each of
them changes the coordinates at which the steps before it are computed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from congeal.kernels import expressions as ex
from congeal.kernels.cuda.attention_kernels import DEEPEST, PRODUCT, Attention
from congeal.kernels.cuda.coordinates import ORIGIN, combined, element_at, unravelled
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import Lazy, dense_strides, estimate, is_below
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import RULES, Lowering
from congeal.runtime import prims
from congeal.runtime.dtypes import HALVES, float32, int64
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.primitive import PRIMITIVES, Primitive
from congeal.runtime.sizes import Sizes

Coordinates: TypeAlias = tuple[Expr, ...]

_LAYOUTS = (prims.broadcast, prims.reshape, prims.assume)
_MOST_STEPS = 64  # that are searched for the first product

# These stand in a program only on the way to a GPU, so no file or other back end may know them.
FUSED, UNSTORED = (
    Primitive(name, lambda *_, **__: None, lambda *_, **__: None)
    for name in ("attention", "unstored")
)
del PRIMITIVES[FUSED.name], PRIMITIVES[UNSTORED.name]


@dataclass(frozen=True)
class _Found:
    """The ops that one kernel replaces."""

    chain: list[Op]  # from the product of queries and keys to the scores
    softmax: list[Op]  # and from there to the last product
    places: dict[Value, Coordinates]  # of each value of the chain, for one weight

    @property
    def extras(self) -> list[Value]:
        """What the chain reads from elsewhere."""
        read = (x for op in self.chain[1:] for x in op.inputs)
        return list(dict.fromkeys(x for x in read if x not in self.places))


class _NoMatch(Exception):
    pass


def _is_narrow(value: Value) -> bool:
    return value.dtype == float32 or value.dtype in HALVES


def _stretched_from(shape: Sizes, result: Sizes, place: Coordinates) -> Coordinates:
    """Where an element of a broadcast comes from. A dynamic size may turn out to be 1."""
    added, found = len(result) - len(shape), []
    for size, goal, coordinate in zip(shape, result[added:], place[added:], strict=True):
        if size != goal and not isinstance(size, int):
            moves = ex.apply("not_equal", ex.index(size), ex.index(1))
            coordinate = ex.apply("multiply", coordinate, ex.cast(moves, int64))
        found.append(ORIGIN if size == 1 else coordinate)
    return tuple(found)


def _place_of(source: Value, op: Op, place: Coordinates) -> Coordinates:
    """Where `op` reads an input, for the element of its result at `place`."""
    shape = op.output.shape
    if op.primitive is prims.assume:
        return place
    if op.primitive is not prims.reshape:
        return _stretched_from(source.shape, shape, place)
    if min(source.ndim, len(shape)) < 2 or source.shape[-2:] != shape[-2:]:
        raise _NoMatch
    head = combined(0, dense_strides(shape[:-2]), place)
    return (*unravelled(head, source.shape[:-2]), *place[-2:])


def _softmax_before(last: Op) -> tuple[list[Op], Value, Coordinates]:
    """The ops that make the left side of a product; their scores, and where those are read."""
    ops: list[Op] = []

    def inputs(value: Value, *primitives: Primitive, **attrs: Any) -> tuple[Value, ...]:
        op = value.producer
        if op is None or op.primitive not in primitives or op.attrs | attrs != op.attrs:
            raise _NoMatch
        ops.append(op)
        return op.inputs

    def reduced(value: Value, primitive: Primitive, of: Value) -> None:
        (row,) = inputs(value, prims.reshape, shape=(*of.shape[:-1], 1))
        if inputs(row, primitive, axes=(of.ndim - 1,))[0] is not of:
            raise _NoMatch

    weights, shape = last.inputs[0], (*last.output.shape[:-1], last.inputs[0].shape[-1])
    place = _stretched_from(weights.shape, shape, tuple(map(ex.along, range(len(shape)))))
    while (op := weights.producer) and op.primitive in (*_LAYOUTS, prims.cast):
        (weights,) = inputs(weights, op.primitive)
        if weights.ndim < 2 or not _is_narrow(weights):
            raise _NoMatch
        place = _place_of(weights, op, place)
    powers, total = inputs(weights, prims.multiply, prims.divide)
    if ops[-1].primitive is prims.multiply:
        one, total = inputs(total, prims.divide)
        source = one.producer
        is_number = source is not None and source.primitive is prims.constant and not one.ndim
        if not is_number or source.attrs["value"] != 1:  # type: ignore[union-attr]
            raise _NoMatch
    scores, top = inputs(inputs(powers, prims.exp)[0], prims.subtract)
    reduced(total, prims.reduce_sum, powers)
    reduced(top, prims.reduce_max, scores)
    return ops, scores, place


def _chains_to(scores: Value, order: dict[Op, int]) -> Iterator[list[Op]]:
    """For each product that leads to the scores: that, and then the ops on the way."""
    earlier: set[Op] = set()
    waiting = [scores]
    for value in waiting:
        op = value.producer
        if op is None or op not in order or op in earlier or len(earlier) == _MOST_STEPS:
            continue
        is_step = op.primitive.kind == "elementwise" and op.primitive is not prims.wrap_index
        if is_step or op.primitive in _LAYOUTS:
            earlier.add(op)
            waiting += op.inputs
        elif op.primitive is prims.matmul:
            earlier.add(op)
    ops = sorted(earlier, key=order.__getitem__)
    for product in (op for op in ops if op.primitive is prims.matmul):
        chain = [product]
        for op in ops:
            if op.primitive is not prims.matmul and any(x.producer in chain for x in op.inputs):
                chain.append(op)
        yield chain


def _places_in(chain: list[Op], last: Coordinates) -> dict[Value, Coordinates]:
    places = {chain[-1].output: last}
    for op in chain[:0:-1]:
        for source in (x for x in op.inputs if x.producer in chain):
            place = _place_of(source, op, places[op.output])
            if places.setdefault(source, place) != place:
                raise _NoMatch
    return places


def _match(last: Op, order: dict[Op, int], uses: Counter[Value]) -> _Found:
    softmax, scores, place = _softmax_before(last)
    for chain in _chains_to(scores, order):
        q, k = chain[0].inputs
        depths = q.shape[-1], last.output.shape[-1]
        fits = all(depth != 0 and is_below(depth, DEEPEST + 1) for depth in depths)
        is_narrow = all(map(_is_narrow, (q, scores, last.output)))
        if not (fits and is_narrow) or 0 in (*scores.shape, *last.output.shape):
            continue
        inner = {*chain, *softmax}
        inside = Counter(x for op in (*inner, last) for x in op.dependencies())
        is_private = all(op in order and uses[op.output] == inside[op.output] for op in inner)
        found = _Found(chain, softmax, _places_in(chain, place))
        given = (q, k, last.inputs[1], *found.extras)
        if is_private and not any(x.producer in inner for x in given):
            return found
    raise _NoMatch


def fuse_attention(program: Program) -> None:
    """Rewrite an optimised program in place."""
    regions = [region for op in program.body.walk() for region in op.regions]
    for block in [program.body, *regions] if program.switches.fuse else []:
        _fuse_in(block)


def _fuse_in(block: Block) -> None:
    products = [op for op in block.ops if op.primitive is prims.matmul]
    if len(products) < 2:
        return
    order = {op: at for at, op in enumerate(block.ops)}
    uses = Counter(x for op in block.ops for x in op.dependencies()) + Counter(block.results)
    for last in products:
        try:
            found = _match(last, order, uses)
        except _NoMatch:
            continue
        given = (*found.chain[0].inputs, last.inputs[1], *found.extras)
        last.primitive, last.inputs, last.attrs = FUSED, given, {"found": found}
        for op in (*found.chain, *found.softmax):
            block.ops[order[op]] = Op(UNSTORED, (), {"op": op}, location=op.location)


def lower_unstored(lower: Lowering, op: Op) -> list[Lazy]:
    """The rule for `UNSTORED`: the checks of an op whose work the kernel does, where they were."""
    lower.op, shape = op, op.inputs[0].shape
    if op.primitive in _LAYOUTS:
        RULES[op.primitive](lower, Lazy(shape, ex.constant(0, op.output.dtype)), **op.attrs)
    elif op.primitive is prims.reduce_max:
        lower.require(conditions.at_most(1, shape[-1]))
    return []


def lower_attention(
    lower: Lowering, q: Lazy, k: Lazy, v: Lazy, *extras: Lazy, found: _Found
) -> Lazy:
    """The rule for `FUSED`."""
    (product, *steps), given = found.chain, dict(zip(found.extras, extras, strict=True))
    known = {product.output: ex.cast(PRODUCT, q.expr.dtype)}

    def element(x: Lazy, place: Coordinates) -> Expr:
        return element_at(x.expr, place[len(place) - len(x.shape) :])

    for op in steps:
        place = found.places[op.output]
        args = [known[x] if x in known else element(given[x], place) for x in op.inputs]
        if op.primitive in (*_LAYOUTS, prims.cast):
            known[op.output] = ex.cast(args[0], op.output.dtype)
        else:
            known[op.output] = ex.apply(op.primitive.name, *args)
    shape = lower.op.output.shape
    batch, queries, keys = shape[:-2], shape[-2], v.shape[-2]
    if queries != 1:
        k, v = lower.reusable(k), lower.reusable(v)
    *head, row, column = found.places[product.output]
    query = element(q, (*head, row, ex.along(len(batch) + 1)))
    key = element(k, (*head, ex.along(len(batch)), column))
    value, score = v.stretched(batch + v.shape[-2:]).expr, known[found.chain[-1].output]
    out = lower.empty(v.expr.dtype, shape)
    depth, width = estimate(q.shape[-1]), estimate(v.shape[-1])  # both are static
    sizes = batch, queries, keys, found.chain[-1].output.shape[-1], depth, width
    lower.launch(Attention(*sizes, query, key, value, score, out.buffer))
    return out
