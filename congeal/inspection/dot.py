"""A diagram in Graphviz's DOT language, and as the SVG that Graphviz lays out from that."""

from __future__ import annotations

import shutil
import subprocess

from congeal.inspection.diagram import Diagram, Node
from congeal.inspection.text import printable, shorten

_FILLS = {"input": "#dcfce7", "output": "#dcfce7", "port": "#f1f5f9", "op": "#ffffff"}
_BOXES = {"layer": ("#eff6ff", "#3b82f6"), "loop": ("#fffbeb", "#d97706")}
_OTHER_BOX = "#faf5ff", "#9333ea"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_QUICKLY = "-Gnslimit=3"  # bounds the search for straight edges, which takes most of the time


def as_dot(diagram: Diagram) -> str:
    """Every box is open, and the ops that work only for checks and sizes are left out."""
    names: dict[Node, str] = {}
    title = quoted(*_texts(diagram.root))
    lines = [
        "digraph program {",
        f'graph [fontname="Helvetica", labeljust=l, labelloc=t, label={title}];',
        'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled"];',
        'edge [color="#64748b", arrowsize=0.6];',
    ]

    def add(node: Node) -> None:
        if node.kind in _FILLS:
            if not node.minor:
                names[node] = f"n{len(names)}"
                fill = _FILLS[node.kind]
                lines.append(f'{names[node]} [label={quoted(*_texts(node))}, fillcolor="{fill}"];')
            return
        is_drawn = node.kind not in ("program", "line", "part")
        if is_drawn:
            fill, outline = _BOXES.get(node.kind, _OTHER_BOX)
            lines.append(f"subgraph cluster_{len(lines)} {{")
            lines.append(
                f'graph [label={quoted("  ".join(_texts(node)))}, style="rounded,filled", '
                f'fillcolor="{fill}", color="{outline}"];'
            )
        for child in node.children:
            add(child)
        lines.extend(["}"] * is_drawn)

    add(diagram.root)
    lines += [f"{names[a]} -> {names[b]};" for a, b in diagram.edges if a in names and b in names]
    return "\n".join([*lines, "}", ""])


def quoted(*lines: str) -> str:
    """A DOT string in which each line stays plain text, whatever escapes or entities it has."""
    return '"' + "\\n".join(printable(line).translate(_ESCAPES) for line in lines) + '"'


def _texts(node: Node) -> list[str]:
    return [shorten(text, 200) for text in (node.label, node.note) if text]


def as_svg(diagram: Diagram) -> str:
    """Needs Graphviz's `dot` on the path."""
    if (command := shutil.which("dot")) is None:
        raise FileNotFoundError(
            "SVG needs Graphviz, and its `dot` is not on the path; install it, or draw a .html"
        )
    done = subprocess.run(
        [command, "-Tsvg", _QUICKLY], input=as_dot(diagram), capture_output=True, encoding="utf-8"
    )
    if done.returncode:
        raise RuntimeError(f"Graphviz failed: {done.stderr.strip()}")
    return done.stdout
