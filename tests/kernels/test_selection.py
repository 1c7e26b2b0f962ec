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


@pytest.mark.parametrize("primitive", [prims.argmax, prims.argmin], ids=str)
def test_the_first_extreme_of_a_long_row(primitive):
    x = np.round(sample("float32", 1, 70_013))
    marks = [(0, np.nan), (2190, 9), (2190, -9), (40_000, np.nan), (70_012, 9), (70_012, -9)]
    rows = [np.where(np.isin(np.arange(x.size), [at, at + 2187]), mark, x) for at, mark in marks]
    check(trace(lambda x: primitive(x, axis=1), x), (x,), (x * 0,), *[(row,) for row in rows])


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


REGULAR = {
    "roll": lambda x: cg.roll(x, [2, -7], [2, 3]),
    "nearest": lambda x: cg.nn.functional.interpolate(x, scale_factor=[2, 3]),
    "uneven": lambda x: cg.nn.functional.interpolate(x, size=[9, 77]),
    "steps": lambda x: cg.index_select(x, cg.abs(cg.arange(19) * 2 - 20), 3),
    "from the end": lambda x: cg.index_select(x, cg.arange(20) - 3, 3),
    **{
        mode: lambda x, mode=mode: cg.nn.functional.pad(x, [3, 1, 0, 2], mode)
        for mode in ("reflect", "replicate", "circular")
    },
}


@pytest.mark.parametrize("perm", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=str)
@pytest.mark.parametrize("name", REGULAR)
def test_regular_positions_give_what_eager_gathers(name, perm):
    def moved(x):
        return REGULAR[name](x.transpose(perm) * 2)

    x = cg.to_tensor(sample("float32", 2, 6, 30, 41))
    np.testing.assert_array_equal(cg.jit.to_static(moved)(x).numpy(), moved(x).numpy())


def test_regular_positions_that_are_out_of_range_raise():
    check_static(lambda x: prims.take(x, prims.iota(size=40) + 61, axis=1), sample("int8", 50, 100))


@pytest.mark.parametrize("sizes", [[40, 5, 30], [None] * 3], ids=str)
@pytest.mark.parametrize("axis", range(3))
def test_taking_and_putting_along_an_axis(axis, sizes):
    def both(x, index):
        taken = cg.take_along_axis(x, index, axis, broadcast=False)
        return taken, *(
            cg.put_along_axis(x, index, taken + x, axis, how) for how in ("assign", "add")
        )

    x = sample("int64", 40, 5, 30)
    index = np.random.default_rng(axis).integers(-x.shape[axis], x.shape[axis], x.shape)
    compiled = cg.jit.to_static(both, [cg.jit.InputSpec(sizes, "int64")] * 2)
    taken = np.take_along_axis(x, index, axis)
    assigned, added, places = x.copy(), x.copy(), list(np.indices(x.shape))
    places[axis] = index
    assigned[tuple(places)] = taken + x
    np.add.at(added, tuple(places), taken + x)
    np.testing.assert_array_equal([y.numpy() for y in compiled(x, index)], [taken, assigned, added])
    index[3, 2, 1] = x.shape[axis]
    with pytest.raises(IndexError, match="out of"):
        compiled(x, index)
