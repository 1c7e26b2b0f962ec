"""Moves the lanes of a vector between registers and memory."""

from __future__ import annotations

from collections.abc import Sequence

from congeal.kernels.cpu.builder import BITS, Function, Int, Value

MOST_WINDOWS = 4  # up to here, loading whole vectors and dropping some is faster than a gather


def stream(address: Value, data: Value, is_wanted: Value) -> None:
    """Only whole cache lines may bypass the caches."""
    is_aligned = (address.convert("ptrtoint", "i64") & 63).eq(0)
    for bypasses in address.f.either(is_wanted & is_aligned):
        if bypasses:
            address.f.line(f"store {data}, {address}, align 64, !nontemporal !{{i32 1}}")
        else:
            address.store(data)


def first_lanes(f: Function, count: Int, lanes: int) -> Value:
    """A mask that leaves on the first `count` lanes."""
    if isinstance(count, int):
        return f.vector("i1", [lane < count for lane in range(lanes)])
    return f.vector("i32", range(lanes)) < count.convert("trunc", "i32")


def concatenated(vectors: list[Value]) -> Value:
    """One vector that starts with all their lanes."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    return vectors[0]


def _masked(name: str, data: Value, address: Value, mask: Value | None) -> tuple[str, list[Value]]:
    f = data.f
    alignment, every = (
        f.constant("i32", BITS[data.element] // 8),
        f.constant("i1", True, data.lanes),
    )
    return f"llvm.masked.{name}.{data.suffix}.{address.suffix}", [address, alignment, mask or every]


def load_lanes(address: Value, element: str, lanes: int, mask: Value | None) -> Value:
    """Adjacent elements, or those at a vector of addresses; 0 in the lanes that are off."""
    if address.lanes == 1 and mask is None:
        return address.load(element, 0, lanes)
    blank = address.f.constant(element, 0, lanes)
    name, args = _masked("load" if address.lanes == 1 else "gather", blank, address, mask)
    return address.f.call(element, name, *args, blank, lanes=lanes)


def windows_over(places: Sequence[int]) -> list[int]:
    """The starts of vectors that hold all the places, and if they can, nothing beyond them."""
    starts: list[int] = []
    for place in sorted(places):
        if not starts or place >= starts[-1] + len(places):
            starts.append(place)
    return [max(min(start, max(places) - len(places) + 1), starts[0]) for start in starts]


def load_places(address: Value, element: str, places: Sequence[int], mask: Value | None) -> Value:
    """The elements at static distances from an address. With a mask, they must all differ."""
    f, lanes, starts, result = address.f, len(places), windows_over(places), None
    if len(starts) > MOST_WINDOWS:
        return load_lanes(address.at(f.vector("i64", places), element), element, lanes, mask)
    if (span := max(places) - min(places) + 1) < lanes:
        mask = first_lanes(f, span, lanes)
    for start in starts:
        wanted = mask and (mask if span < lanes else _spread(mask, places, start))
        part = load_lanes(address.at(start, element), element, lanes, wanted)
        picks = [
            lanes + at - start if 0 <= at - start < lanes else n for n, at in enumerate(places)
        ]
        result = (result or part).shuffle(picks, part)
    assert result is not None
    return result


def _spread(vector: Value, places: Sequence[int], start: int) -> Value:
    """Each lane moved to its place in the window at `start`, with zeros between."""
    lanes = range(start, start + vector.lanes)
    picks = [places.index(at) if at in places else vector.lanes for at in lanes]
    return vector.shuffle(picks, vector.like(0))


def store_places(address: Value, data: Value, places: Sequence[int], mask: Value | None) -> None:
    """The inverse of `load_places`, for places that differ."""
    f, starts = data.f, windows_over(places)
    if len(starts) > MOST_WINDOWS or not f.module.has_avx512:  # other masked stores are slow
        store_lanes(address.at(f.vector("i64", places), data.element), data, mask)
        return
    for start in starts:
        wanted = _spread(mask or f.constant("i1", True, data.lanes), places, start)
        store_lanes(address.at(start, data.element), _spread(data, places, start), wanted)


def store_lanes(address: Value, data: Value, mask: Value | None) -> None:
    """The inverse of `load_lanes`."""
    if address.lanes == 1 and mask is None:
        address.store(data)
    elif address.lanes == 1 and mask and mask.text.startswith("<"):
        # A constant mask is from `first_lanes`. Some CPUs take ten times as long to store under it.
        start, count = 0, mask.text.count("true")
        for length in (1 << bit for bit in range(count.bit_length())[::-1] if count >> bit & 1):
            address.store(data.shuffle(range(start, start + length)), start)
            start += length
    else:
        name, args = _masked("store" if address.lanes == 1 else "scatter", data, address, mask)
        address.f.call("void", name, data, *args)
