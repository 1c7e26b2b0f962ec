"""The tests of the CPU's kernels, with the CUDA back end in place of the CPU's."""

import pytest

from tests.gpu.selection import borrowed, executable_for_gpu
from tests.kernels import (
    comparing,
    test_control,
    test_elementwise,
    test_primitives,
    test_products,
    test_random_graphs,
)


@pytest.fixture(autouse=True)
def _on_the_gpu(device, monkeypatch):
    monkeypatch.setattr(
        comparing, "compile_for_cpu", lambda program, _: executable_for_gpu(program)
    )
    monkeypatch.setattr(test_random_graphs, "compile_program", executable_for_gpu)


@borrowed(
    test_primitives.test_dynamic_sizes,
    test_primitives.test_nan_and_ties_in_extremes_and_sorting,
    test_primitives.test_random_numbers_are_the_same_bits,
    test_primitives.test_indices_out_of_range_name_the_first,
    test_primitives.test_running_out_of_memory_raises_and_names_the_line,
    test_elementwise.test_halves_round_exactly,
    test_products.test_transposed_and_strided_operands,
    test_products.test_one_program_for_every_size,
    test_products.test_sizes_that_do_not_fit_raise,
    test_products.test_two_convolutions,
    test_products.test_convolution_in_other_dtypes,
    test_products.test_what_is_derived_from_weights_follows_the_array,
)
def test_whole_tables(test, request):
    test(request)


@borrowed(
    test_primitives.test_every_dtype,
    test_primitives.test_static_sizes_of_zero_and_one,
    test_primitives.test_long_sums_are_accurate,
    test_primitives.test_absurd_sizes_raise,
    test_elementwise.test_every_primitive_on_every_pair_of_edge_values,
    test_elementwise.test_scalars_are_computed_like_vectors,
    test_elementwise.test_every_cast,
    test_elementwise.test_dynamic_sizes_broadcast_or_fail_as_the_interpreter_does,
    test_control.test_control_flow,
    test_products.test_matmul_with_an_epilogue,
    test_random_graphs.test_a_random_graph,
    every=4,
)
def test_sampled_tables(test, request):
    test(request)
