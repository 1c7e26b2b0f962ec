"""Tensors whose last axes are shorter than a vector, and steps of a few elements."""

from dataclasses import replace

import numpy as np
import pytest

from congeal.kernels import compile_program
from congeal.kernels.cpu.machine import current_machine
from congeal.kernels.cpu.program import plan_for_cpu
from congeal.kernels.cpu.schedule import Schedule
from congeal.kernels.plan import Launch
from congeal.runtime import prims
from congeal.runtime.prims import swap_last
from tests.kernels.comparing import check, check_dynamic, check_static, sample, trace

MACHINES = pytest.mark.parametrize(
    "machine", [replace(current_machine(), vector_bytes=n) for n in (32, 64)], ids=["32", "64"]
)


def kernels_of(program, machine):
    return [step.kernel for step in plan_for_cpu(program, machine).steps if type(step) is Launch]


@MACHINES
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("width", [2, 3])
def test_points_that_are_scaled_shifted_and_reversed(width, dtype, machine):
    def moved(x, offset, scale):
        column = prims.cast(prims.iota(size=width), dtype=x.dtype)
        return x[:, ::-1] * scale + offset - column

    specs = [(dtype, ("n", width)), (dtype, (width,)), (dtype, ("n", 1))]
    assert Schedule(*kernels_of(trace(moved, *specs), machine), machine).patch
    check_dynamic(moved, specs, [{"n": n} for n in (0, 1, 15, 16, 2500)], machine=machine)


@MACHINES
@pytest.mark.parametrize("shape", [(2, 3001), (3, 1500), (300, 5, 7), (2, 700, 2, 3)], ids=str)
def test_short_transposes(shape, machine):
    x = sample("float32", *shape)
    program = trace(lambda x: prims.exp(swap_last(x)), x)
    assert Schedule(*kernels_of(program, machine), machine).patch
    check(program, (x,), machine=machine)


@MACHINES
@pytest.mark.parametrize("dtype", ["float32", "float16", "bool"])
@pytest.mark.parametrize("widths", [(1, 1), (2, 0, 1), (3, 4), (1, 5, 2)], ids=str)
def test_columns_are_joined_by_one_kernel(widths, dtype, machine):
    def joined(*parts):
        return prims.concat(*parts, axis=2)

    specs = [(dtype, (2, "n", width)) for width in widths]
    assert len(kernels_of(trace(joined, *specs), machine)) == 1
    check_dynamic(joined, specs, [{"n": n} for n in (0, 1, 333)], machine=machine)


def test_joined_columns_may_replace_their_source():
    x = sample("float32", 300, 2)
    program = trace(lambda x: prims.concat(x[:, 1:], x[:, :1], axis=1), x)
    program.updates = {0: 0}
    np.testing.assert_array_equal(compile_program(program).run_in_place(x.copy())[0], x[:, ::-1])


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize("step", [2, 3, 4, -1, -2])
def test_reading_and_writing_in_short_steps(step, dtype):
    def stepped(x, new):
        start = 1 if step > 0 else 300
        return [x[::step] * 2, prims.update_slice(x, new, starts=(start,), steps=(step,))]

    check_static(stepped, sample(dtype, 302), sample(dtype, 75))


def test_a_long_sum_of_prime_length():
    check_static(lambda x: prims.reduce_sum(x, axes=(0,)), sample("float64", 70_001), scale=1)
