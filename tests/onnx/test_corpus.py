"""Each case of the corpus gives NumPy's answers in onnxruntime, or is refused with its line."""

import pytest

import congeal as cg
from congeal.runtime.errors import StagingError
from tests.jit.corpus.support import bind, numpy_vocabulary
from tests.jit.corpus.test_corpus import CASES, assert_close, compile_case, leaves, numpy_answer
from tests.onnx.running import FAILURES, exported

CHOICES = [
    "algorithms/k_means",
    "algorithms/adaptive_computation_time",
    "branches/or_returns_an_operand",
    "builtins/sum_of_a_generator_expression",
    "loops/python_zero_becomes_a_vector",
    "shapes/branches_differ_in_rank",
    "syntax/every_augmented_operator",
]
RECURSIVE = ["calls/recursion_bounded_by_a_tensor", "calls/mutual_recursion"]
REFUSED = dict.fromkeys(CHOICES, "from path to path") | dict.fromkeys(RECURSIVE, "no recursion")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case, tmp_path):
    bind(numpy_vocabulary())
    expected = [numpy_answer(case, inputs) for inputs in case.inputs]
    if case.name in REFUSED:
        with pytest.raises(StagingError, match=REFUSED[case.name]) as caught:
            cg.onnx.export(compile_case(case), tmp_path / "model")
        assert caught.value.location.file == case.fn.__code__.co_filename
        assert not list(tmp_path.iterdir())
        return
    model = exported(compile_case(case), tmp_path)
    for inputs, want in zip(case.inputs, expected, strict=True):
        if isinstance(want, Exception):
            with pytest.raises(FAILURES, match=type(want).__name__):
                model(*inputs)
            continue
        for pair in zip(leaves(model(*inputs)), want, strict=True):
            assert_close(*pair, tolerance=1e-3)
