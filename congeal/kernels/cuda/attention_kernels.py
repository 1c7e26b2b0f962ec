"""Renders `Attention`. The keys are taken a few at a time, and the running sums are rescaled
whenever a row's maximum grows, so the scores are never stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.cuda.arithmetic import identity, to_memory
from congeal.kernels.cuda.writer import ENOUGH_BLOCKS, THREADS, Rendered, Site, Writer
from congeal.kernels.expressions import Buffer, Expr
from congeal.kernels.loops import Kernel
from congeal.runtime.dtypes import float32
from congeal.runtime.sizes import Size, Sizes, product

DEEPEST = 256  # the tiles of deeper heads would not fit shared memory
PRODUCT = ex.make("accumulated", float32)

_LOWEST = identity("maximum", float32)
_TILE_WARPS, _TILE_KEYS = 4, 32
_KEYS_AT_ONCE = 4  # of a warp that has one query, so that their loads overlap
_LEAST_PIECE = 256  # keys


@dataclass(frozen=True)
class Attention(Kernel):
    """Each expression is over the axes of `batch`, and then the two that are named beside it."""

    batch: Sizes
    queries: Size
    keys: Size
    normalised: Size  # the length of the softmax; if it is 1, its weight goes to every key
    depth: int
    width: int
    query: Expr  # query, depth
    key: Expr  # depth, key
    value: Expr  # key, width
    score: Expr  # query, key; it reads `PRODUCT`
    out: Buffer

    @property
    def writes(self) -> set[Buffer]:
        return {self.out}


def render_attention(kernel: Attention, writer: Writer) -> Rendered:
    """Choose a form for the kernel, and write it."""
    return (_one_query if kernel.queries == 1 else _in_tiles)(kernel, writer)


def _result(kernel: Attention, writer: Writer, mean: str) -> str:
    """What is stored for a weighted mean of the values."""
    if kernel.normalised != kernel.keys:
        mean = f"keys ? {mean} * (keys / {writer.size(kernel.normalised)}) : 0"
    return to_memory(mean, kernel.out.dtype)


class _Head:
    """Writes the kernel's expressions for the head whose number is in `head`."""

    def __init__(self, kernel: Attention, writer: Writer) -> None:
        self.writer, self.rank = writer, len(kernel.batch)
        self.site = Site(writer.unravel("head", kernel.batch, 0))
        for part in ex.walk([kernel.query, kernel.key, kernel.value, kernel.score]):
            if not part.buffers and not part.axes >> self.rank:
                writer.value(part, self.site)

    def assign(self, target: str, inside: str, expr: Expr, *axes: str, product: str = "") -> None:
        """Set `target` to an element, if that is `inside` its tensor."""
        with self.writer.block(f"if ({inside})"):
            site = self.site.at(dict(enumerate(axes, self.rank)))
            site.known[PRODUCT] = product
            self.writer.line(f"{target} = {self.writer.value(expr, site)};")


def _in_tiles(kernel: Attention, writer: Writer) -> Rendered:
    """A block takes some queries of one head. A lane scores one key, and sums a few columns."""
    depth, width, columns = kernel.depth, kernel.width, -(-kernel.width // 32)
    per_warp = 4 if max(depth, width) <= DEEPEST - 32 else 2
    per_block, threads = _TILE_WARPS * per_warp, _TILE_WARPS * 32
    each_query = f"for (int i = 0; i < {per_warp}; ++i)"
    each_column = f"for (int c = 0; c < {columns}; ++c)"
    writer.line(f"""
const i64 queries = {writer.size(kernel.queries)}, keys = {writer.size(kernel.keys)};
const i64 tiles = (queries + {per_block - 1}) / {per_block}, head = blockIdx.x / tiles;
const i64 first_query = blockIdx.x % tiles * {per_block};
const int lane = threadIdx.x % 32, mine = threadIdx.x / 32 * {per_warp};
// `tile` has some keys, and then their values.
__shared__ float q[{per_block}][{depth}], tile[{_TILE_KEYS}][{max(depth, columns * 32) | 1}];
float top[{per_warp}], total[{per_warp}] = {{}}, mixed[{per_warp}][{columns}] = {{}};
#pragma unroll
{each_query} top[i] = {_LOWEST};""")
    head = _Head(kernel, writer)

    def fill(tile: str, rows: int, length: int, inside: str, expr: Expr, *axes: str) -> None:
        with writer.block(f"for (int n = threadIdx.x; n < {rows * length}; n += {threads})"):
            writer.line(f"const int row = n / {length}, column = n % {length};")
            writer.line(f"{tile}[row][column] = 0;")
            head.assign(f"{tile}[row][column]", inside, expr, *axes)

    query, key = "(first_query + row)", "(first + row)"
    fill("q", per_block, depth, f"{query} < queries", kernel.query, query, "column")
    with writer.block(f"for (i64 first = 0; first < keys; first += {_TILE_KEYS})"):
        fill("tile", _TILE_KEYS, depth, f"{key} < keys", kernel.key, "column", key)
        writer.line(f"""
__syncthreads();
float weight[{per_warp}] = {{}};
#pragma unroll 8
for (int d = 0; d < {depth}; ++d) {{
  #pragma unroll
  {each_query} weight[i] = fmaf(q[mine + i][d], tile[lane][d], weight[i]);
}}
__syncthreads();""")
        inside = f"{key} < keys && column < {width}"
        fill("tile", _TILE_KEYS, columns * 32, inside, kernel.value, key, "column")
        with writer.block(each_query, unrolled=True):
            writer.line(f"float score = {_LOWEST};")
            axes = "(first_query + mine + i)", "(first + lane)"
            inside = "{} < queries && {} < keys".format(*axes)
            head.assign("score", inside, kernel.score, *axes, product="weight[i]")
            writer.line(f"""
float most = larger(top[i], score);
for (int by = 16; by; by /= 2) most = larger(most, __shfl_xor_sync(WARP, most, by));
const float base = most == {_LOWEST} ? 0 : most, decay = expf(top[i] - base);
top[i] = most;
weight[i] = expf(score - base);
total[i] = fmaf(total[i], decay, weight[i]);
#pragma unroll
{each_column} mixed[i][c] *= decay;""")
        writer.line(f"""
__syncthreads();
#pragma unroll 8
for (int key = 0; key < {_TILE_KEYS}; ++key) {{
  #pragma unroll
  {each_query} {{
    const float share = __shfl_sync(WARP, weight[i], key);
    #pragma unroll
    {each_column} mixed[i][c] = fmaf(share, tile[key][c * 32 + lane], mixed[i][c]);
  }}
}}
__syncthreads();""")
    result = _result(kernel, writer, "mixed[i][c] / total[i]")
    with writer.block(each_query, unrolled=True):
        writer.line(f"""
for (int by = 16; by; by /= 2) total[i] += __shfl_xor_sync(WARP, total[i], by);
const i64 query = first_query + mine + i;
#pragma unroll
{each_column} if (query < queries && c * 32 + lane < {width})
  {writer.names[kernel.out]}[(head * queries + query) * {width} + c * 32 + lane] = {result};""")

    def launch(work: Any, function: Any, given: tuple[int, ...], heads: int, queries: int) -> None:
        if blocks := heads * -(-queries // per_block):
            work.queue(function, (blocks,), (threads,), given)

    text = writer.text(threads, resident=4)
    return Rendered(text, launch, (product(kernel.batch), kernel.queries))


def _one_query(kernel: Attention, writer: Writer) -> Rendered:
    """As in decoding. A block takes one head, and its warps share out the keys.

    A warp ends with a record of its maximum, its total and its sums, and the block merges those.
    A long cache is cut into pieces, whose merged records a second `stage` merges in the same way.
    """
    depth, width, warps, record = kernel.depth, kernel.width, THREADS // 32, kernel.width + 2
    slices, columns = -(-depth // 32), -(-width // 32)
    each_key = f"for (int i = 0; i < {_KEYS_AT_ONCE}; ++i)"
    each_slice, each_column = (f"for (int c = 0; c < {n}; ++c)" for n in (slices, columns))
    key, column = "(first + i)", "(c * 32 + lane)"
    writer.line(f"""
const i64 keys = {writer.size(kernel.keys)}, head = blockIdx.x;
const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
__shared__ float records[{warps}][{record}];""")
    head = _Head(kernel, writer)
    with writer.block("if (stage == 0)"):
        writer.line(f"float top = {_LOWEST}, total = 0, mixed[{columns}] = {{}};")
        writer.line(f"float q[{slices}] = {{}};")
        with writer.block(each_slice, unrolled=True):
            head.assign("q[c]", f"{column} < {depth}", kernel.query, "0LL", column)
        start = f"((i64)blockIdx.y * {warps} + warp) * {_KEYS_AT_ONCE}"
        step = f"pieces * {warps * _KEYS_AT_ONCE}"
        with writer.block(f"for (i64 first = {start}; first < keys; first += {step})"):
            writer.line(f"float scores[{_KEYS_AT_ONCE}], most = top;")
            with writer.block(each_key, unrolled=True):
                writer.line("float dot = 0;")
                with writer.block(each_slice, unrolled=True):
                    writer.line("float k = 0;")
                    head.assign("k", f"{key} < keys && {column} < {depth}", kernel.key, column, key)
                    writer.line("dot = fmaf(q[c], k, dot);")
                writer.line("for (int by = 16; by; by /= 2) dot += __shfl_xor_sync(WARP, dot, by);")
                writer.line(f"scores[i] = {_LOWEST};")
                head.assign("scores[i]", f"{key} < keys", kernel.score, "0LL", key, product="dot")
                writer.line("most = larger(most, scores[i]);")
            writer.line(f"""
const float base = most == {_LOWEST} ? 0 : most, decay = expf(top - base);
top = most;
total *= decay;
#pragma unroll
{each_column} mixed[c] *= decay;""")
            with writer.block(each_key, unrolled=True):
                writer.line("const float weight = expf(scores[i] - base);\ntotal += weight;")
                with writer.block(each_column, unrolled=True):
                    writer.line("float v = 0;")
                    inside = f"{key} < keys && {column} < {width}"
                    head.assign("v", inside, kernel.value, key, column)
                    writer.line("mixed[c] = fmaf(weight, v, mixed[c]);")
        writer.line(f"""
if (lane == 0) records[warp][0] = top, records[warp][1] = total;
#pragma unroll
{each_column} if ({column} < {width}) records[warp][2 + {column}] = mixed[c];
__syncthreads();""")
    writer.line(f"""
if (threadIdx.x >= {width}) return;
const float* from = stage ? partials + head * pieces * {record} : &records[0][0];
const int count = stage ? (int)pieces : {warps};
float top = {_LOWEST}, total = 0, mixed = 0;
for (int i = 0; i < count; ++i) top = larger(top, from[i * {record}]);
for (int i = 0; i < count; ++i, from += {record}) {{
  const float decay = expf(from[0] - (top == {_LOWEST} ? 0 : top));
  total = fmaf(from[1], decay, total);
  mixed = fmaf(from[2 + threadIdx.x], decay, mixed);
}}
if (stage == 0 && pieces > 1) {{
  float* to = partials + (head * pieces + blockIdx.y) * {record};
  if (threadIdx.x == 0) to[0] = top, to[1] = total;
  to[2 + threadIdx.x] = mixed;
}} else {{
  {writer.names[kernel.out]}[head * {width} + threadIdx.x] =
    {_result(kernel, writer, "mixed / total")};
}}""")

    def launch(work: Any, function: Any, given: tuple[int, ...], heads: int, keys: int) -> None:
        if not heads:
            return
        if (pieces := min(ENOUGH_BLOCKS // heads, keys // _LEAST_PIECE)) < 2:
            return work.queue(function, (heads,), (THREADS,), (*given, 0, 1, 0))
        partials = work.allocate(4 * heads * pieces * record)
        for stage, height in enumerate((pieces, 1)):
            arguments = (*given, stage, pieces, partials.address)
            work.queue(function, (heads, height), (THREADS,), arguments)
        work.release(partials)

    text = writer.text(THREADS, "i64 stage", "i64 pieces", "float* partials", resident=2)
    return Rendered(text, launch, (product(kernel.batch), kernel.keys))
