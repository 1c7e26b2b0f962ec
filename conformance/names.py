"""The names under comparison, as objects of both libraries."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def counterparts() -> Iterator[tuple[str, Any, Any]]:
    """Each name in names.txt, with Paddle's object and congeal's, which is None if missing."""
    lines = Path(__file__).with_name("names.txt").read_text().splitlines()
    module = ""
    for word in " ".join(line for line in lines if not line.startswith("#")).split():
        if word.endswith(":"):
            module = word[:-1].removeprefix("congeal")
            continue
        theirs, ours = (importlib.import_module(root + module) for root in ("paddle", "congeal"))
        yield f"{module}.{word}"[1:], getattr(theirs, word), getattr(ours, word, None)
