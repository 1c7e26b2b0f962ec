"""Runs a chain of kernels on one band of rows at a time, where they hand on something huge.

The scores of an attention are then never whole: a band of them is made, turned into weights and
used while it is still in the cache. Memory grows with the length, and not with its square.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer, Expr, Operand, Variable
from congeal.kernels.fusion import is_check, written_by
from congeal.kernels.layouts import NotStrided, dense_strides, estimate, is_below, reindex
from congeal.kernels.loops import Factor, Loops, Nest, Product
from congeal.kernels.plan import Assign, Launch, Plan, Step, While, every_block, every_step
from congeal.runtime.dtypes import bool_, int64
from congeal.runtime.sizes import Size, Sizes, Symbol, divide_exactly, product

HUGE_BYTES = 12 << 20
BAND_BYTES, BAND_ROWS = 1 << 20, 96  # for each thread; a band has at least so many of both
_REACH = 16  # steps


class _Chain(NamedTuple):
    """Launches whose kernels all start with the axes `rows`, and the steps that go before them."""

    rows: Sizes
    launches: list[Launch]
    before: list[Step]


def run_in_bands(plan: Plan) -> None:
    """Rewrite the plan's steps in place, after fusion."""
    users = Counter(operand for step in every_step(plan.steps) for operand in set(step.operands))
    for block in every_block(plan.steps):
        position = 0
        while position < len(block):
            steps = [block[position]]
            for chain in reversed([*_chains(block[position : position + _REACH])]):
                inside = Counter(x for launch in chain.launches for x in set(launch.operands))
                written = (b for launch in chain.launches for b in launch.kernel.writes)
                own = {b for b in written if b.storage == "temporary" and users[b] == inside[b] > 1}
                if any(_is_huge(b, chain.rows) and b in chain.launches[-1].operands for b in own):
                    steps = [*chain.before, *_banded(chain, own)]
                    block[position : position + len(chain.launches + chain.before)] = steps
                    break
            position += len(steps)


def _is_huge(buffer: Buffer, rows: Sizes) -> bool:
    """Or may be so, since both its rows and their length are dynamic."""
    if isinstance(buffer.size, int):
        return buffer.size * buffer.dtype.itemsize >= HUGE_BYTES
    sides = product(rows), divide_exactly(buffer.size, product(rows))
    return not any(side is None or isinstance(side, int) for side in sides)


def _chains(steps: list[Step]) -> Iterator[_Chain]:
    """Longer and longer ones, which start with a product in the first step."""
    first = steps[0]
    if not (isinstance(first, Launch) and type(first.kernel) is Product):
        return
    chain = _Chain(first.kernel.outer[:-1], [first], [])
    if not any(_is_huge(buffer, chain.rows) for buffer in first.kernel.writes):
        return
    written: set[Operand] = written_by(first)
    touched = set(first.operands)
    for step in steps[1:]:
        if written.isdisjoint(step.operands) and touched.isdisjoint(written_by(step)):
            if not (isinstance(step, (Launch, Assign)) or is_check(step)):
                return
            chain = chain._replace(before=[*chain.before, step])
            continue
        if not isinstance(step, Launch) or (kernel := _over_rows(step, chain.rows)) is None:
            return
        chain = chain._replace(launches=[*chain.launches, Launch(kernel, step.ops)])
        shared = written.intersection(step.operands) | touched & written_by(step)
        if not all(_keeps_to_its_row(x, b, chain.rows) for x in chain.launches for b in shared):
            return
        written |= written_by(step)
        touched.update(step.operands)
        yield chain


def _over_rows(launch: Launch, rows: Sizes) -> Nest | None:
    """The kernel with `rows` as its first axes, if it can have them."""
    kernel = launch.kernel
    if type(kernel) is Product:
        return kernel if kernel.outer[:-1] == rows else None
    if not isinstance(kernel, Loops) or kernel.ordered:
        return None
    rest = divide_exactly(product(kernel.outer), product(rows))
    try:
        return None if rest is None else kernel.reshaped((*rows, rest), kernel.inner)
    except NotStrided:
        return None


def _keeps_to_its_row(launch: Launch, buffer: Operand, rows: Sizes) -> bool:
    """Whether each row of the kernel uses just its own row of the buffer, which is row-major."""
    kernel = launch.kernel
    assert isinstance(kernel, Nest) and isinstance(buffer, Buffer)
    shape = kernel.shape if isinstance(kernel, Loops) else kernel.outer
    whole = [x for x in (shape, kernel.outer) if product(x) == buffer.size]
    plain = [(ex.index(0, dense_strides(x)), ex.NO_SHIFT) for x in whole]
    places = [x.args[:2] for x in kernel.parts if x.op == "load" and x.attr is buffer]
    places += [(store.at, store.shift) for store in kernel.stores if store.buffer is buffer]
    if isinstance(kernel, Product) and buffer in (kernel.left.buffer, kernel.right.buffer):
        strides, count = dense_strides((*rows, *kernel.depth)), len(rows)
        is_whole = product((*rows, *kernel.depth)) == buffer.size
        left = Factor(buffer, 0, (*strides[:count], 0), strides[count:])
        if not is_whole or kernel.left != left or kernel.right.buffer is buffer:
            return False
    return all(place in plain for place in places)


def _banded(chain: _Chain, own: set[Buffer]) -> list[Step]:
    """Loops over the bands. The buffers that are the chain's `own` shrink to hold one."""
    rows, steps = chain.rows, list[Step]()
    pitches = {b: divide_exactly(b.size, product(rows)) or 1 for b in own}
    widest = max(own, key=lambda b: estimate(pitches[b]) * b.dtype.itemsize)
    row_bytes = pitches[widest] * widest.dtype.itemsize
    each = ex.apply("floor_divide", ex.index(BAND_BYTES), ex.index(row_bytes))
    threads = Variable(int64)
    steps.append(Assign(threads, ex.make("threads", int64)))
    room = ex.apply("multiply", ex.apply("maximum", each, ex.index(BAND_ROWS)), ex.read(threads))
    heights, extents, starts = list(rows), list(rows), list[Size]([0] * len(rows))
    loops: list[Step] = []
    body = loops
    for axis, length in enumerate(rows):
        if length == 1 or is_below(product(rows[axis:]) * row_bytes, BAND_BYTES):
            continue
        height, start, extent, loop = Symbol(), Symbol(), Symbol(), While(Variable(bool_), [])
        fitting = ex.apply("floor_divide", room, ex.index(product(rows[axis + 1 :])))
        fitting = ex.apply("maximum", ex.apply("minimum", fitting, ex.index(length)), ex.index(1))
        steps.append(Assign(height, fitting))
        # Each pass begins by stepping on, so the first one starts from before the axis.
        is_left = ex.apply("less", ex.index(start.size + height.size), ex.index(length))
        body += [Assign(start, ex.index(-height.size)), Assign(loop.flag, is_left), loop]
        body = loop.body
        body += [Assign(start, ex.index(start.size + height.size)), Assign(loop.flag, is_left)]
        rest = ex.apply("minimum", ex.index(height.size), ex.index(length - start.size))
        body.append(Assign(extent, rest))
        heights[axis], starts[axis], extents[axis] = height.size, start.size, extent.size
    for buffer, pitch in pitches.items():
        buffer.size = product(heights) * pitch
    body += [Launch(_band_of(x.kernel, starts, extents, own), x.ops) for x in chain.launches]  # type: ignore[arg-type]
    return steps + loops


def _band_of(kernel: Nest, starts: list[Size], extents: list[Size], own: set[Buffer]) -> Nest:
    def moved(offset: Size, strides: Sizes) -> tuple[Size, Sizes]:
        return offset + sum(at * by for at, by in zip(starts, strides, strict=False)), strides

    def from_start(at: Expr) -> Expr:
        return ex.index(0, at.attr[1])

    def update(part: Expr) -> Expr:
        if part.op == "load" and part.attr in own:
            return ex.load(part.attr, from_start(part.args[0]), *part.args[1:])
        return reindex(part, len(starts), moved)

    def placed(side: Factor) -> Factor:
        return (
            side if side.buffer in own else replace(side, offset=moved(side.offset, side.outer)[0])
        )

    stores = kernel.rewritten(update).stores
    stores = tuple(replace(x, at=from_start(x.at)) if x.buffer in own else x for x in stores)
    kernel = replace(kernel, outer=(*extents, *kernel.outer[len(starts) :]), stores=stores)
    if isinstance(kernel, Product):
        return replace(kernel, left=placed(kernel.left), right=placed(kernel.right))
    return kernel
