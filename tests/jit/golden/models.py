"""The sources of the golden files. For a new primitive or kind of result, add a new model."""

import collections
import dataclasses
import types

import numpy as np

import congeal as cg
from congeal import nn
from congeal.runtime import dtypes, prims
from congeal.static import InputSpec

MODELS = {}
VECTOR, INTEGERS = InputSpec([None]), InputSpec([None], "int64")
MATRIX, COUNT = InputSpec([None, 3]), InputSpec([], "int64")
ROWS = [[0.5, -1.25, 2.5], [3.0, 0.25, -0.75]]


def golden(specs, *calls):
    def register(function):
        MODELS[function.__name__] = lambda: function, specs, [("forward", *x) for x in calls]
        return function

    return register


def named(words):
    return [getattr(prims, word) for word in words.split()]


UNARY = named("neg abs sign floor ceil trunc round sqrt exp expm1 log log1p sin cos tan asin acos")
UNARY += named("atan sinh cosh tanh asinh acosh atanh sigmoid erf detach")
BINARY = named("add subtract multiply floor_divide remainder pow maximum minimum")
BINARY += named("equal not_equal less less_equal")
BITWISE = named("bit_and bit_or bit_xor shift_left shift_right")
REDUCTIONS = named("reduce_sum reduce_prod reduce_max reduce_min")
ALONG_AN_AXIS = named("argmax argmin cumsum cumprod")


@golden([VECTOR], [[0.25, -0.75, 2.5, np.nan]])
def unary(x):
    return [primitive(x) for primitive in UNARY]


@golden([VECTOR, INTEGERS], [[1.5, -2.25, 4.0], [7, -3, 0]])
def binary(x, k):
    y, j = x.flip(0), k.flip(0) - 2
    floats = [primitive(x, y) for primitive in [*BINARY, prims.divide, prims.atan2]]
    return floats, [primitive(k, j) for primitive in BINARY + BITWISE], ~k, cg.where(x < y, x, y)


@golden([VECTOR], [[1.75, -300.5, 0.0, 1e10]])
def casts(x):
    return {name: x.astype(name) for name in dtypes.NAMES}


@golden([MATRIX], [ROWS], [ROWS[:1]])
def reductions(m):
    results = [primitive(m, axes=(0,)) for primitive in REDUCTIONS]
    results += [primitive(m, axis=1) for primitive in ALONG_AN_AXIS]
    return results, (m > 0).any(), (m > 0).all(1), m.argsort(1, descending=True)


@golden([MATRIX, INTEGERS], [ROWS, [1, -1, 1]], [ROWS[:1], [0]], [ROWS, [2]])
def layouts(m, k):
    picked = m[k]
    written = m.clone()
    written[:, ::2] = m[::-1, 1:]
    padded = prims.pad(m, before=(1, 0), after=(0, 2), fill=-np.inf)
    totals = prims.scatter(m, k, picked, axis=0, add=True)
    joined = cg.concat([m.t(), m.reshape([3, -1])], axis=1)
    others = m[m > 0], cg.arange(k.sum().abs()), m[k, k], m[:1].expand([len(k), 3]) + picked
    return picked, written, padded, totals, joined, others, m.shape[0] * len(k)


@golden([InputSpec([None, 2, 4, 3])], [np.sin(np.arange(24)).reshape(1, 2, 4, 3)])
def products(x):
    sliding = {"stride": (2, 1), "dilation": (1, 2)}
    windows = prims.windows(x, kernel=(2, 2), count=(2, 1), **sliding)
    filters = cg.arange(8, dtype="float32").reshape([2, 1, 2, 2])
    convolved = prims.conv2d(x, filters, groups=2, count=(2, 1), **sliding)
    return prims.fold(windows, area=(4, 3), **sliding), convolved, x @ x[0, 0].t()


@golden([VECTOR, VECTOR], [[1, 2], [3, 4]], [[1, 2], [3]])
def fitting(x, y):
    return cg.stack([x, y])


class Overflow(ArithmeticError):
    pass


@golden([VECTOR, COUNT], [[1, 2], 3], [[1, -4], 0], [[50], 2], [[1], -1])
def control(x, n):
    assert n >= 0, f"n is {int(n):+d}"
    for step in range(n):
        x = cg.concat([x * 2, x[:1]]) if step % 2 else x + 1
        print("step", step, f"{float(x.sum()):.1f}", flush=True)
    if x.sum() > 100:
        raise Overflow("too large", 100)
    return x


def power(x, n):
    if n == 0:
        return cg.ones_like(x)
    return x * power(x, n - 1)


@golden([VECTOR, COUNT], [[2, -3], 3], [[2], 0])
def recursion(x, n):
    return power(x, n)


class Halved(cg.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return x * 3

    @staticmethod
    def backward(context, gradient):
        return gradient / 2


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Report:
    total: object
    count: int


@golden([VECTOR], [[1.5, 2, 3]], [[-1]])
def results(x):
    found = {"shape": x.shape, (1, "key"): [None, b"bytes", float("inf"), {"a": (1,)}]}
    if x.sum() > 0:
        found["positive"] = x[0] if len(x) > 2 else "few"
    records = Pair(x, float(x[0])), Report(x.sum(), len(x)), types.SimpleNamespace(flag=len(x) > 1)
    spans = range(len(x)), slice(1, len(x)), collections.OrderedDict(a=x * 2)
    return found, records, spans, f"sum {float(x.sum()):.2f}!", KeyError("kept", len(x))


@golden([VECTOR], [[1.5, -2, 3]], [[]])
def lists(x):
    found = []
    for at in range(len(x)):
        found.append((x[at], x[: at + 1], at if x[at] > 0 else None))
    return found


@golden([VECTOR], [[1, 2]], [[-1, 2]])
def raises(x):
    x[0] += 1
    try:
        if x[0] <= 0:
            raise ValueError("inner", int(x[1]))
    except ValueError as error:
        raise Overflow("outer") from error
    return x + cg.rand([2])[0]


class Stateful(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner, self.tied = nn.Linear(3, 3), nn.Linear(3, 3)
        self.tied.weight, self.tied.bias.stop_gradient = self.inner.weight, True
        self.register_buffer("calls", cg.zeros([], "int64"))
        self.table = cg.arange(3, dtype="float32")

    def forward(self, m):
        self.calls.add_(cg.ones([], "int64"))
        y = Halved.apply(self.inner(m))
        with cg.no_grad():
            y.scale_(2)
        return self.tied(y) + self.table, self.calls.clone()

    @cg.jit.to_static(input_spec=[MATRIX])
    def first(self, m, scale=2):
        return self.inner(m) * scale


MODELS["layer"] = Stateful, [MATRIX], [("forward", ROWS), ("first", ROWS), ("forward", ROWS[:1])]
