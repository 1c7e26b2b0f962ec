import numpy as np
import pytest

from congeal.kernels.passes import optimize
from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import to_tensor
from congeal.runtime.interpreter import interpret
from congeal.runtime.numbers import as_size, number_from, require
from congeal.runtime.verifier import verify
from tests.runtime.programs import names, observe, random_arrays, random_program, say, trace

SPECIAL = np.array([[0.0, -0.0, np.nan, np.inf], [-np.inf, 1e-45, 3.0, -7.5]], np.float32)
TYPES = "float32[n, 4]", "bool[]", "int64[]"


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_keep_their_results_output_and_errors(seed):
    program = random_program(seed)
    text = str(program)
    optimized = optimize(program)
    verify(optimized)
    assert str(program) == text
    for run in range(4):
        arrays = random_arrays(4 * seed + run)
        assert observe(optimized, arrays) == observe(program, arrays)


def cast(x, *steps):
    for dtype in steps:
        x = prims.cast(x, dtype=dtypes.as_dtype(dtype))
    return x


def flip(x):
    return prims.transpose(x, perm=(1, 0))


def spread(x, start, part):
    return prims.update_slice(prims.zeros(x.sizes, x.dtype), part, starts=(0, start), steps=(1, 1))


def choose(flag, first, second):
    return control.cond(flag, lambda: [first()], lambda: [second()])[0]


def reuses_outer_work(x, p, k):
    y = prims.exp(x)
    return y, choose(p, lambda: prims.exp(x) + x, lambda: x + y)


def branches_on_one_flag_twice(x, p, k):
    y = choose(p, lambda: prims.exp(x), lambda: x)
    return choose(~p, lambda: prims.sin(y), lambda: prims.cos(y))


def branches_on_flag_inside_itself(x, p, k):
    return choose(p & (k > 0), lambda: choose(p, lambda: -x, lambda: x + x), lambda: x)


def checks_twice(x, p, k):
    for _ in range(2):
        require(p, ValueError, "no")
    require(prims.size_value(size=x.sizes[0]) >= 0, ValueError, "never")
    return x


def rebinds_size(x, p, k):
    rows = as_size(to_tensor(x.shape[0]) * 2)
    return prims.concat(x, x, axis=0) + prims.broadcast(cast(k, "float32"), shape=(rows, 4))


# fmt: off
CASES = [
    (lambda x, p, k: (x * 1 - 0) / 1 + -0.0, []),
    (lambda x, p, k: x + 0, ["add"]),  # -0.0 + 0.0 is 0.0
    (lambda x, p, k: x * 0, ["multiply"]),  # inf * 0 is NaN
    (lambda x, p, k: x == x, ["equal"]),
    (lambda x, p, k: [k * 0, k + 0, k == k, k // 1], []),
    (lambda x, p, k: [x / 4, x / 3], ["multiply", "divide"]),
    (lambda x, p, k: x * prims.broadcast(to_tensor(2.0) - 1, shape=x.sizes), []),
    (lambda x, p, k: prims.exp(prims.zeros((1000, 1000), x.dtype))[:2, :2], ["broadcast"]),
    (lambda x, p, k: to_tensor([[1.0], [2.0]]) * to_tensor([1.0, 2, 3, 4]), ["multiply"]),
    (lambda x, p, k: flip(to_tensor([[1.0, 2.0]])) + 1, []),
    (lambda x, p, k: cast(x, "float64", "float32"), []),
    (lambda x, p, k: cast(x, "float16", "float32"), ["cast", "cast"]),
    (lambda x, p, k: cast(k, "int8", "int64"), ["cast", "cast"]),
    (lambda x, p, k: cast(p, "int64") == 1, []),
    (lambda x, p, k: flip(prims.detach(flip(x))), []),
    (lambda x, p, k: x[:, ::-1][:, 1:][:, ::2], ["slice"]),
    (lambda x, p, k: prims.concat(x, -x, axis=1)[:, 4:], ["neg"]),
    (lambda x, p, k: [prims.pad(x, before=(0, 1), after=(0, 0), fill=f) for f in (0.0, -0.0)],
     ["pad", "pad"]),
    (lambda x, p, k: x + 0 + spread(x, 1, x[:, :2]),
     ["add", "slice", "slice", "add", "update_slice"]),
    (lambda x, p, k: spread(x, 0, x[:, 2:] + 0) + spread(x, 2, x[:, :2]),
     ["slice", "add", "slice", "add", "concat"]),
    (reuses_outer_work, ["exp", "if", "add", "add"]),
    (branches_on_one_flag_twice, ["if", "exp", "cos", "sin"]),
    (branches_on_flag_inside_itself, ["less", "bit_and", "if", "neg"]),
    (lambda x, p, k: choose(p, lambda: k + 1, lambda: k), ["add", "where"]),
    (lambda x, p, k: choose(p, lambda: to_tensor(True), lambda: to_tensor(False)), []),
    (lambda x, p, k: choose(to_tensor(1) < 2, lambda: -x, lambda: x), ["neg"]),
    (checks_twice, ["check"]),
    (rebinds_size, ["concat", "cast", "add"]),
]
# fmt: on


@pytest.mark.parametrize(("function", "left"), CASES)
def test_what_is_left(function, left):
    program = trace(function, *TYPES)
    optimized = optimize(program)
    verify(optimized)
    assert names(optimized) == left
    for flag, count in [(True, 300), (False, -1)]:
        arrays = SPECIAL, np.array(flag), np.array(count)
        assert observe(optimized, arrays) == observe(program, arrays)


def test_a_loop_keeps_only_what_changes_or_may_fail():
    def function(x, p, k):
        def body(i, total, same):
            row = x[to_tensor([5])]
            return [i + 1, total + prims.exp(same) + row, prims.detach(same)]

        return control.while_loop(lambda i, *_: i < k, body, [to_tensor(0), x, x])

    program = trace(function, *TYPES)
    optimized = optimize(program)
    assert names(optimized) == ["less", "exp", "while", "take", "add", "add", "add", "less"]
    assert len(optimized.body.ops[-1].outputs) == 2
    for count in (0, 1):  # the row does not exist, which matters only if the loop runs
        arrays = SPECIAL, np.array(True), np.array(count)
        assert observe(optimized, arrays) == observe(program, arrays)


def test_a_size_that_no_pass_changes_becomes_static():
    def function(x, p, k):
        def body(i, y):
            return [i + 1, prims.reshape(y * 2, shape=(as_size(to_tensor(y.shape[0])), 4))]

        return control.while_loop(lambda i, y: i < k, body, [to_tensor(0), x])[1]

    program = trace(function, "float32[2, 4]", *TYPES[1:])
    assert program.outputs[0].shape != (2, 4)
    assert optimize(program).outputs[0].shape == (2, 4)


def test_a_branch_that_folding_makes_ill_typed_fails_only_when_taken():
    def function(x, p, k):
        def impossible():
            say(k)
            return prims.reshape(x, shape=(as_size(to_tensor(3)), 4))

        return choose(p, impossible, lambda: x)

    optimized = optimize(trace(function, "float32[2, 4]", *TYPES[1:]))
    assert observe(optimized, [SPECIAL, np.array(True), np.array(7)]) == ("7;", ValueError)
    (result,) = interpret(optimized, SPECIAL, np.array(False), np.array(7))
    np.testing.assert_array_equal(result, SPECIAL)


def test_a_merged_reshape_still_checks_the_first():
    def function(x):
        return prims.reshape(prims.reshape(x, shape=(3, 4)), shape=x.sizes)

    with pytest.raises(ValueError, match=r"cannot turn the shape \[2, 4\] into \[3, 4\]"):
        interpret(optimize(trace(function, "float32[n, 4]")), SPECIAL)


def test_steady_updates_and_locations_are_kept():
    program = trace(lambda x, p, k: [k, x[number_from(k) :] * 3, -x], *TYPES)
    program.steady, program.updates = frozenset({1}), {2: 0}
    optimized = optimize(program)
    verify(optimized)
    assert (optimized.steady, optimized.updates) == ({1}, {2: 0})
    assert {op.location.file for op in optimized.body.walk()} == {__file__}
