"""Renders `Random`: Philox4x64-10, with a thread for each block, and so the CPU's numbers."""

from __future__ import annotations

from congeal.kernels.cuda.writer import THREADS, Rendered, Writer, launch_threads
from congeal.kernels.loops import Random
from congeal.runtime.dtypes import float64

_AS_DOUBLES = "out[block * 4 + i] = (double)(words[i] >> 11) / 9007199254740992.0;"
_AS_FLOATS = """{
  out[block * 8 + 2 * i] = (float)((unsigned)words[i] >> 8) / 16777216.0f;
  out[block * 8 + 2 * i + 1] = (float)(unsigned)(words[i] >> 40) / 16777216.0f;
}"""


def render_random(kernel: Random, writer: Writer) -> Rendered:
    """Write the kernel."""
    site = writer.thread_position((kernel.blocks,))
    seed, draw = writer.value(kernel.seed, site), writer.value(kernel.draw, site)
    writer.line(f"""
const auto out = {writer.names[kernel.out]};
const i64 block = {site.positions[0]};
const u64 first = 0xD2E7470EE14C6C93ULL, second = 0xCA5A826395121157ULL;
u64 words[4] = {{(u64)block + 1, 0, (u64){draw}, 0}}, keys[2] = {{(u64){seed}, 0}};
#pragma unroll
for (int turn = 0; turn < 10; ++turn) {{
  const u64 left = words[0], right = words[2];
  words[0] = __umul64hi(right, second) ^ words[1] ^ keys[0];
  words[1] = right * second;
  words[2] = __umul64hi(left, first) ^ words[3] ^ keys[1];
  words[3] = left * first;
  keys[0] += 0x9E3779B97F4A7C15ULL;
  keys[1] += 0xBB67AE8584CAA73BULL;
}}
#pragma unroll
for (int i = 0; i < 4; ++i) {_AS_DOUBLES if kernel.out.dtype == float64 else _AS_FLOATS}""")
    return Rendered(writer.text(THREADS), launch_threads(), (kernel.blocks,))
