import re
import runpy
from pathlib import Path


def test_the_code_in_the_guide_runs(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "inspecting.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text("".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)))
    runpy.run_path("model.py")
    assert Path("trace.json").exists()
