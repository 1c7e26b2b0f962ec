import re

import numpy as np

from congeal.runtime import control, prims
from congeal.runtime.creation import to_tensor
from congeal.runtime.numbers import require
from tests.runtime.programs import random_program, trace

EXPECTED = """\
program main(%0: float32[n], %1: bool[]):
  %2: bool[] = cast(%1, dtype=bool)
  %3: int64[] = size_value(size=2*n+1)
  check(%2, %3, failure=KeyError('no {0}'))
  %4: float32[s0] = if(%2)
    then:
      %5: float32[2*n] = concat(%0, %0, axis=0)
      yield %5
    else:
      %6: float32[100] = constant(value=[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, ...])
      yield %6
  return %4"""


def test_the_text_of_a_program():
    def function(x, flag):
        require(flag, KeyError, "no {}", 2 * x.shape[0] + 1)
        table = np.arange(100, dtype=np.float32)
        return control.cond(flag, lambda: [prims.concat(x, x, axis=0)], lambda: [to_tensor(table)])

    text = str(trace(function, "float32[n]", "bool[]"))
    assert re.sub("  #.*", "", text) == EXPECTED
    assert text.splitlines()[1].endswith(
        f"# test_printer.py:{function.__code__.co_firstlineno + 1}"
    )


def test_two_traces_print_alike():
    first, second = (str(random_program(3)) for _ in range(2))
    assert first == second


def test_names_that_repeat_are_told_apart():
    program = trace(lambda x, y: x + y, "float32[]", "float32[]")
    for value in program.inputs:
        value.name = "w"
    assert "add(%w, %w.1)" in str(program)
