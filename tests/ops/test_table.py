"""Every row of the operator table, eager and compiled, with its values and its gradients."""

import itertools

import numpy as np
import pytest

import congeal as cg
from congeal import kernels
from tests.ops.rows import EMPTY, FILLED, ORDINARY, assert_matches
from tests.ops.table import GROUPS, ROWS
from tests.ops.tracing import trace

by_row = pytest.mark.parametrize("row", ROWS, ids=[row.label for row in ROWS])


def takes(row, dtype):
    if dtype.startswith("int"):
        return "ints" in row.flags
    return "16" not in dtype or "wide" not in row.flags


def is_smooth(row):
    return "rough" not in row.flags and any(item.dtype is None for item in row.inputs)


def trials(rows, dtype):
    """The inputs of each row, for each choice of sizes, and then with NaN and infinity."""
    for letters in FILLED + EMPTY:
        yield [row.arrays(letters if letters in row.bindings else ORDINARY, dtype) for row in rows]
    for letters in FILLED if "float" in dtype else []:
        yield [row.arrays(letters, dtype, special="special" in row.flags) for row in rows]


@by_row
def test_eager_values(row):
    for dtype in ["float32", "float64", "float16", "bfloat16", "int32", "int64"]:
        for (arrays,) in trials([row], dtype) if takes(row, dtype) else []:
            tensors = [cg.to_tensor(x) for x in arrays]
            results = row.results(tensors)
            assert_matches(row, [x.numpy() for x in results], arrays, dtype)
            assert not any(result is given for result in results for given in tensors)


def run_together(rows, dtype, backend, compute):
    """One program for all the rows, in which each has dynamic sizes of its own."""
    counts = []

    def everything(*tensors):
        given = iter(tensors)
        results = [compute(row, [next(given) for _ in row.inputs]) for row in rows]
        counts.extend(map(len, results))
        return list(itertools.chain(*results))

    inputs = [
        (
            item.dtype or dtype,
            " ".join(n + "x" * i if n.isalpha() else n for n in item.shape.split()),
        )
        for i, row in enumerate(rows)
        for item in row.inputs
    ]
    executable = kernels.compile_program(trace(everything, *inputs), backend)

    def run(arrays):
        outputs = iter(executable.run(*itertools.chain(*arrays)))
        return [[next(outputs) for _ in range(count)] for count in counts]

    return run


COMPILED = [(group, "float32") for group in GROUPS]
COMPILED += [(group, "int32") for group in ["unary", "binary", "reductions", "products"]]
COMPILED += [("binary", "bfloat16"), ("reductions", "float16"), ("unary", "float64")]


@pytest.mark.parametrize("backend", kernels.BACKENDS)
@pytest.mark.parametrize(("group", "dtype"), COMPILED)
def test_compiled_values(group, dtype, backend):
    rows = [row for row in GROUPS[group] if takes(row, dtype)]
    run = run_together(rows, dtype, backend, lambda row, tensors: row.results(tensors))
    for inputs in trials(rows, dtype):
        for row, results, arrays in zip(rows, run(inputs), inputs, strict=True):
            assert_matches(row, results, arrays, dtype)


def gradients(row, tensors):
    """Of a sum in which each element of each floating result has a weight of its own."""
    leaves = [x for x in tensors if x.is_floating_point()]
    for leaf in leaves:
        leaf.stop_gradient = False
    total = sum(leaf.sum() for leaf in leaves)  # so that every leaf has a gradient
    for result in row.results(tensors):
        if result.is_floating_point():
            total = total + (result.flatten() * cg.arange(result.size).cast("float64").cos()).sum()
    return cg.grad([total], leaves)


def assert_gradients_match(row, found, arrays):
    """Against central differences of the oracle, along random directions."""

    def total(arrays):
        results = [x.ravel() for x in row.expected(arrays) if x.dtype.kind == "f"]
        return sum(x @ np.cos(np.arange(x.size)) for x in results)

    rng, step = np.random.default_rng(0), 1e-6
    floats = [position for position, x in enumerate(arrays) if x.dtype.kind == "f"]
    for position, gradient in zip(floats, found, strict=True):
        assert gradient.shape == arrays[position].shape, row.label
        for direction in rng.normal(size=(2, *gradient.shape)):
            ahead, behind = list(arrays), list(arrays)
            ahead[position] = np.asarray(arrays[position] + step * direction)
            behind[position] = np.asarray(arrays[position] - step * direction)
            with np.errstate(invalid="ignore"):
                slope = (total(ahead) - total(behind)) / (2 * step)
            if np.isfinite(slope):
                got = np.sum((gradient - 1) * direction)
                assert got == pytest.approx(slope, rel=1e-5, abs=1e-5), row.label


@pytest.mark.parametrize("row", list(filter(is_smooth, ROWS)), ids=lambda row: row.label)
def test_eager_gradients(row):
    for letters in row.bindings:
        arrays = row.arrays(letters, "float64")
        found = gradients(row, [cg.to_tensor(x) for x in arrays])
        assert_gradients_match(row, [x.numpy() for x in found], arrays)


@pytest.mark.parametrize("backend", kernels.BACKENDS)
@pytest.mark.parametrize("group", GROUPS)
def test_compiled_gradients(group, backend):
    rows = list(filter(is_smooth, GROUPS[group]))
    run = run_together(rows, "float64", backend, gradients)
    for inputs in itertools.islice(trials(rows, "float64"), len(FILLED + EMPTY)):
        for row, found, arrays in zip(rows, run(inputs), inputs, strict=True):
            assert_gradients_match(row, found, arrays)
