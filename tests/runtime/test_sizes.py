import operator
import random

import pytest

from congeal.runtime.sizes import (
    describe,
    divide_exactly,
    fresh_size,
    never_negative,
    product,
    substitute,
    symbols_in,
)

N, M, K = map(fresh_size, "nmk")


def expression(rng, depth=3):
    """A function of three numbers, or of three sizes."""
    if not depth or rng.random() < 0.2:
        position, number = rng.randrange(4), rng.randint(-3, 3)
        return lambda *values: (*values, number)[position]
    combine = rng.choice([operator.add, operator.sub, operator.mul])
    left, right = expression(rng, depth - 1), expression(rng, depth - 1)
    return lambda *values: combine(left(*values), right(*values))


def test_polynomials_agree_with_integers():
    rng = random.Random(0)
    for _ in range(300):
        f, g, values = expression(rng), expression(rng), [rng.randrange(5) for _ in range(3)]
        named = dict(zip("nmk", values, strict=True))
        size, divisor = f(N, M, K), g(N, M, K)
        assert substitute(size, lambda symbol, named=named: named[symbol.name]) == f(*values)
        assert eval(describe(size, repr), named) == f(*values)
        assert f(*values) >= 0 or not never_negative(size)
        for dividend in (size, size * divisor):
            quotient = divide_exactly(dividend, divisor)
            assert quotient is None or quotient * divisor == dividend


def test_equal_polynomials_are_one_key():
    assert {(N + M) * (N - M): 1}[N * N - M * M]
    assert N + 1 != N != M
    assert type(N - N) is type(N * 0) is int


@pytest.mark.parametrize(
    ("size", "divisor", "quotient"),
    [(6 * N * M, 2 * N, 3 * M), (4 * N + 2, 2, 2 * N + 1), (N + 1, N + 1, 1)]
    + [(N, 2, None), (N, M, None), (N + 1, N, None), (N, 0, None), (6, N, None)],
)
def test_exact_division(size, divisor, quotient):
    assert divide_exactly(size, divisor) == quotient


def test_only_a_bare_symbol_is_one():
    assert [size.symbol is not None for size in (N, 2 * N, N + 1, N * N, -N)] == [True] + [
        False
    ] * 4
    assert {symbol.name for symbol in symbols_in((1, (N * M, None), "k"))} == {"n", "m"}


def test_a_product_that_explodes_is_refused():
    with pytest.raises(ValueError, match="too many terms"):
        product(fresh_size() + fresh_size() + fresh_size() + fresh_size() + 1 for _ in range(32))
