import numpy as np
import pytest

from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import to_tensor
from congeal.runtime.interpreter import interpret
from congeal.runtime.ir import Block
from congeal.runtime.numbers import as_size, require
from congeal.runtime.pruning import prune
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import wrap
from congeal.runtime.verifier import verify
from tests.runtime.programs import (
    names,
    observe,
    random_arrays,
    random_program,
    recursive,
    say,
    trace,
)


@pytest.mark.parametrize("seed", range(100, 130))
def test_random_programs_keep_the_chosen_output_and_every_error(seed):
    program = random_program(seed)
    pruned, kept = prune(program, [seed % 4])
    verify(pruned)
    for run in range(4):
        arrays = random_arrays(4 * seed + run)
        printed, outcome = observe(program, arrays)
        expected = outcome if isinstance(outcome, type) else [outcome[seed % 4]]
        assert observe(pruned, [arrays[i] for i in kept]) == (printed, expected)


def test_dead_positions_of_control_flow_go():
    def function(x, y, k):
        def body(i, a, b):
            a, b = control.cond(i > 0, lambda: [a * 2, prims.exp(b)], lambda: [a, prims.sin(b)])
            return [i + 1, a, b]

        def power(recur, n, a, b):
            return control.cond(n > 0, lambda: recur(n - 1, a + a, prims.cos(b)), lambda: [b, a])

        _, a, b = control.while_loop(lambda i, *_: i < k, body, [to_tensor(0), x, y])
        return recursive(power, [(dtypes.float32, ())] * 2, k, a, b)

    pruned, kept = prune(trace(function, "float32[]", "float32[]", "int64[]"), [1])
    verify(pruned)
    assert kept == [0, 2]
    assert not {"exp", "sin", "cos"} & set(names(pruned))
    assert interpret(pruned, np.array(1, np.float32), np.array(3)) == (2**2 * 2**3,)


def test_a_recursive_call_with_unused_results_still_prints():
    def countdown(recur, n):
        say(n)
        control.cond(n > 0, lambda: recur(n - 1), lambda: [n])
        return [n]

    program = trace(lambda k: recursive(countdown, [(dtypes.int64, ())], k), "int64[]")
    assert observe(prune(program, [])[0], [np.array(2)]) == ("2;1;0;", [])


def test_an_input_stays_for_its_size_only_if_no_other_has_it():
    def function(a, b):
        return prims.iota(size=a.sizes[0]), b + 1

    program = trace(function, "int64[n]", "int64[3, n]")
    assert prune(program, [0])[1] == [0]
    pruned, kept = prune(program)
    verify(pruned)
    assert kept == [1]
    assert interpret(pruned, np.zeros((3, 2), np.int64))[0].tolist() == [0, 1]


def test_checks_on_pruned_inputs_go_only_on_request():
    def function(labels, x):
        require(prims.reduce_all(x > 0, axes=(0,)), ValueError, "x")
        require(prims.reduce_all(labels >= 0, axes=(0,)), ValueError, "labels")
        return x + 1, x[labels]

    program = trace(function, "int64[n]", "float32[n]")
    assert prune(program, [0])[1] == [0, 1]
    pruned, kept = prune(program, [0], keep_checks=False)
    verify(pruned)
    assert kept == [1]
    assert observe(pruned, [np.zeros(2, np.float32)])[1] is ValueError


def test_steady_and_updates_follow_their_positions():
    program = trace(lambda a, b, c: [a + 1, b + 1, c + b], *["float32[2]"] * 3)
    program.steady, program.updates = frozenset({0, 1}), {0: 0, 2: 2}
    pruned, kept = prune(program, [2])
    assert (kept, pruned.steady, pruned.updates) == ([1, 2], {0}, {0: 1})
    assert prune(program, [2], keep_inputs=True)[1] == [0, 1, 2]


SLIDING = {"stride": (1, 1), "dilation": (1, 1)}

FALLIBLE = [
    lambda x, k: prims.take(x, k, axis=0),
    lambda x, k: prims.scatter(x, k, prims.zeros((2,), x.dtype), axis=0, add=True),
    lambda x, k: prims.wrap_index(k, size=x.sizes[0]),
    lambda x, k: prims.iota(size=as_size(2 - k)),
    lambda x, k: prims.iota(size=x.sizes[0] - 1),
    lambda x, k: prims.fit(x, (3, 2), "fit"),
    lambda x, k: prims.reshape(x, shape=(6,)),
    lambda x, k: prims.slice(x, starts=(2, 0), sizes=(2, 2), steps=(-1, 1)),
    lambda x, k: prims.update_slice(x, prims.zeros((2, 2), x.dtype), starts=(1, 0), steps=(1, 1)),
    lambda x, k: prims.pad(x, before=(x.sizes[0] - 1, 0), after=(0, 0), fill=0),
    lambda x, k: prims.reduce_max(x, axes=(0,)),
    lambda x, k: prims.argmin(x, axis=0),
    lambda x, k: prims.windows(x, kernel=(2, 2), count=(2, 1), **SLIDING),
]


@pytest.mark.parametrize("operation", FALLIBLE)
def test_a_dead_op_raises_the_same_error_without_its_data(operation):
    program = trace(lambda x, k: operation(prims.exp(x), k), "float32[n, 2]", "int64[]")
    pruned, _ = prune(program, [], keep_inputs=True)
    assert "exp" not in names(pruned)
    assert interpret(pruned, np.ones((3, 2), np.float32), np.array(2)) == ()
    errors = []
    for candidate in (program, pruned):
        with pytest.raises((ValueError, IndexError)) as caught:
            interpret(candidate, np.ones((0, 2), np.float32), np.array(3))
        errors.append((caught.type, str(caught.value), caught.value.__notes__))
    assert errors[0] == errors[1]


def test_a_dead_op_that_cannot_fail_leaves_nothing():
    def function(x):
        flat = prims.reshape(x[:, ::-1], shape=(x.sizes[0] * 2,))
        return [prims.take(flat, prims.argsort(flat, axis=0, descending=False), axis=0)]

    assert names(prune(trace(function, "float32[n, 2]"), [])[0]) == []


def test_the_region_of_a_custom_gradient_stays_whole_or_goes_with_its_op():
    def function(x):
        tracer = active_tracer()
        with tracer.inside(Block()) as block:
            gradient, output = (block.add_param(x._data.type) for _ in range(2))
            say(wrap(gradient))
            block.results = [gradient]
        values = tracer.emit(prims.custom_gradient, x._data, x._data, regions=[block], count=1)
        return [wrap(*values)]

    program = trace(function, "float32[]")
    assert str(prune(program)[0]) == str(program)
    assert names(prune(program, [])[0]) == []
