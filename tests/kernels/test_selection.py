import numpy as np
import pytest

import congeal as cg
from congeal.runtime import prims
from tests.kernels.comparing import check, check_static, sample, trace


@pytest.mark.parametrize(("start", "size"), [(0, 1), (2, 5), (0, 70)])
@pytest.mark.parametrize("descending", [False, True])
def test_the_start_of_an_order(start, size, descending):
    def top(x):
        order = prims.argsort(x, axis=1, descending=descending)
        return prims.slice(order, starts=(0, start), sizes=(3, size), steps=(1, 1))

    rows = [np.round(sample("float32", 3, length) * 3) for length in (0, 4, 7, 300)]
    rows[3][0, ::9], rows[3][1] = np.nan, np.arange(300)
    check(trace(top, ("float32", (3, "n"))), *[(x,) for x in rows])


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "float64"])
def test_short_steps(dtype):
    check_static(lambda x: [x[:, 1::step] for step in (2, 3, 4)], sample(dtype, 2, 302))


@pytest.mark.parametrize("length", [131, None])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_a_search_stops_at_the_first_extreme_or_nan(name, length):
    x = np.round(np.random.default_rng(0).normal(size=(134, 131))).astype("float32")
    x[range(131), range(131)] = 9 if name == "argmax" else -9
    x[:40, -1], x[131, [77, 130]], x[132], x[133] = x[0, 0], np.nan, -np.inf, np.inf
    search = cg.jit.to_static(lambda x: getattr(cg, name)(x, 1), [cg.jit.InputSpec([None, length])])
    np.testing.assert_array_equal(search(x).numpy(), getattr(x, name)(1))


def awkward_rows(dtype, length):
    """Spread out, tied, constant, and agreeing in so many bits that digits leave ties."""
    rng = np.random.default_rng(length)
    if dtype == "int64":
        wide = rng.integers(-(2**63), 2**63, length)
        clusters = [(wide >> 61 << 61) + rng.integers(0, n, length) for n in (3, 2**20, 2**45)]
        ends = rng.choice([-(2**63), 2**63 - 1, 0, 1], length)
        return np.array([wide, *clusters, ends, wide >> 60, wide * 0])
    normal = rng.standard_normal(length)
    specials = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1.0], length)
    close = np.sign(normal) + rng.integers(0, 500, length) * 2.0**-52
    rows = (
        normal,
        np.round(normal),
        rng.random(length),
        specials,
        close,
        np.sort(normal),
        normal * 0,
    )
    return np.array(rows).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("descending", [False, True])
def test_rows_of_any_length_are_sorted_stably(dtype, descending):
    program = trace(lambda x: prims.argsort(x, axis=1, descending=descending), (dtype, (7, "n")))
    check(program, *[(awkward_rows(dtype, n),) for n in (0, 1, 2, 9, 96, 97, 700, 40_000)])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("count", [65, 900, 4000])
def test_many_of_the_largest_are_found_without_sorting_the_rest(dtype, count):
    x = awkward_rows(dtype, 5000)
    check_static(lambda x: prims.argsort(x, axis=1, descending=True)[:, :count], x)
