import numpy as np
import pytest

from congeal.runtime import dtypes, prims
from congeal.runtime.control import cond, while_loop
from congeal.runtime.creation import to_tensor
from congeal.runtime.ir import Block, TensorType
from congeal.runtime.messages import Field, Template
from congeal.runtime.numbers import as_size, number_from, require
from congeal.runtime.sizes import fresh_size
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import wrap
from tests.kernels.comparing import check, sample, trace


def repeat(n, body, *initial):
    carried = [to_tensor(0), *initial]
    return while_loop(lambda i, *_: i < n, lambda i, *rest: [i + 1, *body(i, *rest)], carried)[1:]


def recursive(types, results, body, *args):
    """`body(again, *params)`, where `again` calls it once more."""
    tracer, function = active_tracer(), prims.Function(Block(), results)

    def again(*inner):
        return list(
            map(wrap, tracer.emit(prims.recur, *map(tracer.value_of, inner), function=function))
        )

    with tracer.inside(function.body) as block:
        params = [wrap(block.add_param(TensorType(*type))) for type in types]
        block.results = list(map(tracer.value_of, body(again, *params)))
    values = map(tracer.value_of, args)
    return list(map(wrap, tracer.emit(prims.call, *values, regions=[block], function=function)))


def put(x, i, new):
    return prims.update_slice(x, new, starts=(as_size(i), 0), steps=(1, 1))


def swap(x, n):
    return repeat(n, lambda i, a, b, s, t: [b, a * 0.5, t, s + i], x, x + 1, n, n * 2)


def append_rows(x, n):
    return repeat(n, lambda i, rows: [prims.concat(rows, rows[-1:] + 1, axis=0)], x)


def append_columns(x, n):
    return repeat(n, lambda i, cache: [prims.concat(cache, cache[:, -1:] + 1, axis=1)], x)


def append_in_a_branch(x, n):
    def body(i, *lists):
        def longer():
            return [prims.concat(lists[0], x[:1], axis=0), prims.concat(lists[1], x[:, :1], axis=1)]

        return cond(i % 3 == 0, lambda: lists, longer)

    return repeat(n, body, x, x)


def push_and_pop(x, n):
    def body(i, stack, total):
        top = stack[-1:]
        return [prims.concat(stack[:-1], top + 1, top * 0.5, axis=0), total + top]

    return repeat(n, body, x, prims.zeros((1, 3), x.dtype))


def fill(x, n):
    def body(i, table):
        table = put(table, i + 1, table[i][None] + x[:1])
        return [prims.scatter(table, i[None], x[:1], axis=0, add=True)]

    return repeat(n, body, prims.zeros((as_size(n) + 1, 3), x.dtype))


def old_values_stay(x, n):
    def body(i, table, rows, total):
        new, longer = put(table, 0, table[:1] + 1), prims.concat(rows, x[:1], axis=0)
        other = prims.concat(rows, x[:1] + 5, axis=0)
        return [new, longer, total + table + other[-1] + longer[-1]]

    start = x * 2
    return [start, *repeat(n, body, start, start, start)]


def nested(x, n):
    def outer(i, y):
        (z,) = repeat(i, lambda j, z: [prims.swap_last(prims.swap_last(z) * 0.5) + x], y)
        return cond(z[0, 0] > 0, lambda: [z], lambda: [-z])

    return repeat(n, outer, x)


def branches_of_two_shapes(x, n):
    return cond(n > 1, lambda: [x[:, :1], x[0, :0], n], lambda: [prims.swap_last(x), x[0, :1], -n])


def checked(x, n):
    def body(i, y):
        require(number_from(i) < 4, ArithmeticError, "pass {} of {}", number_from(i), x.shape[0])
        return [prims.concat(y, y, axis=0)]

    return repeat(n, body, x)


def fibonacci(x, n):
    weight, step = prims.tanh(x), n * 0 + 1

    def body(again, k, y):
        def deeper():
            scaled = y * weight[0]
            (a,), (b,) = again(k - step, scaled), again(k - 2, y + 1)
            return [prims.concat(a, (b[-1:] + scaled), axis=0)]

        return cond(k < 2, lambda: [y[None]], deeper)

    return recursive([(dtypes.int64, ()), (x.dtype, (3,))], [(x.dtype, (None, 3))], body, n, x[0])


def mutual(x, n):
    count, rows = [(dtypes.int64, ())], [(x.dtype, (None, 3))]

    def outer(outer_again, k, y):
        def inner(inner_again, j):
            return cond(
                j > 0,
                lambda: inner_again(j - 1),
                lambda: outer_again(k - 1, prims.concat(y, x, axis=0)),
            )

        return cond(k > 0, lambda: recursive(count, rows, inner, k), lambda: [y])

    return recursive([*count, (x.dtype, (fresh_size(), 3))], rows, outer, n, x)


GROWING = [append_rows, append_columns, append_in_a_branch, push_and_pop, fill]
CASES = [
    *GROWING,
    swap,
    old_values_stay,
    nested,
    branches_of_two_shapes,
    checked,
    fibonacci,
    mutual,
]
SPECS = ("float32", ("m", 3)), ("int64", ())


@pytest.mark.parametrize("function", CASES)
@pytest.mark.parametrize("rows", ["m", 2])
def test_control_flow(function, rows):
    program = trace(function, ("float32", (rows, 3)), SPECS[1])
    heights = [0, 1, 5] if rows == "m" else [rows]
    check(
        program,
        *[(sample("float32", m, 3), np.array(n)) for m in heights for n in (0, 1, 2, 9)],
        scale=1,
    )


@pytest.mark.parametrize("function", GROWING)
def test_updates_in_a_loop_do_not_copy(function):
    """A copy in each pass would move terabytes here."""
    (first, *_) = check(trace(function, *SPECS))(sample("float32", 2, 3), np.array(1_000_000))
    assert first.size > 1_000_000


def count_down(n):
    def body(again, k):
        return cond(k > 0, lambda: [again(k - 1)[0] + 1], lambda: [k])

    return recursive([(dtypes.int64, ())], [(dtypes.int64, ())], body, n)


def test_deep_recursion_works_and_endless_recursion_raises():
    run = check(trace(count_down, SPECS[1]))
    with pytest.raises(RecursionError):
        run(np.array(2**62))
    assert run(np.array(10_000)) == (10_000,)


def test_printing_and_host_calls_keep_their_order(capsys):
    def shrink(x):
        print("host", x.shape)
        if not len(x):
            raise KeyError("empty")
        return [x[1:] * 2, np.array(len(x))]

    def body(i, x):
        tracer, text = active_tracer(), Template((Field(0), " ", Field(1, is_number=False), "\n"))
        tracer.emit(prims.print_text, i._data, prims.swap_last(x)._data, text=text, flush=False)
        results = ((x.dtype, (None, 3)), (dtypes.int64, ()))
        rest, n = map(
            wrap, tracer.emit(prims.host_call, x._data, function=shrink, label="f", results=results)
        )
        return [rest + n]

    program = trace(lambda x, n: repeat(n, body, x), *SPECS)
    for passes in (2, 5):
        check(program, (sample("float32", 3, 3), np.array(passes)))
        text = capsys.readouterr().out
        assert "host" in text
        assert text[: len(text) // 2] == text[len(text) // 2 :]
