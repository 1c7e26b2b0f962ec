from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np
import pytest

from congeal.kernels.cpu import codegen, tiling
from congeal.kernels.cpu.machine import LEVELS, current_machine
from congeal.kernels.cpu.program import compile_for_cpu, modules_of, plan_for_cpu, source_for_cpu
from congeal.kernels.summary import summarize_plan
from congeal.runtime import prims
from congeal.runtime.interpreter import interpret
from tests.kernels.comparing import check, check_dynamic, sample, trace

WIDTHS = [(32, 16), (64, 32), (16, 32)]  # bytes in a vector, and registers


def machine_with(vector_bytes, registers):
    return replace(current_machine(), vector_bytes=vector_bytes, registers=registers)


def kinds(program, machine=None):
    return [kernel.kind for kernel in summarize_plan(plan_for_cpu(program, machine)).kernels]


def framed(x, before, after, fill=0):
    return prims.pad(x, before=(0, 0, *before), after=(0, 0, *after), fill=fill)


def convolve(x, w, stride=(1, 1), groups=1):
    count = tuple(
        n - k + 1 if s == 1 else (n - k) // s + 1
        for n, k, s in zip(x.sizes[2:], w.sizes[2:], stride, strict=True)
    )
    return prims.conv2d(x, w, stride=stride, dilation=(1, 1), groups=groups, count=count)


def same(x, w):
    return convolve(framed(x, (1, 1), (1, 1)), w)


@pytest.fixture
def always_tiled(monkeypatch):
    monkeypatch.setattr(tiling, "MIN_COST", 0)
    monkeypatch.setattr(tiling, "MARGIN", np.inf)


TILED = [
    # image, filters, kernel, stride, margins before and after, dtype
    ((1, 72, 7, 7), 32, (3, 3), (1, 1), (1, 1), (1, 1), "float32"),
    ((2, 150, 13, 18), 37, (3, 3), (1, 1), (2, 0), (0, 1), "float32"),
    ((1, 3, 31, 40), 64, (7, 7), (2, 2), (3, 3), (3, 3), "float32"),
    ((3, 21, 9, 11), 5, (5, 2), (1, 1), (0, 0), (0, 0), "float64"),
    ((1, 10, 1, 50), 20, (1, 3), (1, 1), (0, 1), (0, 1), "float16"),
    ((1, 6, 12, 20), 16, (4, 5), (1, 3), (1, 0), (0, 0), "float32"),
]


@pytest.mark.usefixtures("always_tiled")
@pytest.mark.parametrize("width", WIDTHS[:2], ids=str)
@pytest.mark.parametrize("case", TILED, ids=str)
def test_winograd_with_an_epilogue(case, width):
    shape, filters, kernel, stride, before, after, dtype = case

    def layer(x, w, bias):
        return prims.maximum(convolve(framed(x, before, after), w, stride) + bias, bias)

    arrays = [sample(dtype, *s) for s in (shape, (filters, shape[1], *kernel), (filters, 1, 1))]
    program, machine = trace(layer, *arrays), machine_with(*width)
    assert "winograd" in kinds(program, machine)
    check(program, arrays, scale=2, machine=machine)


@pytest.mark.usefixtures("always_tiled")
@pytest.mark.parametrize("width", WIDTHS[1:], ids=str)
@pytest.mark.parametrize("channels", [12, 40])
def test_a_residual_block_of_any_size(channels, width):
    def block(x, w):
        first = same(x, w) * 0.1
        return same(first, w) * 0.1 + first

    specs = [("float32", ("n", channels, "h", "w")), ("float32", (channels, channels, 3, 3))]
    shapes = [(1, 1, 1), (0, 4, 4), (2, 0, 3), (1, 8, 7), (5, 3, 3), (5, 17, 38)]
    sizes = [dict(zip("nhw", shape, strict=True)) for shape in shapes]
    check_dynamic(block, specs, sizes, scale=2, machine=machine_with(*width))


@pytest.mark.usefixtures("always_tiled")
def test_a_margin_that_is_not_zero():
    arrays = sample("float32", 1, 8, 6, 6), sample("float32", 8, 8, 3, 3)
    program = trace(lambda x, w: convolve(framed(x, (1, 1), (1, 1), fill=2), w), *arrays)
    check(program, arrays, scale=2)


@pytest.mark.usefixtures("always_tiled")
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (5, 2)])
def test_what_is_extreme_or_zero_stays_in_its_own_windows(kernel, stride):
    def layer(x, w):
        return convolve(framed(x, (1, 1), (1, 1)), w, (stride, stride))

    x, w = sample("float32", 5, 8, 20, 20), sample("float32", 24, 8, kernel, kernel)
    x[0, 3, 5, 6], x[1, 0, 0, 0], x[1, 7, 12, 9], x[2, 2, 7, 7] = np.nan, np.inf, -np.inf, 1e20
    x[3, :, :, 7:] = 0
    x[4] *= np.float32(1e37) / 8
    broken = w.copy()
    broken[5, 1, 0, 0] = np.inf
    program = trace(layer, x, w)
    run, _ = compile_for_cpu(program)
    for filters in (w, broken):
        with np.errstate(all="ignore"):
            (got,), (expected,) = run(x, filters), interpret(program, x, filters)
            (bound,) = interpret(program, np.abs(x).astype("float32"), np.abs(w))
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(got[~finite], expected[~finite])
        assert (np.abs(got[finite] - expected[finite]) <= 4e-5 * bound[finite]).all()


@pytest.mark.usefixtures("always_tiled")
@pytest.mark.parametrize("level", ["avx512", "neon"])
def test_layers_of_one_shape_share_their_code_on_other_cpus(level):
    def layers(x, w):
        return same(prims.tanh(same(x, w)), w) * 2

    program = trace(layers, ("float32", (1, 20, 8, 8)), ("float32", (20, 20, 3, 3)))
    sources = modules_of(program, LEVELS[level])
    assert sum("define void @congeal_unit" in source for source in sources) == 1
    assert all(codegen.object_code(codegen.Source(source, 1), LEVELS[level]) for source in sources)
    llvm.parse_assembly(source_for_cpu(program)).verify()


def test_a_large_layer_is_tiled_and_needs_no_other_pass():
    def block(x, w):
        x = prims.transpose(x, perm=(0, 3, 1, 2))
        return prims.transpose(prims.tanh(same(x, w) + x), perm=(0, 2, 3, 1))

    def plan(side):
        program = trace(block, ("float32", (1, side, side, 64)), ("float32", (64, 64, 3, 3)))
        return kinds(replace(program, steady=frozenset({1})))[:-1]

    assert plan(40) == ["spectra", "winograd"]
    assert "winograd" not in plan(2)


@pytest.mark.parametrize("width", WIDTHS[:2], ids=str)
@pytest.mark.parametrize("perm", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=str)
def test_pooling_with_margins(perm, width):
    def pools(x):
        x = prims.transpose(x, perm=perm)
        geometry = {"kernel": (3, 3), "stride": (2, 1), "dilation": (1, 1), "count": (9, 19)}
        lowest, zero = (framed(prims.abs(x) - 1, (1, 1), (0, 1), fill) for fill in (-np.inf, 0))
        return [
            prims.reduce_max(prims.windows(lowest, **geometry), axes=(4, 5)),
            prims.reduce_sum(prims.windows(zero, **geometry), axes=(4, 5)),
        ]

    x = sample("float32", 2, 19, 19, 19)
    check(trace(pools, x), (x,), scale=1, machine=machine_with(*width))


NARROW = [
    # channels, filters, groups, kernel, stride
    (20, 20, 20, (3, 3), (1, 1)),
    (20, 20, 20, (5, 5), (2, 2)),
    (8, 8, 2, (3, 2), (1, 3)),
    (5, 10, 5, (1, 4), (1, 4)),
    (20, 18, 2, (3, 3), (2, 2)),
    (17, 17, 17, (7, 8), (1, 1)),
    (3, 3, 3, (7, 8), (1, 1)),
    (40, 1, 1, (3, 3), (1, 1)),
    (50, 3, 1, (3, 3), (2, 1)),
    (16, 14, 2, (2, 6), (1, 1)),
]


@pytest.mark.parametrize("width", WIDTHS[:2], ids=str)
@pytest.mark.parametrize("case", NARROW, ids=str)
def test_groups_in_both_layouts(case, width):
    channels, filters, groups, kernel, stride = case

    def layers(first, last, w):
        images = first, prims.transpose(last, perm=(0, 3, 1, 2))
        return [convolve(framed(x * x, (1, 2), (2, 0)), w, stride, groups) for x in images]

    shapes = ("n", channels, 6, 70), ("n", 6, 7, channels), (filters, channels // groups, *kernel)
    specs, machine = [("float32", shape) for shape in shapes], machine_with(*width)
    check_dynamic(layers, specs, [{"n": 0}, {"n": 2}], scale=2, machine=machine)


@pytest.mark.parametrize("width", WIDTHS[:2], ids=str)
@pytest.mark.parametrize(("filters", "groups"), [(2, 1), (50, 1), (30, 3)])
def test_a_pointwise_layer_keeps_its_channels_first(filters, groups, width):
    arrays = sample("float32", 2, 60, 9, 21), sample("float32", filters, 60 // groups, 1, 1)
    program = trace(lambda x, w: prims.abs(convolve(x, w, groups=groups)), *arrays)
    assert kinds(program, machine_with(*width)) == ["product"]
    check(program, arrays, scale=2, machine=machine_with(*width))


@pytest.mark.parametrize("perm", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=str)
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "count"),
    [
        ((13, 13), (1, 1), (1, 1), (9, 9)),
        ((7, 5), (2, 3), (1, 2), (8, 5)),
        ((5, 5), (1, 1), (2, 1), (13, 17)),
        ((21, 21), (1, 1), (1, 1), (1, 1)),
    ],
    ids=str,
)
def test_pooling_over_large_windows(kernel, stride, dilation, count, perm):
    def pools(x):
        x = framed(prims.transpose(x, perm=perm), (1, 1), (1, 1))
        geometry = {"kernel": kernel, "stride": stride, "dilation": dilation, "count": count}
        reductions = prims.reduce_max, prims.reduce_sum
        return [reduce(prims.windows(x, **geometry), axes=(4, 5)) for reduce in reductions]

    x = sample("float32", 2, 19, 19, 19)
    x[0, 4, 5, 6] = np.nan
    check(trace(pools, x), (x,), scale=1)


def check_convolution(seed):
    """A random convolution and its adjoint, in either layout."""
    rng = np.random.default_rng(seed)
    groups, channels, share = (int(rng.choice(n)) for n in ([1, 1, 3], [1, 2, 19], [1, 3, 18]))
    kernel, stride, dilation, before, after = (
        tuple(int(n) for n in rng.choice(sizes, 2))
        for sizes in ([1, 2, 3, 3, 5], [1, 1, 1, 2], [1] * 5 + [2], [0, 1, 2], [0, 1])
    )
    shape = int(rng.choice([0, 1, 1, 2, 2, 3])), groups * channels, *rng.integers(9, 22, 2).tolist()
    perm = [(0, 1, 2, 3), (0, 3, 1, 2)][rng.integers(2)]
    area = tuple(map(sum, zip(shape[2:], before, after, strict=True)))
    axes = zip(area, kernel, stride, dilation, strict=True)
    count = tuple((n - (k - 1) * gap - 1) // step + 1 for n, k, step, gap in axes)

    def there_and_back(x, w):
        x = prims.transpose(x, perm=perm)
        y = framed(x, before, after)
        y = prims.conv2d(y, w, stride=stride, dilation=dilation, groups=groups, count=count)
        back = prims.conv2d_input_gradient(y, w, stride, dilation, groups, area)
        return [framed(x, before, after), y, back]

    x = sample("float64", *shape).transpose(np.argsort(perm)).copy()
    arrays = x, sample("float64", groups * share, channels, *kernel)
    padded, y, back = check(trace(there_and_back, *arrays), arrays, scale=1)(*arrays)
    assert np.sum(padded * back) == pytest.approx(np.sum(y * y))


@pytest.mark.usefixtures("always_tiled")
@pytest.mark.parametrize("seed", [*range(5), 11])
def test_random_convolutions(seed):
    check_convolution(seed)


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "stride"), [(1, 20, 1, 1), (2, 12, 2, 1), (19, 19, 19, 2)]
)
def test_a_light_convolution_is_one_formula(channels, filters, groups, stride):
    def layer(x, w):
        return prims.tanh(convolve(framed(x, (1, 1), (1, 1)), w, (stride, stride), groups))

    arrays = sample("float32", 2, channels, 9, 21), sample("float32", filters, 1, 3, 3)
    program = trace(layer, *arrays)
    assert "product" not in kinds(program)
    check(program, arrays, scale=4)
