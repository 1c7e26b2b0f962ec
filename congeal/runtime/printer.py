"""A Program as text. Names depend only on the program's structure, so the text is repeatable."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from congeal.runtime import prims
from congeal.runtime.dtypes import accumulator
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.messages import Failure, Field, Template
from congeal.runtime.sizes import Poly, Symbol, describe

_SHOWN_ELEMENTS = 6
_REGION_LABELS = {"if": ("then", "else"), "while": ("do",)}


def format_program(program: Program) -> str:
    """One line for each op, with regions indented and the user's line as a comment."""
    printer = Printer()
    printer.block(program.body, f"program {program.name}", "", "return")
    return "\n".join(printer.lines)


class _Names:
    """Gives each thing a name of its own on first sight: the one it asks for, or a number."""

    def __init__(self, prefix: str) -> None:
        self.given: dict[object, str] = {}
        self.taken: set[str] = set()
        self.numbered = (f"{prefix}{count}" for count in itertools.count())

    def of(self, thing: object, wish: str | None = None) -> str:
        if thing not in self.given:
            variants = itertools.chain([wish], (f"{wish}.{n}" for n in itertools.count(1)))
            name = next(n for n in (variants if wish else self.numbered) if n not in self.taken)
            self.given[thing] = str(name)
            self.taken.add(str(name))
        return self.given[thing]


class Printer:
    """Spells the parts of one program, with a name of its own for each value and size."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.values, self.symbols, self.functions = _Names(""), _Names("s"), _Names("f")

    def block(self, block: Block, label: str, indent: str, closing: str = "yield") -> None:
        params = f"({self.declare(block.params)})" if block.params or not indent else ""
        self.lines.append(f"{indent}{label}{params}:")
        for op in block.ops:
            self.op(op, indent + "  ")
        self.lines.append(f"{indent}  {closing} {', '.join(map(self.use, block.results))}".rstrip())

    def op(self, op: Op, indent: str) -> None:
        name = op.primitive.name
        outputs = f"{self.declare(op.outputs)} = " if op.outputs else ""
        attrs = [f"{key}={self.attribute(op.attrs[key])}" for key in sorted(op.attrs)]
        arguments = ", ".join([*map(self.use, op.inputs), *attrs])
        where = op.location and f"  # {os.path.basename(op.location.file)}:{op.location.line}"
        self.lines.append(f"{indent}{outputs}{name}({arguments}){where or ''}")
        labels = itertools.chain(_REGION_LABELS.get(name, ()), itertools.repeat("body"))
        for region, label in zip(op.regions, labels, strict=False):
            self.block(region, label, indent + "  ")

    def use(self, value: Value) -> str:
        return "%" + self.values.of(value, value.name)

    def declare(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.use(value)}: {self.type(value)}" for value in values)

    def type(self, value: Value) -> str:
        return value.dtype.name + self.attribute(value.shape)

    def symbol(self, symbol: Symbol) -> str:
        return self.symbols.of(symbol, symbol.name)

    def attribute(self, item: Any) -> str:
        match item:
            case Poly():
                return describe(item, self.symbol)
            case Field():
                conversion = item.conversion and f"!{item.conversion}"
                return f"{{{item.position}{conversion}{item.spec and f':{item.spec}'}}}"
            case tuple() | list():
                return f"[{', '.join(map(self.attribute, item))}]"
            case np.ndarray():
                return _abbreviated(item)
            case np.dtype():
                return item.name
            case Template():
                parts = (p if isinstance(p, str) else self.attribute(p) for p in item.parts)
                return repr("".join(parts))
            case Failure():
                return f"{item.type.__name__}({', '.join(map(self.attribute, item.args))})"
            case prims.Function():
                return "@" + self.functions.of(item)
        # The `repr` of a function holds its address, which differs from run to run.
        return getattr(item, "__name__", type(item).__name__) if callable(item) else repr(item)


def _abbreviated(array: np.ndarray) -> str:
    shown = [str(x) for x in array.flat[:_SHOWN_ELEMENTS].astype(accumulator(array.dtype))]
    if not array.ndim:
        return shown[0]
    return f"[{', '.join(shown + ['...'] * (array.size > _SHOWN_ELEMENTS))}]"
