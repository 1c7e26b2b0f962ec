"""Runs one program natively and in the interpreter, and compares what happens."""

import numpy as np

from congeal.kernels.cpu.program import compile_for_cpu
from congeal.runtime import dtypes
from congeal.runtime.interpreter import interpret
from congeal.runtime.ir import TensorType
from congeal.runtime.sizes import fresh_size
from congeal.runtime.tracer import Tracer

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-6, "float64": 1e-13}


def trace(function, *specs):
    """A spec is an array, or (dtype, shape) in which equal strings are one dynamic size."""
    named = {}
    with Tracer() as tracer:
        inputs = []
        for spec in specs:
            dtype, shape = spec if isinstance(spec, tuple) else (spec.dtype, spec.shape)
            sizes = (named.setdefault(n, fresh_size(n)) if type(n) is str else n for n in shape)
            inputs.append(tracer.input(TensorType(dtypes.as_dtype(dtype), tuple(sizes))))
        results = function(*inputs)
        return tracer.finish(results if isinstance(results, (list, tuple)) else [results])


def sample(dtype, *shape, seed=0):
    rng, dtype = np.random.default_rng([seed, *shape]), dtypes.as_dtype(dtype)
    if dtype in dtypes.FLOATS:
        return np.array(rng.standard_normal(shape)).astype(dtype)
    return np.array(
        rng.integers(0, 2, shape) if dtype == dtypes.bool_ else rng.integers(-9, 10, shape)
    ).astype(dtype)


def outcome(run, arrays):
    try:
        return run(*arrays)
    except Exception as error:
        return error


def assert_alike(got, expected, scale=None):
    """Floats agree to a few ulp of each element, or of `scale` times the largest if it is given."""
    if isinstance(expected, Exception) or isinstance(got, Exception):
        assert (type(got), str(got)) == (type(expected), str(expected))
        assert getattr(got, "__notes__", None) == getattr(expected, "__notes__", None)
        return
    for position, (a, b) in enumerate(zip(got, expected, strict=True)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"output {position}"
        if b.dtype not in dtypes.FLOATS:
            np.testing.assert_array_equal(a, b, f"output {position}")
            continue
        tolerance, (a, b) = TOLERANCES[b.dtype.name], (x.astype(np.float64) for x in (a, b))
        floor = tolerance * scale * np.abs(b[np.isfinite(b)]).max(initial=1) if scale else 1e-38
        np.testing.assert_allclose(a, b, tolerance, floor, err_msg=f"output {position}")


def check(program, *cases, scale=None, machine=None):
    """Each case is a tuple of arrays. Returns the native function."""
    run, _ = compile_for_cpu(program, machine)
    for arrays in cases:
        before = [array.tobytes() for array in arrays]
        got = outcome(run, arrays)
        assert [array.tobytes() for array in arrays] == before
        assert_alike(got, outcome(lambda *xs: interpret(program, *xs), arrays), scale)
    return run


def check_static(function, *arrays, **options):
    return check(trace(function, *arrays), arrays, **options)


def check_dynamic(function, specs, sizes, **options):
    """One program for each dict of `sizes`, with random inputs."""
    cases = [
        tuple(
            sample(dtype, *(chosen.get(n, n) for n in shape), seed=seed)
            for seed, (dtype, shape) in enumerate(specs)
        )
        for chosen in sizes
    ]
    return check(trace(function, *specs), *cases, **options)
