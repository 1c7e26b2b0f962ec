import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import congeal as cg
from congeal.cli import main
from tests.inspection.models import HOSTILE

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)


@pytest.fixture
def congeal(capsys, tmp_path, monkeypatch, repeater_file):
    """Runs a command line, in which MODEL stands for a saved file; gives status, out and err."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.save("passes.npy", np.int64(3))

    def run(line, model=repeater_file):
        try:
            status = main([str(model) if word == "MODEL" else word for word in line.split()])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_the_module_runs_as_a_command():
    done = subprocess.run([sys.executable, "-m", "congeal", "--version"], capture_output=True)
    assert done.stdout.decode().strip() == f"congeal {cg.__version__}"


@pytest.mark.parametrize("command", ["", "inspect", "draw", "run", "bench", "doctor"])
def test_help(congeal, command):
    status, out, _ = congeal(f"{command} --help")
    assert status == 0 and out.startswith(f"usage: congeal {command}")


def test_inspect(congeal, repeater):
    facts = json.loads(congeal("inspect MODEL --json")[1])
    shapes = {name: list(x.shape) for name, x in repeater.state_dict().items()}
    assert {weight["name"]: weight["shape"] for weight in facts["weights"]} == shapes
    forward = facts["methods"]["forward"]
    assert forward["inputs"][0] == {"name": "x", "dtype": "float32", "shape": ["s0", 8]}
    assert (forward["ops"]["while"], forward["ops"]["matmul"]) == (1, 2)
    text = congeal("inspect MODEL")[1]
    assert all(kernel["name"] in text for kernel in forward["compiled"]["kernels"])
    assert "matmul(" in congeal("inspect MODEL --program")[1]


@pytest.mark.parametrize(
    "stored",
    [X, X.astype(">f4"), np.asfortranarray(X), X.astype(">f8").T.copy().T, np.longdouble(X)],
)
def test_run_gives_eagers_answer_however_the_array_is_stored(congeal, repeater, stored):
    np.save("x.npy", stored)
    np.save("passes.npy", np.array(3, ">i2"))
    assert congeal("run MODEL --input x=x.npy passes=passes.npy -o out.npz") == (0, "", "")
    expected = repeater(cg.to_tensor(X), 3).numpy()
    np.testing.assert_allclose(np.load("out.npz")["output_0"], expected, atol=1e-5)


def test_run_flattens_results_and_reports_the_programs_own_error(congeal):
    def parts(small):
        if small.min() < 0:
            raise LookupError("negative")
        return {"twice": small * 2, "rest": [None, small.astype("bfloat16"), 7]}

    cg.jit.save(parts, "parts", [cg.jit.InputSpec([2], "int8")])
    np.save("small.npy", [1, 2])
    assert congeal("run parts -i small=small.npy -o out.npz")[0] == 0
    assert [x.tolist() for x in np.load("out.npz").values()] == [[2, 4], [1, 2], 7]
    assert "output_0: int8[2]\n[2 4]" in congeal("run parts -i small=small.npy")[1]
    for values, message in (([-1, 2], "LookupError: negative"), ([1, 300], "hold its value 300")):
        np.save("small.npy", values)
        status, _, error = congeal("run parts -i small=small.npy -o out.npz")
        assert status == 2 and message in error
    assert np.load("out.npz")["output_2"] == 7  # the failures left it alone


RUN = "run MODEL -i passes=passes.npy -i"
BAD = [
    ("", "COMMAND"),
    ("melt MODEL", "melt"),
    ("inspect absent", "absent.congeal"),
    ("inspect cut.congeal", "cut.congeal"),
    ("inspect MODEL --method other", "no method 'other'; it has forward"),
    ("draw MODEL", "--output"),
    ("draw MODEL -o picture.png", ".html, .svg or .dot"),
    ("draw MODEL -o x.npy/picture.dot", "x.npy"),
    ("run MODEL -i x=x.npy", "`passes` is missing"),
    (f"{RUN} y=x.npy", "the inputs are: x, passes"),
    (f"{RUN} x.npy", "NAME=VALUE"),
    (f"{RUN} x=x.npy x=x.npy", "twice for `x`"),
    (f"{RUN} x=absent.npy", "absent.npy: No such file"),
    (f"{RUN} x=cut.npy", "cut.npy is not a whole .npy"),
    (f"{RUN} x=empty.npy", "empty.npy is not a whole .npy"),
    (f"{RUN} x=objects.npy", "objects.npy is not a whole .npy file of numbers"),
    (f"{RUN} x=passes.npy", "holds int64, but `x` is float32"),
    (f"{RUN} x=huge.npy", "cannot hold its value 1e+300"),
    (f"{RUN} x=narrow.npy", "`x` has the shape [3, 4]"),
    ("bench MODEL --shape x=2,eight", "x=2,eight"),
    ("bench MODEL --shape x=2,9", "`x` has the shape [2, 9]"),
    ("bench MODEL --shape x=2,8 -i x=x.npy", "both"),
    ("bench MODEL --threads 0", "threads"),
    ("bench MODEL --seconds nan", "--seconds"),
]


@pytest.mark.parametrize(("line", "message"), BAD)
def test_bad_input_gets_one_line_and_status_2(congeal, repeater_file, tmp_path, line, message):
    (tmp_path / "cut.congeal").write_bytes(repeater_file.read_bytes()[:-9])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    (tmp_path / "empty.npy").touch()
    np.save("objects.npy", np.array([{}], object))
    np.save("huge.npy", np.full((3, 8), 1e300))
    np.save("narrow.npy", X[:, :4])
    status, out, error = congeal(line)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert error.startswith("congeal: ") and message in error


def test_bench(congeal, tmp_path):
    status, out, _ = congeal("bench MODEL --shape x=5,8 --seconds 0 --profile --trace t.json")
    assert status == 0 and "x: float32[5, 8]" in out and "cells.0.mix: Linear" in out
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert sum(event["cat"] == "program" for event in events) == 3


def test_doctor(congeal, tmp_path, monkeypatch):
    monkeypatch.setenv("CONGEAL_CACHE_DIR", str(tmp_path))
    status, out, _ = congeal("doctor")
    facts = {line[:14].strip(): line[14:] for line in out.splitlines()}
    assert status == 0 and facts["Compiling"] == "works" and facts["CPU features"] and facts["GPU"]
    assert facts["Threads"].startswith(f"{cg.get_num_threads()},")
    assert facts["Cache"].startswith(str(tmp_path))


@pytest.mark.parametrize(
    "line",
    ["inspect MODEL", "inspect MODEL --program", "run MODEL", "bench MODEL --seconds 0 --profile"],
)
def test_a_name_cannot_steer_the_terminal(congeal, hostile_file, line):
    text = "".join(congeal(line, hostile_file)[1:])
    assert "\\x1b[2J\\u202e" in text and text.replace("\n", "").isprintable()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_boxes_and_keeps_names_as_text(congeal, hostile_file):
    def texts(model):
        assert congeal("draw MODEL -o picture.svg", *model)[0] == 0
        elements = list(ElementTree.parse("picture.svg").iter())
        assert not any(element.tag.endswith(("script", "img", "}a")) for element in elements)
        return [x.text.replace("\xa0", " ") for x in elements if x.tag.endswith("}text")]

    labels = texts([])
    assert labels.count("matmul") == 2 and "Linear  cells.1.mix" in labels
    assert any(label.startswith("while  models.py:") for label in labels)
    assert HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e") in texts([hostile_file])


def test_without_graphviz_only_svg_is_refused(congeal, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, error = congeal("draw MODEL -o picture.svg")
    assert status == 2 and "Graphviz" in error and not (tmp_path / "picture.svg").exists()
    assert congeal("draw MODEL -o picture.dot")[0] == 0
    assert (tmp_path / "picture.dot").read_text().startswith("digraph")
