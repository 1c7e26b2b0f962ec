"""Seeded random tensor graphs, which put fusions and layouts in orders that nobody thought of.

Values are small whole numbers, so every result is exact whatever the order of a sum.
"""

import random

import numpy as np
import pytest

from congeal.kernels import compile_program
from congeal.kernels.cpu.program import plan_for_cpu
from congeal.kernels.plan import Launch, every_step
from congeal.runtime import dtypes, prims
from congeal.runtime.control import cond, while_loop
from congeal.runtime.creation import to_tensor
from congeal.runtime.prims.rules import replace_at
from congeal.runtime.sizes import product
from tests.kernels.comparing import assert_alike, check, outcome, sample, trace

STEPS = []
step = STEPS.append


class Graph:
    def __init__(self, rng, pool, depth=0):
        self.rng, self.pool, self.depth = rng, list(pool), depth

    def pick(self, fits=lambda x: True):
        options = [x for x in self.pool if fits(x)]
        return options[-1 - min(int(self.rng.expovariate(0.4)), len(options) - 1)]

    def like(self, x):
        return self.pick(lambda y: y.sizes == x.sizes)

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def grow(self, count):
        for _ in range(count):
            try:
                result = self.rng.choice(STEPS)(self, self.pick(lambda x: 0 < x.ndim < 5))
            except ValueError:  # the step needs elements, and the tensor provably has none
                continue
            static = product(n for n in result.sizes if type(n) is int)
            if static < 40_000 and sum(type(n) is not int for n in result.sizes) < 3:
                self.pool.append(result)


def small(x):
    return prims.remainder(x, to_tensor(7, x.dtype)) - 3


def combine(g, x):
    def stretches(y):
        return y.ndim <= x.ndim and all(
            a in (1, b) for a, b in zip(y.sizes[::-1], x.sizes[::-1], strict=False)
        )

    y = g.pick(stretches)
    return g.rng.choice(
        [prims.maximum, lambda a, b: prims.where(a < b, -a, b), lambda a, b: (a - b) // 2]
    )(x, y)


STEPS += [combine] * 3


@step
def shuffle(g, x):
    return prims.transpose(x, perm=tuple(g.rng.sample(range(x.ndim), x.ndim)))


@step
def reshape(g, x):
    axis = g.axis(x)
    size = x.sizes[axis]
    if type(size) is int and size % 2 == 0 and g.rng.random() < 0.5:
        return prims.reshape(x, shape=replace_at(x.sizes, axis, 2, size // 2))
    return prims.reshape(
        x, shape=(*x.sizes[:axis], product(x.sizes[axis : axis + 2]), *x.sizes[axis + 2 :])
    )


@step
def cut(g, x):
    return x[
        (slice(None),) * g.axis(x)
        + (g.rng.choice([np.s_[1:], np.s_[::-1], np.s_[::2], np.s_[:1], None]),)
    ]


@step
def pad(g, x):
    before, after = (tuple(g.rng.choice([0, 0, 1]) for _ in x.sizes) for _ in range(2))
    return prims.pad(x, before=before, after=after, fill=2)


@step
def normalise(g, x):
    axes = tuple(sorted({g.axis(x), g.rng.choice([x.ndim - 1, g.axis(x)])}))
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.sizes))
    g.pool.append(small(g.rng.choice([prims.reduce_sum, prims.reduce_max])(x, axes=axes)))
    return prims.minimum(x, prims.reshape(g.pool[-1], shape=kept))


@step
def along_an_axis(g, x):
    primitive = g.rng.choice([prims.cumsum, prims.argmax])
    return small(prims.cast(primitive(x, axis=g.axis(x)), dtype=x.dtype))


@step
def join(g, x):
    return prims.concat(x, g.like(x), axis=g.axis(x))


@step
def gather_and_scatter(g, x):
    axis = g.axis(x)
    index = prims.cast(g.pick(lambda y: y.ndim < 2), dtype=dtypes.int64) % x.shape[axis]
    g.pool.append(taken := prims.take(x, index, axis=axis))
    return small(prims.scatter(g.like(x), index, taken + 1, axis=axis, add=g.rng.random() < 0.5))


@step
def update(g, x):
    return prims.update_slice(x, g.like(x)[::-1][:1], starts=(0,) * x.ndim, steps=(1,) * x.ndim)


@step
def multiply(g, x):
    x = x if x.ndim > 1 else x[None]
    g.pool.append(x)
    y = g.pick(lambda y: y.sizes == x.sizes or (y.ndim == 2 and x.sizes[-1] in y.sizes))
    return small(prims.matmul(x, prims.swap_last(y) if y.sizes[-1] == x.sizes[-1] else y))


@step
def control(g, x):
    def block(*carried):
        inner = Graph(random.Random(seed), [*g.pool, *carried], g.depth + 1)
        inner.grow(0 if g.depth else 4)
        return [inner.like(x), inner.like(x)[::-1]]

    seed = g.rng.random()
    if g.rng.random() < 0.5:
        results = cond(prims.reduce_sum(x, axes=tuple(range(x.ndim))) > 0, block, lambda: [x, -x])
    else:
        start = [to_tensor(0), x, g.like(x)]
        results = while_loop(lambda i, *_: i < 3, lambda i, *rest: [i + 1, *block(*rest)], start)[
            1:
        ]
    g.pool.append(results[0])
    return results[1]


@step
def mark_in_a_loop(g, x):
    axis, new = g.axis(x), g.like(x)
    counter = prims.iota(size=x.sizes[axis])[(slice(None),) + (None,) * (x.ndim - axis - 1)]

    def body(i, y, z):
        return [i + 2, prims.where(counter == i, g.rng.choice([new, z, -y]), y), small(z + y)]

    _, *results = while_loop(lambda i, *_: i < 4, body, [to_tensor(-1), x, g.like(x)])
    g.pool.append(results[1])
    return results[0]


def check_graph(seed):
    rng = random.Random(seed)
    dtype = rng.choice(["float32", "float32", "float64", "int32"])
    m, n = rng.choice([1, 3, 8, "m", "m"]), rng.choice([2, 16, 37, "n"])
    is_large = seed % 4 == 3  # for whole tiles, several units, and rows that are taken together
    m, n = (size if isinstance(size, str) or not is_large else 4 * size + 29 for size in (m, n))
    if seed % 8 == 5:  # tall and narrow, as points are
        m, n = rng.choice([1031, "m"]), rng.choice([2, 3, 5])
    specs = [(dtype, (m, n)), (dtype, (2, m, n)), (dtype, (n,)), (dtype, (n, 20))]

    def build(*inputs):
        graph = Graph(rng, inputs[::-1])
        graph.grow(14)
        return [*map(graph.like, inputs[:2]), *graph.pool[-2:], *rng.sample(graph.pool, 2)]

    cases = [
        tuple(
            np.round(sample(dtype, *(sizes.get(n, n) for n in shape), seed=seed) * 2)
            for _, shape in specs
        )
        for sizes in [
            {"m": 7 + 30 * is_large, "n": 19 + 64 * is_large},
            {"m": 1, "n": 1},
            {"m": 0, "n": 4},
        ]
    ]
    program = trace(build, *specs)
    program.steady = frozenset({2, 3})
    check(program, *cases)
    launches = [x for x in every_step(plan_for_cpu(program).steps) if isinstance(x, Launch)]
    assert all(set(x.kernel.operands) == set(x.kernel.signature[1]) for x in launches)
    program.updates = {0: 0, 1: 1}
    got = outcome(compile_program(program).run_in_place, [x.copy() for x in cases[0]])
    assert_alike(got, outcome(compile_program(program, "reference").run, cases[0]))


@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph(seed):
    check_graph(seed)
