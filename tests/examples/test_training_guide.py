import re
import runpy
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "training.md"


def test_the_code_in_the_guide_runs_and_its_assertions_hold(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    script = tmp_path / "guide.py"
    script.write_text("\n".join(blocks), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(script))["accuracy"] > 0.9
