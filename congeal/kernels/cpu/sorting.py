"""Renders `Sort`: each row by the digits of its keys, or if it is short, by counting."""

from __future__ import annotations

from typing import NamedTuple

from congeal.kernels.cpu.builder import Function, Int, Value, blocks
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.loops import Sort

_MAX_SELECTED = 64  # up to here, even a row in the worst order is no slower than a whole sort
_MAX_COUNTED, _LANES = 96, 8
_DIGIT_BITS = 8, 12  # a longer row repays more buckets
_SORTED_BITS = 36  # all that a float32's key has; few keys of another type agree further
_NARROWINGS = 3


class _Run(NamedTuple):
    """Some positions of a row, which are to be put in the order of their keys."""

    keys: Value
    order: Value
    length: Value
    spare: Value
    other_spare: Value
    position_bits: Value

    def key(self, place: Int) -> Value:
        return self.keys.load("i64", self.order.load("i64", place))


def render_sort(kernel: Sort, frame: KernelFrame) -> None:
    """Write the kernel into the frame."""
    is_selection = kernel.wanted is not None and kernel.wanted <= _MAX_SELECTED
    work = kernel.rows * kernel.length * (2 if is_selection else 20)
    with (
        frame.body(lambda site: [site.size(kernel.rows)], work) as site,
        frame.units(site) as (row,),
    ):
        f, length = site.f, site.f.integer(site.size(kernel.length))
        keys, order = (site.operand(b).at(row * length) for b in (kernel.keys, kernel.order))
        spare = site.operand(kernel.spare).at(row * length * 2)
        if kernel.wanted and is_selection:
            _select(f, keys, length, (spare, order), f.smaller(kernel.wanted, length))
            return
        with f.loop(0, length) as position:
            order.store(position, position)
        run = _Run(keys, order, length, spare, spare.at(length), _bit_length(length))
        f.call("void", "arrange", *(_narrowed(run, kernel.wanted) if kernel.wanted else run))
    arrange = frame.module.function("arrange", "void", *(x.element for x in run), internal=True)
    run = _Run(*arrange.params)
    for is_short in arrange.either(run.length <= _MAX_COUNTED):
        (_by_counting if is_short else _by_digits)(arrange, run)


def _bit_length(x: Value) -> Value:
    return 64 - x.f.call("i64", "llvm.ctlz.i64", x, x.f.constant("i1", False))


def _by_counting(f: Function, run: _Run) -> None:
    """A key's place is the number of those that go before it."""
    keys, positions, places = (f.stack("i64", _MAX_COUNTED) for _ in range(3))
    keys.store(f.constant("i64", 0, _LANES), f.larger(run.length - 1, 0) & -_LANES)
    with f.loop(0, run.length) as place:
        keys.store(run.key(place), place)
        positions.store(run.order.load("i64", place), place)
    with f.loop(0, run.length, _LANES) as first:
        own, numbers = keys.load("i64", first, _LANES), f.vector("i64", range(_LANES)) + first
        count = f.cell(own.like(0))
        with f.loop(0, run.length) as other:
            key = keys.load("i64", other)
            count.value -= ((own > key) | (own.eq(key) & (numbers > other))).convert("sext", "i64")
        places.store(count.value, first)
    with f.loop(0, run.length) as place:
        run.order.store(positions.load("i64", place), places.load("i64", place))


def _spread(f: Function, run: _Run) -> tuple[Value, Value, Value]:
    """The least key; and where the bits start and stop in which the others exceed it."""
    first = run.key(0)
    least, most, changes = f.cell(first), f.cell(first), f.cell(0)
    with f.loop(0, run.length) as place:
        key = run.key(place)
        least.value, most.value = f.smaller(least.value, key), f.larger(most.value, key)
        changes.value |= key - first
    lowest = f.larger(_bit_length(changes.value & -changes.value) - 1, 0)
    return least.value, lowest, _bit_length(most.value - least.value)


def _by_digits(f: Function, run: _Run) -> None:
    """The leading bits of each key share a word with its position. Ties are then arranged anew."""
    (least, lowest, highest), low = _spread(f, run), run.position_bits
    bits = f.smaller(highest - lowest, f.smaller(64 - low, _SORTED_BITS))
    with f.when(bits.eq(0)):
        f.ret()
    with f.loop(0, run.length) as place:
        leading = f.binary("lshr", run.key(place) - least, highest - bits)
        run.spare.store(leading << low | run.order.load("i64", place), place)
    widest = f.smaller(f.larger(_bit_length(run.length) - 3, _DIGIT_BITS[0]), _DIGIT_BITS[1])
    width, source, target = blocks(bits, blocks(bits, widest)), *map(f.cell, run[3:5])
    with f.loop(low, low + bits, width) as shift:
        _deal(f, source.value, target.value, run.length, shift, width)
        source.value, target.value = target.value, source.value
    words = source.value
    with f.loop(0, run.length) as place:
        run.order.store(words.load("i64", place) & (1 << low) - 1, place)
    start = f.cell(0)
    with f.when(bits < highest - lowest), f.loop(1, run.length + 1) as stop:
        first, word = start.value, words.load("i64", f.smaller(stop, run.length - 1))
        with f.when(((word ^ words.load("i64", first)) >> low).ne(0) | stop.eq(run.length)):
            spaces = run.spare.at(first), run.other_spare.at(first)
            with f.when(stop - first > 1):
                f.call("void", f.name, run.keys, run.order.at(first), stop - first, *spaces, low)
            start.value = stop


def _empty_buckets(f: Function, count: Int) -> Value:
    buckets = f.stack("i64", 1 << _DIGIT_BITS[1])
    f.call("ptr", "memset", buckets, f.constant("i32", 0), count * 8)
    return buckets


def _take_next(bucket: Value) -> Value:
    bucket.store((place := bucket.load()) + 1)
    return place


def _deal(
    f: Function, source: Value, target: Value, count: Value, shift: Value, width: Value
) -> None:
    """Order the words by one digit, and keep the order of those that agree in it."""
    buckets, total = _empty_buckets(f, 1 << width), f.cell(0)

    def bucket(word: Value) -> Value:
        return buckets.at(f.binary("lshr", word, shift) & (1 << width) - 1)

    with f.loop(0, count) as place:
        _take_next(bucket(source.load("i64", place)))
    with f.loop(0, 1 << width) as digit:
        size = buckets.load("i64", digit)
        buckets.store(total.value, digit)
        total.value += size
    with f.loop(0, count) as place:
        word = source.load("i64", place)
        target.store(word, _take_next(bucket(word)))


def _narrowed(run: _Run, wanted: int) -> _Run:
    """Without most of the positions that cannot be among the first `wanted`."""
    f, width = run.keys.f, _DIGIT_BITS[1]
    length = f.cell(run.length)
    with f.loop(0, _NARROWINGS), f.when(length.value > max(2 * wanted, 1 << width - 2)):
        run = run._replace(length=length.value)
        (least, _, highest), buckets = _spread(f, run), _empty_buckets(f, 1 << width)

        def digit(place: Value) -> Value:
            return f.binary("lshr", run.key(place) - least, f.larger(highest - width, 0))

        with f.loop(0, run.length) as place:
            _take_next(buckets.at(digit(place)))
        stop, total, length.value = f.cell(0), f.cell(0), 0
        with f.repeat() as enough:
            f.leave_unless(total.value < wanted, enough)
            total.value += buckets.load("i64", stop.value)
            stop.value += 1
        with f.loop(0, run.length) as place:
            is_kept = digit(place) < stop.value
            run.order.store(run.order.load("i64", place), length.value)
            length.value += is_kept.convert("zext", "i64")
    return run._replace(length=length.value)


def _select(f: Function, keys: Value, length: Int, best: tuple[Value, Value], count: Int) -> None:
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
