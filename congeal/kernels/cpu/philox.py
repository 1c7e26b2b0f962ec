"""Renders `Random`: Philox4x64-10, block by block."""

from __future__ import annotations

from congeal.kernels.cpu.builder import Value
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.loops import Random
from congeal.runtime.dtypes import float64

_MULTIPLIERS = 0xD2E7470EE14C6C93, 0xCA5A826395121157
_KEY_STEPS = 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B
_ROUNDS = 10


def _wide_product(x: Value, multiplier: int) -> tuple[Value, Value]:
    wide = x.convert("zext", "i128") * multiplier
    return (wide >> 64).convert("trunc", "i64"), wide.convert("trunc", "i64")


def render_random(kernel: Random, frame: KernelFrame) -> None:
    """Write the kernel into the frame."""
    with frame.body(lambda site: [site.size(kernel.blocks)], kernel.blocks * 40) as site:
        f, seed, draw = site.f, site.value(kernel.seed), site.value(kernel.draw)
        with frame.units(site) as (block,):
            words = [f.integer(block + 1), f.integer(0), draw, f.integer(0)]
            for turn in range(_ROUNDS):
                keys = seed + turn * _KEY_STEPS[0], turn * _KEY_STEPS[1]
                high0, low0 = _wide_product(words[0], _MULTIPLIERS[0])
                high1, low1 = _wide_product(words[2], _MULTIPLIERS[1])
                words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
            out = site.operand(kernel.out).at(block * 4)
            for position, word in enumerate(words):
                out.store(word, position)
            if kernel.out.dtype == float64:
                top = f.binary("lshr", out.load("i64", 0, 4), 11)
                out.store(top.convert("sitofp", "double") * 2.0**-53)
            else:
                top = f.binary("lshr", out.load("i32", 0, 8), 8)
                out.store(top.convert("sitofp", "float") * 2.0**-24)
