"""Files that earlier versions saved still load, and still give their answers."""

import pytest

import congeal as cg
from congeal.jit.archive import read_archive
from congeal.runtime import dtypes
from congeal.runtime.primitive import PRIMITIVES
from tests.jit.golden.answers import FOLDER, NAMES, calls_of, is_close, outcome

ARCHIVES = [read_archive(FOLDER / f"{name}.congeal") for name in NAMES]


@pytest.mark.parametrize("name", NAMES)
def test_answers(name):
    loaded = cg.jit.load(FOLDER / name)
    for method, arguments, expected in calls_of(name):
        got = outcome(getattr(loaded, method), arguments)
        assert is_close(got, expected), (got, expected)


def test_every_primitive_and_dtype_is_in_a_file():
    """If this fails, add a model to models.py and run `python -m tests.jit.golden`."""
    ops = [op for x in ARCHIVES for program in x.programs.values() for op in program.body.walk()]
    assert PRIMITIVES.keys() - {op.primitive.name for op in ops} == {"host_call"}
    assert {value.dtype.name for op in ops for value in op.outputs} == dtypes.NAMES.keys()


def test_every_documented_kind_of_result_and_weight_is_in_a_file(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "format.md").read_text()
    rows = page.split("| Kind | Details | Meaning |\n")[1].split("\n\n")[0].splitlines()[1:]
    documented = {word.strip(" `") for row in rows for word in row.split("|")[1].split(",")}
    methods = [method for x in ARCHIVES for _, method in x.manifest["methods"]]
    assert {node[0] for method in methods for node in method["result"]} == documented
    roles = {role for x in ARCHIVES for *_, role in x.manifest["weights"]}
    assert roles == {"parameter", "frozen", "buffer", "constant"}
