"""Which variables a function has, where they are dead, and where they may be unbound."""

from __future__ import annotations

import gast

from congeal.jit.convert.base import FUNCTIONS, RUNTIME, Node, parameters, walk_scope

Names = frozenset[str]
_JUMPS = (gast.Return, gast.Raise, gast.Break, gast.Continue)


def declared(function: Node, statement: Node) -> Names:
    """The names in the function's `global` or `nonlocal` statements."""
    nodes = walk_scope(*function.body)
    return frozenset(word for node in nodes if isinstance(node, statement) for word in node.names)


def _names(context: type | tuple[type, ...], *nodes: Node) -> Names:
    found = (node for node in walk_scope(*nodes) if isinstance(node, gast.Name))
    return frozenset(node.id for node in found if isinstance(node.ctx, context))


def _assigned(*nodes: Node) -> Names:
    words = set(_names(gast.Store, *nodes))
    for node in walk_scope(*nodes):
        if isinstance(node, (gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef)):
            words.add(node.name)
        elif isinstance(node, gast.alias):
            words.add(node.asname or node.name.partition(".")[0])
    return frozenset(words)


def local_names(function: Node) -> Names:
    """The function's own variables."""
    words = _assigned(*function.body) | _names(gast.Del, *function.body)
    words |= {parameter.id for parameter in parameters(function)}
    words -= declared(function, gast.Global) | declared(function, gast.Nonlocal)
    return frozenset(word for word in words if not word.startswith(RUNTIME))


def _reads(*nodes: Node) -> Names:
    updated = (node.target for node in nodes if isinstance(node, gast.AugAssign))
    return _names((gast.Load, gast.Del), *nodes) | _names(gast.Store, *updated)


def _certainly_assigned(statement: Node) -> Names:
    """`:=` may be skipped by `and` or `or`, and a bare annotation assigns nothing."""
    if isinstance(statement, gast.AnnAssign):
        return frozenset()
    walrus = (node.target for node in walk_scope(statement) if isinstance(node, gast.NamedExpr))
    return _assigned(statement) - _names(gast.Store, *walrus)


class Liveness:
    """Sets `dead` on each branch and loop: variables that nothing reads once its paths meet."""

    def __init__(self, function: Node) -> None:
        scopes = (
            n for n in walk_scope(*function.body) if isinstance(n, (*FUNCTIONS, gast.ClassDef))
        )
        captured = {n.id for scope in scopes for n in gast.walk(scope) if isinstance(n, gast.Name)}
        self.candidates = local_names(function) - captured
        self.on_break = self.on_continue = self.on_raise = Names()
        self.block(function.body, Names())

    def block(self, statements: list[Node], live: Names) -> Names:
        """The variables that are live before the statements, given those live after."""
        for statement in reversed(statements):
            live = self.statement(statement, live | self.on_raise)
        return live | self.on_raise

    def statement(self, node: Node, live: Names) -> Names:
        match node:
            case gast.If():
                self._mark(node, live)
                return (
                    _reads(node.test) | self.block(node.body, live) | self.block(node.orelse, live)
                )
            case gast.While() | gast.For():
                return self._loop(node, live)
            case gast.Try() | gast.With():
                return self._protected(node, live)
            case gast.Break():
                return self.on_break
            case gast.Continue():
                return self.on_continue
            case gast.Return() | gast.Raise():
                return _reads(node)
            case gast.Expr(value=gast.Call(func=gast.Attribute(attr="append"), args=[item])):
                self._mark_moves(node, item, live)
        return (live - _certainly_assigned(node)) | _reads(node)

    def _mark(self, node: Node, live: Names) -> None:
        node.dead = tuple(sorted((self.candidates & _assigned(node)) - live))

    def _mark_moves(self, statement: Node, item: Node, live: Names) -> None:
        """Set `is_moved` on a variable that is appended to a list, and never read again."""
        words = [node.id for node in walk_scope(statement) if isinstance(node, gast.Name)]
        for node in item.elts if isinstance(item, gast.Tuple) else [item]:
            if isinstance(node, gast.Name):
                node.is_moved = node.id in self.candidates - live and words.count(node.id) == 1

    def _loop(self, node: Node, after: Names) -> Names:
        is_for = isinstance(node, gast.For)
        head = self.block(node.orelse, after) | _reads(node.target if is_for else node.test)
        outer = self.on_break, self.on_continue
        while True:
            self.on_break, self.on_continue = after, head
            entry = self.block(node.body, head) - (_assigned(node.target) if is_for else Names())
            if entry <= head:
                break
            head |= entry
        self.on_break, self.on_continue = outer
        self._mark(node, head | after)
        return head | _reads(node.iter) if is_for else head

    def _protected(self, node: Node, after: Names) -> Names:
        """Control may leave the body anywhere, so what is read afterwards is live throughout."""
        is_try, outer = isinstance(node, gast.Try), self.on_raise
        rest = [*node.handlers, *node.orelse, *node.finalbody] if is_try else node.items
        self.on_raise = live = after | _reads(*rest) | self.on_break | self.on_continue
        blocks = [*(h.body for h in node.handlers), node.orelse, node.finalbody] if is_try else []
        for block in (*blocks, node.body):
            live |= self.block(block, self.on_raise)
        self.on_raise = outer
        return live


class Boundness:
    """Sets `may_be_unbound` on each read of a variable that some path has not assigned."""

    def __init__(self, function: Node) -> None:
        self.everything = local_names(function)
        handlers = [n for n in walk_scope(*function.body) if isinstance(n, gast.ExceptHandler)]
        self.deleted = _names(gast.Del, *function.body) | {h.name.id for h in handlers if h.name}
        self.block(function.body, frozenset(parameter.id for parameter in parameters(function)))

    def block(self, statements: list[Node], bound: Names) -> Names:
        """The variables that are bound after the statements, given those bound before."""
        for statement in statements:
            bound = self.statement(statement, bound)
        return bound

    def statement(self, node: Node, bound: Names) -> Names:
        match node:
            case gast.If():
                self._mark(bound, node.test)
                return self.block(node.body, bound) & self.block(node.orelse, bound)
            case gast.While():
                self._mark(bound, node.test)
                blocks = [(node.body, bound), (node.orelse, bound)]
            case gast.For():
                self._mark(bound, node.iter, node.target)
                blocks = [(node.body, bound | _assigned(node.target)), (node.orelse, bound)]
            case gast.With():
                self._mark(bound, *node.items)
                blocks = [(node.body, bound | _assigned(*node.items))]
            case gast.Try():
                bodies = (node.body, *(h.body for h in node.handlers), node.orelse, node.finalbody)
                blocks = [(body, bound) for body in bodies]
            case _:
                self._mark(bound, node)
                return (
                    self.everything
                    if isinstance(node, _JUMPS)
                    else bound | _certainly_assigned(node)
                )
        for body, before in blocks:
            self.block(body, before)
        return bound

    def _mark(self, bound: Names, *nodes: Node) -> None:
        for node in walk_scope(*nodes):
            if isinstance(node, gast.Name):
                node.may_be_unbound = node.id not in bound or node.id in self.deleted
