from dataclasses import replace

import numpy as np
import pytest
import scipy.special

from congeal.kernels.cpu.machine import current_machine
from congeal.runtime import dtypes, prims
from congeal.runtime.ir import TensorType, Value
from congeal.runtime.primitive import PRIMITIVES
from tests.kernels.comparing import check, check_dynamic, check_static, sample, trace

DTYPES = list(map(dtypes.as_dtype, dtypes.NAMES))
ELEMENTWISE = [p for p in PRIMITIVES.values() if p.kind == "elementwise"]
ELEMENTWISE = [p for p in ELEMENTWISE if p not in (prims.cast, prims.wrap_index)]
# AVX-512 has functions of its own, so such a host tests the others at half its width.
EACH_WAY = pytest.mark.parametrize(
    "machine",
    [current_machine(), replace(current_machine(), vector_bytes=32)][
        : 1 + current_machine().has_avx512
    ],
    ids=lambda machine: f"{machine.vector_bytes}-bytes",
)


def edges(dtype):
    if dtype in dtypes.FLOATS:
        numbers = [0, -0.0, 1, -1, 0.5, 2.5, -3.5, 7, 1e-6, 0.3, 300.7, -7e4, 3e9, -1e19]
        with np.errstate(over="ignore"):
            return np.array([*numbers, np.inf, -np.inf, np.nan]).astype(dtype)
    if dtype == dtypes.bool_:
        return np.array([False, True, True])
    limits = np.iinfo(dtype)
    return np.array([0, 1, -1, 2, -3, 7, 8, 63, 64, limits.min, limits.max]).astype(dtype)


def accepts(primitive, dtype, count):
    try:
        primitive.infer(*[Value(TensorType(dtype, ()), None)] * count)
    except TypeError:
        return False
    return True


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_primitive_on_every_pair_of_edge_values(dtype):
    def everything(x, y):
        unary = [p(x) for p in ELEMENTWISE if accepts(p, dtype, 1)]
        binary = [p(x, y) for p in ELEMENTWISE if accepts(p, dtype, 2)]
        return [*unary, *binary, prims.where(prims.less(x, y), x, y)]

    values = edges(dtype)
    check_static(everything, np.repeat(values, len(values)), np.tile(values, len(values)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool"])
def test_scalars_are_computed_like_vectors(dtype):
    dtype = np.dtype(dtype)
    binary = [p for p in ELEMENTWISE if accepts(p, dtype, 2)]
    program = trace(lambda x, y: [p(x, y) for p in binary], (dtype, ()), (dtype, ()))
    pairs = [(np.array(a), np.array(b)) for a in edges(dtype) for b in edges(dtype)]
    # NumPy takes a scalar power of 0.5 as a square root, which differs at minus infinity.
    check(program, *[pair for pair in pairs if pair != (-np.inf, 0.5)])


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast(source):
    values = np.resize(edges(source), 32)
    check_static(lambda x: [prims.cast(x, dtype=target) for target in DTYPES], values)


@pytest.mark.parametrize("half", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_halves_round_exactly(half):
    with np.errstate(all="ignore"):
        every = np.arange(2**16, dtype=np.uint16).view(half)
        wide = every.astype(np.float64)
        ties = (wide + np.roll(wide, 1)) / 2
        near = np.concatenate([ties, ties * (1 + 1e-12), ties * (1 - 1e-12)])
        program = trace(
            lambda x, y: [prims.cast(x, dtype=dtypes.float64), prims.cast(y, dtype=half)],
            every,
            near,
        )
        widened, narrowed = check(program)(every, near)
        np.testing.assert_array_equal(widened, wide)
        np.testing.assert_array_equal(narrowed.astype(float), near.astype(half).astype(float))


@pytest.mark.parametrize(
    ("primitive", "exact"),
    [
        (prims.exp, np.exp),
        (prims.log, np.log),
        (prims.sin, np.sin),
        (prims.cos, np.cos),
        (prims.tanh, np.tanh),
        (prims.erf, scipy.special.erf),
        (prims.sigmoid, scipy.special.expit),
    ],
    ids=lambda p: getattr(p, "name", ""),
)
@EACH_WAY
def test_polynomials_are_within_three_ulp_across_all_floats(primitive, exact, machine):
    x = np.arange(0, 2**32, 4099, dtype=np.uint64).astype(np.uint32).view(np.float32)
    (got,) = check(trace(primitive, x), machine=machine)(x)
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.float64))
        nearest = wanted.astype(np.float32)
        is_finite = np.isfinite(nearest)
        # A sigmoid that is subnormal may be flushed, as 1 / (1 + exp(-x)) does eagerly.
        unit = np.maximum(np.spacing(np.abs(nearest)), 2e-38 if primitive is prims.sigmoid else 0)
        assert (np.abs(got - wanted) / unit)[is_finite].max() <= 3
    np.testing.assert_array_equal(got[~is_finite], nearest[~is_finite])


@pytest.mark.parametrize("dtype", ["float32", "int8", "float64"])
def test_dynamic_sizes_broadcast_or_fail_as_the_interpreter_does(dtype):
    pairs = [(0, 0), (1, 1), (1, 0), (7, 7), (1, 9), (33, 1), (5000, 5000), (3, 4)]
    sizes = [{"a": a, "b": b, "n": n} for a, b in pairs for n in (0, 1, 30)]
    check_dynamic(lambda x, y: x * y + x, [(dtype, ("n", "a")), (dtype, ("b",))], sizes)


@pytest.mark.parametrize(
    ("primitive", "exact"),
    [
        (prims.exp, np.exp),
        (prims.log, np.log),
        (prims.tanh, np.tanh),
        (prims.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    ],
    ids=lambda p: getattr(p, "name", ""),
)
def test_float64_series_are_within_three_ulp(primitive, exact):
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 2**64, 50_000, np.uint64).view(np.float64)
    edges = [0.0, -0.0, np.inf, -np.inf, 5e-324, 709.78, 709.79, -745.1, -745.2]
    spread = [rng.uniform(-limit, limit, 30_000) for limit in (1, 25, 709)]
    x = np.concatenate([patterns, edges, *spread])
    (got,) = check(trace(primitive, x))(x)
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.longdouble))
        nearest = wanted.astype(np.float64)
        is_finite = np.isfinite(nearest)
        unit = np.maximum(np.spacing(np.abs(nearest)), 3e-308 if primitive is prims.sigmoid else 0)
        assert (np.abs(got - wanted) / unit)[is_finite].max() <= 3
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(nearest[x == 0]))
    np.testing.assert_array_equal(got[~is_finite], nearest[~is_finite])


@pytest.mark.parametrize("primitive", [prims.exp, prims.erf, prims.sigmoid], ids=lambda p: p.name)
def test_a_scalar_gets_the_same_bits_as_a_lane_of_a_vector(primitive):
    x = sample("float32", 200) * 3
    (vector,), scalar = check(trace(primitive, x))(x), check(trace(primitive, x[:1]))
    np.testing.assert_array_equal([scalar(one)[0][0] for one in x[:, None]], vector)


@EACH_WAY
def test_the_exponential_of_a_softmax_is_within_three_ulp(machine):
    def weights(x):
        return prims.exp(x - prims.reshape(prims.reduce_max(x, axes=(1,)), shape=(1, 1)))

    x = np.concatenate([[0, -np.inf, -1e9], np.linspace(-140, 0, 60_000)])[None].astype("float32")
    (got,), wanted = check(trace(weights, x), machine=machine)(x), np.exp(x.astype(np.float64))
    assert (np.abs(got - wanted) / np.spacing(wanted.astype(np.float32))).max() <= 3
    assert not got[0, 1:3].any()


def test_clipping_by_scalars_passes_on_any_nan():
    x = sample("float32", 77)
    x[5] = np.nan
    limits = [np.float32([low, high]) for low in (-0.5, np.nan) for high in (0.5, np.nan)]
    program = trace(lambda x, to: prims.minimum(to[1], prims.maximum(x, to[0])), x, limits[0])
    check(program, *[(x, pair) for pair in limits])
