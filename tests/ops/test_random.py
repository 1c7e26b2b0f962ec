"""Random tensors follow their distributions, and are the same eager and compiled."""

import itertools

import numpy as np
import pytest
from scipy import stats

import congeal as cg
from congeal import kernels
from congeal.runtime.random import generator_key
from tests.ops.tracing import trace

COUNT = 4000
WEIGHTS = [0.0, 1.0, 2.0, 5.0, 0.0]

CONTINUOUS = [
    (lambda n: cg.rand([n]), stats.uniform()),
    (lambda n: cg.uniform([n], "float64", -1, 3), stats.uniform(-1, 4)),
    (lambda n: cg.zeros([n]).uniform_(2, 3), stats.uniform(2, 1)),
    (lambda n: cg.randn([n], "float16"), stats.norm()),
    (lambda n: cg.normal(1, 2, [n]), stats.norm(1, 2)),
    (lambda n: cg.normal(cg.ones([n]), 3), stats.norm(1, 3)),
    (lambda n: cg.zeros([n]).normal_(-1, 0.5), stats.norm(-1, 0.5)),
    (lambda n: cg.zeros([n]).exponential_(4), stats.expon(0, 0.25)),
]
DISCRETE = [
    (lambda n: cg.randint(-2, 3, [n]) + 2, [1] * 5),
    (lambda n: cg.bernoulli(cg.full([n], 0.25)), [3, 1]),
    (lambda n: cg.zeros([n]).bernoulli_(0.75), [1, 3]),
    (lambda n: cg.multinomial(cg.to_tensor(WEIGHTS), n, True), WEIGHTS),
    (lambda n: cg.multinomial(cg.to_tensor(WEIGHTS).expand([n, 5]), 3)[:, 0], WEIGHTS),
    (lambda n: cg.randperm(n)[: n // 2] % 4, [1] * 4),
]


@pytest.mark.parametrize(("draw", "distribution"), CONTINUOUS)
def test_continuous(draw, distribution):
    cg.seed(1)
    assert stats.kstest(draw(COUNT).numpy().astype(float), distribution.cdf).pvalue > 0.001


@pytest.mark.parametrize(("draw", "weights"), DISCRETE)
def test_discrete(draw, weights):
    cg.seed(2)
    seen = np.bincount(draw(COUNT).numpy().astype(int), minlength=len(weights))
    expected = np.array(weights) / sum(weights) * seen.sum()
    assert not seen[expected == 0].any()
    assert stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 0.001


def test_draws_without_replacement_are_distinct():
    assert sorted(cg.randperm(50).tolist()) == list(range(50))
    draws = cg.multinomial(cg.to_tensor([WEIGHTS] * 50), 3).sort()
    assert draws.tolist() == [[1, 2, 3]] * 50


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rand_never_rounds_up_to_one(dtype):
    assert cg.rand([50_000], dtype).max() < 1


def test_each_call_draws_anew_unless_it_has_a_seed():
    assert cg.rand([4]).tolist() != cg.rand([4]).tolist()
    assert cg.uniform([4], seed=3).tolist() == cg.uniform([4], seed=3).tolist()


@pytest.mark.parametrize("backend", kernels.BACKENDS)
def test_compiled_draws_are_the_eager_ones(backend):
    def draws(x):
        return [draw(x.shape[0]) for draw, _ in itertools.chain(CONTINUOUS, DISCRETE)]

    run = kernels.compile_program(trace(draws, ("float32", "n")), backend).run
    for count in (1, 37):
        cg.seed(count)
        x = np.zeros(count, "float32")
        for got, expected in zip(run(x, generator_key.numpy()), draws(x), strict=True):
            tolerance = 1e-3 if got.dtype == "float16" else 1e-5
            np.testing.assert_allclose(got, expected.numpy(), tolerance, tolerance)
