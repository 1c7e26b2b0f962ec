"""Converts operators, displays and string formatting."""

from __future__ import annotations

import gast

from congeal.jit.convert.base import Converter, Node, literal, walk_scope

OPERATORS = {
    gast.Add: "add", gast.Sub: "sub", gast.Mult: "mul", gast.Div: "truediv", gast.Mod: "mod",
    gast.FloorDiv: "floordiv", gast.Pow: "pow", gast.MatMult: "matmul", gast.BitAnd: "and",
    gast.BitOr: "or", gast.BitXor: "xor", gast.LShift: "lshift", gast.RShift: "rshift",
}  # fmt: skip
_SIGNS = {gast.USub: "neg", gast.UAdd: "pos", gast.Invert: "invert"}


def _can_defer(*nodes: Node) -> bool:
    """Whether the nodes mean the same inside a lambda."""
    return not any(isinstance(node, (gast.Yield, gast.YieldFrom)) for node in walk_scope(*nodes))


class ConvertLogic(Converter):
    """Convert `and`, `or`, `not`, `x if c else y`, and comparisons."""

    def _test(self, node: Node) -> Node:
        """Where only the truth of `and` and `or` matters, their operands need not be merged."""
        if not isinstance(node, gast.BoolOp):
            return self.visit(node)
        operands = [self.expr("_cg.truth(X)", x, X=self._test(x)) for x in node.values]
        return self._chain(node, operands)

    def _chain(self, node: Node, operands: list[Node]) -> Node:
        if not _can_defer(*operands[1:]):
            node.values = operands
            return node
        function, result = "and_" if isinstance(node.op, gast.And) else "or_", operands[-1]
        for operand in reversed(operands[:-1]):
            result = self.expr(f"_cg.{function}(A, lambda: B)", node, A=operand, B=result)
        return result

    def visit_BoolOp(self, node: Node) -> Node:
        return self._chain(node, self.visit_all(node.values))

    def visit_If(self, node: Node) -> Node:
        node.test = self._test(node.test)
        node.body, node.orelse = self.visit_all(node.body), self.visit_all(node.orelse)
        return node

    visit_While = visit_If

    def visit_IfExp(self, node: Node) -> Node:
        node.test = self._test(node.test)
        node.body, node.orelse = self.visit(node.body), self.visit(node.orelse)
        if not _can_defer(node.body, node.orelse):
            return node
        holes = {"TEST": node.test, "A": node.body, "B": node.orelse}
        return self.expr("_cg.choose(TEST, lambda: A, lambda: B)", node, **holes)

    def visit_UnaryOp(self, node: Node) -> Node:
        if not isinstance(node.op, gast.Not):
            return self.generic_visit(node)
        return self.expr("_cg.not_(X)", node, X=self._test(node.operand))

    def visit_Compare(self, node: Node) -> Node:
        self.generic_visit(node)
        first, *rest = [
            (literal(type(op).__name__), right)
            for op, right in zip(node.ops, node.comparators, strict=True)
        ]
        if not _can_defer(*node.comparators[1:]):
            return node
        links = [self.expr("(OP, lambda: X)", node, OP=op, X=right) for op, right in rest]
        holes = {"A": node.left, "OP": first[0], "B": first[1], "LINKS": links}
        return self.expr("_cg.compare(A, OP, B, LINKS)", node, **holes)


class ConvertFormatting(Converter):
    """Convert f-strings, whose values may not be known yet."""

    def visit_JoinedStr(self, node: Node) -> Node:
        return self.expr("_cg.join_text(PARTS)", node, PARTS=self.visit_all(node.values))

    def visit_FormattedValue(self, node: Node) -> Node:
        holes = {
            "VALUE": self.visit(node.value),
            "CONVERSION": literal("" if node.conversion == -1 else chr(node.conversion)),
            "SPEC": self.visit(node.format_spec) if node.format_spec else literal(""),
        }
        return self.expr("_cg.formatted(VALUE, CONVERSION, SPEC)", node, **holes)


class ConvertOperators(Converter):
    """Convert arithmetic, which may run the user's methods, and displays that hash their keys."""

    def visit_BinOp(self, node: Node) -> Node:
        self.generic_visit(node)
        holes = {"A": node.left, "OP": literal(OPERATORS[type(node.op)]), "B": node.right}
        return self.expr("_cg.binary(A, OP, B)", node, **holes)

    def visit_UnaryOp(self, node: Node) -> Node:
        self.generic_visit(node)
        if type(node.op) not in _SIGNS or isinstance(node.operand, gast.Constant):
            return node
        return self.expr(
            "_cg.unary(OP, X)", node, OP=literal(_SIGNS[type(node.op)]), X=node.operand
        )

    def visit_Set(self, node: Node) -> Node:
        self.generic_visit(node)
        if all(isinstance(item, gast.Constant) for item in node.elts):
            return node
        return self.expr("_cg.new_set([ITEMS])", node, ITEMS=node.elts)

    def visit_Dict(self, node: Node) -> Node:
        self.generic_visit(node)
        if all(isinstance(key, gast.Constant) for key in node.keys):
            return node
        entries = [
            self.expr("(K, V)", value, K=key, V=value) if key else self.expr("(V,)", value, V=value)
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        return self.expr("_cg.new_dict(ENTRIES)", node, ENTRIES=entries)
