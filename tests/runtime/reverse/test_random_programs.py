"""Random nests of branches and loops, whose traced gradients must equal the tape's."""

import random

import numpy as np
import pytest

import congeal as cg
from congeal.kernels.passes import optimize
from congeal.runtime.control import cond
from tests.runtime.reverse.harness import checked, eager, inside, outside, sample
from tests.runtime.reverse.test_control_flow import repeat

STEPS = [
    lambda a, b: cg.sin(a * b[-1]),
    lambda a, b: a + b.mean(),
    lambda a, b: cg.concat([a, cg.cos(b[:1])]),
    lambda a, b: b,
    lambda a, b: a.detach() * b[0],
    lambda a, b: cg.tanh(a[a >= a.min() / 2 + a.max() / 2]),
    lambda a, b: cg.ones([2], "float64"),
]


def block(choose, depth):
    """A function from three vectors to three others, which may use those of enclosing blocks."""
    statements = [statement(choose, depth) for _ in range(choose.randint(1, 3))]

    def run(values, outer, n):
        for each in statements:
            values = each(values, outer, n)
        return values

    return run


def statement(choose, depth):
    kind = choose.choice(["step", "if", "while"] if depth else ["step"])
    target, source, step = choose.randrange(3), choose.randrange(6), choose.choice(STEPS)
    if kind == "step":
        return lambda values, outer, n: [
            step(x, [*values, *outer][source]) if i == target else x for i, x in enumerate(values)
        ]
    first = block(choose, depth - 1)
    if kind == "while":
        return lambda values, outer, n: repeat(
            (n + target) % 3, lambda i, *carried: first(carried, values, n + i), *values
        )
    second = block(choose, depth - 1)
    return lambda values, outer, n: cond(
        (n + target) % 2 == 0, lambda: first(values, outer, n), lambda: second(values, outer, n)
    )


@pytest.mark.parametrize("seed", range(20))
def test_random_program(seed):
    body = block(random.Random(seed), 2)

    def function(a, b, c, n):
        first, second, _ = body([a, b, c], [c, a, b], n)
        return cg.sin(first).sum() * second.sum()

    arrays = sample((2,), (1,), (3,), seed)
    expected = eager(function, arrays)
    for way in (inside, outside):
        found = way(function, arrays, compile=lambda p: checked(p) and checked(optimize(p)))
        assert [grad is None for grad in found] == [grad is None for grad in expected]
        for grad, reference in zip(found, expected, strict=True):
            if grad is not None:
                np.testing.assert_allclose(grad, reference, atol=1e-12)
