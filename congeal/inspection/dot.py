"""A diagram in Graphviz's DOT language, and as the SVG that Graphviz lays out from that."""

from __future__ import annotations

import shutil
import subprocess

from congeal.inspection.diagram import Diagram, Node
from congeal.inspection.text import shorten

_FILLS = {"input": "#dcfce7", "output": "#dcfce7", "port": "#f1f5f9", "op": "#ffffff"}
_BOXES = {"layer": ("#eff6ff", "#3b82f6"), "loop": ("#fffbeb", "#d97706")}
_OTHER_BOX = "#faf5ff", "#9333ea"
_QUICKLY = "-Gnslimit=3"  # bounds the search for straight edges, which takes most of the time


def as_dot(diagram: Diagram) -> str:
    """Every box is open, and the ops that work only for checks and sizes are left out."""
    names: dict[Node, str] = {}
    lines = [
        "digraph program {",
        f'graph [fontname="Helvetica", labeljust=l, labelloc=t, label={_label(diagram.root)}];',
        'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled"];',
        'edge [color="#64748b", arrowsize=0.6];',
    ]

    def add(node: Node) -> None:
        if node.kind in _FILLS:
            if not node.minor:
                names[node] = f"n{len(names)}"
                fill = _FILLS[node.kind]
                lines.append(f'{names[node]} [label={_label(node)}, fillcolor="{fill}"];')
            return
        is_drawn = node.kind not in ("program", "line", "part")
        if is_drawn:
            fill, outline = _BOXES.get(node.kind, _OTHER_BOX)
            lines.append(f"subgraph cluster_{len(lines)} {{")
            lines.append(
                f'graph [label={_label(node, "  ")}, style="rounded,filled", '
                f'fillcolor="{fill}", color="{outline}"];'
            )
        for child in node.children:
            add(child)
        lines.extend(["}"] * is_drawn)

    add(diagram.root)
    lines += [f"{names[a]} -> {names[b]};" for a, b in diagram.edges if a in names and b in names]
    return "\n".join([*lines, "}", ""])


def _label(node: Node, separator: str = "\\n") -> str:
    """Graphviz reads both backslashes and HTML entities in a quoted label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    parts = (shorten(text, 200).translate(escapes) for text in (node.label, node.note) if text)
    return f'"{separator.join(parts)}"'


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
