"""Each public function in `programs` is one program that does what the eager function does.

A parameter's name picks its values. The first set is the plain one; the others take other paths.
"""

import inspect

import numpy as np
import pytest

import congeal as cg
from tests.jit.observing import functions_in, observe, static

VECTORS = [[1.5, -2.25, 3.0, 0.5], [-1.25, -0.75], [4.5], [0.25, 2.75, -3.5, 1.25, 6.5, -0.5]]
PARAMETERS = {
    "x": ([None], "float32", VECTORS),
    "y": ([None], "float32", [np.cos(np.multiply(row, 3)) * 2 for row in VECTORS]),
    "m": ([None, 3], "float32", [np.sin(np.outer(row, [1, 2, 5])) * 2 for row in VECTORS]),
    "s": ([], "float32", [2.5, -1.5, 0.375, 7.25]),
    "n": ([], "int64", [3, 0, 1, 6]),
    "ids": ([None], "int64", [[2, 0, 1, 2], [1, 1], [0], [0, 2, 2, 1, 0, 2]]),
}
PROGRAMS = functions_in("programs")


def arguments(names, index):
    made = [cg.to_tensor(PARAMETERS[name][2][index], PARAMETERS[name][1]) for name in names]
    for x in made:
        x.stop_gradient = x.dtype != "float32"
    return made


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_compiled_and_loaded_match_eager(program, tmp_path, monkeypatch):
    monkeypatch.setattr("congeal.jit.runner.compile_program", on_the_interpreter)
    names = list(inspect.signature(program).parameters)
    expected = [observe(program, *arguments(names, index)) for index in range(4)]
    assert "result" in expected[0]
    compiled = static(program, input_spec=[cg.static.InputSpec(*PARAMETERS[n][:2]) for n in names])
    for index, want in enumerate(expected):
        assert observe(compiled, *arguments(names, index)) == want
    assert len(compiled.program_cache) == 1
    cg.jit.save(compiled, tmp_path / "program")
    loaded = cg.jit.load(tmp_path / "program")
    for index, want in enumerate(expected):
        assert observe(loaded, *arguments(names, index)) == want


def on_the_interpreter(program, backend, *rest):
    return cg.kernels.compile_program(program, "reference", *rest)
