"""Runs the Python blocks of a page in order, in one namespace.

A block that ends in a comment `# SomeError: words` must raise an error of that type, whose message
starts with those words.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These have tests of their own, or, like "passes", quote a part of the source.
LEFT_OUT = {"gpu", "inspecting", "onnx", "passes", "static", "training"}
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if page.stem not in LEFT_OUT and BLOCK.search(page.read_text(encoding="utf-8"))
]
EXPECTED_ERROR = re.compile(r"^# (\w+Error): (.*)\n\Z", re.MULTILINE)


def run_page(page, folder):
    """Each block goes to a file, where `to_static` finds it under its own line numbers."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__page__"}
    for number, block in enumerate(BLOCK.finditer(text)):
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        path = folder / f"{page.stem}_{number}.py"
        path.write_text(source, encoding="utf-8")
        code = compile(source, str(path), "exec")
        if (expected := EXPECTED_ERROR.search(source)) is None:
            exec(code, namespace)
            continue
        with pytest.raises(Exception, match="^" + re.escape(expected[2])) as caught:
            exec(code, namespace)
        assert expected[1] in [cls.__name__ for cls in caught.type.__mro__]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page, tmp_path)
