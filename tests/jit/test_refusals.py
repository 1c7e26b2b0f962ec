"""What cannot be staged faithfully is refused, with the user's line and a remedy."""

import functools
import itertools
import math
import threading

import numpy as np
import pytest

import congeal as cg
from tests.jit.observing import refused, static, tensor

COUNTER, LOCK, SEEN = itertools.count(), threading.Lock(), []


def one_row_many_times(x):
    table = [[0, 0]] * len(x)
    table[len(x) - 1][0] = 1
    return table


def one_row_appended_in_each_pass(x):
    def build():
        row, table = [0], []
        for _ in x:
            table.append(row)
        return table

    table = build()
    table[len(x) - 1][0] = 1
    return table


def last_row_appended_again(x):
    table = [[0]]
    for _ in x:
        table.append(table[-1])
    table[len(x) - 1][0] = 1
    return table


def list_joined_to_itself(x):
    table = [[0] for _ in x]
    table = table + table[:1]
    table[len(x) - 1][0] = 1
    return table


def rows_shared_with_a_slice(x):
    table = [[0] for _ in x]
    head = table[:1]
    table[len(x) - 1][0] = 1
    return head


def row_is_held_while_it_is_written(x):
    table = [[0] for _ in x]
    first = table[0]
    table[len(x) - 1][0] = 1
    return first


def row_is_written_after_the_list_changed(x):
    table = [[0] for _ in x]
    row = table[0]
    table.insert(0, [5])
    row[0] = 1
    return table


def appended_list_has_another_name(x):
    groups, group = [], []
    for _ in x:
        other = group
        groups.append(group)
        group = []
        other.append(1)
        groups[-1].append(2)
    return groups, other


def order_of_a_set(x):
    return list(set(x.tolist()))


def array_written_on_one_path(x):
    weights = np.zeros(2, "float32")
    if x.sum() > 0:
        weights[0] = 1
    return cg.to_tensor(weights)


def generator_is_returned(x):
    return (x * k for k in range(2))


def outside_iterator(x):
    return x * next(COUNTER)


def lock_is_taken(x):
    with LOCK:
        return x


def random_array(x):
    return x + cg.to_tensor(np.random.randn(2))


def file_is_opened(x):
    with open(__file__) as file:
        return x * len(file.read())


class Recording(cg.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        SEEN.append(grad)
        return grad


def backward_records(x):
    return Recording.apply(x)


@functools.cache
def _noted(number):
    SEEN.append(number)
    return number


def first_call_of_a_cached_function_writes(x):
    return x * _noted(2) if x.sum() < 0 else x


def _countdown(number):
    if number > 0:
        yield number
        yield from _countdown(number - 1)


def generator_is_recursive(x):
    return list(_countdown(len(x)))


def recursion_ends_only_by_raising(x):
    assert x.sum() > 0
    return recursion_ends_only_by_raising(x - 1)


def string_grows_in_each_pass(x):
    text = ""
    for value in x:
        text += "+" if value > 1 else "-" if value < -1 else "0"
    return text


def _appended(items, count):
    if count <= 0:
        return items
    longer = [*items, count]
    _appended(longer, count - 1).append(0)
    return longer


def recursion_returns_an_argument_that_is_still_used(x):
    return _appended([1], len(x))


def staged_number_meets_a_complex_one(x):
    return 1j * x[0].item() if x.sum() < 0 else None


def staged_number_of_arguments_for_math(x):
    return math.hypot(*x.tolist())


ALIASED = "more than once|same object"
CASES = [
    (one_row_many_times, ALIASED, "[0] = 1"),
    (one_row_appended_in_each_pass, ALIASED, "[0] = 1"),
    (last_row_appended_again, ALIASED, "[0] = 1"),
    (list_joined_to_itself, ALIASED, "[0] = 1"),
    (rows_shared_with_a_slice, ALIASED, "[0] = 1"),
    (row_is_held_while_it_is_written, ALIASED, "[0] = 1"),
    (row_is_written_after_the_list_changed, ALIASED, "[0] = 1"),
    (appended_list_has_another_name, ALIASED, "append("),
    (order_of_a_set, "their order", "list(set("),
    (array_written_on_one_path, "under tensor control", "to_tensor(weights)"),
    (generator_is_returned, "outlives the call", "for k in range(2)"),
    (outside_iterator, "made outside", "next(COUNTER)"),
    (lock_is_taken, "on each call", "with LOCK"),
    (random_array, "on each call", "randn(2)"),
    (file_is_opened, "on each call", "open("),
    (backward_records, "`backward` of a PyLayer changes", "Recording.apply"),
    (first_call_of_a_cached_function_writes, "does more than compute", "_noted(2)"),
    (generator_is_recursive, "a tensor ends this recursion", "_countdown"),
    (recursion_ends_only_by_raising, "no path through", "by_raising(x - 1)"),
    (string_grows_in_each_pass, "a new form in every pass", "for value in x"),
    (recursion_returns_an_argument_that_is_still_used, ALIASED, "append(0)"),
    (staged_number_meets_a_complex_one, "cannot take a value that depends", "1j *"),
    (staged_number_of_arguments_for_math, "a number of arguments", "hypot("),
]


@pytest.mark.parametrize(("program", "words", "line"), CASES, ids=[c[0].__name__ for c in CASES])
def test_refused(program, words, line):
    x = tensor(1, 2)
    x.stop_gradient = False
    with refused(words, line):
        static(program, input_spec=[cg.static.InputSpec([None])])(x)
    assert not SEEN and not LOCK.locked()


def _forgiving(x):
    if x.sum() < 0:
        try:
            return x[int(x[0])] * [1, 2][int(x[1])]
        except Exception:
            return None
    return x


@pytest.mark.parametrize(
    ("function", "wrong"),
    [
        ("lists._position", lambda items, index, message: None),
        ("lists.current", lambda: None),
    ],
)
def test_a_fault_in_congeal_is_not_staged_as_the_users_error(function, wrong, monkeypatch):
    monkeypatch.setattr(f"congeal.jit.staging.{function}", wrong)
    with refused("congeal has failed", "[1, 2]["):
        static(_forgiving)(tensor(1, 2))


def test_a_failed_call_that_has_printed_says_that_it_has_not_written(capsys):
    def step(x, at):
        x[0] += 1
        print("once")
        return x[at]

    x = tensor(1, 2)
    with pytest.raises(IndexError, match="has written to no tensor"):
        static(step)(x, cg.to_tensor(5))
    assert x.tolist() == [1, 2] and capsys.readouterr().out == "once\n"
