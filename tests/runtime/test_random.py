import numpy as np
import pytest
from scipy import stats

from congeal.runtime import dtypes, random
from congeal.runtime.interpreter import interpret
from tests.runtime.programs import trace


def test_the_numbers_are_numpys_philox():
    random.seed(7)
    for draw, dtype in enumerate([dtypes.float64, dtypes.float32]):
        generator = np.random.Generator(np.random.Philox(key=7, counter=[0, 0, draw, 0]))
        expected = generator.random((3, 3), dtype)
        np.testing.assert_array_equal(random.draw_uniform((3, 3), dtype), expected, strict=True)


@pytest.mark.parametrize("seed", [0, -1, 2**64 - 1, np.int32(3)])
def test_a_seed_repeats_its_draws_which_are_uniform_and_new_each_time(seed):
    runs = []
    for _ in range(2):
        random.seed(seed)
        runs.append([random.draw_uniform([2000]).tolist() for _ in range(2)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]
    assert stats.kstest(runs[0][0], "uniform").pvalue > 0.001


def test_a_program_draws_what_eager_code_would():
    def function(x):
        return [random.draw_uniform(x.shape), random.draw_uniform(()), random.generator_key]

    random.seed(3)
    program = trace(function, "bool[n]")
    key = random.generator_key.numpy()
    assert key.tolist() == [3, 0]  # tracing drew nothing
    for mask in (np.ones(5, bool), np.ones(0, bool)):
        *numbers, key = interpret(program, mask, key)
        assert [x.tolist() for x in (*numbers, key)] == [x.tolist() for x in function(mask)]
