"""A program as nested boxes, nodes and edges. The page and the DOT file are both made from it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from congeal.inspection.attribution import kernels_by_op
from congeal.inspection.text import counted, printable, shorten
from congeal.runtime import prims
from congeal.runtime.errors import Location
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.primitive import PRIMITIVES
from congeal.runtime.printer import Printer

_MOST_CHILDREN = 60  # a box with more is cut into parts, since layout time grows fast
_MOST_INPUTS = 8  # more are folded into a box
_MOST_LAYERS = 24  # deeper ones get no box
_NOWHERE = Location("", 0, "")
# For each op with regions: the kind of its box, and the labels of its first and last nodes.
_CONTROL = {
    "while": ("loop", "start of a pass", "end of a pass"),
    "if": ("branch", "condition", "merge"),
    "call": ("recursion", "arguments", "results"),
    "custom_gradient": ("gradient", "values", "results"),
}


@dataclass(eq=False)
class Node:
    """An op, an input, an output, or a box of other nodes.

    A `minor` one works only for checks and sizes. `inputs` and `outputs` describe values.
    """

    kind: str
    label: str
    note: str = ""
    location: Location | None = None
    children: list[Node] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    kernels: list[int] = field(default_factory=list)
    minor: bool = False

    def walk(self) -> list[Node]:
        """This node, and then all inside it."""
        return [self, *(node for child in self.children for node in child.walk())]


class Diagram:
    """Weights, updated state and constants have no nodes: the ops that read them list them."""

    def __init__(self, program: Program) -> None:
        self.summary, self._kernels = kernels_by_op(program)
        self.edges: dict[tuple[Node, Node], str] = {}  # with the type of the first value on each
        self._printer, self._makers = Printer(), dict[Value, Node]()
        self._main_ops: set[Op] = set()
        self._find_main_ops(program.body, set())
        self._weights = {program.inputs[at] for at in (*program.steady, *program.updates.values())}
        self.root = Node("program", printable(program.name))
        for value in program.inputs:
            if value not in self._weights:
                name = printable(value.name or "input")
                self.root.children.append(self._node("input", name, (), [value]))
        if len(inputs := self.root.children) > _MOST_INPUTS:
            self.root.children = [Node("part", f"{len(inputs)} inputs", children=_in_parts(inputs))]
        self.root.children += self._block(program.body, ())
        results = [v for at, v in enumerate(program.outputs) if at not in program.updates]
        self.root.children.append(self._node("output", "result", results, ()))
        if updated := [program.outputs[at] for at in program.updates]:
            self.root.children.append(self._node("output", "updated state", updated, ()))

    def _find_main_ops(self, block: Block, needed: set[Value]) -> None:
        needed.update(block.results)
        for op in reversed(block.ops):
            has_effect = op.primitive.effect and op.primitive is not prims.check
            if op.regions or has_effect or not needed.isdisjoint(op.outputs):
                self._main_ops.add(op)
                needed.update(op.inputs)
                for region in op.regions:
                    self._find_main_ops(region, needed)

    def _describe(self, value: Value) -> str:
        text = printable(f"{self._printer.use(value)}: {self._printer.type(value)}")
        if value.producer and value.producer.primitive is prims.constant:
            return f"constant {self._printer.type(value)} = {self._constant(value.producer)}"
        return f"stored {text[1:]}" if value in self._weights else text

    def _constant(self, op: Op) -> str:
        return self._printer.attribute(op.attrs["value"])

    def _node(
        self, kind: str, label: str, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> Node:
        node = Node(kind, label, self._types(outputs or inputs))
        node.inputs, node.outputs = (list(map(self._describe, v)) for v in (inputs, outputs))
        for value in inputs:
            if value in self._makers:
                self.edges.setdefault((self._makers[value], node), self._types([value]))
        self._makers.update(dict.fromkeys(outputs, node))
        return node

    def _types(self, values: Sequence[Value]) -> str:
        if len(values) == 1:
            return printable(self._printer.type(values[0]))
        return counted(len(values), "value")

    def _block(self, block: Block, layers: tuple[str, ...]) -> list[Node]:
        """The nodes of a block that lies inside the boxes of `layers` already."""
        placed = []
        for op in block.ops:
            if op.primitive is not prims.constant:
                own = (op.location or _NOWHERE).layers[:_MOST_LAYERS]
                shared = len(os.path.commonprefix([own, layers]))
                placed.append(
                    (own[shared:], self._control(op, own) if op.regions else self._op(op))
                )
        return _in_layers(placed)

    def _op(self, op: Op) -> Node:
        node = self._node("op", op.primitive.name, op.inputs or op.operands(), op.outputs)
        node.location, node.minor = op.location, op not in self._main_ops
        node.kernels = self._kernels.get(op, [])
        node.attributes = [
            shorten(printable(f"{name} = {self._printer.attribute(item)}"), 200)
            for name, item in sorted(op.attrs.items())
        ]
        return node

    def _control(self, op: Op, layers: tuple[str, ...]) -> Node:
        kind, first, last = _CONTROL[op.primitive.name]
        params = [param for region in op.regions for param in region.params]
        start = self._node("port", first, op.inputs, params)
        box = Node(kind, op.primitive.name, _line(op.location), op.location, [start])
        if op.primitive is prims.if_:
            for label, region in zip(("then", "else"), op.regions, strict=True):
                box.children.append(Node("arm", label, children=self._block(region, layers)))
                self.edges[start, box.children[-1]] = ""
        else:
            box.children += self._block(op.regions[0], layers)
        results = [result for region in op.regions for result in region.results]
        box.children.append(end := self._node("port", last, results, op.outputs))
        if op.primitive is prims.if_:
            self.edges |= {(arm, end): "" for arm in box.children[1:3] if not arm.children}
        start.location = end.location = op.location
        box.inputs, box.outputs, box.kernels = start.inputs, end.outputs, self._kernels.get(op, [])
        return box


def _line(location: Location | None) -> str:
    return printable(f"{os.path.basename(location.file)}:{location.line}") if location else ""


def _in_layers(placed: list[tuple[tuple[str, ...], Node]], is_layer: bool = False) -> list[Node]:
    """Only neighbours share a box, so that no edge leads backwards."""
    nodes: list[Node] = []
    for outermost, group in itertools.groupby(placed, lambda item: item[0][:1]):
        inner = [(layers[1:], node) for layers, node in group]
        if not outermost:
            nodes += _in_lines([node for _, node in inner], is_layer and len(inner) == len(placed))
            continue
        path, _, kind = printable(outermost[0]).rpartition(": ")
        children = _in_layers(inner, is_layer=True)
        nodes.append(Node("layer", kind, path, children[0].location, children))
    return _in_parts(nodes)


def _in_lines(nodes: list[Node], fills_layer: bool) -> list[Node]:
    runs = [
        list(run)
        for _, run in itertools.groupby(
            nodes, lambda node: (node.location or _NOWHERE)[:2] if node.kind == "op" else node
        )
    ]
    if fills_layer and len(runs) == 1:
        return nodes
    grouped: list[Node] = []
    for run in runs:
        if sum(not node.minor for node in run) > 1:
            where = run[0].location
            grouped.append(Node("line", _summary(run), _line(where), where, _in_parts(run)))
        else:
            grouped += run
    return grouped


def _summary(nodes: Collection[Node]) -> str:
    """Up to three of the ops. Those that only move elements go first, then elementwise ones."""
    names = [node.label for node in nodes if not node.minor]
    working = [name for name in names if PRIMITIVES[name].kind != "layout"]
    distinct = list(dict.fromkeys(working or names))
    costly = sorted(distinct, key=lambda name: PRIMITIVES[name].kind == "elementwise")[:3]
    shown = [name for name in distinct if name in costly]
    return ", ".join(shown + ["..."] * (len(shown) < len(distinct)))


def _in_parts(nodes: list[Node]) -> list[Node]:
    while len(nodes) > _MOST_CHILDREN:
        starts = range(0, len(nodes), _MOST_CHILDREN // 2)
        nodes = [
            Node("part", f"part {n} of {len(starts)}", children=nodes[at : at + starts.step])
            for n, at in enumerate(starts, 1)
        ]
    return nodes
