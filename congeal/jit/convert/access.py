"""Routes reads, writes and calls through the runtime, which guards, logs and converts them."""

from __future__ import annotations

from typing import Any

import gast

from congeal.jit.convert.analysis import declared, local_names
from congeal.jit.convert.base import Converter, Node, is_generated, literal, name
from congeal.jit.convert.expressions import OPERATORS

_GROWS = ("append", "extend")


class ConvertUnpacking(Converter):
    """Let the runtime take apart what is unpacked, since its length may be staged."""

    def _shape(self, target: Node) -> Any:
        if isinstance(target, gast.Starred):
            return "*"
        return tuple(map(self._shape, target.elts)) if _is_unpacking(target) else None

    def _assign(self, target: Node, value: Any, at: Node) -> list[Node]:
        if _is_unpacking(target):
            value = self.expr(
                "_cg.unpack(VALUE, SHAPE)", at, VALUE=value, SHAPE=literal(self._shape(target))
            )
        return self.statements("TARGET = VALUE", at, TARGET=target, VALUE=value)

    def visit_Assign(self, node: Node) -> Any:
        self.generic_visit(node)
        if len(node.targets) == 1:
            return self._assign(node.targets[0], node.value, node)
        if not any(map(_is_unpacking, node.targets)):
            return node
        value = self.fresh("value")
        copies = [line for target in node.targets for line in self._assign(target, value, node)]
        return self.statements("VALUE = X", node, VALUE=value, X=node.value) + copies

    def visit_For(self, node: Node) -> Node:
        self.generic_visit(node)
        item = self.fresh("item")
        node.body = self._assign(node.target, item, node.target) + node.body
        node.target = gast.copy_location(name(item, gast.Store), node.target)
        return node

    def visit_Starred(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load):
            node.value = self.expr("_cg.spread(ITEMS)", node, ITEMS=node.value)
        return node

    def visit_keyword(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.arg is None:
            node.value = self.expr("_cg.spread_keywords(X)", node.value, X=node.value)
        return node


def _is_unpacking(target: Node) -> bool:
    return isinstance(target, (gast.Tuple, gast.List))


class ConvertAccess(Converter):
    """Convert variables that are not local, attributes, items and calls."""

    def __init__(self, free_names: tuple[str, ...]) -> None:
        super().__init__()
        # For each enclosing function, innermost last: its variables, and its `global` names.
        self.scopes = [(frozenset(free_names), frozenset[str]())]

    def function_body(self, function: Node) -> list[Node]:
        self.scopes.append((local_names(function), declared(function, gast.Global)))
        body = self.visit_all(function.body)
        self.scopes.pop()
        return body

    def visit_FunctionDef(self, node: Node) -> Node:
        super().visit_FunctionDef(node)
        node.decorator_list = [self.expr("_cg.call(F)", f, F=f) for f in node.decorator_list]
        return node

    def _home(self, word: str) -> str:
        for depth, (variables, globals_) in enumerate(reversed(self.scopes)):
            if word in globals_ or word in variables:
                return "global" if word in globals_ else "free" if depth else "local"
        return "global"

    def _global(self, node: Node, accessor: str) -> Node:
        owner = self.expr(f"_cg.{accessor}(_cg.Globals())", node)
        return gast.copy_location(gast.Attribute(owner, node.id, node.ctx), node)

    def visit_Name(self, node: Node, accessor: str = "on") -> Node:
        if is_generated(node) or isinstance(node.ctx, gast.Param):
            return node
        home = self._home(node.id)
        if home == "global":
            return self._global(node, accessor)
        if not isinstance(node.ctx, gast.Load):
            return node
        if home == "free":
            growing = ", True" if accessor == "growing" else ""
            return self.expr(f"_cg.free(lambda: X{growing})", node, X=node)
        read = node
        if getattr(node, "may_be_unbound", False):
            read = self.expr("_cg.bound(lambda: X)", node, X=node)
        if getattr(node, "is_moved", False):
            return self.expr("_cg.moved(VALUE, lambda: X)", node, VALUE=read, X=node.id)
        return read

    def visit_Attribute(self, node: Node, accessor: str = "on") -> Node:
        if is_generated(node):
            return node
        self.generic_visit(node)
        node.value = self.expr(f"_cg.{accessor}(X)", node.value, X=node.value)
        return node

    visit_Subscript = visit_Attribute

    def _access(self, node: Node, accessor: str) -> Node:
        if isinstance(node, gast.Name):
            return self.visit_Name(node, accessor)
        if isinstance(node, (gast.Attribute, gast.Subscript)):
            return self.visit_Attribute(node, accessor)
        return self.visit(node)

    def visit_AnnAssign(self, node: Node) -> Node:
        return node

    def visit_ExceptHandler(self, node: Node) -> Node:
        node.type, node.body = node.type and self.visit(node.type), self.visit_all(node.body)
        return node

    def visit_AugAssign(self, node: Node) -> Any:
        target, node.value = node.target, self.visit(node.value)
        if not isinstance(target, gast.Name) or self._home(target.id) == "global":
            node.target = self._access(target, "updating")
            return node
        read = gast.copy_location(name(target.id), target)
        read.may_be_unbound = target.may_be_unbound
        holes = {
            "OLD": self.visit(read),
            "OP": literal(OPERATORS[type(node.op)]),
            "VALUE": node.value,
        }
        return self.statements("X = _cg.augment(OLD, OP, VALUE)", node, X=target, **holes)

    def visit_NamedExpr(self, node: Node) -> Node:
        """`:=` would assign to the wrong scope from inside a generated lambda."""
        word, value = node.target.id, self.visit(node.value)
        if self._home(word) == "global":
            return self.expr(
                "_cg.assign_global(_cg.Globals(), X, V)", node, X=literal(word), V=value
            )
        return self.expr("_cg.assign(lambda: X, VALUE)", node, X=word, VALUE=value)

    def visit_Expr(self, node: Node) -> Node:
        is_call = isinstance(node.value, gast.Call)
        node.value = self.visit_Call(node.value, "run") if is_call else self.visit(node.value)
        return node

    def visit_Call(self, node: Node, caller: str = "call") -> Node:
        function = node.func
        if is_generated(function):
            return self.generic_visit(node)
        if isinstance(function, gast.Attribute) and function.attr in _GROWS:
            # A list that is only added to need not be guarded, and so may grow from call to call.
            function.value = self.expr(
                "_cg.on(X)", function, X=self._access(function.value, "growing")
            )
        else:
            function = self.visit(function)
        is_spread = any(isinstance(argument, gast.Starred) for argument in node.args)
        template = f"_cg.with_spread(_cg.{caller}, F)" if is_spread else f"_cg.{caller}(F)"
        node.func = self.expr(template, function, F=function)
        if any(keyword.arg is None for keyword in node.keywords):
            node.func = self.expr("_cg.with_keywords(F)", function, F=node.func)
        node.args, node.keywords = self.visit_all(node.args), self.visit_all(node.keywords)
        return node

    def visit_ImportFrom(self, node: Node) -> list[Node]:
        """What is imported inside a function comes from outside it, like a global."""
        lines, module = [node], literal("." * node.level + (node.module or ""))
        for alias in node.names:
            if self._home(word := alias.asname or alias.name) == "local":
                template = "X = _cg.imported(_cg.Globals(), MODULE, NAME)"
                lines += self.statements(
                    template, node, X=word, MODULE=module, NAME=literal(alias.name)
                )
        return lines
