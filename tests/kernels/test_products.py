from dataclasses import replace

import numpy as np
import pytest

from congeal.kernels.cpu.machine import current_machine
from congeal.runtime import prims
from congeal.runtime.prims import swap_last
from tests.kernels.comparing import check, check_dynamic, check_static, sample, trace

SHAPES = [
    ((1, 300), (300, 200)),
    ((2, 33), (33, 47)),
    ((7, 600), (600, 16)),
    ((200, 70), (70, 1)),
    ((401, 19), (19, 35)),
    ((64, 1), (1, 40)),
    ((2, 9, 3), (2, 3, 43)),
    ((1000, 9), (9, 512)),
    ((2, 3, 13, 20), (20, 24)),
    ((2, 1, 13, 20), (3, 20, 9)),
    ((13, 20), (3, 20, 32)),
    ((41, 333), (333, 3)),
    ((2, 37, 150), (2, 150, 2)),
    ((1500, 3), (3, 3)),
    ((500, 3, 4), (500, 4, 3)),
]


@pytest.mark.parametrize(("left", "right"), SHAPES, ids=str)
def test_matmul_with_an_epilogue(left, right):
    def layer(a, b, bias):
        return prims.tanh(prims.matmul(a, b) * 0.05 + bias)

    arrays = sample("float32", *left), sample("float32", *right), sample("float32", right[-1])
    check_static(layer, *arrays, scale=4)


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_transposed_and_strided_operands(rows):
    def products(a, b):
        return [
            prims.matmul(swap_last(a), swap_last(b)),
            prims.matmul(swap_last(a)[:, ::-2], b[:20, 1::3]),
        ]

    check_static(products, sample("float64", 40, rows), sample("float64", 21, 40), scale=1)


def test_a_left_side_that_is_transposed_and_wide():
    arrays = sample("float32", 2, 21, 131), sample("float32", 21, 130)
    check_static(lambda a, b: prims.matmul(swap_last(a), b), *arrays, scale=1)


def test_one_program_for_every_size():
    sizes = [
        {"b": 2, "m": m, "k": k, "n": n}
        for m in (0, 1, 2, 5, 11, 193)
        for k in (0, 1, 300)
        for n in (0, 1, 17, 64)
    ]
    specs = [("float32", ("b", "m", "k")), ("float32", ("b", "k", "n")), ("float32", ("k", "n"))]
    check_dynamic(
        lambda a, b, w: [prims.matmul(a, b), prims.matmul(a[0, :1], w)], specs, sizes, scale=2
    )


def test_sizes_that_do_not_fit_raise():
    specs = [("float32", (3, "k")), ("float32", ("j", 5))]
    check_dynamic(prims.matmul, specs, [{"k": 2, "j": 2}, {"k": 2, "j": 3}], scale=1)


CONVOLUTIONS = [
    # channels, filters, groups, kernel, stride, dilation
    (3, 20, 1, (3, 3), (1, 1), (1, 1)),
    (40, 16, 1, (3, 2), (2, 1), (1, 2)),
    (6, 6, 6, (3, 3), (1, 2), (1, 1)),
    (6, 12, 6, (2, 2), (1, 1), (1, 1)),
    (8, 10, 2, (1, 1), (2, 2), (1, 1)),
]


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "kernel", "stride", "dilation"), CONVOLUTIONS, ids=str
)
def test_two_convolutions(channels, filters, groups, kernel, stride, dilation):
    def layers(x, first, second):
        x = prims.pad(x, before=(0, 0, 1, 1), after=(0, 0, 1, 1), fill=0)
        x = prims.conv2d(x, first, stride=stride, dilation=dilation, groups=groups, count=(5, 4))
        x = prims.pad(prims.tanh(x * 0.1), before=(0, 0, 1, 1), after=(0, 0, 1, 1), fill=0)
        return prims.conv2d(x, second, stride=(1, 1), dilation=(1, 1), groups=1, count=(5, 4))

    shapes = ("n", channels, "h", 9), (filters, channels // groups, *kernel), (5, filters, 3, 3)
    sizes = [{"n": 3, "h": 10}, {"n": 0, "h": 10}, {"n": 1, "h": 2}]
    check_dynamic(layers, [("float32", shape) for shape in shapes], sizes, scale=4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_convolution_in_other_dtypes(dtype):
    def convolve(x, w):
        return prims.conv2d(x, w, stride=(1, 1), dilation=(1, 1), groups=1, count=(4, 4))

    check_static(convolve, sample(dtype, 1, 4, 6, 6), sample(dtype, 8, 4, 3, 3), scale=1)


def test_what_is_derived_from_weights_follows_the_array():
    x, weights = sample("float32", 4, 30), [sample("float32", 30, 20, seed=s) for s in range(2)]
    program = trace(
        lambda x, w: prims.matmul(x, prims.exp(w)) + prims.reduce_sum(w, axes=(0,)), x, weights[0]
    )
    turns = [weights[0], weights[0], weights[1], np.asfortranarray(weights[0]), weights[1]]
    check(replace(program, steady=frozenset({1})), *[(x, w) for w in turns], scale=2)


@pytest.mark.parametrize(("vector_bytes", "registers"), [(64, 32), (16, 32)])
def test_schedules_for_other_vector_widths(vector_bytes, registers):
    def attention(q, k):
        scores = prims.matmul(q, swap_last(k))
        grown = prims.exp(
            scores - prims.reshape(prims.reduce_max(scores, axes=(1,)), shape=(13, 1))
        )
        return [
            prims.matmul(grown, k),
            prims.matmul(q[:1, :5], k[:5]),
            prims.reduce_sum(grown, axes=(0,)),
        ]

    machine = replace(current_machine(), vector_bytes=vector_bytes, registers=registers)
    check_static(
        attention, sample("float32", 13, 9), sample("float32", 70, 9), scale=4, machine=machine
    )
