"""Chains of kernels that run on a band of rows at a time."""

import random

import numpy as np
import pytest
import scipy.special

import congeal as cg
from congeal.kernels import bands
from congeal.kernels.cpu.program import plan_for_cpu
from congeal.kernels.plan import While, every_step
from congeal.runtime import prims
from congeal.runtime.prims import swap_last
from tests.kernels.comparing import check, check_dynamic, sample, trace
from tests.kernels.test_random_graphs import Graph, small


@pytest.fixture
def narrow_bands(monkeypatch):
    monkeypatch.setattr(bands, "HUGE_BYTES", 0)
    monkeypatch.setattr(bands, "BAND_BYTES", 64)
    monkeypatch.setattr(bands, "BAND_ROWS", 7)


def weights_of(q, k):
    """Causal, so that each row depends on its own number."""
    rows, columns = (prims.iota(size=x.sizes[-2]) for x in (q, k))
    scores = prims.matmul(q, swap_last(k))
    grown = prims.exp(prims.where(columns <= rows[:, None], scores * 0.2, scores - 30))
    return grown / prims.reduce_sum(grown, axes=(3,))[..., None]


def attention(q, k, v):
    return prims.matmul(weights_of(q, k), v)


def is_banded(program):
    return any(isinstance(step, While) for step in every_step(plan_for_cpu(program).steps))


@pytest.mark.usefixtures("narrow_bands")
@pytest.mark.parametrize("shape", [(2, 3, 37, 9), (5, 3, 4, 9), (1, 2, 28, 20)], ids=str)
def test_attention_of_static_size(shape):
    arrays = [sample("float32", *shape, seed=seed) for seed in range(3)]
    program = trace(attention, *arrays)
    assert is_banded(program)
    check(program, arrays, scale=2)


@pytest.mark.usefixtures("narrow_bands")
def test_attention_of_any_size():
    specs = [("float32", ("b", 3, length, 9)) for length in "mnn"]
    shapes = [(2, 37, 20), (9, 1, 1), (4, 3, 50), (0, 5, 5), (2, 0, 4), (2, 30, 0)]
    assert is_banded(trace(attention, *specs))
    check_dynamic(attention, specs, [dict(zip("bmn", x, strict=True)) for x in shapes], scale=2)


@pytest.mark.usefixtures("narrow_bands")
def test_what_is_needed_later_or_across_rows_stays_whole():
    def chains(q, k, v):
        weights, scores = weights_of(q, k), prims.matmul(q, swap_last(v))
        across = scores - prims.reduce_max(scores, axes=(2,))[:, :, None]
        return [prims.matmul(weights, v), weights, prims.matmul(swap_last(weights), v), across]

    arrays = [sample("float64", 2, 2, 31, 9, seed=seed) for seed in range(3)]
    check(trace(chains, *arrays), arrays, scale=2)


def check_chain(seed):
    """Random steps between two products."""
    rng = random.Random(seed)
    m, n = rng.choice([(19, 23), (23, 23), ("m", "n"), ("n", "n")])
    specs = [("float32", shape) for shape in ((2, m, 9), (2, 9, n), (m, n), (n,))]

    def build(a, b, *others):
        graph = Graph(rng, [*others, first := small(prims.matmul(a, b))])
        graph.grow(rng.randrange(4))
        return [prims.matmul(graph.like(first), swap_last(b)), graph.pool[-1]][: rng.choice([1, 2])]

    sizes = {"m": 17, "n": 21}
    arrays = [np.round(sample(t, *(sizes.get(x, x) for x in shape)) * 2) for t, shape in specs]
    check(trace(build, *specs), arrays)


@pytest.mark.usefixtures("narrow_bands")
@pytest.mark.parametrize("seed", range(12))
def test_random_chains(seed):
    check_chain(seed)


def test_the_number_of_threads_changes_no_bit_of_a_long_attention():
    q, k, v = (sample("float32", 3, 1100, 16, seed=seed) for seed in range(3))
    attend = cg.jit.to_static(lambda q, k, v: cg.nn.functional.softmax(q @ k.mT) @ v)
    before, results = cg.get_num_threads(), []
    try:
        for count in (1, 2, 7):
            cg.set_num_threads(count)
            results.append(attend(q, k, v).numpy())
    finally:
        cg.set_num_threads(before)
    wanted = scipy.special.softmax(q.astype(float) @ k.mT, -1) @ v
    np.testing.assert_allclose(results[0], wanted, atol=2e-5)
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)


def test_the_scores_of_a_long_attention_take_no_room_in_the_arena():
    program = trace(attention, *[("float32", (1, 4, 2000, 16))] * 3)
    assert is_banded(program)
    assert plan_for_cpu(program).arena_bytes < 4 << 20
    assert not is_banded(trace(attention, *[("float32", (1, 4, 200, 16))] * 3))
