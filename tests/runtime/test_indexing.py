import itertools
import random

import numpy as np
import pytest

from congeal.runtime import views
from congeal.runtime.creation import to_tensor
from congeal.runtime.interpreter import interpret
from congeal.runtime.numbers import number_from
from tests.runtime.programs import trace

ROUNDS = 250


def random_index(rng, shape):
    items, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        size, kind = shape[axis], rng.choice(["int", "slice", "slice", "array", "mask", "other"])
        if kind == "int":
            items.append(rng.randint(-size - (rng.random() < 0.1), max(size - 1, 0)))
        elif kind == "slice":
            start, stop = (rng.choice([None, rng.randint(-5, 5)]) for _ in range(2))
            items.append(slice(start, stop, rng.choice([None, 1, 2, -1, -2, 3])))
        elif kind == "array":
            positions = [rng.randint(-size, max(size - 1, 0)) for _ in range(2)]
            items.append(rng.choice([positions, positions[:1], np.array(positions)[:, None]]))
        elif kind == "mask":
            covered = shape[axis : axis + rng.choice([1, 1, 2])]
            items.append(np.random.default_rng(rng.randrange(99)).random(covered) < 0.6)
            axis += len(covered) - 1
        else:
            choices = [None, None, True, False] + [...] * all(item is not ... for item in items)
            items.append(rng.choice(choices))
            axis += rng.randrange(len(shape) - axis + 1) - 1 if items[-1] is ... else -1
        axis += 1
    return tuple(items)


def cases(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        shape = tuple(rng.choice([0, 1, 2, 2, 3, 3, 4, 4]) for _ in range(rng.randrange(5)))
        array = np.arange(np.prod(shape), dtype=np.int64).reshape(shape)
        yield rng, array, random_index(rng, shape)


def eagerly(function, array, index):
    return function(to_tensor(array), index).numpy()


def with_dynamic_sizes(function, array, index):
    return interpret(trace(lambda x: function(x, index), dynamic_type(array)), array)[0]


def with_staged_integers(function, array, index):
    def stage(item):
        if isinstance(item, slice):
            return slice(stage(item.start), stage(item.stop), item.step)
        return number_from(to_tensor(item)) if type(item) is int else item

    return with_dynamic_sizes(lambda x, _: function(x, tuple(map(stage, index))), array, index)


def dynamic_type(array):
    return f"int64[{', '.join('abcd'[: array.ndim])}]"


MODES = [eagerly, with_dynamic_sizes, with_staged_integers]


def assert_like_numpy(mode, function, array, index):
    try:
        expected = function(array.copy(), index)
    except IndexError:
        with pytest.raises((IndexError, ValueError)):
            mode(function, array, index)
    else:
        if array.size or not any(isinstance(item, (list, np.ndarray)) for item in index):
            message = f"{array.shape}[{index}]"
            np.testing.assert_array_equal(
                mode(function, array, index), expected, message, strict=True
            )


@pytest.mark.parametrize("mode", MODES)
def test_reading(mode):
    for _, array, index in cases(0):
        assert_like_numpy(mode, lambda x, index: x[index], array, index)


@pytest.mark.parametrize("mode", MODES)
def test_writing(mode):
    for rng, array, index in cases(1):
        try:
            shape = array[index].shape
        except IndexError:
            shape = ()
        shape = shape[rng.choice([0, 0, 1, 9]) :]
        new = -1 - np.arange(np.prod(shape), dtype=np.int64).reshape(shape)

        def assign(x, index, new=new):
            x[index] = new
            return x

        assert_like_numpy(mode, assign, array, index)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_one_program_serves_every_slice_of_every_length(step):
    program = trace(lambda x, a, b: x[a:b:step], "int64[n]", "int64[]", "int64[]")
    bounds = [-(2**63), -4, -3, -1, 0, 1, 3, 4, 2**63 - 1]
    for length, a, b in itertools.product([0, 1, 3], bounds, bounds):
        array = np.arange(length)
        assert interpret(program, array, np.array(a), np.array(b))[0].tolist() == [*array[a:b:step]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("first", [[0, 1], 1])
def test_an_empty_ellipsis_parts_index_arrays(mode, first):
    index = slice(None), first, ..., [1, 0]
    assert_like_numpy(mode, lambda x, index: x[index], np.arange(12).reshape(3, 2, 2), index)


@pytest.mark.parametrize("mode", MODES)
def test_an_overlapping_write_reads_first(mode):
    def shift(x, index):
        x[1:] = x[:-1]
        x[::-1] = x
        return x

    assert_like_numpy(mode, shift, np.arange(5), ())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "index", [(3,), (0, 0, 0), ([0, 3],), ([0], [-3]), (0.5,), (..., ...), (np.ones(2, bool),)]
)
def test_a_bad_index_is_an_index_error(mode, index):
    with pytest.raises(IndexError):
        mode(lambda x, index: x[index], np.zeros((3, 2), np.int64), index)


def test_a_failed_write_changes_nothing():
    x = to_tensor([1, 2, 3])
    with pytest.raises(IndexError):
        x[[0, 7]] = 9
    with pytest.raises(ValueError, match="does not stretch"):
        x[:2] = [1, 2, 3]
    views.assign(x[2], to_tensor(4))
    assert x.tolist() == [1, 2, 4]
