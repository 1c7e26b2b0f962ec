"""Copies outputs over the inputs that they replace, where no kernel wrote them there directly.

So a training step's state keeps its addresses, and its graph can be replayed. This is a kernel
because, unlike a plain copy, that does nothing after a failed check.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from congeal.kernels.cuda.writer import ENOUGH_BLOCKS, THREADS, Rendered, Writer
from congeal.kernels.expressions import Buffer
from congeal.kernels.loops import Kernel

_COPIES = 16  # in one launch


@dataclass(frozen=True)
class Replace(Kernel):
    """Its launch takes a list of copies, each a target, a source and a number of bytes."""

    @property
    def writes(self) -> set[Buffer]:
        return set()


def render_replace(_: Replace, writer: Writer) -> Rendered:
    """Each row of the grid does one copy."""
    writer.line("char* to = 0;\nconst char* from = 0;\ni64 size = 0;")
    for at in range(_COPIES):
        writer.line(f"if (blockIdx.y == {at}) to = to{at}, from = from{at}, size = size{at};")
    writer.line(f"""
for (i64 at = ((i64)blockIdx.x * {THREADS} + threadIdx.x) * 16; at < size; at += step) {{
  const int count = (int)smaller<i64>(size - at, 16);
  store_pack(to + at, count, load_pack<16>(from + at, count));
}}""")
    copies = (f"char* to{at}, const char* from{at}, i64 size{at}" for at in range(_COPIES))
    return Rendered(writer.text(THREADS, "i64 step", *copies), _launch, ())


def _launch(work: Any, function: Any, given: tuple[int, ...], copies: list[Any]) -> None:
    copies, per_block = sorted(copies, key=lambda copy: copy[2]), THREADS * 16
    for first in range(0, len(copies), _COPIES):
        some = copies[first : first + _COPIES]
        blocks = min(-(-some[-1][2] // per_block), ENOUGH_BLOCKS)
        words = [word for copy in some for word in copy] + [0] * 3 * (_COPIES - len(some))
        work.queue(function, (blocks, len(some)), (THREADS,), (*given, blocks * per_block, *words))
