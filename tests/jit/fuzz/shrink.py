"""Makes a program smaller for as long as its verdict stays the same."""

import ast
import warnings

_BLOCKS = ("body", "orelse", "finalbody")


def _smaller_statements(statement):
    """Lists of statements to try in the place of one."""
    yield []
    if not isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
        for holder in (statement, *clauses):
            yield from filter(None, (getattr(holder, name, None) for name in _BLOCKS))


def _smaller_expressions(node):
    if isinstance(node, (ast.Call, ast.Subscript, ast.BinOp)):
        yield from (ast.Name("v_x", ast.Load()), ast.Constant(1))
    yield from (x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr))
    if isinstance(node, (ast.List, ast.Tuple)):
        for at in range(len(node.elts)):
            yield type(node)(node.elts[:at] + node.elts[at + 1 :], ast.Load())


def _edits(tree, kind):
    """A node, one of its fields, and something smaller to put there."""
    for node in ast.walk(tree):
        for name, value in () if isinstance(node, ast.JoinedStr) else ast.iter_fields(node):
            if isinstance(value, kind):
                yield from ((node, name, x) for x in _smaller_expressions(value))
            for at, child in enumerate(value) if isinstance(value, list) else ():
                if isinstance(child, kind):
                    smaller = ([x] for x in _smaller_expressions(child))
                    for part in _smaller_statements(child) if kind is ast.stmt else smaller:
                        new = value[:at] + part + value[at + 1 :]
                        yield node, name, new or [ast.Pass()] * (name == "body")


def _edited(tree, node, name, new):
    """The source with the edit, or None if it is no program. The tree stays as it was."""
    old = getattr(node, name)
    setattr(node, name, new)
    try:
        with warnings.catch_warnings(action="error"):
            compile(source := ast.unparse(tree) + "\n", "", "exec")
    except SyntaxError:
        return None
    finally:
        setattr(node, name, old)
    return source if "def main(" in source else None


def shrink(source, still_fails):
    """A short source for which `still_fails` holds."""
    for kind in (ast.stmt, ast.expr, ast.stmt):
        position = 0
        while position < len(edits := list(_edits(tree := ast.parse(source), kind))):
            for edit in edits[position:]:
                variant = _edited(tree, *edit)
                if variant and len(variant) < len(source) and still_fails(variant):
                    source = variant
                    break
                position += 1
    return source
