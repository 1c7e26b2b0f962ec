"""`IrGraph`: a program as op nodes and variable nodes, to walk and to edit."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from congeal.io.files import Path
from congeal.jit.spec import InputSpec
from congeal.runtime import dtypes, ir
from congeal.runtime.errors import user_location
from congeal.runtime.ir import Value
from congeal.runtime.primitive import PRIMITIVES
from congeal.runtime.tensor import Tensor
from congeal.static import copying
from congeal.static.assembling import assemble
from congeal.static.nodes import Node, OpNode, VarNode, values_read
from congeal.static.program import Program

Links = Sequence[VarNode] | Mapping[str, VarNode | Sequence[VarNode]]


class IrGraph:
    """A copy of a static program, or of the `main_program` of a compiled function.

    With `for_test` it is made from `clone(for_test=True)`. An edit is checked by `to_program`.
    """

    def __init__(self, program: Program | ir.Program, for_test: bool = False) -> None:
        if isinstance(program, Program):
            self._source = copying.clone(program._builder, for_test)
        elif not isinstance(program, ir.Program):
            raise TypeError(f"IrGraph takes a Program, not {type(program).__name__}")
        elif for_test and program.updates:
            raise NotImplementedError(
                "a compiled function keeps only the mode that it was traced in; "
                "trace it after `eval()`, and leave `for_test` out"
            )
        else:
            self._source = copying.adopt(program)
        self._for_test, self._next_id = for_test, 0
        self._nodes: dict[Node, None] = {}
        self._program: Program | None = None  # until the next edit
        self._read_source()

    def _read_source(self) -> None:
        source, nodes = self._source, dict[Value, VarNode]()
        used = {value for op in source.root.ops for value in op.dependencies()}
        for value, origin in source.sources.items():
            if value in used or isinstance(origin, InputSpec) or value in source.updates():
                nodes[value] = self._add(VarNode, value.name, value)
                nodes[value]._is_persistable = isinstance(origin, Tensor) and origin.persistable
        for op in source.root.ops:
            node = self._add(OpNode, op.primitive.name, op, op.attrs, op.location)
            for value in values_read(op):
                self.link_to(nodes[value], node)
            for value in op.outputs:
                nodes[value] = self._add(VarNode, value.name, value)
                self.link_to(node, nodes[value])

    def _add(self, kind: type[Node], *fields: Any) -> Any:
        node = kind(self._next_id, *fields)
        self._nodes[node], self._program, self._next_id = None, None, self._next_id + 1
        return node

    def _own(self, node: Any, kind: type[Node] = Node) -> None:
        if not isinstance(node, kind):
            raise TypeError(f"expected a {kind.__name__}, not {node!r}")
        if node not in self._nodes:
            raise ValueError(f"{node!r} is not in this graph")

    def is_test(self) -> bool:
        """Whether the graph was made with `for_test`."""
        return self._for_test

    def all_nodes(self) -> set[Node]:
        """The op nodes and the variable nodes."""
        return set(self._nodes)

    def all_op_nodes(self) -> set[OpNode]:
        """The op nodes."""
        return {node for node in self._nodes if isinstance(node, OpNode)}

    def all_var_nodes(self) -> set[VarNode]:
        """The variable nodes."""
        return {node for node in self._nodes if isinstance(node, VarNode)}

    def all_persistable_nodes(self) -> set[VarNode]:
        """The parameters, buffers and optimizer state that the graph reads."""
        return {node for node in self.all_var_nodes() if node.persistable()}

    def build_adjacency_list(self) -> dict[OpNode, set[OpNode]]:
        """For each op node, the op nodes that make its inputs."""
        return {
            op: {maker for read in op.inputs for maker in read.inputs}
            for op in sorted(self.all_op_nodes(), key=Node.id)
        }

    def _ordered(self) -> tuple[list[OpNode], OpNode | None]:
        """The ops in their old order as far as links allow; or one that is on a circle."""
        before, done = self.build_adjacency_list(), dict[OpNode, None]()
        for first in before:
            path = {} if first in done else {first: iter(sorted(before[first], key=Node.id))}
            while path:
                last = next(reversed(path))
                maker = next((op for op in path[last] if op not in done), None)
                if maker is None:
                    done[path.popitem()[0]] = None
                elif maker in path:
                    return [], maker
                else:
                    path[maker] = iter(sorted(before[maker], key=Node.id))
        return list(done), None

    def has_circle(self) -> bool:
        """Whether some op depends on its own output."""
        return self._ordered()[1] is not None

    def topology_sort(self) -> list[OpNode]:
        """The op nodes, each after those that it depends on."""
        ordered, on_circle = self._ordered()
        if on_circle is not None:
            raise ValueError(f"the graph is broken: {on_circle!r} depends on its own output")
        return ordered

    def graph_num(self) -> int:
        """The number of connected parts."""
        unseen, count = set[Any](self._nodes), 0
        while unseen:
            count, stack = count + 1, [unseen.pop()]
            while stack:
                node = stack.pop()
                stack += (near := unseen.intersection([*node.inputs, *node.outputs]))
                unseen -= near
        return count

    def create_var_node(
        self, name: str, var_type: Any = None, shape: Any = None, var_dtype: Any = None
    ) -> VarNode:
        """A variable for an op to make. Its type is inferred, and checked against what is given."""
        if var_type is not None:
            raise NotImplementedError("every variable is a dense tensor; leave `var_type` out")
        if any(node.name() == name for node in self.all_var_nodes()):
            raise ValueError(f"the graph already has a variable named `{name}`")
        dtype = None if var_dtype is None else dtypes.as_dtype(var_dtype)
        sizes = None if shape is None else list(InputSpec(shape).shape)
        return self._add(VarNode, name, None, (dtype, sizes))

    def create_op_node(
        self,
        op_type: str | Callable[..., Any],
        attrs: Mapping[str, Any] | None = None,
        inputs: Links = (),
        outputs: Links = (),
    ) -> OpNode:
        """An op: the name of a primitive, or a function `(*tensors, **attrs)`, traced later.

        `inputs` and `outputs` are linked in order; of a dict, only the values count.
        """
        work = op_type if callable(op_type) else PRIMITIVES.get(op_type)
        if work is None or getattr(work, "kind", None) == "control":
            raise ValueError(f"{op_type!r} is no plain primitive; give a function of tensors")
        reads, writes = _in_order(inputs), _in_order(outputs)
        for variable in (*reads, *writes):
            self._own(variable, VarNode)
        name = op_type if isinstance(op_type, str) else getattr(work, "__name__", "function")
        node = self._add(OpNode, name, work, dict(attrs or {}), user_location())
        for variable in reads:
            self.link_to(variable, node)
        for variable in writes:
            self.link_to(node, variable)
        return node

    def link_to(self, node_in: Node, node_out: Node) -> None:
        """Link a variable to an op, or an op to a variable: where one was removed, or else last."""
        self._own(node_in)
        self._own(node_out)
        if isinstance(node_in, VarNode) and isinstance(node_out, OpNode):
            variable, places = node_in, node_out._reads
            node_in._consumers.append(node_out)
        elif isinstance(node_in, OpNode) and isinstance(node_out, VarNode):
            variable, places = node_out, node_in._writes
            node_out._producers.append(node_in)
        else:
            raise TypeError(f"a link joins an op and a variable, not {node_in!r} and {node_out!r}")
        at = places.index(None) if None in places else len(places)
        places[at : at + 1], self._program = [variable], None

    def update_input_link(
        self, old_input_node: VarNode, new_input_node: VarNode, op_node: OpNode
    ) -> None:
        """Make an op read another variable wherever it reads the old one."""
        self._own(new_input_node, VarNode)
        self._own(op_node, OpNode)
        if old_input_node not in op_node._reads:
            raise ValueError(f"{op_node!r} does not read {old_input_node!r}")
        op_node._reads = [new_input_node if x is old_input_node else x for x in op_node._reads]
        old_input_node._consumers = [x for x in old_input_node._consumers if x is not op_node]
        new_input_node._consumers.append(op_node)
        self._program = None

    def safe_remove_nodes(self, remove_nodes: Node | Iterable[Node]) -> None:
        """Remove exactly these nodes, and their links."""
        gone = {remove_nodes} if isinstance(remove_nodes, Node) else set(remove_nodes)
        for node in gone:
            self._own(node)
        self._nodes, self._program = {x: None for x in self._nodes if x not in gone}, None
        for node in self._nodes:
            _relink(node, lambda near: None if near in gone else near)

    def clone(self) -> IrGraph:
        """A graph with nodes of its own, which later edits of this one do not change."""
        twin = object.__new__(IrGraph)
        copies = {node: replace(node) for node in self._nodes}
        for node in copies.values():
            _relink(node, copies.get)
        vars(twin).update(vars(self), _nodes=dict.fromkeys(copies.values()), _program=None)
        return twin

    def to_program(self) -> Program:
        """A new, verified program. It shares the weights, and the variables keep their names."""
        variables = sorted(self.all_var_nodes(), key=Node.id)
        return Program._over(assemble(self._source, variables, self.topology_sort()))

    @property
    def graph(self) -> Program:
        """`to_program()`, but the same program until the graph is edited."""
        if self._program is None:
            self._program = self.to_program()
        return self._program

    def draw(self, save_path: Path, name: str, marked_nodes: Iterable[Node] | None = None) -> None:
        """Write `name.dot` to a folder, and `name.svg` where Graphviz is installed."""
        marked = set(marked_nodes or ())
        for node in marked:
            self._own(node)
        from congeal.static.drawing import draw  # only pictures need what it imports

        draw(list(self._nodes), marked, save_path, name)


def _in_order(links: Links) -> list[Any]:
    groups = links.values() if isinstance(links, Mapping) else [links]
    return list(itertools.chain(*([x] if isinstance(x, Node) else x for x in groups)))


def _relink(node: Node, replacement: Callable[[Any], Any]) -> None:
    """Replace each neighbour; None removes the link."""
    if isinstance(node, OpNode):
        node._reads = list(map(replacement, node._reads))
        node._writes = list(map(replacement, node._writes))
    elif isinstance(node, VarNode):
        node._producers = list(filter(None, map(replacement, node._producers)))
        node._consumers = list(filter(None, map(replacement, node._consumers)))
