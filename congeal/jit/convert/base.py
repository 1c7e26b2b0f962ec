"""What the converters share: templates, generated names, and walking one scope."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import gast

Node: TypeAlias = Any

# Names that start so belong to the generated code, and no converter touches them.
RUNTIME = "_cg"
FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)
_SCOPES = (*FUNCTIONS, gast.ClassDef)
_LEAVES = (gast.Name, gast.Constant)
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")


def name(identifier: str, context: type = gast.Load) -> Node:
    """A variable."""
    return gast.Name(identifier, context(), None, None)


def literal(value: Any) -> Node:
    """A constant, which may be nested tuples."""
    return gast.Constant(value, None)


def is_generated(node: Node) -> bool:
    """Whether the node is one of the generated names, or an attribute of one."""
    while isinstance(node, gast.Attribute):
        node = node.value
    return isinstance(node, gast.Name) and node.id.startswith(RUNTIME)


def parameters(function: Node) -> list[Node]:
    """The Name nodes of all parameters."""
    args = function.args
    return [
        p for p in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg) if p
    ]


def header(definition: Node) -> list[Node]:
    """The parts of a function or class that run in the scope around it."""
    if isinstance(definition, gast.ClassDef):
        return [*definition.decorator_list, *definition.bases, *definition.keywords]
    defaults = [*definition.args.defaults, *filter(None, definition.args.kw_defaults)]
    return [*getattr(definition, "decorator_list", ()), *defaults]


def walk_scope(*nodes: Node) -> Iterator[Node]:
    """The nodes and those below them, without the bodies of nested functions and classes."""
    pending = list(reversed(nodes))
    while pending:
        yield (node := pending.pop())
        if type(node) not in _LEAVES:
            pending += reversed(header(node) if isinstance(node, _SCOPES) else _children(node))


def _children(node: Node) -> list[Node]:
    children = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            children += [item for item in value if isinstance(item, gast.AST)]
        elif field != "ctx" and isinstance(value, gast.AST):
            children.append(value)
    return children


@functools.cache
def _parse(template: str) -> list[Node]:
    body = gast.parse(template).body
    for node in (inner for statement in body for inner in gast.walk(statement)):
        for attribute in _POSITION:
            vars(node).pop(attribute, None)
    return body


def _instantiate(node: Node, holes: dict[str, Any], at: Node) -> Any:
    if isinstance(node, list):
        items = [_instantiate(item, holes, at) for item in node]
        return [x for item in items for x in (item if isinstance(item, list) else [item])]
    if not isinstance(node, gast.AST):
        return node
    if isinstance(node, gast.Expr) and isinstance(holes.get(getattr(node.value, "id", "")), list):
        return holes[node.value.id] or [placed(gast.Pass(), at)]
    if isinstance(node, gast.Name) and node.id in holes:
        filling = holes[node.id]
        if isinstance(filling, str):
            return placed(name(filling, type(node.ctx)), at)
        return (
            [placed(x, at) for x in filling] if isinstance(filling, list) else placed(filling, at)
        )
    made = copy.copy(node)
    for field in node._fields:
        setattr(made, field, _instantiate(getattr(node, field, None), holes, at))
    return placed(made, at)


def placed(node: Node, at: Node) -> Node:
    """Give a node without a position that of `at`, or its first line if it spans several."""
    if "lineno" in node._attributes and getattr(node, "lineno", None) is None:
        node.lineno = node.end_lineno = at.lineno
        node.col_offset = at.col_offset
        node.end_col_offset = at.end_col_offset if at.end_lineno == at.lineno else at.col_offset
        for child in gast.iter_child_nodes(node):
            placed(child, at)
    return node


class Converter(gast.NodeTransformer):
    """Rewrites one function and those nested in it. Classes and coroutines are left alone.

    In a template, an upper-case name is a hole for a node, a list of nodes or an identifier.
    """

    def __init__(self) -> None:
        self.functions: list[Node] = []
        self._serials = itertools.count(1)

    def fresh(self, hint: str) -> str:
        """A name for the machinery."""
        return f"{RUNTIME}_{hint}{next(self._serials)}"

    def variable(self, hint: str) -> str:
        """A name that later converters treat as the user's own."""
        return f"{hint}{next(self._serials)}__"

    def statements(self, template: str, at: Node, **holes: Any) -> list[Node]:
        return _instantiate(_parse(template), holes, at)

    def expr(self, template: str, at: Node, **holes: Any) -> Node:
        return _instantiate(_parse(template)[0].value, holes, at)

    def visit_all(self, nodes: list[Node]) -> list[Node]:
        visited = [self.visit(node) for node in nodes]
        return [x for item in visited for x in (item if isinstance(item, list) else [item])]

    def visit_FunctionDef(self, node: Node) -> Node:
        node.decorator_list = self.visit_all(node.decorator_list)
        node.args.defaults = self.visit_all(node.args.defaults)
        node.args.kw_defaults = [x and self.visit(x) for x in node.args.kw_defaults]
        self.functions.append(node)
        node.body = self.function_body(node)
        self.functions.pop()
        return node

    def function_body(self, function: Node) -> list[Node]:
        return self.visit_all(function.body)

    def visit_ClassDef(self, node: Node) -> Node:
        return node

    visit_AsyncFunctionDef = visit_ClassDef
