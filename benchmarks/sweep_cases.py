"""The rows of sweep.py. Each is written once for congeal (`p`), torch (`t`) and JAX (`j`)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np


class Positions(NamedTuple):
    """An int64 argument with values below `limit`."""

    limit: int
    shape: tuple


@dataclass
class Case:
    """A function takes its framework, the inputs and then the weights, which do not change."""

    congeal: Callable
    torch: Callable
    jax: Callable
    inputs: list
    weights: tuple = ()
    dtype: str = "float32"
    gradients: tuple = ()  # of the sum of squares, by these arguments, in place of the result

    def arrays(self):
        rng = np.random.default_rng(0)
        return [
            rng.integers(0, spec.limit, spec.shape)
            if isinstance(spec, Positions)
            else rng.standard_normal(spec).astype(self.dtype)
            for spec in (*self.inputs, *self.weights)
        ]


def everywhere(function, *inputs, **options):
    return Case(function, function, function, list(inputs), **options)


def matmul(left, right, **options):
    return everywhere(lambda _, a, b: a @ b, left, right, **options)


def jax_convolve(j, x, w, stride=1, dilation=1, groups=1):
    margins = [(size // 2 * dilation,) * 2 for size in w.shape[2:]]
    return j.lax.conv_general_dilated(
        x, w, (stride,) * 2, margins, rhs_dilation=(dilation,) * 2, feature_group_count=groups
    )


def convolve(framework, x, w, stride=1, dilation=1, groups=1):
    margins = [size // 2 * dilation for size in w.shape[2:]]
    return framework.nn.functional.conv2d(x, w, None, stride, margins, dilation, groups)


def conv(image, filters, kernel, stride=1, dilation=1, groups=1, **options):
    shape, geometry = (filters, image[1] // groups, *kernel), (stride, dilation, groups)
    arguments = ([image, shape], ()) if "gradients" in options else ([image], (shape,))
    functions = (convolve, convolve, jax_convolve)
    layers = (lambda f, x, w, run=run: run(f, x, w, *geometry) for run in functions)
    return Case(*layers, *arguments, **options)


def inverted_residuals(run, relu):
    def blocks(f, x, *weights):
        for wider, depthwise, narrower in zip(*[iter(weights)] * 3, strict=True):
            y = relu(f, run(f, relu(f, run(f, x, wider)), depthwise, groups=depthwise.shape[0]))
            x = x + run(f, y, narrower) * 0.01
        return x

    return blocks


def pool(kind, image, size, stride, margin):
    def in_jax(j, x):
        start, how = (-np.inf, j.lax.max) if kind == "max" else (0.0, j.lax.add)
        margins = [(0, 0)] * 2 + [(margin, margin)] * 2
        y = j.lax.reduce_window(x, start, how, (1, 1, size, size), (1, 1, stride, stride), margins)
        return y if kind == "max" else y / size**2

    def layer(f, x):
        return getattr(f.nn.functional, f"{kind}_pool2d")(x, size, stride, margin)

    return Case(layer, layer, in_jax, [image])


def reduction(name, shape, axis, **options):
    in_torch = "amax" if name == "max" else name
    return Case(
        lambda p, x: getattr(p, name)(x, axis),
        lambda t, x: getattr(t, in_torch)(x, axis),
        lambda j, x: getattr(j.numpy, name)(x, axis),
        [shape],
        **options,
    )


def transpose(shape, order):
    return Case(
        lambda p, x: x.transpose(order) * 2,
        lambda t, x: x.permute(order).contiguous().mul_(2),
        lambda j, x: x.transpose(order) * 2,
        [shape],
    )


def sort(shape):
    return Case(
        lambda p, x: p.sort(x), lambda t, x: t.sort(x)[0], lambda j, x: j.numpy.sort(x), [shape]
    )


def gather(shape, count, axis):
    return Case(
        lambda p, x, at: p.index_select(x, at, axis),
        lambda t, x, at: t.index_select(x, axis, at),
        lambda j, x, at: j.numpy.take(x, at, axis),
        [shape, Positions(shape[axis], (count,))],
    )


def scatter_add(shape, count):
    return Case(
        lambda p, x, at, new: p.index_add(x, at, 0, new),
        lambda t, x, at, new: t.index_add(x, 0, at, new),
        lambda j, x, at, new: x.at[at].add(new),
        [shape, Positions(shape[0], (count,)), (count, *shape[1:])],
    )


def top(shape, count):
    return Case(
        lambda p, x: p.topk(x, count)[0],
        lambda t, x: t.topk(x, count)[0],
        lambda j, x: j.lax.top_k(x, count)[0],
        [shape],
    )


def function(name, **options):
    return Case(
        *[lambda f, x: getattr(f, name)(x)] * 2,
        lambda j, x: getattr(j.numpy, name)(x),
        [(300000,)],
        **options,
    )


def attention(*shape):
    return Case(
        lambda p, q, k, v: p.nn.functional.softmax((q * 0.125) @ k.mT) @ v,
        lambda t, q, k, v: t.nn.functional.scaled_dot_product_attention(q, k, v, scale=0.125),
        lambda j, q, k, v: j.nn.softmax((q * 0.125) @ k.mT) @ v,
        [shape] * 3,
    )


CUBE = (64, 250, 130)
CASES = {
    "matmul/prime": matmul((509, 521), (521, 503)),
    "matmul/tall": matmul((20000, 30), (30, 17)),
    "matmul/deep": matmul((20, 20000), (20000, 20)),
    "matmul/outer": matmul((1000, 3), (3, 1000)),
    "matmul/vector": matmul((2000, 1000), (1000, 1)),
    "matmul/small": matmul((2000, 7, 9), (2000, 9, 5)),
    "matmul/narrow": matmul((4096, 1024), (1024, 2)),
    "matmul/shallow": matmul((2000, 8), (8, 2000)),
    "matmul/points": matmul((300000, 3), (3, 3)),
    "attention/long": attention(1, 4, 2048, 64),
    "matmul/float64": matmul((400, 400), (400, 400), dtype="float64"),
    "conv/3x3": conv((4, 64, 40, 40), 64, (3, 3)),
    "conv/odd": conv((2, 35, 37, 53), 51, (3, 3)),
    "conv/5x5": conv((8, 16, 32, 32), 32, (5, 5)),
    "conv/1x1": conv((1, 256, 56, 56), 64, (1, 1)),
    "conv/1x7": conv((2, 128, 17, 17), 128, (1, 7)),
    "conv/strided": conv((2, 64, 56, 56), 128, (3, 3), stride=2),
    "conv/dilated": conv((1, 64, 48, 48), 64, (3, 3), dilation=2),
    "conv/first": conv((16, 1, 28, 28), 32, (3, 3)),
    "conv/last": conv((1, 64, 128, 128), 3, (3, 3)),
    "conv/patches": conv((1, 3, 224, 224), 192, (15, 15), stride=15),
    "conv/grouped": conv((1, 128, 56, 56), 128, (3, 3), groups=32),
    "conv/depthwise": conv((1, 96, 56, 56), 96, (3, 3), groups=96),
    "conv/depthwise-strided": conv((4, 144, 28, 28), 144, (5, 5), stride=2, groups=144),
    "conv/depthwise-7x7": conv((1, 192, 28, 28), 192, (7, 7), groups=192),
    "conv/depthwise-9x9": conv((1, 64, 56, 56), 64, (9, 9), groups=64),
    "conv/float64": conv((1, 32, 40, 40), 32, (3, 3), dtype="float64"),
    "conv/mobile": Case(
        *[inverted_residuals(convolve, lambda f, x: f.nn.functional.relu(x))] * 2,
        inverted_residuals(jax_convolve, lambda j, x: j.nn.relu(x)),
        [(1, 32, 28, 28)],
        ((192, 32, 1, 1), (192, 1, 3, 3), (32, 192, 1, 1)) * 3,
    ),
    "conv/transposed": Case(
        lambda p, x, w: p.nn.functional.conv2d_transpose(x, w, stride=2, padding=1),
        lambda t, x, w: t.nn.functional.conv_transpose2d(x, w, stride=2, padding=1),
        lambda j, x, w: j.lax.conv_transpose(
            x, w, (2, 2), "SAME", None, ("NCHW", "OIHW", "NCHW"), transpose_kernel=True
        ),
        [(4, 128, 16, 16)],
        ((128, 64, 4, 4),),
    ),
    "gradient/input": conv((8, 64, 28, 28), 64, (3, 3), gradients=(0,)),
    "gradient/filter": conv((8, 64, 28, 28), 64, (3, 3), gradients=(1,)),
    "gradient/strided": conv((8, 32, 32, 32), 64, (3, 3), stride=2, gradients=(0, 1)),
    "gradient/1x1": conv((8, 128, 14, 14), 256, (1, 1), gradients=(0, 1)),
    "gradient/depthwise": conv((4, 96, 28, 28), 96, (3, 3), groups=96, gradients=(0, 1)),
    "gradient/pool": replace(pool("max", (8, 32, 56, 56), 2, 2, 0), gradients=(0,)),
    "pool/max": pool("max", (1, 64, 112, 112), 3, 2, 1),
    "pool/large": pool("max", (1, 256, 20, 20), 13, 1, 6),
    "pool/mean": pool("avg", (8, 64, 56, 56), 2, 2, 0),
    **{f"sum/{axis}": reduction("sum", CUBE, axis) for axis in range(3)},
    **{f"max/{axis}": reduction("max", CUBE, axis) for axis in range(3)},
    **{f"argmax/{axis}": reduction("argmax", CUBE, axis) for axis in (0, 2)},
    **{f"cumsum/{axis}": reduction("cumsum", CUBE, axis) for axis in (0, 2)},
    "sum/all": reduction("sum", CUBE, (0, 1, 2)),
    "sum/short": reduction("sum", (500000, 3), 1),
    "sum/long": reduction("sum", (500000, 3), 0),
    "sum/float64": reduction("sum", CUBE, 1, dtype="float64"),
    "transpose/square": transpose((1024, 1024), (1, 0)),
    "transpose/reversed": transpose(CUBE, (2, 1, 0)),
    "transpose/outer": transpose(CUBE, (1, 0, 2)),
    "transpose/image": transpose((512, 512, 3), (2, 0, 1)),
    "transpose/small": transpose((20000, 5, 7), (0, 2, 1)),
    "sort/rows": sort((200, 500)),
    "sort/long": sort((200000,)),
    "sort/top": top((16, 10000), 5),
    "sort/many": top((100000,), 1000),
    "gather/rows": gather((10000, 128), 5000, 0),
    "gather/columns": gather((500, 2000), 700, 1),
    "gather/along": Case(
        lambda p, x, at: p.take_along_axis(x, at, 1),
        lambda t, x, at: t.gather(x, 1, at),
        lambda j, x, at: j.numpy.take_along_axis(x, at, 1),
        [(1000, 1000), Positions(1000, (1000, 500))],
    ),
    "scatter/rows": scatter_add((5000, 128), 10000),
    "scatter/elements": scatter_add((10000,), 300000),
    "map/points": everywhere(lambda _, x, offset: x + offset, (300000, 3), (3,)),
    "map/remainder": everywhere(lambda _, x: x % 0.7, (300000,)),
    "map/expm1": function("expm1"),
    "map/atan": function("atan"),
    "float64/sin": function("sin", dtype="float64"),
    "float64/pow": everywhere(lambda _, x, y: (x * x + 1) ** y, *[(200000,)] * 2, dtype="float64"),
    "float64/tanh": Case(
        lambda p, x: p.tanh(x) * p.exp(x),
        lambda t, x: t.tanh(x) * t.exp(x),
        lambda j, x: j.numpy.tanh(x) * j.numpy.exp(x),
        [(300000,)],
        dtype="float64",
    ),
}
