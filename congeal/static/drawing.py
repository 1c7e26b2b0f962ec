"""The nodes of an `IrGraph` as a Graphviz picture."""

from __future__ import annotations

import os
import shutil
import subprocess
import warnings
from collections.abc import Collection, Sequence

from congeal.inspection.dot import quoted
from congeal.io.files import Path, replacing
from congeal.static.nodes import Node, OpNode, VarNode

_MARKED, _OP, _WEIGHT, _VARIABLE = "#ff9d8a", "#d6e4f7", "#f7eccb", "#ffffff"


def _statement(node: Node, is_marked: bool) -> str:
    lines, shape, colour = [node.name()], "box", _OP
    if isinstance(node, VarNode):
        shape, colour = "ellipse", _WEIGHT if node.persistable() else _VARIABLE
        lines += [f"{node.dtype()}{node.shape()}"] * (node._value is not None)
    look = f'shape={shape}, fillcolor="{_MARKED if is_marked else colour}"'
    return f"n{node.id()} [label={quoted(*lines)}, {look}{', color=red' * is_marked}];"


def draw(nodes: Sequence[Node], marked: Collection[Node], folder: Path, name: str) -> None:
    """Write the DOT file, and let Graphviz make an SVG of it if it is there."""
    statements = ['node [style=filled, fontname="Helvetica", fontsize=11];']
    statements += [_statement(node, node in marked) for node in nodes]
    for op in (node for node in nodes if isinstance(node, OpNode)):
        statements += [f"n{read.id()} -> n{op.id()};" for read in op.inputs]
        statements += [f"n{op.id()} -> n{made.id()};" for made in op.outputs]
    stem = os.path.abspath(os.path.join(folder, name))
    with replacing(f"{stem}.dot") as temporary, open(temporary, "w", encoding="utf-8") as file:
        file.write(f"digraph {quoted(name)} {{\n  " + "\n  ".join(statements) + "\n}\n")
    if program := shutil.which("dot"):
        command = [program, "-Tsvg", "-o", f"{stem}.svg", f"{stem}.dot"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            warnings.warn(f"Graphviz could not draw {stem}.dot: {done.stderr}", stacklevel=3)
