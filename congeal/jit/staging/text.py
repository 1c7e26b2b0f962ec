"""Strings made from values that only the run knows, and `print`."""

from __future__ import annotations

import operator
import re
import sys
from collections.abc import Callable
from typing import Any

from congeal.jit.staging.host import call_on_host
from congeal.jit.staging.lists import as_run
from congeal.jit.staging.protocols import users_special
from congeal.jit.staging.resolving import resolved
from congeal.jit.staging.session import current
from congeal.jit.staging.standard import printing
from congeal.jit.staging.structures import make_hole
from congeal.jit.staging.templates import as_template
from congeal.jit.staging.values import (
    Choice,
    Hole,
    Text,
    for_each,
    has_run,
    has_staged_keys,
    holds_symbolic,
    is_staged_set,
    is_symbolic,
    is_table,
    join_text,
)
from congeal.runtime import prims, views
from congeal.runtime.numbers import convert, is_staged, number_from
from congeal.runtime.tensor import Tensor

_MARKER = re.compile("\ue000(\\d+)\ue001")
_PERCENT = re.compile(r"%(?:\((\w+)\))?([-+ 0#]*)(\d*)(\.\d+)?([a-zA-Z%])")
_METHODS = {"s": "__str__", "r": "__repr__", "": "__format__"}


def formatted(value: Any, conversion: str = "", spec: Any = "") -> Any:
    """What `f"{value!conversion:spec}"` gives."""
    if current().is_idle:
        return make_hole(value, conversion, spec)
    if type(value) is Choice:
        return value.each(lambda alternative: formatted(alternative, conversion, spec))
    if is_symbolic(spec) or (type(value) is Text and (spec or conversion in ("r", "a"))):
        (spec if is_symbolic(spec) else value).refuse()
    if type(value) is Text:
        return value
    if is_staged(value) or isinstance(value, Tensor):
        kept = value if is_staged(value) else views.clone(value)  # later writes must not show
        return join_text(make_hole(kept, conversion, spec))
    if type(value) in (list, tuple) and has_run(value) and not spec:
        return Text([Hole(type(value)([as_run(value)]), conversion or "s", "")])  # a copy
    if not conversion and not spec and type(value).__format__ is object.__format__:
        conversion = "s"
    if conversion == "s" and type(value).__str__ is object.__str__:
        conversion = "r"
    if method := users_special(value, _METHODS.get(conversion, "")):
        return formatted(method(), "", spec) if conversion else method(spec)
    current().guards.expose(value)

    def write(known: Any) -> Any:
        return with_holes(lambda: make_hole(known, conversion, spec))

    return resolved(write, format)(value) if has_staged_keys(value) else write(value)


def with_holes(make: Callable[[], Any]) -> Any:
    """Let Python format staged values, each as a marker, and turn the markers into holes."""
    session = current()
    outer, holes = session.holes, list[Any]()
    session.holes = holes
    try:
        pieces = _MARKER.split(text := make())
    finally:
        session.holes = outer
    if not holes:
        return text
    return join_text(*(formatted(*holes[int(x)]) if i % 2 else x for i, x in enumerate(pieces)))


def modulo(left: str, right: Any) -> Any:
    """`left % right`, during a trace."""
    if not holds_symbolic(right):
        current().guards.expose(right)
        return operator.mod(left, right)
    values = iter(right if isinstance(right, tuple) else (right,))
    parts, end = list[Any](), 0
    for field in _PERCENT.finditer(left):
        parts.append(left[end : field.start()])
        end = field.end()
        value = "%" if field[5] == "%" else right[field[1]] if field[1] else next(values)
        parts.append(value if field[5] == "%" else _percent_field(value, *field.groups("")[1:]))
    return join_text(*parts, left[end:])


def _percent_field(value: Any, flags: str, width: str, precision: str, code: str) -> Any:
    if type(value) is Choice:
        return value.each(lambda x: _percent_field(x, flags, width, precision, code))
    if not holds_symbolic(value):
        return operator.mod(f"%{flags}{width}{precision}{code}", (value,))
    align = "<" if "-" in flags else ">" if width and code in "sra" else ""
    if code in "sra":
        return formatted(value, code, f"{align}{width}{precision}")
    number = number_from(value) if isinstance(value, Tensor) else value
    sign = "+" if "+" in flags else " " * (" " in flags)
    style = sign + "#" * ("#" in flags) + "0" * ("0" in flags and not align)
    spec = f"{align}{style}{width}{precision}{'d' if code in 'iu' else code}"
    return formatted(convert(number, int if code in "diuxXoc" else float), "", spec)


def _prints_in_python(value: Any) -> bool:
    is_queue = has_run(value) and type(value) not in (list, tuple)
    return is_queue or is_table(value) or is_staged_set(value)


def print_(
    *values: Any, sep: Any = " ", end: Any = "\n", file: Any = None, flush: bool = False
) -> None:
    """`print`, on each call of the program."""
    session = current()
    if file not in (None, sys.stdout) or any(map(_prints_in_python, values)):
        return call_on_host(print, values, {"sep": sep, "end": end, "file": file, "flush": flush})
    separator = " " if sep is None else sep
    if has_run(values):
        session.callee(printing.print_each)(values, separator, False)
        values = ()
    pieces = [piece for value in values for piece in (separator, formatted(value, "s"))]

    def emit(text: Any) -> None:
        parts: list[Any] = text.parts if type(text) is Text else []
        at = next((at for at, x in enumerate(parts) if type(x) is Hole and has_run(x.value)), None)
        if at is not None:
            emit(join_text(*parts[:at]))
            session.callee(printing.print_sequence)(parts[at].value)
            return emit(join_text(*parts[at + 1 :]))
        tensors: list[Tensor] = []
        template = as_template(text, tensors)
        session.emit(
            prims.print_text, *map(session.value_of, tensors), text=template, flush=bool(flush)
        )

    text = join_text(*pieces[1:], "\n" if end is None else end)
    for_each(emit, text)
