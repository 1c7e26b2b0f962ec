"""Gradients through branches, loops and recursion."""

import numpy as np
import pytest

import congeal as cg
from congeal.runtime import prims
from congeal.runtime.control import cond, traced, while_loop
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Block, TensorType
from congeal.runtime.messages import Template
from congeal.runtime.numbers import require
from congeal.runtime.sizes import fresh_size
from congeal.runtime.state import state
from tests.runtime.reverse.harness import (
    WAYS,
    assert_gradients,
    assert_second_derivatives,
    eager,
    inside,
    outside,
    sample,
    trace,
)


def repeat(count, body, *initial):
    start = cg.zeros([], "int64")
    step = lambda i, *carried: [i + 1, *body(i, *carried)]  # noqa: E731
    return while_loop(lambda i, *_: i < count, step, [start, *initial])[1:]


def recursive(body, *args):
    """`body(again, *args)`, where `again` recurs. It gives one tensor of its first one's rank."""
    tracer = state.tracer
    if tracer is None:
        return body(lambda *inner: recursive(body, *inner), *args)
    function = prims.Function(Block(), [(args[0].dtype, (None,) * args[0].ndim)])

    def emit(primitive, *inputs, **regions):
        values = map(tracer.value_of, inputs)
        return traced(tracer.emit(primitive, *values, function=function, **regions)[0], True)

    with tracer.inside(function.body) as block:
        types = [TensorType(x.dtype, tuple(fresh_size() for _ in x.sizes)) for x in args]
        params = [traced(block.add_param(type), True) for type in types]
        block.results = [tracer.value_of(body(lambda *inner: emit(prims.recur, *inner), *params))]
    return emit(prims.call, *args, regions=[block])


def branch(x, a, b, n):
    return cond(n > 0, lambda: [cg.sin(x * a)], lambda: [(x * x * b)[:1]])[0]


def branch_after_infinite_slope(x, a, n):
    steep = cg.sqrt(cg.abs(a - a))
    return cond(n > 0, lambda: [steep], lambda: [cg.sin(x)])[0]


def nested_branches(x, a, b, n):
    inner = lambda: cond(n > 1, lambda: [x * a, x], lambda: [cg.exp(x), b * b])  # noqa: E731
    first, second = cond(n > 0, inner, lambda: [x, cg.cos(x)])
    return cg.sin(first * x) + second


def recurrence(x, w, n):
    return repeat(n, lambda i, h: [cg.tanh(h * w)], cg.sin(x))[0]


def over_rows(x, w, rows):
    def step(i, h, total):
        h = cg.tanh(h @ w + rows[i])
        return [h, total + (h * h).sum()]

    return repeat(rows.shape[0], step, x, cg.sin(x).sum())[1]


def growing(x, w, n):
    return cg.sin(repeat(n, lambda i, h: [cg.concat([h, cg.sin(h[-2:] * w)])], x)[0])


def shrinking(x, w, n):
    return cg.sin(repeat(n, lambda i, h: [h[h > h.min()] * w], x)[0])


def overwritten(x, a, n):
    return repeat(n, lambda i, h: [cg.sin(x)], a * cg.sin(x))[0]


def rotating(x, a, b, n):
    return repeat(n, lambda i, p, q, r: [q * p, cg.sin(r), p], cg.sin(x), a, b)[0]


def nested_loops(x, w, n):
    def outer(i, h):
        (inner,) = repeat(i, lambda j, g: [cg.concat([g, cg.sin(g[-1:] * w)])], h)
        return [cg.cos(inner[-2:] * h)]

    return repeat(n, outer, cg.sin(x))[0]


def branch_in_loop(x, a, b, n):
    step = lambda i, h: cond(i < 2, lambda: [cg.sin(h * a)], lambda: [h * h + b])  # noqa: E731
    return repeat(n, step, cg.sin(x))[0]


def loop_in_branch(x, w, n):
    return cond(n < 3, lambda: [recurrence(x, w, n)], lambda: [x * x])[0]


def until_small(x, w):
    return while_loop(lambda h: h.sum() > 0.2, lambda h: [cg.sin(h) * w], [x])[0]


def power(x, w, n):
    def body(again, h, k):
        return cond(k > 0, lambda: [cg.sin(again(h * w, k - 1)) * h], lambda: [h * h])[0]

    return recursive(body, x, n)


def halves(x, w):
    def body(again, h):
        half = h.shape[0] // 2
        split = lambda: [cg.sin(again(h[:half]) * w) * again(h[half:])]  # noqa: E731
        return cond(half > 0, split, lambda: [cg.exp(h)])[0]

    return recursive(body, x)


def mutual(x, a, b, n):
    def outer(first, h, k):
        def inner(second, g, m):
            back = lambda: cond(m > 0, lambda: [first(g * b, m - 1)], lambda: [g])  # noqa: E731
            return cond(m % 2 == 1, lambda: [second(cg.sin(g), m - 1)], back)[0]

        return cg.sin(recursive(inner, h * a, k))

    return recursive(outer, x, n)


def recursion_in_loop(x, w, n):
    return repeat(n, lambda i, h: [power(h, w, i)], cg.sin(x))[0]


def cases(function, shapes, *counts):
    return [pytest.param(function, [*shapes, n], id=f"{function.__name__}-{n}") for n in counts]


CASES = [
    *cases(branch, [(2,), (1,), (2,)], 0, 1),
    *cases(branch_after_infinite_slope, [(2,), (2,)], 0),
    *cases(nested_branches, [(2,), (2,), (2,)], 0, 1, 2),
    *cases(recurrence, [(2,), (2,)], 0, 1, 3),
    *cases(recurrence, [(1,), (2,)], 2),
    *cases(recurrence, [(0,), (1,)], 2),
    *cases(over_rows, [(2,), (2, 2)], (0, 2), (3, 2)),
    *cases(growing, [(1,), (1,)], 0, 3),
    *cases(shrinking, [(4,), (1,)], 2),
    *cases(overwritten, [(2,), (2,)], 0, 2),
    *cases(rotating, [(1,), (1,), (1,)], 0, 1, 2, 4),
    *cases(nested_loops, [(2,), (1,)], 1, 3),
    *cases(branch_in_loop, [(2,), (2,), (2,)], 2, 3),
    *cases(loop_in_branch, [(2,), (2,)], 2, 3),
    *cases(until_small, [(2,)], (2,)),
    *cases(power, [(2,), (1,)], 0, 2),
    *cases(halves, [(3,)], (1,)),
    *cases(mutual, [(1,), (1,), (1,)], 1, 3),
    *cases(recursion_in_loop, [(1,), (1,)], 2),
]
# The second derivative of a nest takes long to trace, so one case stands for each function.
ONE_OF_EACH = [
    entry
    for function, entry in {entry.values[0]: entry for entry in CASES}.items()
    if function not in (mutual, recursion_in_loop)
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("function", "shapes"), CASES)
def test_first_derivative(function, shapes, way):
    assert_gradients(way, function, sample(*shapes))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("function", "shapes"), ONE_OF_EACH)
def test_second_derivative(function, shapes, way):
    assert_second_derivatives(way, function, sample(*shapes))


def on_host(function, x):
    if state.tracer is None:
        return cg.to_tensor(function(x.numpy())[0])
    attrs = {"function": function, "label": "`noise`", "results": ((x.dtype, (None,)),)}
    return traced(state.tracer.emit(prims.host_call, state.tracer.value_of(x), **attrs)[0], False)


class Noise:
    def __init__(self):
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return [np.full(x.shape, 0.5 + self.calls)]


def noisy_loop(noise, x, n):
    return repeat(n, lambda i, h: [cg.sin(h * on_host(noise, h))], x)[0]


def noisy_branch(noise, x, n):
    return cond(n > 0, lambda: [cg.sin(x * on_host(noise, x))], lambda: [x])[0]


@pytest.mark.parametrize("way", [inside, outside])
@pytest.mark.parametrize("function", [noisy_loop, noisy_branch])
def test_a_host_call_is_not_repeated(function, way):
    arrays, noise, eager_noise = sample((2,), 3), Noise(), Noise()
    found = way(lambda *inputs: function(noise, *inputs), arrays)
    expected = eager(lambda *inputs: function(eager_noise, *inputs), arrays)
    np.testing.assert_allclose(found[0], expected[0])
    assert noise.calls == eager_noise.calls


@pytest.mark.parametrize("way", [inside, outside])
def test_a_host_call_in_nested_control_flow_is_refused_at_its_line(way):
    def function(x, n):
        return repeat(n, lambda i, h: [noisy_branch(Noise(), h, i)], x)[0]

    with pytest.raises(StagingError, match="`noise`.* cannot be repeated") as caught:
        way(function, sample((2,), 2))
    assert caught.value.location.function == "on_host"


@pytest.mark.parametrize("way", [inside, outside])
def test_effects_happen_once(way, capsys):
    def step(i, h):
        state.tracer.emit(prims.print_text, text=Template(("pass\n",)), flush=False)
        require(i < 5, ValueError, "too many passes")
        return [cg.sin(h)]

    way(lambda x, n: repeat(n, step, x)[0], sample((2,), 3))
    assert capsys.readouterr().out == "pass\n" * 3


def with_gradient(function):
    return lambda *inputs: cg.grad(function(*inputs), inputs[0])


def test_a_loop_records_only_what_its_backward_reads():
    def function(x, n):
        return repeat(n, lambda i, h, total: [cg.sin(h), total + h], x, x)[1]

    program = trace(with_gradient(function), sample((7,), 2), dynamic=False)
    forward, _ = (op for op in program.body.ops if op.primitive is prims.while_)
    assert [value.shape[1:] for value in forward.outputs if value.ndim == 2] == [(7,)]


def test_only_active_values_are_differentiated():
    program = trace(with_gradient(lambda x, w: x * cg.sin(w)), sample((2,), (2,)))
    assert prims.cos not in [op.primitive for op in program.body.walk()]


def test_gradient_ops_have_the_line_of_the_forward_op():
    def step(i, h):
        return [cg.sin(h)]

    program = trace(with_gradient(lambda x, n: repeat(n, step, x)[0]), sample((2,), 2))
    (cosine,) = (op for op in program.body.walk() if op.primitive is prims.cos)
    assert cosine.location.line == step.__code__.co_firstlineno + 1
