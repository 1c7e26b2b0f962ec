"""Renders `Sort`. Every element finds its own place: first in a tile, by counting the elements
that go before it, and then in each merge of two runs, by a binary search in the other run."""

from __future__ import annotations

from typing import Any

from congeal.kernels.cuda.writer import THREADS, Rendered, Writer
from congeal.kernels.loops import Sort


def render_sort(kernel: Sort, writer: Writer) -> Rendered:
    """One kernel for all the steps: `run` is the length of the sorted runs, or 0 at first."""
    keys, order, spare = (writer.names[b] for b in (kernel.keys, kernel.order, kernel.spare))
    writer.line(f"""
const i64 length = {writer.size(kernel.length)}, tiles = (length + {THREADS - 1}) / {THREADS};
const i64 row = blockIdx.x / tiles * length, first = blockIdx.x % tiles * {THREADS};
const i64 at = first + threadIdx.x;
const i64* keys = {keys} + row;
const i64* from = (ends_in_order ? {spare} : {order}) + row;
i64* to = (ends_in_order ? {order} : {spare}) + row;
if (run == 0) {{
  __shared__ i64 tile[{THREADS}];
  if (at < length) tile[threadIdx.x] = keys[at];
  __syncthreads();
  if (at >= length) return;
  const i64 key = tile[threadIdx.x];
  const int count = (int)smaller<i64>(length - first, {THREADS});
  int before = 0;
  for (int i = 0; i < count; ++i) before += tile[i] < key || (tile[i] == key && i < threadIdx.x);
  to[first + before] = at;
}} else if (at < length) {{
  const i64 start = at / (2 * run) * (2 * run), middle = smaller<i64>(start + run, length);
  const bool is_left = at < middle;
  const i64 position = from[at], key = keys[position];
  i64 low = is_left ? middle : start, high = is_left ? smaller<i64>(middle + run, length) : middle;
  while (low < high) {{
    const i64 probe = (low + high) / 2, other = keys[from[probe]];
    if (other < key || (other == key && !is_left)) low = probe + 1; else high = probe;
  }}
  to[at + low - middle] = position;
}}""")
    text = writer.text(THREADS, "i64 run", "i64 ends_in_order")
    return Rendered(text, _launch, (kernel.rows, kernel.length))


def _launch(work: Any, function: Any, given: tuple[int, ...], rows: int, length: int) -> None:
    tiles = -(-length // THREADS)
    runs = [0, *(THREADS << merge for merge in range((tiles - 1).bit_length()))]
    for step, run in enumerate(runs if rows * tiles else ()):
        work.queue(function, (rows * tiles,), (THREADS,), (*given, run, (len(runs) - step) % 2))
