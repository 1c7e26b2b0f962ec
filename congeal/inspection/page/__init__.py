"""A diagram as one HTML page that needs no network.

`dagre.min.js` is release 3.1.5 of @dagrejs/dagre, under the MIT licence that lies beside it.
"""

from __future__ import annotations

import html
import json
import os
from importlib.resources import files
from string import Template
from typing import Any

from congeal.inspection.compiled import KernelReport
from congeal.inspection.diagram import Diagram
from congeal.inspection.text import byte_count, counted, line_list, printable
from congeal.runtime.errors import Location

_SCRIPTS = "dagre.min.js", "arrange.js", "layout.js", "details.js", "view.js"


def as_html(diagram: Diagram) -> str:
    """The model's names reach the page only as JSON, and the scripts set them only as text."""
    data = json.dumps(_data(diagram), separators=(",", ":")).replace("<", "\\u003c")
    return Template(_read("page.html")).substitute(
        title=html.escape(diagram.root.label),
        style=_read("page.css"),
        data=data,
        scripts="\n".join([_read("dagre.min.js.LEGAL.txt"), *map(_read, _SCRIPTS)]),
    )


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _data(diagram: Diagram) -> dict[str, Any]:
    nodes, summary = diagram.root.walk(), diagram.summary
    numbers = {node: number for number, node in enumerate(nodes)}
    described = [
        vars(node)
        | {"children": [numbers[x] for x in node.children], "location": _place(node.location)}
        for node in nodes
    ]
    kernels = [
        {"name": printable(k.name), "lines": printable(line_list(k.lines)), "ops": k.ops}
        for k in map(KernelReport.of, summary.kernels)
    ]
    facts = [
        counted(sum(node.kind == "op" for node in nodes), "op"),
        counted(len(kernels), "kernel"),
        f"arena {byte_count(summary.arena_bytes)}",
    ]
    return {
        "nodes": described,
        "edges": [[numbers[a], numbers[b], type] for (a, b), type in diagram.edges.items()],
        "kernels": kernels,
        "facts": ", ".join(facts),
    }


def _place(location: Location | None) -> list[str] | None:
    """Where an op is, without the folders, since a page gets passed around; and the line's text."""
    if location is None:
        return None
    where = f"{os.path.basename(location.file)}:{location.line}, in {location.function}"
    return [printable(where), printable(location.quote()[len(str(location)) :].strip())]
