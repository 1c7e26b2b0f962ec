"""Renders `Sort`: a bottom-up merge sort of each row, without branches that depend on the data."""

from __future__ import annotations

from congeal.kernels.cpu.builder import Function, Int, Value
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.loops import Sort

_Run = tuple[Value, Value]  # keys, and the positions that they came from
_MAX_SELECTED = 64  # up to here, even a row in the worst order is no slower than a whole sort


def render_sort(kernel: Sort, frame: KernelFrame) -> None:
    """Write the kernel into the frame."""
    is_selection = kernel.wanted is not None and kernel.wanted <= _MAX_SELECTED
    work = kernel.rows * kernel.length * (2 if is_selection else 40)
    with (
        frame.body(lambda site: [site.size(kernel.rows)], work) as site,
        frame.units(site) as (row,),
    ):
        f, length = site.f, site.size(kernel.length)
        keys, order = (site.operand(b).at(row * length) for b in (kernel.keys, kernel.order))
        spare = site.operand(kernel.spare).at(row * length * 3)
        if kernel.wanted and is_selection:
            _select(f, keys, length, (spare, order), f.smaller(kernel.wanted, length))
            return
        source = f.cell(spare), f.cell(order)
        target = f.cell(spare.at(length)), f.cell(spare.at(length * 2))
        with f.loop(0, length) as position:
            spare.store(keys.load("i64", position), position)
            order.store(position, position)
        width = f.cell(1)
        with f.repeat() as done:
            f.leave_unless(width.value < length, done)
            old, new = (source[0].value, source[1].value), (target[0].value, target[1].value)
            with f.loop(0, length, width.value * 2) as start:
                middle = f.smaller(start + width.value, length)
                _merge(f, old, new, start, middle, f.smaller(middle + width.value, length))
            source[0].value, source[1].value = new
            target[0].value, target[1].value = old
            width.value *= 2
        with f.loop(0, length) as position:
            order.store(source[1].value.load("i64", position), position)


def _merge(f: Function, old: _Run, new: _Run, start: Int, middle: Value, stop: Value) -> None:
    left, right = f.cell(start), f.cell(middle)
    with f.loop(start, stop) as position:
        i, j = left.value, right.value
        a, b = (
            old[0].load("i64", f.smaller(i, stop - 1)),
            old[0].load("i64", f.smaller(j, stop - 1)),
        )
        takes_left = (i < middle) & ((j >= stop) | (a <= b))
        new[0].store(takes_left.select(a, b), position)
        new[1].store(old[1].load("i64", takes_left.select(i, j)), position)
        step = takes_left.convert("zext", "i64")
        left.value, right.value = i + step, j + 1 - step


def _select(f: Function, keys: Value, length: Int, best: _Run, count: Int) -> None:
    """Insert each key that beats the last of the `count` least so far; few do."""
    bar = f.cell(0)

    def insert(position: Int, key: Value, free: Int) -> None:
        place = f.cell(free)
        with f.repeat() as found:
            f.leave_unless(place.value > 0, found)
            above = place.value - 1
            f.leave_unless(key < best[0].load("i64", above), found)
            for column in best:
                column.store(column.load("i64", above), place.value)
            place.value = above
        best[0].store(key, place.value)
        best[1].store(position, place.value)
        bar.value = best[0].load("i64", free)

    with f.loop(0, count) as position:
        insert(position, keys.load("i64", position), position)
    with f.loop(count, length) as position:
        key = keys.load("i64", position)
        with f.when(key < bar.value):
            insert(position, key, count - 1)
