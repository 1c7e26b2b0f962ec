"""The paths that only certain sizes take: blocks, packing on the way, stages and streaming."""

from dataclasses import replace

import numpy as np
import pytest

from congeal.kernels.cpu import traffic
from congeal.kernels.cpu.machine import current_machine
from congeal.kernels.cpu.program import modules_of
from congeal.runtime import prims
from congeal.runtime.prims import swap_last
from tests.kernels.comparing import check, check_dynamic, check_static, sample, trace

WIDTHS = pytest.mark.parametrize(("vector_bytes", "registers"), [(32, 16), (64, 32)])


def widened(vector_bytes, registers):
    return replace(current_machine(), vector_bytes=vector_bytes, registers=registers)


def softmax(x):
    def kept(primitive, y):
        return prims.reshape(primitive(y, axes=(1,)), shape=(x.sizes[0], 1))

    grown = prims.exp(x - kept(prims.reduce_max, x))
    return grown / kept(prims.reduce_sum, grown)


def gates(x, y):
    is_high, mixed = x > 0.5, prims.sigmoid(x * 2 + y)
    grown = prims.exp(prims.where(is_high, mixed, -x) * 0.25)
    return [prims.where(is_high, prims.tanh(grown + y), mixed), grown * x]


@WIDTHS
@pytest.mark.parametrize("seed", range(5))
def test_products_of_random_sizes_and_layouts(seed, vector_bytes, registers):
    rng = np.random.default_rng([seed, vector_bytes])
    rows, depth, columns = (int(rng.integers(2, most)) for most in (420, 600, 700))
    dtype = "float32" if seed else "float64"

    def layer(a, b, residual):
        return prims.matmul(a, swap_last(b) if seed % 2 else b) + residual

    right = (columns, depth) if seed % 2 else (depth, columns)
    arrays = sample(dtype, rows, depth), sample(dtype, *right), sample(dtype, rows, columns)
    check_static(layer, *arrays, scale=2, machine=widened(vector_bytes, registers))


@pytest.mark.parametrize(("dtype", "columns"), [("float32", 17), ("float32", 24), ("float64", 11)])
@pytest.mark.parametrize("rows", [1, 2, 3, 5, 203, "m"])
def test_tiles_of_three_registers(rows, dtype, columns):
    machine = widened(32, 16)
    assert machine.panel_width(np.dtype(dtype), columns) == 3 * machine.lanes(np.dtype(dtype))
    specs = [(dtype, (rows, 700)), (dtype, (700, columns)), (dtype, (columns, 700))]

    def products(a, b, c):
        return [prims.matmul(a, b), prims.matmul(a, swap_last(c))]

    check_dynamic(products, specs, [{"m": 6}, {"m": 391}], scale=2, machine=machine)


@WIDTHS
@pytest.mark.parametrize("shape", [(300, 257), (2, 70, 193), (131, 3, 64), ("m", "n")], ids=str)
def test_transposes_of_several_types_at_once(shape, vector_bytes, registers):
    def turned(flags, *values):
        flags, x, y = (
            prims.transpose(v, perm=tuple(range(v.ndim))[::-1]) for v in (flags, *values)
        )
        return [prims.where(flags, x, prims.cast(y, dtype=x.dtype)), y + y]

    specs = [(dtype, shape) for dtype in ("bool", "float64", "float16")]
    sizes = [{"m": 129, "n": 200}, {"m": 1, "n": 9}, {"m": 9, "n": 0}]
    check_dynamic(turned, specs, sizes, machine=widened(vector_bytes, registers))


@WIDTHS
def test_every_count_of_rows_in_one_program(vector_bytes, registers):
    sizes = [{"m": m, "k": 260 + m % 19, "n": 1 + 7 * m % 150} for m in [*range(15), 190, 194, 391]]
    specs = [("float32", ("m", "k")), ("float32", ("k", "n")), ("float32", ("n", "k"))]

    def products(a, b, c):
        return [prims.matmul(a, b), prims.matmul(a, swap_last(c))]

    check_dynamic(products, specs, sizes, scale=2, machine=widened(vector_bytes, registers))


@WIDTHS
def test_a_formula_in_stages(vector_bytes, registers):
    sizes = [{"n": n} for n in (0, 1, 63, 512, 513, 1700)]
    machine = widened(vector_bytes, registers)
    check_dynamic(
        gates, [("float32", (3, "n")), ("float32", ("n",))], sizes, scale=1, machine=machine
    )


@WIDTHS
def test_dynamic_rows_on_each_side_of_what_the_stack_keeps(vector_bytes, registers):
    sizes = [{"n": n} for n in (1, 33, 4096, 4097)]
    machine = widened(vector_bytes, registers)
    check_dynamic(softmax, [("float32", (5, "n"))], sizes, scale=1, machine=machine)


@WIDTHS
@pytest.mark.skipif(not current_machine().is_x86, reason="only x86 code streams")
def test_streaming_stores_on_rows_that_are_aligned_and_not(vector_bytes, registers, monkeypatch):
    monkeypatch.setattr(traffic, "_LAST_LEVEL_BYTES", 1 << 16)
    machine, x = widened(vector_bytes, registers), sample("float32", 37, 1028)
    program = trace(lambda x: [softmax(x), x[1:] * 3], x)
    assert all("nontemporal" in source for source in modules_of(program, machine)[1:])
    check(program, (x,), scale=1, machine=machine)


@pytest.mark.parametrize("primitive", [prims.reduce_sum, prims.reduce_max])
def test_a_reduction_of_dynamic_length_in_pieces(primitive):
    def total(x):
        return [primitive(x * x, axes=(0, 1)), primitive(prims.abs(x[:, 1]), axes=(0,))]

    sizes = [{"n": n} for n in (0, 1, 21_845, 21_846, 70_001)]
    check_dynamic(total, [("float32", ("n", 3))], sizes, scale=1)


def test_rows_that_lie_whole_pages_apart():
    check_static(prims.matmul, sample("float32", 775, 1024), sample("float32", 1024, 40), scale=2)


@WIDTHS
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_a_nan_anywhere_reaches_the_extremes(dtype, vector_bytes, registers):
    def extremes(x):
        return [how(x, axes=(a,)) for how in (prims.reduce_max, prims.reduce_min) for a in (0, 1)]

    x = sample(dtype, 300, 131)
    x[np.arange(0, 131, 2) * 2, np.arange(0, 131, 2)] = np.nan
    x[1], x[3, ::2] = -np.inf, np.inf
    check_static(extremes, x, machine=widened(vector_bytes, registers))


@WIDTHS
@pytest.mark.parametrize("rows", [16, 23, 32, 45])
def test_rows_that_share_a_vector_are_reduced_together(rows, vector_bytes, registers):
    def both(a, x):
        return [prims.reduce_sum(a * x, axes=(1,)), prims.reduce_max(a - x, axes=(1,))]

    for dtype, length in [("float32", 77), ("float32", 9000), ("float64", 40), ("int32", 100)]:
        arrays = sample(dtype, rows, length), sample(dtype, length)
        check_static(both, *arrays, scale=2, machine=widened(vector_bytes, registers))
