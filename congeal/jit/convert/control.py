"""Converts statements that steer control.

The user's statements stay where they are, in one frame. Each becomes the body of a `with` whose
manager may swallow a jump and run another path, or of a loop whose driver may run it again.
"""

from __future__ import annotations

from typing import Any

import gast

from congeal.jit.convert.analysis import declared
from congeal.jit.convert.base import Converter, Node, literal, name, placed, walk_scope

_FRAME = """
with _cg.Frame(lambda: VARIABLES) as _cg_frame:
    BODY
return _cg_frame.result
"""
_CASE = """
with BRANCHES:
    if BRANCHES.undecided and BRANCHES.test(TEST):
        BODY
"""
_OTHERWISE = """
with BRANCHES:
    if BRANCHES.undecided:
        BODY
"""
_WHILE = """
for _cg_testing in LOOP.repeat():
    with LOOP:
        if _cg_testing:
            LOOP.test(TEST)
        else:
            BODY
LOOP.finish()
"""
_FOR = """
for ITEM in LOOP.over(ITEMS):
    with LOOP:
        BODY
LOOP.finish()
"""
_LOOP_WITH_ELSE = """
LOOP = _cg.Loop(_cg_frame, DEAD, has_else=True)
with LOOP.breaks:
    PASSES
    ORELSE
"""
_TRY = """
ATTEMPT = _cg.Try(lambda: TYPES)
with ATTEMPT:
    BODY
    ATTEMPT.passed()
    ORELSE
for _cg_error in ATTEMPT.caught():
    with ATTEMPT:
        HANDLE
ATTEMPT.finish()
"""
_FINALLY = """
CLEANUP = _cg.Finally()
with CLEANUP:
    BODY
FINAL
CLEANUP.resume()
"""


class ConvertControl(Converter):
    """Convert `if`, loops, jumps, `try`, `with`, `raise` and `yield`."""

    def __init__(self) -> None:
        super().__init__()
        self.loops: list[str] = []

    def function_body(self, function: Node) -> list[Node]:
        shared = {kind: declared(function, kind) for kind in (gast.Global, gast.Nonlocal)}
        start = 1 if gast.get_docstring(function) is not None else 0
        head = function.body[:start]
        head += [placed(kind(sorted(words)), function) for kind, words in shared.items() if words]
        for word in sorted(function.walrus_targets & function.variables):  # keeps them local
            head += self.statements("X: object", function, X=word)
        variables = [name(word) for word in sorted(function.variables | shared[gast.Nonlocal])]
        holes = {
            "VARIABLES": gast.List(variables, gast.Load()),
            "BODY": self.visit_all(function.body[start:]),
        }
        return head + self.statements(_FRAME, function, **holes)

    def visit_Global(self, node: Node) -> Node:
        return placed(gast.Pass(), node)  # declared once, above the frame

    visit_Nonlocal = visit_Global

    def visit_If(self, node: Node) -> list[Node]:
        branches = self.fresh("if")
        start = "BRANCHES = _cg.Branches(_cg_frame, DEAD)"
        lines = self.statements(start, node, BRANCHES=branches, DEAD=literal(node.dead))
        rest = [node]
        while len(rest) == 1 and isinstance(case := rest[0], gast.If):
            holes = {"TEST": self.visit(case.test), "BODY": self.visit_all(case.body)}
            lines += self.statements(_CASE, case, BRANCHES=branches, **holes)
            rest = case.orelse
        if rest:
            lines += self.statements(_OTHERWISE, node, BRANCHES=branches, BODY=self.visit_all(rest))
        return lines + self.statements("BRANCHES.join()", node, BRANCHES=branches)

    def _loop(self, node: Node, template: str, **holes: Any) -> list[Node]:
        loop = self.fresh("loop")
        self.loops.append(loop)
        passes = self.statements(template, node, LOOP=loop, BODY=self.visit_all(node.body), **holes)
        self.loops.pop()
        outer = _LOOP_WITH_ELSE if node.orelse else "LOOP = _cg.Loop(_cg_frame, DEAD)\nPASSES"
        holes = {
            "DEAD": literal(node.dead),
            "PASSES": passes,
            "ORELSE": self.visit_all(node.orelse),
        }
        return self.statements(outer, node, LOOP=loop, **holes)

    def visit_While(self, node: Node) -> list[Node]:
        return self._loop(node, _WHILE, TEST=self.visit(node.test))

    def visit_For(self, node: Node) -> list[Node]:
        return self._loop(node, _FOR, ITEM=node.target, ITEMS=self.visit(node.iter))

    def visit_Break(self, node: Node) -> list[Node]:
        return self.statements("raise LOOP.break_()", node, LOOP=self.loops[-1])

    def visit_Continue(self, node: Node) -> list[Node]:
        return self.statements("raise LOOP.continue_()", node, LOOP=self.loops[-1])

    def visit_Return(self, node: Node) -> list[Node]:
        value = self.visit(node.value) if node.value else literal(None)
        return self.statements("raise _cg_frame.return_(VALUE)", node, VALUE=value)

    def visit_Raise(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.exc:
            node.exc = self.expr("_cg.exception(X)", node.exc, X=node.exc)
        return node

    def visit_Yield(self, node: Node) -> Node:
        node.value = self.visit(node.value) if node.value else literal(None)
        node.value = self.expr("_cg_frame.yielding(X)", node, X=node.value)
        return self.expr("_cg_frame.resumed(X)", node, X=node)

    def visit_With(self, node: Node) -> Node:
        self.generic_visit(node)
        (item,) = node.items
        item.context_expr = self.expr("_cg.Context(X)", item.context_expr, X=item.context_expr)
        return node

    def visit_Try(self, node: Node) -> list[Node]:
        lines = self.visit_all(node.body)
        if node.handlers:
            attempt, handlers = self.fresh("try"), self.visit_all(node.handlers)
            throw = self.statements("raise _cg_error", node)
            holes = {
                "TYPES": gast.List([h.type or literal(None) for h in handlers], gast.Load()),
                "ORELSE": self.visit_all(node.orelse),
                "HANDLE": [placed(gast.Try(throw, handlers, [], []), node)],
            }
            lines = self.statements(_TRY, node, ATTEMPT=attempt, BODY=lines, **holes)
        if node.finalbody:
            holes = {"BODY": lines, "FINAL": self.visit_all(node.finalbody)}
            lines = self.statements(_FINALLY, node, CLEANUP=self.fresh("finally"), **holes)
        return lines


def walrus_targets(function: Node) -> frozenset[str]:
    """The names that the function assigns with `:=`."""
    nodes = walk_scope(*function.body)
    return frozenset(node.target.id for node in nodes if isinstance(node, gast.NamedExpr))
