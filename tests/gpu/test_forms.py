"""Each form that a kernel can take, at sizes on both sides of its warps, blocks and tiles."""

import numpy as np
import pytest

import congeal as cg
from congeal.kernels.cuda import modules
from congeal.runtime import dtypes, gpu, prims
from congeal.runtime.interpreter import interpret
from tests.gpu.emulator.kernels import KernelFault
from tests.gpu.selection import ON_DEVICE, executable_for_gpu, sampled
from tests.kernels.comparing import assert_alike, outcome, sample, trace

F = cg.nn.functional
pytestmark = pytest.mark.usefixtures("device")


def compare(program, *cases, scale=4):
    run = executable_for_gpu(program).run
    for arrays in cases:
        assert_alike(
            outcome(run, arrays), outcome(lambda *x: interpret(program, *x), arrays), scale
        )


def normalised(x):
    return [F.softmax(F.layer_norm(x * 2 + 1, x.shape[-1:])), x.argmax(-1), x.sum(0), x.cumsum(-1)]


ROWS = [(3, 5), (300, 24), (7, 100), (260, 130), (2, 1024), (3, 1027), (2, 20_001), (5000, 17)]


@pytest.mark.parametrize("shape", ROWS, ids=str)
def test_rows_of_a_static_length(shape):
    compare(trace(normalised, x := sample("float32", *shape)), (x,))


@pytest.mark.parametrize("dtype", sampled(["float32", "float64", "float16", "bfloat16"], 2))
def test_one_program_for_rows_of_any_length(dtype):
    def reductions(x):
        return [F.softmax(x), F.softmax(x, 0), x.argmax(-1), x.max(0), x.mean(), x / x.abs().sum()]

    shapes = [(1, 1), (0, 3), (9, 33), (2, 4099), (1500, 3), (700, 41)]
    compare(trace(reductions, (dtype, ("m", "n"))), *[(sample(dtype, *s),) for s in shapes])


def test_sorting_scattering_and_searching_across_tiles():
    def order(x, index):
        summed = prims.scatter(x, index, prims.take(x, index, axis=1) * 3, axis=1, add=True)
        last = prims.scatter(
            x[0], index, cg.arange(index.shape[0]).cast("int32"), axis=0, add=False
        )
        return [cg.argsort(x, 1), cg.argsort(x, 1, True), summed, last, cg.nonzero(x > 3)]

    cases = [
        (sample("int32", 2, n), np.random.default_rng(n).integers(-n, n, k))
        for n, k in [(1, 0), (255, 700), (256, 1), (257, 40), (513, 513), (1300, 2)]
    ]
    compare(trace(order, ("int32", (2, "n")), ("int64", ("k",))), *cases)


def test_packs_at_every_alignment():
    def shifted(x, y):
        return [x[1:] + x[:-1], (x[2:] > 0) & y[2:], x[3:].cast("float16") * 2, ~y[5:]]

    cases = [(sample("float32", n), sample("bool", n)) for n in (5, 6, 21, 1024, 4099)]
    compare(trace(shifted, ("float32", ("n",)), ("bool", ("n",))), *cases)


@pytest.mark.parametrize("dtype", sampled(["int64", "float32"], 2))
def test_one_program_for_scans_of_any_length(dtype):
    """The floats are whole numbers, so that their sums are exact in any order."""

    def scans(x):
        return [x.cumsum(1), x.cumsum(0), cg.nonzero(x.flatten() > 3), (x % 2 * 2 - 1).cumprod(1)]

    shapes = [(0, 40), (40, 0), (300, 3), (2, 257), (1, 4096), (3, 6145), (4500, 2)]
    cases = [(sample("int64", *shape).astype(dtype),) for shape in shapes]
    compare(trace(scans, (dtype, ("m", "n"))), *cases, scale=None)


def test_a_long_scan_has_many_blocks(counts):
    x = sample("int64", 21_000)
    (got,) = executable_for_gpu(trace(scan, x)).run(x)
    assert (got == np.cumsum(x)).all() and (counts["kernel"], counts["block"]) == (2, 20)


def test_a_running_product_stays_zero():
    x = np.array([0] + [1e30] * 99, "float32")
    assert not executable_for_gpu(trace(lambda x: x.cumprod(0), x)).run(x)[0].any()


@pytest.mark.parametrize("shape", [(5, 2**30), ("m", "n")], ids=str)
def test_positions_beyond_32_bits(shape):
    def far(x, index):
        picked = prims.take(x.flatten(), index, axis=0)
        return [picked, x[:, -1], x[:, -40:].sum(1), x[-1, -40:].cumsum(), x[index[1] % 5, -1]]

    x = gpu.full((5, 2**30), 0, dtypes.uint8)
    for row in range(5):
        x[row, -1:] = gpu.upload(np.array([row + 1], "uint8"))
    run = executable_for_gpu(trace(far, ("uint8", shape), ("int64", (3,)))).run
    got = [y.tolist() for y in run(x, np.array([2**32 - 1, 5 * 2**30 - 1, 2**30 - 2]))]
    assert got == [[4, 5, 0], [1, 2, 3, 4, 5], [1, 2, 3, 4, 5], [0] * 39 + [5], 5]


def scan(x):
    return x.cumsum()


attention = F.scaled_dot_product_attention
PLANTED = [
    (F.softmax, [(2, 1024)], "__syncthreads();", "", 0),
    (scan, [(1000,)], "__syncthreads();", "", 0),
    (scan, [(1000,)], "__syncthreads();", "", 1),
    (cg.argsort, [(200,)], "__syncthreads();", "", 0),
    *[(attention, [(1, 40, 1, 8)] * 3, "__syncthreads();", "", at) for at in sampled(range(4), 3)],
    (attention, [(1, 1, 1, 8), (1, 40, 1, 8), (1, 40, 1, 8)], "__syncthreads();", "", 0),
    (F.softmax, [(2, 1024)], "__syncthreads();", "if (member) __syncthreads();", 0),
    (F.softmax, [(3, 100)], "const bool is_real", "if (member == 5) return; const bool is_real", 0),
    (lambda x: x[1:] * 2, [(5001,)], " && (u64)from % sizeof(pack) == 0", "", 0),
]


@pytest.mark.skipif(ON_DEVICE, reason="these are tests of the emulator")
@pytest.mark.parametrize(("function", "shapes", "old", "new", "occurrence"), PLANTED)
def test_the_emulator_finds_a_planted_fault(function, shapes, old, new, occurrence, monkeypatch):
    def planted(texts):
        parts = file_of(texts).split(old)
        return old.join(parts[: occurrence + 1]) + new + old.join(parts[occurrence + 1 :])

    arrays = [sample("float32", *shape, seed=seed) for seed, shape in enumerate(shapes)]
    program, file_of = trace(function, *arrays), modules.file_of
    compare(program, arrays)
    monkeypatch.setattr(modules, "_loaded", {})
    monkeypatch.setattr(modules, "file_of", planted)
    with pytest.raises((AssertionError, KernelFault), match="(?i)not equal|only part|misaligned"):
        assert_alike(executable_for_gpu(program).run(*arrays), interpret(program, *arrays), 4)
