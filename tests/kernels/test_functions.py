"""The accuracy of the functions that are polynomials, against wider floats."""

import numpy as np
import pytest
import scipy.special

from congeal.runtime import prims
from tests.kernels.comparing import check, trace

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])
NUMPY_NAMES = {
    f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]
}


def numbers(dtype, seed=0):
    """Any bits, ordinary sizes, and the neighbours of 1, of overflow and of multiples of pi / 2."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    patterns = np.frombuffer(rng.bytes(40_000 * limits.bits // 8), dtype)
    spread = [rng.uniform(-limit, limit, 20_000) for limit in (1, 4, 30, 720, 1.2e5)]
    near_one = 1 + rng.uniform(-1, 1, 10_000) * 10 ** rng.uniform(-16, 0, 10_000)
    overflow = np.log(float(limits.max)) + rng.uniform(-1, 1, 2000)
    turns = np.arange(60_000) * (np.pi / 2)
    ordinary = np.concatenate([*spread, near_one, -near_one, overflow, turns])
    return np.concatenate([patterns, ordinary.astype(dtype)])


def ulps(primitive, exact, *args):
    (got,) = check(trace(primitive, *args))(*args)
    with np.errstate(all="ignore"):
        wanted = exact(*(x.astype(np.longdouble if x.itemsize == 8 else float) for x in args))
        nearest = wanted.astype(got.dtype)
        is_finite = np.isfinite(nearest)
        np.testing.assert_array_equal(got[~is_finite], nearest[~is_finite])
        np.testing.assert_array_equal(np.signbit(got[is_finite]), np.signbit(nearest[is_finite]))
        return (np.abs(got - wanted) / np.spacing(np.abs(nearest)))[is_finite].max()


@FLOATS
@pytest.mark.parametrize(
    "name",
    [
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "expm1",
        "log1p",
        "sinh",
        "cosh",
        "asinh",
        "acosh",
        "atanh",
        "exp",
        "log",
        "tanh",
    ],
)
def test_functions_of_one_number_are_within_four_ulp(name, dtype):
    exact = getattr(np, NUMPY_NAMES.get(name, name))
    assert ulps(getattr(prims, name), exact, numbers(dtype)) <= 4


@FLOATS
def test_the_angle_of_a_point_is_within_four_ulp(dtype):
    assert ulps(prims.atan2, np.arctan2, numbers(dtype), numbers(dtype, 1)) <= 4


def test_the_float64_error_function_is_within_three_ulp_of_scipys():
    assert ulps(prims.erf, lambda x: scipy.special.erf(x.astype(float)), numbers(np.float64)) <= 3


@FLOATS
def test_powers_are_within_one_ulp(dtype):
    rng, x = np.random.default_rng(2), numbers(dtype)
    with np.errstate(all="ignore"):
        reach = rng.uniform(-1.1, 1.1, len(x)) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
        exponents = numbers(dtype, 1), reach.astype(dtype), np.round(reach).astype(dtype)
    assert ulps(prims.pow, np.power, np.tile(x, 3), np.concatenate(exponents)) <= 1


@FLOATS
def test_a_power_that_a_float_can_hold_is_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(b, e, b**e) for b in range(-300, 3000) for e in range(54) if abs(b**e) < limit]
    cases += [(b * b, e / 2, b**e) for b, e, _ in cases if b > 0]
    cases += [(2, e, 2.0**e) for e in range(-149, 128)]
    x, y, wanted = np.array(cases, dtype).T.copy()
    np.testing.assert_array_equal(check(trace(prims.pow, x, y))(x, y)[0], wanted)


@FLOATS
def test_remainders_and_quotients_equal_numpys(dtype):
    y = numbers(dtype, 1)
    with np.errstate(all="ignore"):
        multiples = y * np.random.default_rng(2).integers(-5000, 5000, len(y)).astype(dtype)
        x, y = np.concatenate([numbers(dtype), multiples]), np.tile(y, 2)
        program = trace(lambda a, b: [prims.floor_divide(a, b), prims.remainder(a, b)], x, y)
        np.testing.assert_array_equal(check(program)(x, y), np.divmod(x, y))
