"""The operator table: a row is a function, what NumPy or SciPy makes of it, and its inputs."""

# ruff: noqa: B008, E501 (a row reads best on one line)

import operator

import numpy as np
from scipy import special

import congeal as cg
from tests.ops import oracles
from tests.ops.rows import (
    counts,
    definite,
    index,
    invertible,
    mask,
    positive,
    real,
    row,
    same,
    ties,
)

AB, ABC, SCALAR, INF = real("a b"), real("a b c"), real(""), np.inf
ANY, EXACT = "ints special", "ints special rough"

# fmt: off
UNARY = [
    *(same(name, getattr(np, name), AB, flags="special") for name in
      ["exp", "expm1", "sin", "cos", "atan", "sinh", "cosh", "tanh", "asinh"]),
    *(same(name, getattr(np, name), positive("a b"), flags="special") for name in
      ["sqrt", "log", "log2", "log10", "log1p", "reciprocal"]),
    *(same(name, getattr(np, name), real("a b", -0.9, 0.9), flags="special") for name in
      ["tan", "asin", "acos", "atanh"]),
    *(same(name, getattr(np, name), AB, flags=ANY) for name in
      ["abs", "sign", "square", "isnan", "isinf", "isfinite", "logical_not"]),
    *(same(name, oracles.keeping_dtype(getattr(np, name)), AB, flags=ANY) for name in
      ["floor", "ceil", "trunc", "round"]),
    same("acosh", np.acosh, real("a b", 1.2, 3), flags="special"),
    same("neg", np.negative, AB, flags=ANY),
    same("rsqrt", lambda x: 1 / np.sqrt(x), positive("a b"), flags=ANY),
    same("erf", special.erf, AB, flags="special"),
    same("sigmoid", special.expit, AB, flags="special"),
    same("bitwise_not", np.invert, counts("a b")),
    row("exp 0-d", cg.exp, np.exp, SCALAR),
    row("round halves", lambda x: (x + 0.5).round(), lambda x: np.round(x + 0.5), ties("b"), flags="rough"),
    row("round places", lambda x: [x.round(2), (x * 90).round(-1)], lambda x: [x.round(2), (x * 90).round(-1)], AB, flags="wide"),
    row("nan_to_num", lambda x: x.nan_to_num(1, 2, 3), lambda x: np.nan_to_num(x, True, 1, 2, 3), AB, flags=ANY),
    row("cast", lambda x: [x.cast("int16"), x.astype("bool")], lambda x: [x.astype("int16"), x != 0], AB, flags="ints"),
]

BINARY = [
    *(same(name, getattr(np, name), real("a 1 c"), real("b c"), flags=ANY) for name in
      ["add", "subtract", "multiply", "divide", "maximum", "minimum", "floor_divide", "remainder", "mod"]),
    *(same(name, oracle, ties("a b"), ties("b"), flags=EXACT) for name, oracle in
      {"equal": np.equal, "not_equal": np.not_equal, "less_than": np.less, "less_equal": np.less_equal,
       "greater_than": np.greater, "greater_equal": np.greater_equal, "logical_and": np.logical_and,
       "logical_or": np.logical_or, "logical_xor": np.logical_xor, "isclose": np.isclose,
       "allclose": np.allclose}.items()),
    *(same(name, getattr(np, name), counts("a b", 99, "int16"), counts("b", 99, "uint8")) for name in
      ["bitwise_and", "bitwise_or", "bitwise_xor"]),
    same("atan2", np.atan2, AB, real("b"), flags="special"),
    same("pow", np.power, positive("a b"), real("b"), flags="special"),
    same("lerp", lambda x, y, w: x + w * (y - x), AB, real("b"), SCALAR),
    row("pow by numbers", lambda x: [x.pow(2), x**3, x**4], lambda x: [x**2, x**3, x**4], AB, flags=ANY),
    row("0-d operands", operator.mul, operator.mul, SCALAR, AB, flags="ints"),
    row("alpha", lambda x, y: [x.add(y, alpha=2), x.subtract(y, alpha=3)], lambda x, y: [x + 2 * y, x - 3 * y], AB, AB, flags="ints"),
    row("divide trunc", lambda x, y: x.divide(y, rounding_mode="trunc"), lambda x, y: np.trunc(x / y).astype(x.dtype), AB, AB, flags="ints wide"),
    row("clip", lambda x: [x.clip(-1, 1), x.clip(max=0), x.clip()], lambda x: [x.clip(-1, 1), x.clip(None, 0), x], AB, flags=ANY),
    row("clip by tensors", lambda x, y: x.clip(y), np.maximum, real("a 4"), real("4")),
    row("scale", lambda x: [x.scale(2, 1), x.scale(2, 1, False)], lambda x: [x * 2 + 1, (x + 1) * 2], AB, flags=ANY),
    row("scale by a size", lambda x: x.scale(x.shape[0], act="tanh"), lambda x: np.tanh(x * len(x)), AB),
    row("add_n", lambda *xs: cg.add_n(xs), lambda x, y, z: x + y + z, AB, AB, AB, flags="ints"),
    row("equal_all", lambda x, y: [x.equal_all(x), x.equal_all(y)], lambda x, y: [np.array_equal(x, x), np.array_equal(x, y)], ties("a"), ties("c"), flags=EXACT),
    row("isclose nan", lambda x, y: x.isclose(y, 0.5, 0.1, True), lambda x, y: np.isclose(x, y, 0.5, 0.1, True), AB, AB, flags=EXACT),
    row("where", lambda m, x, y: [cg.where(m, x, y), cg.where(m, x, 0)], lambda m, x, y: [np.where(m, x, y), np.where(m, x, 0)], mask("a 1"), AB, real("b"), flags=ANY),
    same("masked_fill", lambda x, m, v: np.where(m, v, x), AB, mask("b"), SCALAR, flags=ANY),
]


def reduction(name, oracle, flags):
    """Over everything, one axis and two, with the axes kept and not, and of a 0-d tensor."""
    options = [(None, False), (-1, False), ((0, 2), True)]
    function = getattr(cg, name)
    return row(
        name,
        lambda x, z: [*(function(x, axis, keepdim=keep) for axis, keep in options), function(z, 0)],
        lambda x, z: [*(oracle(x, axis, keepdims=keep) for axis, keep in options), oracle(z[None], 0)],
        ABC, SCALAR, flags=flags,
    )


REDUCTIONS = [
    reduction("sum", np.sum, ANY),
    reduction("mean", oracles.mean, "special"),
    reduction("prod", oracles.keeping_dtype(np.prod), "special wide"),
    reduction("logsumexp", oracles.logsumexp, "special"),
    *(reduction(name, getattr(np, name), EXACT) for name in ["all", "any", "count_nonzero"]),
    *(reduction(name, getattr(np, name), ANY + " filled") for name in ["max", "min", "amax", "amin"]),
    row("var", lambda x: [x.var(), x.var(1, False, True), x.var(0, correction=0.5)], lambda x: [oracles.var(x, None, 1), oracles.var(x, 1, 0)[:, None], oracles.var(x, 0, 0.5)], AB, flags="special"),
    row("std", lambda x: x.std(-1), lambda x: np.sqrt(oracles.var(x, -1, 1)), AB),
    row("mean of integers", lambda x: x.mean(1), lambda x: x.sum(1) // 4, counts("a 4")),
    row("sum of bools", lambda m: [m.sum(0), m.sum(dtype="int32")], lambda m: [m.sum(0), m.sum(dtype="int32")], mask("a b")),
    *(row(name, lambda x, f=getattr(cg, name): [f(x), f(x, 0, True, "int32")], lambda x, f=getattr(np, name): [f(x), f(x, 0, keepdims=True).astype("int32")], ties("a b"), flags=EXACT + " filled") for name in ["argmax", "argmin"]),
    row("cumsum", lambda x, z: [x.cumsum(), x.cumsum(0), z.cumsum(0)], lambda x, z: [x.cumsum(), x.cumsum(0), z.cumsum()[0]], AB, SCALAR, flags=ANY),
    row("cumprod", lambda x: x.cumprod(-1), lambda x: x.cumprod(-1, x.dtype), real("a 4"), flags=ANY),
]

SHAPES = [
    row("reshape", lambda x: [x.reshape([x.shape[0], -1]), x.reshape(-1), x.reshape(x.shape[2], 1, x.shape[1] * x.shape[0])], lambda x: [x.reshape(len(x), x.shape[1] * x.shape[2]), x.ravel(), x.reshape(x.shape[2], 1, x.shape[1] * len(x))], ABC, flags="ints"),
    row("reshape copying a size", lambda x: x.reshape([0, 2, -1]), lambda x: x.reshape(len(x), 2, 3), real("a 6")),
    row("reshape by a tensor", lambda x, y: x.reshape(cg.shape(y)), lambda x, y: x.reshape(y.shape), AB, real("b a")),
    row("flatten", lambda x, z: [x.flatten(), x.flatten(1), z.flatten()], lambda x, z: [x.ravel(), x.reshape(len(x), x.shape[1] * x.shape[2]), z[None]], ABC, SCALAR),
    row("squeeze", lambda x: [x.squeeze(0), x.squeeze([-1, 2])], lambda x: [x[0], x[..., 0]], real("1 a 2 1")),
    row("unsqueeze", lambda x: x.unsqueeze([0, -1, 2]), lambda x: x[None, :, None, :, None], AB),
    row("transpose", lambda x: [x.transpose([2, 0, -2]), x.transpose(0, 1), x.T, x.mT], lambda x: [x.transpose(2, 0, 1), x.swapaxes(0, 1), x.T, x.mT], ABC),
    same("t", np.transpose, AB),
    row("moveaxis", lambda x: x.moveaxis([0, 1], [-1, 0]), lambda x: np.moveaxis(x, [0, 1], [-1, 0]), ABC),
    row("expand", lambda x, y: [x.expand([2, -1, y.shape[1]]), x.broadcast_to(y.shape), x.expand_as(y)], lambda x, y: [np.broadcast_to(x, shape) for shape in [(2, *y.shape), y.shape, y.shape]], real("a 1"), AB),
    row("tile", lambda x: [x.tile([2, 1, 3]), x.tile([x.shape[0]])], lambda x: [np.tile(x, [2, 1, 3]), np.tile(x, len(x))], AB),
    row("repeat_interleave", lambda x, n: [x.repeat_interleave(2), x.repeat_interleave(n, 1)], lambda x, n: [x.repeat(2), x.repeat(n, 1)], AB, counts("b")),
    row("concat", lambda x, y: cg.concat([x, y, x], -1), lambda x, y: np.concatenate([x, y, x], -1), AB, real("a c"), flags=ANY),
    row("stack", lambda x, y, z: [cg.stack([x, y], -1), cg.stack([z, z])], lambda x, y, z: [np.stack([x, y], -1), np.stack([z, z])], AB, AB, SCALAR),
    row("split", lambda x: [*x.split([1, -1, 2], 1), *cg.concat([x, x]).chunk(2)], lambda x: [*np.split(x, [1, 4], 1), x, x], real("a 6")),
    row("unbind", lambda x: [*x.unbind(1), *x.unstack(-1)], lambda x: [*x.T, *x.T], real("a 2")),
    row("slice", lambda x: cg.slice(x, [1, 0], [-3, 1], [x.shape[0], 99]), lambda x: x[1:, -3:len(x)], AB),
    row("basic index", lambda x: [x[1:, ::-2, None], x[..., -1], x[-2:, :2]], lambda x: [x[1:, ::-2, None], x[..., -1], x[-2:, :2]], real("a b 2")),
    row("flip", lambda x: x.flip([0, -1]), lambda x: x[::-1, :, ::-1], ABC),
    row("roll", lambda x: [x.roll(5), x.roll([1, -x.shape[0]], [0, 1])], lambda x: [np.roll(x, 5), np.roll(x, [1, -len(x)], [0, 1])], AB),
    row("diff", lambda x, y: [x.diff(2), x.diff(1, 0, y, y)], lambda x, y: [np.diff(x, 2), np.diff(x, 1, 0, y, y)], AB, real("c b"), flags=ANY),
    row("diff of bools", cg.diff, np.diff, mask("a b")),
    row("triangles", lambda x: [x.tril(), x.triu(1), x.tril(-x.shape[0])], lambda x: [np.tril(x), np.triu(x, 1), np.tril(x, -len(x))], ABC, flags=ANY),
    row("diagonal", lambda x: [x.diagonal(), x.diagonal(-1, 2, 0), x.trace(1)], lambda x: [x.diagonal(), x.diagonal(-1, 2, 0), x.trace(1, dtype=x.dtype)], ABC, flags=ANY),
    row("diag", lambda v, x: [v.diag(), v.diag(2), v.diag(-1, 7), x.diag(1)], lambda v, x: [np.diag(v), np.diag(v, 2), np.diag(v - 7, -1) + 7, np.diag(x, 1)], real("a"), AB),
]

CREATION = [
    row("constants", lambda x: [cg.zeros(x.shape, x.dtype), cg.ones_like(x), cg.full([x.numel(), 2], x.shape[0], x.dtype), cg.full_like(x, 3, "int8")], lambda x: [np.zeros_like(x), np.ones_like(x), np.full([x.size, 2], len(x), x.dtype), np.full_like(x, 3, "int8")], AB, flags="ints"),
    row("arange", lambda x: [cg.arange(x.shape[0]), cg.arange(x.shape[1], x.shape[0], -2), cg.arange(0.5, x.shape[1], 0.75, x.dtype)], lambda x: [np.arange(len(x)), np.arange(x.shape[1], len(x), -2), np.arange(0.5, x.shape[1], 0.75)], AB),
    row("linspace", lambda x: cg.linspace(-1, x.shape[0], x.shape[1], x.dtype), lambda x: np.linspace(-1, len(x), x.shape[1]), AB),
    row("eye", lambda x: cg.eye(*x.shape, x.dtype), lambda x: np.eye(*x.shape, dtype=x.dtype), AB, flags="ints"),
    row("meshgrid", lambda *v: [*cg.meshgrid(*v), *cg.meshgrid(v, indexing="xy")], lambda *v: [*np.meshgrid(*v, indexing="ij"), *np.meshgrid(*v)], real("a"), real("b"), real("c")),
    row("copies", lambda x: [x.clone(), cg.assign(x), cg.shape(x), cg.numel(x)], lambda x: [x, x, np.array(x.shape), x.size], AB),
]

SELECTION = [
    row("gather", lambda x, i, j: [x.gather(i, 1), x.index_select(i, -1), x.gather(j, 1)], lambda x, i, j: [x[:, i], x[:, i], x[:, j]], real("a 4"), index("b", 4), index("", 4), flags="ints"),
    row("gather_nd", lambda x, i: [x.gather_nd(i), x.gather_nd(i[..., :0])], lambda x, i: [x[i[..., 0], i[..., 1]], np.broadcast_to(x, i.shape[:2] + x.shape)], real("3 4 c"), index("a b 2", 3)),
    row("take_along_axis", lambda x, i: [x.take_along_axis(i, 1), x.take_along_axis(i[:1], 1), x.take_along_axis(i[:1], 1, False)], lambda x, i: [np.take_along_axis(x, i, 1), np.take_along_axis(x, i[:1], 1), np.take_along_axis(x[:1], i[:1], 1)], real("a 4"), index("a c", 4)),
    same("masked_select", lambda x, m: x[:, m].ravel(), AB, mask("b"), flags=ANY),
    row("nonzero", lambda x: [x.nonzero(), *x.nonzero(True)], lambda x: [np.argwhere(x), *x.nonzero()], ties("a b c"), flags=EXACT),
    row("advanced index", lambda x, i, m: [x[i, :, i], x[:, m]], lambda x, i, m: [x[i, :, i], x[:, m]], real("3 b 3"), index("a", 3), mask("b")),
    row("scatter", lambda x, i, v: [x.scatter(i, v), x.scatter(i, v, False)], lambda x, i, v: [oracles.put_rows(x, i, v, how, False) for how in ("assign", "add")], real("3 b"), index("a", 3), AB, flags="ints"),
    row("index_add", lambda x, i, v: [x.index_add(i, 0, v, 2), x.scatter_nd_add(i[:, None], v)], lambda x, i, v: [oracles.put_rows(x, i, new, "add", True) for new in (2 * v, v)], real("3 b"), index("a", 3), AB, flags="ints"),
    *(row(f"put_along_axis {how}", lambda x, i, v, how=how: [x.put_along_axis(i, v, 0, how, own) for own in (True, False)], lambda x, i, v, how=how: [oracles.put(x, i, v, how, own) for own in (True, False)], real("3 b"), index("a b", 3), AB, flags="ints wide") for how in oracles.COMBINE),
    row("put_along_axis a number", lambda x, i: x.put_along_axis(i, 9, 0), lambda x, i: oracles.put_rows(x, i[:, 0], 9, "assign", True), real("3 b"), index("a 1", 3)),
]

SORTING = [
    row("sort", lambda x, z: [x.sort(), x.sort(0, True), z.sort()], lambda x, z: [np.sort(x), np.sort(x, 0)[::-1], z], AB, SCALAR, flags=ANY),
    row("argsort", lambda x: [x.argsort(0), x.argsort(-1, True)], lambda x: [x.argsort(0, stable=True), (-x).argsort(-1, stable=True)], ties("a b"), flags="rough"),
    row("topk", lambda x: [*x.topk(2), *x.topk(x.shape[0], 0, False)], lambda x: [np.sort(x)[:, :-3:-1], (-x).argsort(stable=True)[:, :2], np.sort(x, 0), x.argsort(0, stable=True)], real("a 5")),
    row("searchsorted", lambda s, v: [s.sort().searchsorted(v), s.searchsorted(v, True, side="right", sorter=s.argsort())], lambda s, v: [np.sort(s).searchsorted(v), np.sort(s).searchsorted(v, "right").astype("int32")], ties("b"), ties("a c"), flags=EXACT),
    row("searchsorted in rows", lambda s, v: s.sort().searchsorted(v), lambda s, v: (s[:, None] < v[..., None]).sum(-1), AB, real("a c")),
    row("unique", lambda x: x.unique(True, True, True), lambda x: np.unique(x.ravel(), True, True, True, equal_nan=False), ties("a b"), flags=EXACT),
    row("unique columns", lambda x: x.unique(True, True, True, 1), lambda x: np.unique(x, True, True, True, 1), ties("c b"), flags="ints rough filled"),
    row("bincount", lambda i: [i.bincount(), i.bincount(minlength=6)], lambda i: [np.bincount(i), np.bincount(i, minlength=6)], counts("b")),
    same("bincount", lambda i, w: np.bincount(i, w).astype(float), counts("b"), real("b"), flags="wide"),
]

EQUATIONS = {
    "ij,jk": ["a b", "b c"], "bij,bkj->kbi": ["a b c", "a 2 c"], "ii->i": ["a a"], "iji": ["a b a"],
    "i,j": ["a", "b"], "...j,...j": ["a 1 c", "b c"], "i...,jk,k->j...": ["2 a", "b c", "c"],
    "ij,ij->j": ["a b", "1 b"], ",i->": ["", "a"],
}

PRODUCTS = [
    *(row(f"matmul {x} by {y}", cg.matmul, np.matmul, real(x), real(y), flags="ints") for x, y in
      [("a b", "b c"), ("b", "b"), ("b", "a b c"), ("a c b", "b"), ("a 1 2 b", "c b 3")]),
    row("matmul transposed", lambda x, y: cg.matmul(x, y, True, True), lambda x, y: x.T @ y.T, real("b a"), real("c b"), flags="special"),
    same("mm", np.matmul, AB, real("b c")),
    same("bmm", np.matmul, ABC, real("a c 2")),
    same("mv", np.matmul, AB, real("b")),
    same("dot", np.vecdot, AB, AB, flags="ints"),
    same("outer", np.outer, AB, real("c"), flags="ints"),
    row("addmm", lambda z, x, y: z.addmm(x, y, 0.5, 2), lambda z, x, y: 0.5 * z + 2 * x @ y, real("c"), AB, real("b c"), flags="wide"),
    *(row(f"einsum {text}", lambda *xs, text=text: cg.einsum(text, *xs), lambda *xs, text=text: np.einsum(text, *xs), *map(real, shapes), flags="wide") for text, shapes in EQUATIONS.items()),
]

LINALG = [
    row("vector norms", lambda x: [x.norm(p, -1) for p in (None, 0, 1, 3, -1.5, INF, -INF)], lambda x: [np.linalg.norm(x, p, -1) for p in (None, 0, 1, 3, -1.5, INF, -INF)], AB, flags="filled"),
    row("norm of everything", lambda x: cg.linalg.norm(x, keepdim=True), lambda x: np.linalg.norm(x, keepdims=True), ABC, flags="special"),
    row("matrix norms", lambda x: [x.norm(p, [2, 0]) for p in ("fro", 1, -1, INF, -INF)], lambda x: [np.linalg.norm(x, p, (2, 0)) for p in ("fro", 1, -1, INF, -INF)], ABC, flags="filled"),
    *(row(f"norm {p}", lambda x, p=p: x.norm(p, [0, 1]), lambda x, p=p: np.linalg.norm(x, p, (0, 1)), real("a 4 c"), flags="filled") for p in ("nuc", 2, -2)),
    row("inv", cg.linalg.inv, np.linalg.inv, invertible("c a a")),
    row("solve", cg.linalg.solve, np.linalg.solve, invertible("c a a"), real("1 a b")),
    row("solve for a vector", cg.linalg.solve, np.linalg.solve, invertible("a a"), real("a")),
    row("solve on the right", lambda x, y: x.solve(y, left=False), lambda x, y: y @ np.linalg.inv(x), invertible("a a"), real("c a")),
    row("cholesky", lambda x: [(x + x.mT).cholesky(upper) for upper in (False, True)], lambda x: [np.linalg.cholesky(x + x.mT, upper=upper) for upper in (False, True)], definite("c a a")),
]
# fmt: on

GROUPS = {
    "unary": UNARY,
    "binary": BINARY,
    "reductions": REDUCTIONS,
    "shapes": SHAPES,
    "creation": CREATION,
    "selection": SELECTION,
    "sorting": SORTING,
    "products": PRODUCTS,
    "linalg": LINALG,
}
ROWS = [row for group in GROUPS.values() for row in group]
