"""The tables of operators and layers, and the corpus, on the GPU."""

import functools
import runpy

import pytest

import congeal as cg
from congeal import kernels
from tests.gpu.selection import borrowed, executable_for_gpu, sampled
from tests.jit import test_pitfalls
from tests.jit.corpus import test_corpus
from tests.nn import table as layer_table
from tests.nn import test_table as layer_tests
from tests.ops import test_table
from tests.ops.rows import FILLED, ORDINARY, assert_matches
from tests.ops.table import ROWS

by_row = pytest.mark.parametrize("row", sampled(ROWS, 16), ids=lambda row: row.label)


@by_row
def test_eager_operators_follow_their_inputs(row, device):
    """The CPU is the current device, so whatever an operator makes for itself has to move."""
    arrays = row.arrays(ORDINARY if ORDINARY in row.bindings else row.bindings[0], "float64")
    tensors = [cg.to_tensor(x, place=device) for x in arrays]
    assert_matches(row, [x.numpy() for x in row.results(tensors)], arrays, "float64")
    if test_table.is_smooth(row):
        cg.set_device(device)
        found = test_table.gradients(row, tensors)
        assert {x.place for x in found} == {device}
        test_table.assert_gradients_match(row, [x.numpy() for x in found], arrays)


@by_row
def test_eager_operators_at_the_edges(row, on_gpu):
    """Each new pattern of sizes is compiled, so this takes only a few of the table's trials."""
    for dtype, trial in ("float32", -1), ("float32", len(FILLED)), ("bfloat16", 0), ("int32", 0):
        if test_table.takes(row, dtype):
            (arrays,) = list(test_table.trials([row], dtype))[trial]
            results = row.results([cg.to_tensor(x) for x in arrays])
            assert_matches(row, [x.numpy() for x in results], arrays, dtype)


@functools.cache
def rows_of_layers():
    """The table once more, so that its layers are made on the current device."""
    return runpy.run_path(layer_table.__file__)["ROWS"]


@pytest.mark.parametrize("number", sampled(range(len(layer_table.ROWS)), 30))
def test_layers(number, on_gpu):
    layer_tests.test_eager(row := rows_of_layers()[number])
    layer_tests.test_one_program_serves_all_sizes(row, "native")


@pytest.mark.parametrize(("group", "dtype"), sampled(test_table.COMPILED, 5))
def test_compiled_operators(group, dtype, device, monkeypatch):
    monkeypatch.setattr(kernels, "compile_program", executable_for_gpu)
    test_table.test_compiled_values(group, dtype, "native")


@pytest.mark.parametrize("group", sampled(test_table.GROUPS, 8))
def test_compiled_gradients(group, device, monkeypatch):
    monkeypatch.setattr(kernels, "compile_program", executable_for_gpu)
    test_table.test_compiled_gradients(group, "native")


@borrowed(test_corpus.test_called_and_saved, test_corpus.test_gradient, every=12)
def test_the_corpus(test, request, on_gpu):
    test(request)


@borrowed(*sampled((f for name, f in vars(test_pitfalls).items() if name.startswith("test_")), 8))
def test_the_pitfalls(test, request, on_gpu):
    test(request)
