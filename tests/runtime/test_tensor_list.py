import random

import numpy as np
import pytest

from congeal.runtime import control, dtypes
from congeal.runtime.creation import to_tensor
from congeal.runtime.interpreter import interpret
from congeal.runtime.numbers import number_from
from congeal.runtime.tensor_list import EvenList, RaggedList, chain, empty_list, list_of
from tests.runtime.programs import trace


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("heights", [[2], [0, 1, 2, 3]])
def test_lists_behave_as_pythons(is_traced, heights):
    for seed in range(12):
        rng = random.Random(seed)
        arrays = [np.arange(2 * rng.choice(heights)).reshape(-1, 2) + 10 * i for i in range(5)]
        expected = []

        def function(*tensors, rng=rng, arrays=arrays, expected=expected):
            items = empty_list(dtypes.int64, (rng.choice([None, heights[0]]), 2))
            for tensor, array in zip(tensors, arrays, strict=True):
                at = rng.randint(0, len(expected))
                before, after = items.part(0, at), items.part(at, len(expected) - at)
                items = chain(chain(before, list_of(tensor)), after)
                expected.insert(at, array)
            items, expected[:] = items.part(4, 3, -2), expected[::-2]
            return [to_tensor(items.length), *map(items.get, range(3))]

        if is_traced:
            results = interpret(trace(function, *(f"int64[{n}, 2]" for n in "abcde")), *arrays)
        else:
            results = function(*map(to_tensor, arrays))
        assert [x.tolist() for x in results] == [3, *(x.tolist() for x in expected)]


@pytest.mark.parametrize(("size", "kind"), [(2, EvenList), (None, RaggedList)])
def test_a_list_grows_in_a_staged_loop(size, kind):
    def function(x, count, position):
        empty = empty_list(x.dtype, (size,))
        assert type(empty) is kind

        def body(i, *parts):
            element = x[: size or number_from(i)] * i
            return [i + 1, *chain(empty.with_parts(parts), list_of(element)).parts]

        _, *parts = control.while_loop(lambda i, *_: i < count, body, [to_tensor(0), *empty.parts])
        return empty.with_parts(parts).get(number_from(position))

    program, x = trace(function, "int64[5]", "int64[]", "int64[]"), np.arange(5)
    for i in range(4):
        assert interpret(program, x, np.array(4), np.array(i))[0].tolist() == [*x[: size or i] * i]
