"""What an exported model looks like, what it refuses, and whole networks."""

import contextlib
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import congeal as cg
import congeal.nn.functional as F
from congeal import nn
from congeal.cli import main
from congeal.runtime.errors import StagingError
from congeal.static import InputSpec
from examples import gpt2, resnet
from tests.kernels.comparing import sample
from tests.onnx.running import FAILURES, Exported, exported

VECTOR = InputSpec([None])


@pytest.fixture(autouse=True)
def _seeded():
    cg.seed(0)


def assert_agrees(model, function, *arrays, tolerance=1e-5):
    expected = function(*map(cg.to_tensor, arrays))
    expected = expected if isinstance(expected, tuple) else [expected]
    for got, want in zip(model(*arrays), expected, strict=True):
        assert (got.dtype, list(got.shape)) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want.numpy(), tolerance, tolerance)


def test_resnet(tmp_path):
    net = resnet.ResNet18()
    model = exported(net, tmp_path, InputSpec([None, 3, 64, 64]))
    assert net.training
    net.eval()
    assert_agrees(model, net, sample("float32", 2, 3, 64, 64), tolerance=1e-3)
    assert model.operators().count("Conv") == 20


def test_an_encoder_is_made_of_onnx_s_own_operators(tmp_path):
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 4, 32, activation="gelu"), 2)
    net.eval()
    model = exported(net, tmp_path, InputSpec([None, None, 16]))
    for shape in [(2, 5, 16), (1, 1, 16)]:
        assert_agrees(model, net, sample("float32", *shape))
    found = model.operators()
    assert [found.count(x) for x in ("Attention", "LayerNormalization", "Exp")] == [2, 4, 0]


def test_the_whole_decoding_loop_of_gpt2(tmp_path):
    net = gpt2.GPT2(vocabulary=97, context=32, width=16, heads=2, layers=2)
    model = exported(net, tmp_path, *gpt2.INPUT_SPEC)
    stop = net(*map(cg.to_tensor, ([5, 6, 7], 9, -1)))[3].item()
    for arguments in [([5, 6, 7], 9, -1), ([5, 6, 7], 9, stop), ([1], 20, -1), ([1], 0, -1)]:
        assert_agrees(model, net, *arguments)
    with pytest.raises(FAILURES, match=r"a prompt needs a token.*gpt2\.py:\d+"):
        model([1], 40, 0)
    found = model.operators()
    assert [found.count(x) for x in ("Loop", "Attention", "LayerNormalization")] == [1, 2, 5]


def test_softmax_and_layer_norm_on_hard_rows(tmp_path):
    def both(x):
        return F.softmax(x), F.log_softmax(x), F.softmax(x, 0), F.layer_norm(x, 3)

    inf = np.inf
    rows = [[1e4, 1e4 + 1, 1e4 + 2], [-inf, 0, 1], [-inf] * 3, [inf, 0, 1], [0, np.nan, 1]]
    model = exported(both, tmp_path, InputSpec([None, 3]))
    for row in rows:
        assert_agrees(model, both, np.array([row, [1, 2, 4]], "float32"))
    assert {"Softmax", "LogSoftmax", "LayerNormalization"} <= set(model.operators())


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_with_masks(is_causal, tmp_path):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal)

    specs = [InputSpec(["b", n, 2, depth]) for n, depth in [("q", 4), ("k", 4), ("k", 3)]]
    model = exported(attend, tmp_path, *specs, InputSpec(["b", 1, "q", "k"], "bool"))
    assert "Attention" in model.operators()
    for b, q, k in [(2, 3, 5), (1, 1, 1)]:  # some queries see no key
        tensors = [sample("float32", b, n, 2, d, seed=n + d) for n, d in [(q, 4), (k, 4), (k, 3)]]
        assert_agrees(model, attend, *tensors, sample("bool", b, 1, q, k))


def test_lists_of_staged_length_are_sequences(tmp_path):
    def prefixes(x):
        found = []
        for at in range(len(x)):
            found.append((x[: at + 1], at))
        return {"found": found, "nothing": None, "answer": 42}

    model = exported(prefixes, tmp_path, VECTOR)
    parts, positions, answer = model(np.array([5, 6, 7], "float32"))
    assert [part.tolist() for part in parts] == [[5], [5, 6], [5, 6, 7]]
    assert (positions, answer) == ([0, 1, 2], 42)
    assert model(np.zeros(0, "float32")) == [[], [], 42]


def test_a_check_stops_a_loop_that_would_never_end(tmp_path):
    def count_down(n):
        assert n >= 0, "no negatives"
        while n != 0:
            n = n - 2
            if n < 0:
                raise ValueError("odd")
        return n

    model = exported(count_down, tmp_path, InputSpec([], "int64"))
    assert model(6) == [0]
    for n, message in [(-2, "AssertionError: no negatives"), (3, "ValueError: odd")]:
        with pytest.raises(FAILURES, match=message):
            model(n)


def test_inputs_keep_their_names_and_equal_sizes_are_checked(tmp_path):
    specs = InputSpec(["n"], name="left"), InputSpec(["n"], name="right")
    model = exported(lambda x, y: x + y, tmp_path, *specs)
    ends = model.session.get_inputs() + model.session.get_outputs()
    assert [(x.name, x.shape) for x in ends] == [(n, ["n"]) for n in ("left", "right", "output_0")]
    with pytest.raises(FAILURES, match="`right` has the wrong size"):
        model(np.ones(3, "float32"), np.ones(1, "float32"))


def prints(x):
    print(x)
    return x


def draws(x):
    y = x + cg.rand([1])
    return y


def writes(x):
    x[0] = 1
    return x


def is_too_wide(x):
    y = x.astype("float64").erf()
    return y


def chooses(x):
    if x.sum() > 0:
        return x
    return None


@pytest.mark.parametrize("function", [prints, draws, writes, is_too_wide, chooses])
def test_what_onnx_cannot_say_is_refused_with_its_line(function, tmp_path):
    with pytest.raises(StagingError, match="cannot export to ONNX") as caught:
        cg.onnx.export(function, tmp_path / "model", [VECTOR])
    assert caught.value.location[:2] == (__file__, function.__code__.co_firstlineno + 1)


def test_a_loaded_layer_exports_the_same_model(tmp_path):
    net = nn.Sequential(nn.Linear(3, 4), nn.Softmax())
    cg.jit.save(net, tmp_path / "net", [InputSpec([None, 3])])
    model = exported(cg.jit.load(tmp_path / "net"), tmp_path)
    assert_agrees(model, net, sample("float32", 5, 3))
    assert {x.name for x in onnx.load(model.path).graph.initializer} >= net.state_dict().keys()


def test_weights_too_large_for_protobuf_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr("congeal.onnx.model._MOST_INLINE_BYTES", 1000)
    net = nn.Sequential(nn.Linear(30, 40), nn.Linear(40, 50))
    cg.onnx.export(net, tmp_path / "net.onnx", [InputSpec([None, 30])])
    assert (
        (tmp_path / "net.onnx").stat().st_size < 3000 < (tmp_path / "net.onnx.data").stat().st_size
    )
    assert_agrees(Exported(tmp_path / "net.onnx"), net, sample("float32", 2, 30))


def test_onnx_is_imported_only_for_an_export():
    code = "import sys, congeal; congeal.onnx.export; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_command(tmp_path, capsys):
    net = nn.Linear(3, 4)
    cg.jit.save(net, tmp_path / "net", [InputSpec([None, 3])])
    assert main(["export", str(tmp_path / "net.congeal")]) == 0
    assert_agrees(Exported(tmp_path / "net.onnx"), net, sample("float32", 5, 3))
    cg.jit.save(prints, tmp_path / "prints", [VECTOR])
    assert main(["export", str(tmp_path / "prints"), "-o", str(tmp_path / "out.onnx")]) == 2
    assert f"test_export.py:{prints.__code__.co_firstlineno + 1}" in capsys.readouterr().err


def test_the_guide(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    (tmp_path / "guide.py").write_text(page.split("```python\n")[1].split("```")[0])
    with contextlib.chdir(tmp_path):
        runpy.run_path("guide.py")
