"""Turns the richer syntax into functions, loops and `if`, so that only those need staging."""

from __future__ import annotations

from typing import Any

import gast

from congeal.jit.convert.analysis import declared
from congeal.jit.convert.base import Converter, Node, literal, name, placed
from congeal.jit.convert.source import as_definition

_COLLECT = {
    gast.ListComp: ("listcomp", "RESULT = []", "RESULT.append(ITEM)"),
    gast.SetComp: ("setcomp", "RESULT = {*()}", "RESULT.add(ITEM)"),
    gast.DictComp: ("dictcomp", "RESULT = {}", "KEPT = KEY\nRESULT[KEPT] = ITEM"),
    gast.GeneratorExp: ("genexpr", "", "yield ITEM"),
}


class LowerStatements(Converter):
    """Spell out `assert`, `yield from`, annotations, and `with` on several managers."""

    def visit_Assert(self, node: Node) -> Any:
        template = "if not TEST:\n raise _cg.AssertionError(MESSAGE)" if __debug__ else "pass"
        return self.statements(template, node, TEST=node.test, MESSAGE=[node.msg] * bool(node.msg))

    def visit_Expr(self, node: Node) -> Any:
        if not isinstance(node.value, gast.YieldFrom):
            return node
        template = "for ITEM in ITEMS:\n _cg.nothing_sent((yield ITEM))"
        return self.statements(template, node, ITEM=self.variable("item"), ITEMS=node.value.value)

    def visit_AnnAssign(self, node: Node) -> Any:
        if node.value is None:
            return placed(gast.Pass(), node)
        return self.statements("TARGET = VALUE", node, TARGET=node.target, VALUE=node.value)

    def visit_With(self, node: Node) -> Node:
        if len(node.items) > 1:
            inner = gast.copy_location(gast.With(node.items[1:], node.body, None), node)
            node.items, node.body = node.items[:1], [inner]
        return self.generic_visit(node)


class LowerFunctions(Converter):
    """Make each lambda and comprehension a `def` at the top of the enclosing function.

    Where a `def` stands does not matter, because it shares variables with that function by cell.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hoisted: list[list[Node]] = []

    def function_body(self, function: Node) -> list[Node]:
        self.hoisted.append([])
        body = self.visit_all(function.body)
        start = 1 if gast.get_docstring(function) is not None else 0
        return body[:start] + self.hoisted.pop() + body[start:]

    def _hoist(self, kind: str, args: Node, body: list[Node], at: Node) -> str:
        definition = self.visit(as_definition(self.fresh(kind), args, body, at))
        self.hoisted[-1].append(definition)
        return definition.name

    def visit_Lambda(self, node: Node) -> Node:
        args = node.args
        defaults = self.visit_all(args.defaults)
        keywords = [
            gast.keyword(parameter.id, self.visit(default))
            for parameter, default in zip(args.kwonlyargs, args.kw_defaults, strict=True)
            if default
        ]
        args.defaults, args.kw_defaults = [], [None] * len(args.kwonlyargs)
        body = self.statements("return VALUE", node.body, VALUE=node.body)
        function = self._hoist("lambda", args, body, node)
        call = self.expr("_cg.with_defaults(F, DEFAULTS)", node, F=function, DEFAULTS=defaults)
        call.keywords = [placed(keyword, node) for keyword in keywords]
        return call

    def _comprehension(self, node: Node) -> Node:
        kind, start, collect = _COLLECT[type(node)]
        first, items, result = node.generators[0], self.variable("items"), self.variable("result")
        outermost, first.iter = self.visit(first.iter), placed(name(items), node)
        shared = self._share_walrus_targets(node)
        parts = {"KEY": node.key, "ITEM": node.value} if kind == "dictcomp" else {"ITEM": node.elt}
        body = self.statements(collect, node, RESULT=result, KEPT=self.variable("key"), **parts)
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                body = self.statements("if TEST:\n BODY", test, TEST=test, BODY=body)
            loop = {"TARGET": clause.target, "ITEMS": clause.iter, "BODY": body}
            body = self.statements("for TARGET in ITEMS:\n BODY", node, **loop)
        if start:
            body = self.statements(f"{start}\nBODY\nreturn RESULT", node, RESULT=result, BODY=body)
        args = self.expr("lambda ITEMS: None", node, ITEMS=items).args
        function = self._hoist(kind, args, shared + body, node)
        return self.expr("F(ITEMS)", node, F=function, ITEMS=outermost)

    def _share_walrus_targets(self, node: Node) -> list[Node]:
        """`:=` in a comprehension assigns to the function around it."""
        targets = {x.target.id for x in gast.walk(node) if isinstance(x, gast.NamedExpr)}
        function, statements = self.functions[-1], []
        for target in sorted(targets):
            is_global = target in declared(function, gast.Global)
            statements.append(placed((gast.Global if is_global else gast.Nonlocal)([target]), node))
            if not is_global and target not in declared(function, gast.Nonlocal):
                self.hoisted[-1] += self.statements("TARGET: object", node, TARGET=target)
        return statements

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _comprehension


class LowerMatch(Converter):
    """Turn `match` into a ladder of `if`, with each pattern as a test that binds through `:=`."""

    def visit_Match(self, node: Node) -> list[Node]:
        subject, ladder = self.variable("subject"), list[Node]()
        for case in reversed(node.cases):
            tests = self._tests(case.pattern, subject) + [case.guard] * bool(case.guard)
            body = self.visit_all(case.body)
            ladder = (
                [placed(gast.If(self._all(tests), body, ladder), case.pattern)] if tests else body
            )
        return (
            self.statements("SUBJECT = VALUE", node, SUBJECT=subject, VALUE=node.subject) + ladder
        )

    def _all(self, tests: list[Node]) -> Node:
        return (
            gast.BoolOp(gast.And(), tests)
            if len(tests) > 1
            else tests[0]
            if tests
            else literal(True)
        )

    def _bind(self, target: str | None, value: Any, at: Node) -> list[Node]:
        return [self.expr("_cg.matched((X := VALUE))", at, X=target, VALUE=value)] if target else []

    def _part(self, pattern: Node, template: str, **holes: Any) -> list[Node]:
        part = self.variable("part")
        value = self.expr(template, pattern, **holes)
        return self._bind(part, value, pattern) + self._tests(pattern, part)

    def _tests(self, pattern: Node, subject: str) -> list[Node]:
        def test(template: str, **holes: Any) -> list[Node]:
            return [self.expr(template, pattern, S=subject, **holes)]

        match pattern:
            case gast.MatchValue():
                return test("S == VALUE", VALUE=pattern.value)
            case gast.MatchSingleton():
                return test("S is VALUE", VALUE=literal(pattern.value))
            case gast.MatchOr():
                options = [self._all(self._tests(option, subject)) for option in pattern.patterns]
                return [placed(gast.BoolOp(gast.Or(), options), pattern)]
            case gast.MatchAs():
                inner = self._tests(pattern.pattern, subject) if pattern.pattern else []
                return inner + self._bind(pattern.name, subject, pattern)
            case gast.MatchSequence():
                return self._sequence_tests(pattern, subject)
            case gast.MatchMapping():
                tests = test("_cg.is_mapping(S)")
                keys = [self.variable("key") for _ in pattern.keys]
                for key, value, inner in zip(keys, pattern.keys, pattern.patterns, strict=True):
                    tests += test("(K := VALUE) in S", K=key, VALUE=value)
                    tests += self._part(inner, "S[K]", S=subject, K=key)
                (rest,) = test("_cg.without_keys(S, KEYS)", KEYS=[name(key) for key in keys])
                return tests + self._bind(pattern.rest, rest, pattern)
        cls = self.variable("class")
        tests = test("_cg.is_instance(S, (C := CLASS))", C=cls, CLASS=pattern.cls)
        keywords = zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True)
        for field, inner in (*enumerate(pattern.patterns), *keywords):
            tests += test("_cg.has_field(S, C, FIELD)", C=cls, FIELD=literal(field))
            tests += self._part(
                inner, "_cg.field(S, C, FIELD)", S=subject, C=cls, FIELD=literal(field)
            )
        return tests

    def _sequence_tests(self, pattern: Node, subject: str) -> list[Node]:
        count = len(pattern.patterns)
        star = next(
            (i for i, p in enumerate(pattern.patterns) if isinstance(p, gast.MatchStar)), count
        )
        shape = {"COUNT": literal(count - (star < count)), "OPEN": literal(star < count)}
        tests = [self.expr("_cg.is_sequence(S, COUNT, OPEN)", pattern, S=subject, **shape)]
        for index, inner in enumerate(pattern.patterns):
            if index == star:
                ends = {"START": literal(star), "STOP": literal(star + 1 - count or None)}
                tests += self._bind(
                    inner.name, self.expr("[*S][START:STOP]", inner, S=subject, **ends), inner
                )
            else:
                position = literal(index if index < star else index - count)
                tests += self._part(inner, "S[AT]", S=subject, AT=position)
        return tests
