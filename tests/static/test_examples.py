import re
import runpy
from pathlib import Path

import congeal as cg
from examples import custom_pass, static_mnist

GUIDE = Path(__file__).parents[2] / "docs" / "static.md"


def test_mnist_trains_restores_and_loads(tmp_path):
    static_mnist.write_digits(tmp_path)
    scores, _ = static_mnist.run(tmp_path, tmp_path, epochs=3)
    assert scores.pop("zeroed") < 0.2 and scores["trained"] > 0.9
    assert len(scores) == 3 and len(set(scores.values())) == 1


def test_the_quantised_net_is_drawn_and_trains(tmp_path):
    static_mnist.write_digits(tmp_path)
    assert custom_pass.run(tmp_path, tmp_path, epochs=3) > 0.9
    picture = (tmp_path / "quantized.dot").read_text()
    assert len(re.findall("fake_quantize.*color=red", picture)) == 6


def test_the_code_in_the_guide_runs_and_its_assertions_hold(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    (script := tmp_path / "guide.py").write_text("\n".join(blocks), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    cg.disable_static()
    assert runpy.run_path(str(script))["accuracy"] > 0.9
