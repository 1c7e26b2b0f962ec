"""Dynamic sizes: normalised integer polynomials over symbols that are never negative."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from congeal.runtime.ir import Value

_serials = itertools.count()
_MAX_PRODUCT_TERMS = 2**14  # repeated products grow exponentially


class Symbol:
    """An unknown size. It is the length of `origin`, the first value that has it, along `axis`."""

    __slots__ = ("axis", "joins", "name", "origin", "serial")

    def __init__(self, name: str | None = None) -> None:
        self.serial, self.name = next(_serials), name
        self.origin: Value | None = None
        self.axis = 0
        self.joins: frozenset[Size] = frozenset()  # the sizes that were broadcast to give this one

    @property
    def size(self) -> Poly:
        """The symbol as a polynomial."""
        return Poly((((self,), 1),))

    def __lt__(self, other: Symbol) -> bool:
        return self.serial < other.serial

    def __repr__(self) -> str:
        return self.name or f"s{self.serial}"


Monomial: TypeAlias = tuple[Symbol, ...]


class Poly:
    """A polynomial with at least one symbol. `==` is true when two are equal for all values."""

    __slots__ = ("terms",)

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms

    @property
    def symbol(self) -> Symbol | None:
        """The symbol, if the polynomial is nothing more than that."""
        monomial, factor = self.terms[0]
        return monomial[0] if factor == len(monomial) == len(self.terms) == 1 else None

    def __add__(self, other: Size) -> Size:
        if type(other) not in (int, Poly):
            return NotImplemented
        return collect(self.terms + terms_of(other))

    def __mul__(self, other: Size) -> Size:
        if type(other) not in (int, Poly):
            return NotImplemented
        if type(other) is int and other:  # the order of the terms stays
            return Poly(tuple([(monomial, factor * other) for monomial, factor in self.terms]))
        if len(self.terms) * len(terms_of(other)) > _MAX_PRODUCT_TERMS:
            raise ValueError("a product of dynamic sizes has too many terms")
        pairs = itertools.product(self.terms, terms_of(other))
        terms = [(tuple(sorted(m + n)), a * b) for (m, a), (n, b) in pairs]
        return Poly((terms[0],)) if len(terms) == 1 and terms[0][1] else collect(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __repr__(self) -> str:
        return describe(self, repr)


Size: TypeAlias = int | Poly
Sizes: TypeAlias = tuple[Size, ...]


def fresh_size(name: str | None = None) -> Poly:
    """A size that is equal to no other; the first value whose type has it defines it."""
    return Symbol(name).size


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    """The (symbols, coefficient) pairs whose products add up to `size`."""
    return size.terms if isinstance(size, Poly) else (((), size),)


def collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """The sum of terms whose monomials are sorted."""
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = sorted(((m, f) for m, f in sums.items() if f), reverse=True)
    return Poly(tuple(kept)) if any(m for m, _ in kept) else sums.get((), 0)


def product(sizes: Iterable[Size]) -> Size:
    """The number of elements of a shape."""
    return math.prod(sizes)


def never_negative(size: Size) -> bool:
    """Whether `size >= 0` can be proved."""
    return all(factor >= 0 for _, factor in terms_of(size))


def divide_exactly(size: Size, divisor: Size) -> Size | None:
    """The quotient, where `divisor` can be shown to leave no remainder."""
    if divisor == 0:
        return None
    if size == divisor:
        return 1
    (lead, scale), *rest = terms_of(divisor)
    quotient = []
    for monomial, factor in terms_of(size):
        left = list(monomial)
        for symbol in lead:
            if symbol not in left:
                return None
            left.remove(symbol)
        quotient.append((tuple(left), factor // scale))
    result = collect(quotient)
    return result if not rest and result * divisor == size else None


def substitute(item: Any, lookup: Callable[[Symbol], Any]) -> Any:
    """`item`, a size or nested tuples that hold sizes, with each symbol replaced."""
    if type(item) is Poly:
        if symbol := item.symbol:
            return lookup(symbol)
        return sum(math.prod(map(lookup, m), start=factor) for m, factor in item.terms)
    if type(item) is tuple:
        return tuple([part if type(part) is int else substitute(part, lookup) for part in item])
    return item


def symbols_in(item: Any) -> Iterator[Symbol]:
    """The symbols of a size, or of nested tuples that hold sizes."""
    if type(item) is Poly:
        for monomial, _ in item.terms:
            yield from monomial
    elif type(item) is tuple:
        for part in item:
            if type(part) is not int:
                yield from symbols_in(part)


def describe(size: Size, name: Callable[[Symbol], str]) -> str:
    """`size` as text, such as `2*n+1`."""
    parts = [
        "*".join([str(factor)] * (factor != 1 or not monomial) + [name(s) for s in monomial])
        for monomial, factor in terms_of(size)
    ]
    return "+".join(parts).replace("+-", "-")
