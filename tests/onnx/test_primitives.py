"""onnxruntime against the interpreter: on edge values, and on the table of operators."""

import itertools

import numpy as np
import pytest

from congeal.jit.manifest import Argument, Method
from congeal.jit.staging.forms import Form, tensor_form
from congeal.jit.staging.signals import RETURNED
from congeal.onnx.blocks import _REFUSED
from congeal.onnx.exporting import OPSET
from congeal.onnx.model import write_model
from congeal.onnx.rules import RULES
from congeal.runtime import dtypes, prims
from congeal.runtime.errors import StagingError
from congeal.runtime.interpreter import interpret
from congeal.runtime.primitive import PRIMITIVES
from tests.kernels.comparing import outcome, sample, trace
from tests.kernels.test_elementwise import ELEMENTWISE, accepts, edges
from tests.onnx.running import FAILURES, Exported
from tests.ops.table import GROUPS
from tests.ops.test_table import trials
from tests.ops.tracing import trace as trace_named

DTYPES = [dtypes.as_dtype(name) for name in dtypes.NAMES if name != "bfloat16"]  # not in NumPy
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def export_program(program, folder):
    inputs = [Argument(f"x{at}", "x", []) for at in range(len(program.inputs))]
    result = Form("list", (), list, [tensor_form(x.dtype, x.shape) for x in program.outputs])
    method = Method(program, inputs, {}, Form("exit", (), RETURNED, [result]))
    write_model(str(folder / "program.onnx"), method, {}, OPSET)
    return Exported(folder / "program.onnx")


def compare(program, folder, *cases):
    model = export_program(program, folder)
    for arrays in cases:
        expected = outcome(lambda *xs: interpret(program, *xs), arrays)
        if isinstance(expected, Exception):
            with pytest.raises(FAILURES, match=type(expected).__name__):
                model(*arrays)
            continue
        for value, got, want in zip(program.outputs, model(*arrays), expected, strict=True):
            label = f"{value.producer} of {[x.shape for x in arrays]}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), label
            if want.dtype in dtypes.FLOATS:
                tolerance = TOLERANCES[want.dtype.name]
                np.testing.assert_allclose(got, want, tolerance, tolerance / 10, err_msg=label)
            else:
                np.testing.assert_array_equal(got, want, label)


def test_every_primitive_is_translated_or_refused():
    elsewhere = {"if", "while", "check", "recur", "custom_gradient"}
    assert {p.name for p in (*RULES, *_REFUSED)} | elsewhere == PRIMITIVES.keys()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_elementwise_on_every_pair_of_edge_values(dtype, tmp_path):
    lacking = {
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "asinh",
        "acosh",
        "atanh",
        "erf",
        "atan2",
    }
    usable = [p for p in ELEMENTWISE if dtype != "float64" or p.name not in lacking]

    def everything(x, y):
        unary = [p(x) for p in usable if accepts(p, dtype, 1)]
        binary = [p(x, y) for p in usable if accepts(p, dtype, 2)]
        casts = [prims.cast(x, dtype=target) for target in DTYPES]
        return [*unary, *binary, *casts, prims.where(prims.less(x, y), x, y)]

    values = edges(dtype)
    arrays = np.repeat(values, len(values)), np.tile(values, len(values))
    compare(trace(everything, *arrays), tmp_path, arrays)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reductions_on_edge_values_and_empty_tensors(dtype, tmp_path):
    def everything(x):
        results = [prims.argsort(x, axis=a, descending=d) for a in (0, 1) for d in (False, True)]
        names = ["any", "all"] if dtype == "bool" else ["sum", "prod"]
        for name, axes in itertools.product(names, [(), (0,), (1,)]):
            results.append(PRIMITIVES[f"reduce_{name}"](x, axes=axes))
        scans = [] if dtype == "bool" else [prims.cumsum, prims.cumprod]
        return results + [scan(x, axis=axis) for scan in scans for axis in (0, 1)]

    def extremes(x):
        positions = [p(x, axis=1) for p in (prims.argmax, prims.argmin)]
        return positions + [p(x, axes=(1,)) for p in (prims.reduce_max, prims.reduce_min)]

    pairs = np.array(list(itertools.product(edges(dtype), repeat=2)), dtype)
    cases = [pairs[:40], *(sample(dtype, *shape) for shape in [(3, 4), (0, 2), (2, 0), (0, 0)])]
    compare(trace(everything, (dtype, "mn")), tmp_path, *zip(cases[1:]), [pairs[:0]])
    compare(trace(lambda x: everything(x)[-1::-2], (dtype, "mn")), tmp_path, [pairs])
    compare(trace(extremes, (dtype, "mn")), tmp_path, [pairs], *zip(cases))


def test_windows_and_their_transpose(tmp_path):
    def everything(x, w):
        sliding = {"stride": (2, 1), "dilation": (1, 2)}
        patches = prims.windows(x, kernel=(2, 3), count=(2, 1), **sliding)
        folded = prims.fold(patches, area=x.sizes[2:], **sliding)
        return patches, folded, prims.conv2d(x, w, groups=2, count=(2, 1), **sliding)

    w = sample("float32", 4, 1, 2, 3)
    shapes = [(2, 2, 4, 5), (1, 2, 7, 9), (0, 2, 4, 5), (1, 2, 3, 5)]
    cases = [(sample("float32", *shape), w) for shape in shapes]
    compare(trace(everything, ("float32", ("n", 2, "h", "w")), w), tmp_path, *cases)


@pytest.mark.parametrize("group", GROUPS)
def test_the_operator_table(group, tmp_path):
    for row in GROUPS[group]:
        inputs = [(item.dtype or "float32", item.shape) for item in row.inputs]
        program = trace_named(lambda *xs, row=row: row.results(list(xs)), *inputs)
        if row.label in (
            "norm nuc",
            "norm 2",
            "norm -2",
        ):  # singular values need float64 throughout
            with pytest.raises(StagingError, match="float64"):
                export_program(program, tmp_path)
        else:
            compare(program, tmp_path, *(arrays for (arrays,) in trials([row], "float32")))
