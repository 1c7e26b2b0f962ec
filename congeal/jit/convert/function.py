"""Runs the converters over a function, and builds the result on its real globals and cells."""

from __future__ import annotations

import ast
import inspect
import re
import weakref
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import gast

from congeal.jit.convert.access import ConvertAccess, ConvertUnpacking
from congeal.jit.convert.analysis import Boundness, Liveness, local_names
from congeal.jit.convert.base import RUNTIME, Converter, Node
from congeal.jit.convert.control import ConvertControl, walrus_targets
from congeal.jit.convert.expressions import ConvertFormatting, ConvertLogic, ConvertOperators
from congeal.jit.convert.lowering import LowerFunctions, LowerMatch, LowerStatements
from congeal.jit.convert.source import (
    Unconvertible,
    compile_definition,
    find_definition,
    make_super_explicit,
)

_READS_ITS_FRAME = {"locals", "eval", "exec"}

# By the id of the original code, since equal code objects can come from different files.
_results: dict[int, CodeType | str] = {}


class _Analyse(Converter):
    def function_body(self, function: Node) -> list[Node]:
        Liveness(function)
        Boundness(function)
        function.variables, function.walrus_targets = (
            local_names(function),
            walrus_targets(function),
        )
        return super().function_body(function)


def is_converted(function: FunctionType) -> bool:
    """Whether the function came from `convert`, or was defined inside one that did."""
    return RUNTIME in function.__code__.co_freevars


def convert(function: FunctionType, runtime: ModuleType) -> FunctionType:
    """A function that does the same through calls of `runtime`."""
    code = function.__code__
    if id(code) not in _results:
        try:
            _results[id(code)] = _compile(_rewrite(function), code)
        except Unconvertible as reason:
            _results[id(code)] = str(reason)
        weakref.finalize(code, _results.pop, id(code), None)
    result = _results[id(code)]
    if isinstance(result, str):
        raise Unconvertible(result)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(runtime)
    closure = tuple(cells[word] for word in result.co_freevars)
    converted = FunctionType(
        result, function.__globals__, function.__name__, function.__defaults__, closure
    )
    converted.__kwdefaults__, converted.__qualname__ = (
        function.__kwdefaults__,
        function.__qualname__,
    )
    return converted


def converted_source(function: FunctionType) -> str:
    """The text of the rewritten function."""
    return ast.unparse(ast.fix_missing_locations(gast.gast_to_ast(_rewrite(function))))


def _rewrite(function: FunctionType) -> Node:
    code = function.__code__
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Unconvertible("it is a coroutine")
    definition = find_definition(code, function.__globals__)
    for node in gast.walk(definition):
        if isinstance(node, gast.TryStar):
            raise Unconvertible("it uses `except*`")
        callee = getattr(node.func, "id", "") if isinstance(node, gast.Call) else ""
        if callee in _READS_ITS_FRAME or (callee in ("vars", "dir") and not node.args):
            raise Unconvertible(f"it calls `{callee}`")
    if "__class__" in code.co_freevars:
        make_super_explicit(definition)
    for converter in (
        LowerStatements(),
        LowerMatch(),
        LowerFunctions(),
        _Analyse(),
        ConvertFormatting(),
        ConvertOperators(),
        ConvertUnpacking(),
        ConvertAccess(code.co_freevars),
        ConvertLogic(),
        ConvertControl(),
    ):
        definition = converter.visit(definition)
    return definition


def _compile(definition: Node, original: CodeType) -> CodeType:
    try:
        code = compile_definition(definition, original)
    except SyntaxError as error:
        if "nested blocks" in error.msg:
            raise Unconvertible("its statements are nested too deeply; split it") from None
        raise
    return _renamed(code, original.co_name, original.co_qualname)


def _renamed(code: CodeType, name: str, qualname: str) -> CodeType:
    """Give the functions the names that tracebacks show for the original."""

    def inner(item: Any) -> Any:
        if not isinstance(item, CodeType):
            return item
        if item.co_name == "<lambda>":  # generated, as the user's lambdas have become `def`
            return _renamed(item, name, qualname)
        word = re.sub(rf"^{RUNTIME}_([a-z]+)\d+$", r"<\1>", item.co_name)
        return _renamed(item, word, f"{qualname}.<locals>.{word}")

    return code.replace(
        co_name=name, co_qualname=qualname, co_consts=tuple(map(inner, code.co_consts))
    )
