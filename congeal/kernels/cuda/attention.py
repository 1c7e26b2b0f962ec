"""Finds `softmax(f(q @ k)) @ v`, for any elementwise `f`, and makes it one kernel.

The kernel takes the keys a tile at a time, and rescales its running sums whenever a row's maximum
grows, so the scores are never stored.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cuda.arithmetic import identity, to_memory
from congeal.kernels.cuda.writer import Rendered, Site, Writer
from congeal.kernels.expressions import Buffer, Expr
from congeal.kernels.layouts import Lazy, estimate, is_below
from congeal.kernels.loops import Kernel
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering
from congeal.runtime import prims
from congeal.runtime.dtypes import HALVES, float32
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.primitive import PRIMITIVES, Primitive
from congeal.runtime.sizes import Size, Sizes, product

_WARPS, _QUERIES_PER_WARP, _KEYS = 4, 4, 32
_QUERIES = _WARPS * _QUERIES_PER_WARP
_DEEPEST = 128  # the tiles of deeper heads would not fit shared memory
_LONGEST_CHAIN = 8

# It stands in a program only on the way to a GPU, so no file or other back end may know it.
FUSED = Primitive("attention", lambda *_, **__: None, lambda *_, **__: None)
del PRIMITIVES[FUSED.name]


@dataclass(frozen=True)
class _Found:
    """The ops that one kernel replaces."""

    product: Op  # of queries and keys
    chain: list[Op]  # elementwise, from there to the scores
    softmax: list[Op]
    maximum: Op

    @property
    def extras(self) -> list[Value]:
        """What the chain reads from elsewhere."""
        own = {op.output for op in (self.product, *self.chain)}
        return list(dict.fromkeys(x for op in self.chain for x in op.inputs if x not in own))


class _NoMatch(Exception):
    pass


def _match(last: Op) -> _Found:
    softmax: list[Op] = []
    shape = last.inputs[0].shape

    def inputs(value: Value, primitive: Primitive, **attrs: Any) -> tuple[Value, ...]:
        op = value.producer
        if op is None or op.primitive is not primitive or op.attrs | attrs != op.attrs:
            raise _NoMatch
        softmax.append(op)
        return op.inputs

    def reduced(value: Value, primitive: Primitive) -> Value:
        (row,) = inputs(value, prims.reshape, shape=(*shape[:-1], 1))
        return inputs(row, primitive, axes=(len(shape) - 1,))[0]

    weights = last.inputs[0]
    if weights.dtype in HALVES:
        (weights,) = inputs(weights, prims.cast)
    powers, scale = inputs(weights, prims.multiply)
    one, total = inputs(scale, prims.divide)
    scores, top = inputs(inputs(powers, prims.exp)[0], prims.subtract)
    is_one = one.producer and one.producer.primitive is prims.constant and not one.ndim
    if not is_one or one.producer.attrs["value"] != 1 or scores.dtype != float32:  # type: ignore[union-attr]
        raise _NoMatch
    if (
        reduced(total, prims.reduce_sum) is not powers
        or reduced(top, prims.reduce_max) is not scores
    ):
        raise _NoMatch
    product, *chain = _path_from_product(scores, _LONGEST_CHAIN) or [last]
    depths = product.inputs[0].shape[-1], last.output.shape[-1]
    # One query, as in decoding, would leave most of a block idle.
    is_worthwhile = product is not last and shape[-2] != 1 and 0 not in (*shape, *depths)
    fits = all(is_below(depth, _DEEPEST + 1) for depth in depths)
    is_narrow = product.output.dtype in (*HALVES, float32)
    if not (is_worthwhile and fits and is_narrow and last.output.shape[:-1] == shape[:-1]):
        raise _NoMatch
    return _Found(product, chain, softmax, maximum=softmax[-1])


def _path_from_product(value: Value, reach: int) -> list[Op]:
    op = value.producer
    if op is not None and op.primitive is prims.matmul:
        return [op]
    if op and reach and op.primitive.kind == "elementwise" and op.primitive is not prims.wrap_index:
        for source in op.inputs:
            if source.shape == value.shape and (path := _path_from_product(source, reach - 1)):
                return [*path, op]
    return []


def fuse_attention(program: Program) -> None:
    """Rewrite an optimised program in place."""
    regions = [region for op in program.body.walk() for region in op.regions]
    for block in [program.body, *regions] if program.switches.fuse else []:
        _fuse_in(block)


def _fuse_in(block: Block) -> None:
    products = [op for op in block.ops if op.primitive is prims.matmul]
    uses = Counter(x for op in block.ops if products for x in op.dependencies()) + Counter(
        block.results
    )
    for last in products:
        try:
            found = _match(last)
        except _NoMatch:
            continue
        inner = [found.product, *found.chain, *found.softmax]
        inside = Counter(x for op in (*inner, last) for x in op.dependencies())
        is_private = all(
            op.output.block is block and uses[op.output] == inside[op.output] for op in inner
        )
        given = (*found.product.inputs, last.inputs[1], *found.extras)
        if is_private and not any(x.producer in inner for x in given):
            last.primitive, last.inputs, last.attrs = FUSED, given, {"found": found}
            block.ops = [op for op in block.ops if op not in inner]


@dataclass(frozen=True)
class Attention(Kernel):
    """Each expression is over the axes of `batch`, and then the two that are named beside it."""

    batch: Sizes
    queries: Size
    keys: Size
    depth: int
    width: int
    query: Expr  # query, depth
    key: Expr  # depth, key
    value: Expr  # key, width
    score: Expr  # query, key; it reads the product as "accumulated"
    out: Buffer

    @property
    def writes(self) -> set[Buffer]:
        return {self.out}


def lower_attention(
    lower: Lowering, q: Lazy, k: Lazy, v: Lazy, *extras: Lazy, found: _Found
) -> Lazy:
    """The rule for `FUSED`."""
    shape = found.product.output.shape
    batch, (queries, keys) = shape[:-2], shape[-2:]
    lower.check(
        conditions.at_most(1, keys), partial(conditions.explain, found.maximum), sizes=shape
    )
    known = {
        x: lower.reusable(lazy).stretched(shape).expr
        for x, lazy in zip(found.extras, extras, strict=True)
    }
    known[found.product.output] = score = ex.cast(ex.make("accumulated", float32), q.expr.dtype)
    for op in found.chain:
        args = [known[x] for x in op.inputs]
        is_cast = op.primitive is prims.cast
        score = ex.cast(args[0], op.output.dtype) if is_cast else ex.apply(op.primitive.name, *args)
        known[op.output] = score
    k, v = lower.reusable(k), lower.reusable(v)
    query, key, value = (x.stretched(batch + x.shape[-2:]).expr for x in (q, k, v))
    out = lower.empty(v.expr.dtype, lower.op.output.shape)
    depth, width = estimate(q.shape[-1]), estimate(v.shape[-1])  # both are static
    lower.launch(
        Attention(batch, queries, keys, depth, width, query, key, value, score, out.buffer)
    )
    return out


def render_attention(kernel: Attention, writer: Writer) -> Rendered:
    """A block takes some queries of one head. A lane scores one key, and sums a few columns."""
    depth, width, rank = kernel.depth, kernel.width, len(kernel.batch)
    threads, columns, lowest = _WARPS * 32, -(-width // 32), identity("maximum", float32)
    each_query = f"for (int i = 0; i < {_QUERIES_PER_WARP}; ++i)"
    each_column = f"for (int c = 0; c < {columns}; ++c)"
    writer.line(f"""
const i64 queries = {writer.size(kernel.queries)}, keys = {writer.size(kernel.keys)};
const i64 tiles = (queries + {_QUERIES - 1}) / {_QUERIES}, head = blockIdx.x / tiles;
const i64 first_query = blockIdx.x % tiles * {_QUERIES};
const int lane = threadIdx.x % 32, mine = threadIdx.x / 32 * {_QUERIES_PER_WARP};
__shared__ float q[{_QUERIES}][{depth}], k[{_KEYS}][{depth | 1}], v[{_KEYS}][{columns * 32}];
float top[{_QUERIES_PER_WARP}], total[{_QUERIES_PER_WARP}] = {{}};
float mixed[{_QUERIES_PER_WARP}][{columns}] = {{}};
#pragma unroll
{each_query} top[i] = {lowest};""")
    head = Site(writer.unravel("head", kernel.batch, 0))

    def fill(tile: str, rows: int, length: int, inside: str, expr: Expr, *axes: str) -> None:
        with writer.block(f"for (int n = threadIdx.x; n < {rows * length}; n += {threads})"):
            writer.line(f"const int row = n / {length}, column = n % {length};")
            writer.line(f"{tile}[row][column] = 0;")
            with writer.block(f"if ({inside})"):
                site = head.at(dict(enumerate(axes, rank)))
                writer.line(f"{tile}[row][column] = {writer.value(expr, site)};")

    fill(
        "q",
        _QUERIES,
        depth,
        "first_query + row < queries",
        kernel.query,
        "(first_query + row)",
        "column",
    )
    with writer.block(f"for (i64 first = 0; first < keys; first += {_KEYS})"):
        fill("k", _KEYS, depth, "first + row < keys", kernel.key, "column", "(first + row)")
        inside = f"first + row < keys && column < {width}"
        fill("v", _KEYS, columns * 32, inside, kernel.value, "(first + row)", "column")
        writer.line(f"""
__syncthreads();
float weight[{_QUERIES_PER_WARP}] = {{}};
#pragma unroll 8
for (int d = 0; d < {depth}; ++d) {{
  #pragma unroll
  {each_query} weight[i] = fmaf(q[mine + i][d], k[lane][d], weight[i]);
}}""")
        with writer.block(each_query, unrolled=True):
            writer.line(f"float score = {lowest};")
            with writer.block("if (first_query + mine + i < queries && first + lane < keys)"):
                site = head.at({rank: "(first_query + mine + i)", rank + 1: "(first + lane)"})
                site.known[ex.make("accumulated", float32)] = "weight[i]"
                writer.line(f"score = {writer.value(kernel.score, site)};")
            writer.line(f"""
float most = larger(top[i], score);
for (int by = 16; by; by /= 2) most = larger(most, __shfl_xor_sync(WARP, most, by));
const float base = most == {lowest} ? 0 : most, decay = expf(top[i] - base);
top[i] = most;
weight[i] = expf(score - base);
total[i] = fmaf(total[i], decay, weight[i]);
#pragma unroll
{each_column} mixed[i][c] *= decay;""")
        writer.line(f"""
#pragma unroll 8
for (int key = 0; key < {_KEYS}; ++key) {{
  #pragma unroll
  {each_query} {{
    const float share = __shfl_sync(WARP, weight[i], key);
    #pragma unroll
    {each_column} mixed[i][c] = fmaf(share, v[key][c * 32 + lane], mixed[i][c]);
  }}
}}
__syncthreads();""")
    result = to_memory("mixed[i][c] / total[i]", kernel.out.dtype)
    with writer.block(each_query, unrolled=True):
        writer.line(f"""
for (int by = 16; by; by /= 2) total[i] += __shfl_xor_sync(WARP, total[i], by);
const i64 query = first_query + mine + i;
#pragma unroll
{each_column} if (query < queries && c * 32 + lane < {width})
  {writer.names[kernel.out]}[(head * queries + query) * {width} + c * 32 + lane] = {result};""")

    def launch(work: Any, function: Any, given: tuple[int, ...], heads: int, queries: int) -> None:
        if blocks := heads * -(-queries // _QUERIES):
            work.queue(function, (blocks,), (threads,), given)

    return Rendered(writer.text(threads), launch, (product(kernel.batch), kernel.queries))
