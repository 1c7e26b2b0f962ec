import numpy as np
import pytest

from congeal.kernels.cpu.program import compile_for_cpu
from congeal.runtime import prims
from tests.kernels.comparing import trace


@pytest.mark.parametrize(
    ("primitive", "exact"),
    [(prims.exp, np.exp), (prims.tanh, np.tanh), (prims.sigmoid, lambda x: 1 / (1 + np.exp(-x)))],
    ids=["exp", "tanh", "sigmoid"],
)
def test_float64_polynomials_are_within_three_ulp(primitive, exact):
    rng = np.random.default_rng(0)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 709.78, 709.79, -745.1, -745.2, 5e-324, 1e300]
    x = np.concatenate([edges, rng.standard_normal(40000) * 10 ** rng.uniform(-5, 2.3, 40000)])
    (got,) = compile_for_cpu(trace(primitive, x))[0](x)
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.longdouble))
        nearest = wanted.astype(np.float64)
        is_finite = np.isfinite(nearest)
        unit = np.maximum(np.spacing(np.abs(nearest)), 3e-308 if primitive is prims.sigmoid else 0)
        assert (np.abs(got - wanted) / unit)[is_finite].max() <= 3
    np.testing.assert_array_equal(got[~is_finite], nearest[~is_finite])
    assert np.signbit(got[1]) == np.signbit(nearest[1])
