"""Each form that a kernel can take, at sizes on both sides of its warps, blocks and tiles."""

import numpy as np
import pytest
import scipy.special

import congeal as cg
from congeal import kernels
from congeal.kernels.cuda import modules
from congeal.runtime import prims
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


def attention(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=True)


def attention_program(dtype, depth, mask_dtype):
    tensors = [(dtype, ("b", length, 2, depth)) for length in ("t", "s", "s")]
    return trace(attention, *tensors, (mask_dtype, ("t", "s")))


def attention_case(dtype, depth, mask_dtype, b, t, s):
    tensors = [sample(dtype, b, n, 2, depth, seed=at) for at, n in enumerate((t, s, s))]
    return *tensors, sample(mask_dtype, t, s)


@pytest.mark.parametrize(
    "kind",
    [("float32", 8, "float32"), ("float32", 40, "bool"), ("float16", 128, "float16")],
    ids=str,
)
def test_attention_is_one_kernel_without_products(kind):
    """A bool mask hides all the keys of some rows, which must give NaN as it does eagerly."""
    program = attention_program(*kind)
    assert "__shfl_sync" in kernels.kernel_source(program, "cuda")
    sizes = [(2, 5, 7), (1, 1, 1), (1, 35, 70), (1, 16, 32), (0, 3, 3), (1, 0, 2), (1, 2, 0)]
    compare(program, *[attention_case(*kind, *size) for size in sizes])


def test_attention_stores_no_scores(counts):
    q, k, v = (sample("float32", 1, 70, 2, 16, seed=seed) for seed in range(3))
    (got,) = executable_for_gpu(trace(F.scaled_dot_product_attention, q, k, v)).run(q, k, v)
    weights = scipy.special.softmax(np.einsum("bthd,bshd->bhts", q, k) / 4, axis=-1)
    np.testing.assert_allclose(got, np.einsum("bhts,bshd->bthd", weights, v), atol=1e-5)
    assert not counts["product"]


def test_weights_that_are_also_returned_are_not_fused():
    def both(q, k):
        weights = F.softmax(q @ k.T)
        return [weights @ k, weights]

    arrays = sample("float32", 5, 8), sample("float32", 7, 8)
    compare(trace(both, *arrays), arrays)


def scan(x):
    return x.cumsum()


PLANTED = [
    (F.softmax, [(2, 1024)], "__syncthreads();", "", 0),
    (scan, [(1000,)], "__syncthreads();", "", 0),
    (scan, [(1000,)], "__syncthreads();", "", 1),
    (cg.argsort, [(200,)], "__syncthreads();", "", 0),
    (F.scaled_dot_product_attention, [(1, 40, 1, 8)] * 3, "__syncthreads();", "", 0),
    (F.scaled_dot_product_attention, [(1, 40, 1, 8)] * 3, "__syncthreads();", "", 1),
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
