"""Finds the syntax tree of a code object, and makes sure that it still is that code."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

import gast

from congeal.jit.convert.base import RUNTIME, Node, name, parameters, placed

_NOISE = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "RESUME", "COPY_FREE_VARS", "MAKE_CELL", "PRECALL"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


class Unconvertible(Exception):
    """A function has to run as it is; the message says why."""


def find_definition(code: CodeType, module_globals: dict[str, Any]) -> Node:
    """The `def` of `code`, without decorators and defaults, and with private names spelled out."""
    linecache.lazycache(code.co_filename, module_globals)
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, module_globals))
        for node, owner in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
            definition = _bare(gast.ast_to_gast(node), owner)
            if _is_same_code(compile_definition(definition, code), code):
                return definition
        linecache.checkcache(code.co_filename)  # the cached text may be the stale one
    raise Unconvertible("its source has changed since import" if text else "it has no source")


def compile_definition(definition: Node, original: CodeType) -> CodeType:
    """Code that has the original's file, and its free variables as well as the runtime."""
    function = gast.gast_to_ast(definition)
    function.name = f"{RUNTIME}_function"  # so that it does not hide a global of its own name
    factory: Any = ast.parse(f"def factory({', '.join((RUNTIME, *original.co_freevars))}): pass")
    factory.body[0].body = [function]
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the import has shown them
        tree = ast.fix_missing_locations(factory)
        module = compile(tree, original.co_filename, "exec", flags, dont_inherit=True)
    return next(nested_code(next(nested_code(module))))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code objects directly inside `code`."""
    return (item for item in code.co_consts if isinstance(item, CodeType))


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[str, int], list[tuple[ast.AST, str]]]:
    """Each function of a file, with its class, by name and first line."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            stack: list[tuple[ast.AST, str]] = [(ast.parse(text), "")]
    except (SyntaxError, ValueError):
        return {}
    found: dict[tuple[str, int], list[tuple[ast.AST, str]]] = {}
    while stack:
        node, owner = stack.pop()
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append((node, owner))
        elif isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(part.lineno for part in node.decorator_list)])
            found.setdefault((node.name, first_line), []).append((node, owner))
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        stack.extend((child, owner) for child in ast.iter_child_nodes(node))
    return found


def as_definition(function_name: str, args: Node, body: list[Node], at: Node) -> Node:
    """A `def` at the position of `at`."""
    definition = gast.parse("def f(): pass").body[0]
    definition.name, definition.args, definition.body = function_name, args, body
    return gast.copy_location(definition, at)


def _bare(node: Node, owner: str) -> Node:
    is_lambda = isinstance(node, gast.Lambda)
    body = [gast.copy_location(gast.Return(node.body), node.body)] if is_lambda else node.body
    definition = as_definition("function" if is_lambda else node.name, node.args, body, node)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for parameter in parameters(node):
        parameter.annotation = None
    if owner.strip("_"):
        for child in (node.args, *body):
            _mangle(child, "_" + owner.lstrip("_"))
    return definition


def _mangle(node: Node, prefix: str) -> None:
    """Spell out private names, which the compiler does only inside a class statement."""

    def spelled(word: str) -> str:
        return prefix + word if word.startswith("__") and not word.endswith("__") else word

    if isinstance(node, gast.Name):
        node.id = spelled(node.id)
    elif isinstance(node, gast.Attribute):
        node.attr = spelled(node.attr)
    elif isinstance(node, gast.FunctionDef):
        node.name = spelled(node.name)
    elif isinstance(node, (gast.Global, gast.Nonlocal)):
        node.names = [spelled(word) for word in node.names]
    if not isinstance(node, gast.ClassDef):
        for child in gast.iter_child_nodes(node):
            _mangle(child, prefix)


def make_super_explicit(function: Node) -> None:
    """`super()` reads its frame, which is another one inside a generated function."""
    receiver = [*function.args.posonlyargs, *function.args.args][:1]
    pending = list(function.body)
    while pending:
        node = pending.pop()
        is_super = isinstance(node, gast.Call) and getattr(node.func, "id", "") == "super"
        if is_super and receiver and not node.args:
            node.args = [placed(name(word), node) for word in ("__class__", receiver[0].id)]
        if not isinstance(node, (gast.ClassDef, gast.FunctionDef)):
            pending.extend(gast.iter_child_nodes(node))


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """What the code does, without the details that depend on how its file was compiled."""
    for instruction in dis.get_instructions(code):
        operation, argument = instruction.opname, instruction.argval
        if isinstance(argument, CodeType):
            yield from _instructions(argument)
        elif isinstance(argument, str) and "<locals>" in argument:
            continue
        elif operation not in _NOISE:
            operation = operation.replace("LOAD_METHOD", "LOAD_ATTR")
            argument = argument if isinstance(argument, frozenset) else repr(argument)
            yield operation, None if instruction.opcode in _JUMPS else argument


def _is_same_code(candidate: CodeType, code: CodeType) -> bool:
    count = code.co_argcount + code.co_kwonlyargcount
    if candidate.co_varnames[:count] != code.co_varnames[:count]:
        return False
    mine, theirs = list(_instructions(candidate)), list(_instructions(code))
    if any("@py" in str(argument) for _, argument in theirs):  # pytest has rewritten its asserts
        loaded = {argument for kind, argument in mine if kind in ("LOAD_GLOBAL", "LOAD_ATTR")}
        return loaded <= {argument for _, argument in theirs}
    return mine == theirs
