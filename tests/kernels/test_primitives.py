"""Each row runs with static sizes, and as one dynamic program at sizes that may also fail."""

import numpy as np
import pytest

from congeal.kernels.lowering.context import RULES
from congeal.runtime import dtypes, prims
from congeal.runtime.numbers import as_size
from congeal.runtime.primitive import PRIMITIVES
from tests.kernels.comparing import check, check_dynamic, check_static, sample, trace

SLIDING = {"stride": (2, 1), "dilation": (1, 2)}


def cube(x):
    return prims.broadcast(
        prims.reshape(x, shape=(x.sizes[0], 1, x.sizes[1])), shape=(x.sizes[0], 3, x.sizes[1])
    )


def windows(x):
    return prims.windows(x, kernel=(2, 2), count=(2, x.sizes[1] - 2), **SLIDING)


def positions(x, *shape):
    return prims.constant(value=np.resize(np.array([2, -1, 0, 2, 1]), shape))


def scatter(x, add):
    index = positions(x, 2, 3)
    return [
        prims.scatter(x, index, prims.take(x, index + 1, axis=a), axis=a, add=add) for a in (0, 1)
    ]


def extremes(x):
    reductions = [
        p(x, axes=axes)
        for p in (prims.reduce_max, prims.reduce_min)
        for axes in [(0,), (1,), (0, 1)]
    ]
    return reductions + [p(x, axis=axis) for p in (prims.argmax, prims.argmin) for axis in (0, 1)]


def truths(x):
    mask = prims.cast(x, dtype=dtypes.bool_)
    found = prims.nonzero(prims.reshape(mask, shape=(x.sizes[0] * x.sizes[1],)))
    return [prims.reduce_any(mask, axes=(0,)), prims.reduce_all(mask, axes=(1,)), found]


MOVES = {
    "transpose": lambda x: prims.reshape(
        prims.transpose(cube(x), perm=(2, 0, 1)), shape=(x.sizes[1], 3 * x.sizes[0])
    ),
    "reshape": lambda x: prims.reshape(x, shape=(5, x.sizes[1])),
    "assume": lambda x: prims.assume(prims.detach(x), shape=(5, x.sizes[1]), operation="test"),
    "slice": lambda x: prims.slice(x, starts=(4, 1), sizes=(2, x.sizes[1] - 1), steps=(-2, 1)),
    "pad": lambda x: prims.pad(x, before=(1, x.sizes[0] - 1), after=(0, 2), fill=1),
    "windows": windows,
    "concat": lambda x: [prims.concat(x, x[::-1], x, axis=axis) for axis in (0, 1)],
    "update": lambda x: prims.update_slice(x, x[:2, :3], starts=(1, 5), steps=(2, -2)),
    "take": lambda x: [
        prims.take(x, positions(x, *s), axis=a) for a, s in [(0, (4,)), (1, (2, 5)), (0, ())]
    ],
    "scatter": lambda x: scatter(x, add=False) + scatter(x, add=True),
    "extremes": extremes,
    "truths": truths,
    "argsort": lambda x: [prims.argsort(x, axis=a, descending=a == 1) for a in (0, 1)],
}
SUMS = {
    "sum": lambda x: [
        prims.reduce_sum(cube(x), axes=axes) for axes in [(), (0,), (2,), (0, 2), (0, 1, 2)]
    ],
    "prod": lambda x: [prims.reduce_prod(x[:, :4], axes=(1,)), prims.cumprod(x[:4], axis=0)],
    "cumsum": lambda x: [prims.cumsum(x, axis=axis) for axis in (0, 1)],
    "fold": lambda x: prims.fold(windows(x), area=(5, x.sizes[1]), **SLIDING),
    "matmul": lambda x: [prims.matmul(x, prims.swap_last(x)), prims.matmul(prims.swap_last(x), x)],
}
CASES = MOVES | SUMS
SIZES = [{"m": m, "n": n} for m, n in [(5, 37), (5, 8), (0, 7), (5, 0), (1, 1), (2, 3), (67, 300)]]


def test_every_primitive_has_a_rule():
    assert set(RULES) == set(PRIMITIVES.values())


@pytest.mark.parametrize("name", CASES)
def test_dynamic_sizes(name):
    check_dynamic(CASES[name], [("float32", ("m", "n"))], SIZES, scale=name in SUMS and 4)


@pytest.mark.parametrize("dtype", list(map(dtypes.as_dtype, dtypes.NAMES)), ids=str)
def test_every_dtype(dtype):
    cases = (MOVES if dtype == dtypes.bool_ else CASES).values()

    def everything(x):
        results = [case(x) for case in cases]
        return [y for result in results for y in (result if type(result) is list else [result])]

    check_static(everything, sample(dtype, 5, 8), scale=1)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (1, 9), (9, 1)], ids=str)
def test_static_sizes_of_zero_and_one(shape):
    def some(x):
        padded = prims.pad(x, before=(1, 0), after=(0, 2), fill=3)
        return [
            padded,
            *SUMS["sum"](x),
            *SUMS["cumsum"](x),
            *SUMS["matmul"](x),
            *truths(x),
            *MOVES["argsort"](x),
        ]

    check_static(some, sample("float32", *shape), scale=1)


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "bfloat16"])
@pytest.mark.parametrize("shape", [(16, 24), (131, 70), ("m", "n")], ids=str)
def test_transposing_in_tiles(dtype, shape):
    def both(x, y):
        return prims.maximum(prims.swap_last(x), y)

    sizes = [{"m": 1, "n": 9}, {"m": 67, "n": 3}, {"m": 130, "n": 64}]
    check_dynamic(both, [(dtype, (2, *shape)), (dtype, shape[::-1])], sizes)


def test_nan_and_ties_in_extremes_and_sorting():
    x = np.round(sample("float32", 5, 37))
    x[1, 20] = x[1, 30] = x[3, 0] = np.nan
    x[2], x[4, 5] = -np.inf, np.inf
    check_static(lambda x: extremes(x) + MOVES["argsort"](x), x)


@pytest.mark.parametrize("shape", [(3_000_017,), (1 << 21,), (400_000, 3), (3, 400_000)], ids=str)
def test_long_sums_are_accurate(shape):
    x, axis = np.full(shape, 0.1, np.float32), int(np.argmax(shape))
    (total,) = check(trace(lambda x: prims.reduce_sum(x, axes=(axis,)), x))(x)
    np.testing.assert_allclose(total, x.sum(axis, dtype=np.float64), rtol=1e-6)


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)
def test_random_numbers_are_the_same_bits(dtype):
    program = trace(
        lambda key, n: prims.random(key, shape=(as_size(n), 3), dtype=dtype),
        ("int64", (2,)),
        ("int64", ()),
    )
    run = check(program, (np.array([1, 2]), np.array(-1)))
    for key, n in [((7, 0), 0), ((7, 1), 1), ((-5, 2**62), 11), ((2**63 - 1, -1), 9001)]:
        expected = prims.random.reference(np.array(key), (n, 3), dtype)
        np.testing.assert_array_equal(run(np.array(key), np.array(n))[0], expected)


def test_indices_out_of_range_name_the_first():
    def pick(x, index, one):
        return [prims.take(x, index, axis=0), prims.wrap_index(index, size=4), x[one]]

    program = trace(pick, ("float32", ("n", 2)), ("int64", ("k",)), ("int64", ()))
    indices = [[], [0, -3, 2], [0, 9, -7], [2**63 - 1], [-(2**63)], [1] * 40 + [4]]
    xs = [sample("float32", n, 2) for n in (0, 3, 6)]
    check(
        program,
        *[(x, np.array(i, np.int64), np.array(k)) for x in xs for i in indices for k in (-1, 3)],
    )


@pytest.mark.parametrize("n", [2**31, 2**40, 2**62, 2**63 - 1])
def test_absurd_sizes_raise(n):
    program = trace(
        lambda n: prims.zeros((as_size(n), as_size(n) + 1), dtypes.float32) + 1, ("int64", ())
    )
    with pytest.raises((ValueError, MemoryError)):
        check(program)(np.array(n))


def test_running_out_of_memory_raises_and_names_the_line():
    run = check(trace(lambda n: prims.iota(size=as_size(n)), ("int64", ())), (np.array(5),))
    with pytest.raises(MemoryError) as caught:
        run(np.array(2**55))
    assert "test_primitives.py" in caught.value.__notes__[0]
