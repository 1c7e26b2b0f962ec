"""Compares NumPy with the eager, compiled, and saved-then-loaded runs of one program."""

import contextlib
import os
import re
import traceback
from typing import NamedTuple
from unittest import mock

import congeal
from congeal.jit import InputSpec, runner
from tests.jit.fuzz.runs import Seen, load_module, make_inputs, run_congeal, run_numpy

_INPUTS = 4
_SPECS = [*[InputSpec([3], "float64")] * 3, InputSpec([None], "float64"), InputSpec([], "int64")]
_EXPECTED_ERRORS = {
    *("", "Stop", "ValueError", "KeyError", "IndexError", "AssertionError"),
    *("ZeroDivisionError", "UnboundLocalError", "NameError"),
}


class Verdict(NamedTuple):
    """`status` is passed, refused, unusable or failed. Alike programs have one `reason`."""

    status: str
    reason: str = ""
    details: str = ""


class _Decided(Exception):
    pass


def judge(seed, source, folder, backend):
    """The verdict on `source`. The seed gives its inputs, and whether they want gradients."""
    path = os.path.join(folder, f"program_{abs(hash(source))}.py")
    with open(path, "w") as file:
        file.write(source)
    try:
        _compare_all(seed, compile(source, path, "exec"), source, backend)
    except _Decided as decided:
        return Verdict(*decided.args)
    finally:
        os.remove(path)
    return Verdict("passed")


def _compare_all(seed, code, source, backend):
    cases = [(arrays, run_numpy(code, arrays)) for arrays in make_inputs(seed, _INPUTS)]
    cases = [(arrays, expected) for arrays, expected in cases if expected is not None]
    if not cases or any(expected.error not in _EXPECTED_ERRORS for _, expected in cases):
        raise _Decided("unusable", "NumPy cannot run it exactly", str(cases))
    module, with_gradient = load_module(code, congeal), seed % 2 == 0

    def compare(way, function, ignored=()):
        for arrays, expected in cases:
            module.error = None
            with _stage(way, code):
                seen = run_congeal(function, module, arrays, with_gradient)
            for name, wanted, got in zip(Seen._fields, expected, seen, strict=True):
                if wanted != got and None not in (wanted, got) and name not in ignored:
                    reason = f"{way}: {name}" + f" {got}" * (name == "error")
                    inputs = [x.tolist() for x in arrays]
                    details = f"inputs   {inputs}\nexpected {wanted}\ngot      {got}\n"
                    lines = traceback.format_exception(module.error) if module.error else []
                    raise _Decided("failed", reason, details + "".join(lines[-8:]))

    compare("eager", module.main)
    compiled = congeal.jit.to_static(module.main, _SPECS, backend=backend)
    if all(expected.error for _, expected in cases):
        with _stage("compiled", code):
            error = run_congeal(compiled, module, cases[0][0], with_gradient).error
        # A function with one path, which raises, does so at once, ahead of the checks on that path.
        if error in _EXPECTED_ERRORS and not len(compiled.program_cache):
            raise _Decided("unusable", "it raises on every path")
    compare("compiled", compiled)
    if len(compiled.program_cache) > 1:
        raise _Decided("failed", "compiled: more than one program")
    if re.search("COUNT|state|SHARE", source):  # a saved program takes only separate tensors
        return
    # Most loaded programs are interpreted: a second compile of the same ops would add little.
    with _stage("loaded", code), _loading_for(backend if seed % 16 < 2 else "reference"):
        congeal.jit.save(module.main, code.co_filename, _SPECS)
        loaded = congeal.jit.load(code.co_filename)
        os.remove(code.co_filename + ".congeal")
        compare("loaded", loaded, ignored=["outside"])


def _loading_for(backend):
    compile_program = runner.compile_program
    return mock.patch.object(
        runner, "compile_program", lambda program, *_: compile_program(program, backend)
    )


@contextlib.contextmanager
def _stage(way, code):
    """A refusal must name a line of the program; any other error from congeal is a failure."""
    try:
        yield
    except _Decided:
        raise
    except Exception as error:
        is_staging = isinstance(error, congeal.jit.StagingError) and not error.__cause__
        text = re.sub(r"`.*?`|\d+", "_", error.problem if is_staging else repr(error))[:110]
        files = [code.co_filename, *[__file__] * (way == "loaded")]  # the line that calls `save`
        is_refusal = is_staging and error.location and error.location.file in files
        is_refusal = is_refusal or re.match("cannot save .* and the limit is", str(error))
        details = "".join(traceback.format_exception(error)[-12:])
        raise _Decided("refused" if is_refusal else "failed", f"{way}: {text}", details) from None
