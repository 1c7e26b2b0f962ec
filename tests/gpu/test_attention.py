"""The spellings of attention that become one kernel, and the two forms of that kernel."""

import numpy as np
import pytest
import scipy.special

import congeal as cg
from congeal.kernels.cuda.attention_kernels import Attention
from congeal.kernels.cuda.products import Gemm
from congeal.kernels.cuda.program import Translation
from congeal.kernels.passes import optimize
from congeal.kernels.plan import Launch, every_step
from tests.gpu.selection import executable_for_gpu, sampled
from tests.gpu.test_forms import compare
from tests.kernels.comparing import sample, trace

F = cg.nn.functional
pytestmark = pytest.mark.usefixtures("device")


def kinds_of_kernel(program):
    steps = every_step(Translation(optimize(program)).plan.steps)
    return {type(step.kernel) for step in steps if isinstance(step, Launch)}


def is_fused(program):
    kinds = kinds_of_kernel(program)
    return Attention in kinds and Gemm not in kinds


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
    [("float32", 7, "float32"), ("float32", 40, "bool"), ("float16", 256, "float16")],
    ids=str,
)
def test_attention_is_one_kernel_without_products(kind):
    """A bool mask hides all the keys of some rows, which must give NaN as it does eagerly."""
    program = attention_program(*kind)
    assert is_fused(program)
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


def scores(q, k):
    return cg.matmul(q, k, transpose_y=True)


def by_hand(q, k, v, mask):
    powers = cg.exp((s := scores(q, k) / 4 + mask) - s.max(-1, keepdim=True))
    return powers / powers.sum(-1, keepdim=True) @ v


def with_einsum(q, k, v, mask):
    weights = F.softmax(cg.einsum("bhtd,bhsd->bhts", q, k) * 0.3 + mask)
    return cg.einsum("bhts,bhsd->bhtd", weights, v)


def with_a_cache(q, k, v, mask):
    return F.softmax(scores(q * 0.3, cg.concat([k, q], 2))) @ cg.concat([v, q[..., :5]], 2)


def in_float32(q, k, v, mask):
    lower = cg.tril(cg.ones([q.shape[2], k.shape[2]], "bool"))
    s = cg.where(lower, scores(q, k) * 0.3, -1e4).masked_fill(mask > 1, -1e4)
    return F.softmax(s, dtype="float32").astype(v.dtype) @ v


def with_merged_heads(q, k, v, mask):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    s = scores(q * 0.3, k)
    return F.softmax((s.reshape([-1, 3, *s.shape[1:]]) + mask).flatten(0, 1)) @ v


SPELLINGS = {
    "einsum": with_einsum,
    "by hand": by_hand,
    "cache": with_a_cache,
    "in float32": in_float32,
    "capped": lambda q, k, v, mask: F.softmax(cg.tanh(scores(q, k) / 9) * 3 + mask) @ v,
    "read twice": lambda q, k, v, mask: F.softmax(F.leaky_relu(scores(q * 0.3, k))) @ v,
    "one key head": lambda q, k, v, mask: F.softmax(scores(q * 0.3, k[:, :1])) @ v[:, :1],
}
# The batch and the length of queries, keys and values; and the mask's batch, rows and columns.
SIZES = [
    (2, 5, 2, 37, 2, 37, 2, 5, 37),
    (2, 5, 1, 37, 1, 37, 1, 1, 37),
    (1, 1, 1, 37, 2, 37, 1, 5, 1),
    (1, 5, 1, 1, 1, 6, 1, 1, 1),  # only einsum stretches the weights
    (1, 5, 1, 1, 1, 0, 1, 1, 1),
    (1, 5, 1, 0, 1, 0, 1, 1, 1),
    (2, 5, 3, 7, 3, 7, 1, 1, 7),
    (1, 1, 1, 600, 1, 600, 1, 1, 600),
]


def shapes_for(b, t, c, s, d, u, e, rows, columns):
    return (b, 3, t, 12), (c, 3, s, 12), (d, 3, u, 5), (e, 1, rows, columns)


def arrays_for(dtype, sizes):
    return tuple(sample(dtype, *shape, seed=at) for at, shape in enumerate(shapes_for(*sizes)))


def dynamic_program(name, dtype, queries="t"):
    shapes = shapes_for("b", queries, *"csdue", "r" if queries == "t" else 1, "n")
    return trace(SPELLINGS[name], *[(dtype, shape) for shape in shapes])


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_fused(name):
    assert is_fused(dynamic_program(name, "bfloat16"))


@pytest.mark.parametrize("queries", ["t", 1])
@pytest.mark.parametrize("dtype", sampled(["float32", "float16", "bfloat16"], 3))
@pytest.mark.parametrize("name", sampled(SPELLINGS, 8))
def test_sizes_that_stretch_or_do_not_fit(name, dtype, queries):
    assert is_fused(program := dynamic_program(name, dtype, queries))
    rows = SIZES if queries == "t" else [(b, 1, *rest, 1, n) for b, _, *rest, _, n in SIZES]
    compare(program, *[arrays_for(dtype, sizes) for sizes in rows])


def test_reshapes_between_the_steps():
    arrays = arrays_for("float32", SIZES[0])
    assert is_fused(program := trace(with_merged_heads, *arrays))
    compare(program, arrays)


def test_a_long_cache_is_cut_into_pieces(counts):
    q, k, v = (sample("float32", 1, n, 1, 70, seed=at) for at, n in enumerate((1, 777, 777)))
    mask = np.arange(777) % 96 >= 40  # all the keys of the first piece are hidden
    compare(trace(F.scaled_dot_product_attention, q, k, v, mask), (q, k, v, mask))
    assert (counts["kernel"], counts["block"]) == (2, 4)


def test_decoding_with_a_growing_cache():
    cg.seed(0)
    layer = cg.nn.MultiHeadAttention(12, 2).eval()

    @cg.no_grad()
    def decode(x, steps):
        cache = layer.gen_cache(x)
        for _ in range(steps):
            x, cache = layer(x, cache=cache)
        return x

    x, steps = cg.rand([2, 1, 12]), cg.to_tensor(6)
    expected, compiled = decode(x, steps), cg.jit.to_static(decode)
    layer.to("gpu")
    np.testing.assert_allclose(compiled(x.cuda(), steps).numpy(), expected.numpy(), atol=1e-6)
    assert Attention in kinds_of_kernel(compiled.main_program)
