"""The form of a method's result, as a table of nodes in a saved file (docs/format.md)."""

from __future__ import annotations

import os
from typing import Any

from congeal.jit.archive import (
    decode_constant,
    decode_error_type,
    encode_constant,
    encode_error_type,
)
from congeal.jit.archive import validation as limits
from congeal.jit.archive.classes import decode_class, encode_class
from congeal.jit.archive.reader import SavedLocation
from congeal.jit.archive.validation import expect, format_spec, integer, look_up, pick, within
from congeal.jit.staging.forms import (
    DIFFERS,
    Form,
    Varying,
    atom,
    leaf_dtype,
    number_form,
    tensor_form,
)
from congeal.jit.staging.signals import RETURNED, Raised
from congeal.jit.staging.values import UNBOUND
from congeal.runtime import dtypes
from congeal.runtime.errors import Location

_NUMBERS = {kind.__name__: kind for kind in dtypes.OF_PYTHON_TYPE}
_CHILD_COUNTS = {"unbound": 0, "constant": 0, "tensor": 0, "number": 0, "exit": 1}
_CHILD_COUNTS |= {"slice": 3, "range": 3, "exception": 3}


def encode_form(form: Form) -> list[Any]:
    """The nodes as `[kind, details, children]`, each after its children."""
    table: list[Any] = []
    positions: dict[int, int] = {}

    def add(node: Form) -> int:
        if id(node) not in positions:
            row: list[Any]
            if node.same is UNBOUND:
                row = ["unbound", None, []]
            elif node.same is not DIFFERS:
                row = ["constant", encode_constant(node.same), []]
            else:
                row = [node.kind, _encode_details(node), [add(child) for child in node.children]]
            positions[id(node)] = len(table)
            table.append(row)
        return positions[id(node)]

    add(form)
    return table


def _encode_details(node: Form) -> Any:
    match node.kind:
        case "tensor":
            return [node.meta.name, [n if type(n) is int else None for n in node.shape]]
        case "number":
            return node.meta.__name__
        case "choice" | "slice" | "range":
            return None
        case "run":
            assert node.element is not None
            return encode_form(node.element)
        case "list" | "tuple" | "object" | "dict":
            cls = node.meta[0] if node.kind == "dict" else node.meta
            return [encode_class(cls), encode_constant(node.keys)]
        case "text":
            return encode_constant(node.meta)
        case "exception":
            return encode_error_type(node.meta)
        case "exit":
            where = None if node.meta is RETURNED else node.meta.location or Location("", 0, "")
            return where and [os.path.basename(where.file), where.line, where.function]
    raise TypeError(f"a {node.kind} cannot be saved")


def decode_result(table: Any) -> Form:
    """The inverse of `encode_form`, for a whole result. What cannot be built is a ValueError."""
    root = _Reader().table(table, 0)
    _require(all(x.kind == "exit" for x in _options(root)), "must end in a return or a raise")
    return root


def _require(holds: bool, demand: str) -> None:
    if not holds:
        raise ValueError(f"a result {demand}")


def _options(form: Form) -> list[Form]:
    return form.children if form.kind == "choice" else [form]


def _type_of(form: Form) -> type:
    """The class of the value, where it matters to the node above."""
    if form.same is not DIFFERS:
        return type(form.same)
    cls = form.meta[0] if form.kind == "dict" else form.meta
    return cls if isinstance(cls, type) else object


def _is_a(form: Form, *classes: type) -> bool:
    return all(issubclass(_type_of(option), classes) for option in _options(form))


class _Reader:
    def __init__(self) -> None:
        self.extents: dict[Form, tuple[int, int]] = {}  # the depth, and the nodes as a tree
        self.classes: set[type] = set()

    def table(self, table: Any, depth: int) -> Form:
        within(depth, limits.MAX_NESTING, "the nesting of a result")
        nodes: list[Form] = []
        for row in expect(table, list):
            kind, details, positions = expect(row, list)
            children = [pick(nodes, at, "node") for at in expect(positions, list)]
            nodes.append(node := self.node(expect(kind, str), details, children, depth))
            below = [self.extents[x] for x in (*children, node.element) if x is not None]
            height, size = 1 + max((x[0] for x in below), default=0), 1 + sum(x[1] for x in below)
            self.extents[node] = height, size
            within(height, limits.MAX_NESTING, "the nesting of a result")
            within(max(size, len(self.extents)), limits.MAX_NODES, "the size of a result")
            _check_children(node)
        return pick(nodes, len(nodes) - 1, "node")

    def node(self, kind: str, details: Any, children: list[Form], depth: int) -> Form:
        count = _CHILD_COUNTS.get(kind, len(children))
        _require(len(children) == count, f"needs {count} children for each {kind}")
        is_bare = kind in ("unbound", "choice", "slice", "range")
        _require(details is None or not is_bare, f"has no details for a {kind}")
        form = Form(kind, (kind,), None, children)
        match kind:
            case "unbound" | "constant":
                return atom(UNBOUND if kind == "unbound" else decode_constant(details))
            case "tensor":
                name, sizes = expect(details, list)
                within(len(expect(sizes, list)), limits.MAX_RANK, "the number of axes")
                shape = tuple(Varying() if size is None else integer(size) for size in sizes)
                return tensor_form(dtypes.as_dtype(look_up(dtypes.NAMES, name, "dtype")), shape)
            case "number":
                return number_form(look_up(_NUMBERS, details, "kind of number"))
            case "choice":
                form.tag = number_form(int)
            case "run":
                form.element = self.table(details, depth + 1)
            case "list" | "tuple" | "object" | "dict":
                described, keys = expect(details, list)
                form.keys = decode_constant(keys)
                self.classes.add(cls := decode_class(described, kind, form.keys, len(children)))
                within(len(self.classes), limits.MAX_CLASSES, "the number of classes")
                form.meta = (cls, None) if kind == "dict" else cls
            case "text":
                form.meta = _layout(decode_constant(details), len(children))
            case "exception":
                form.meta = decode_error_type(details)
            case "exit":
                form.meta = RETURNED if details is None else _raised(details)
            case _:
                _require(is_bare, f"cannot be a {kind[:40]!r}")
        return form


def _raised(details: Any) -> Raised:
    file, line, function = expect(details, list)
    return Raised(
        Exception, SavedLocation(expect(file, str), integer(line), expect(function, str)), 0
    )


def _layout(parts: Any, count: int) -> Any:
    holes = [expect(part, tuple) for part in expect(parts, tuple) if type(part) is not str]
    _require(len(holes) == count, "needs a child for each hole of a text")
    for conversion, spec in holes:
        _require(conversion in ("", "s", "r", "a"), "has a text with an unknown conversion")
        format_spec(spec)
    return parts


def _check_children(form: Form) -> None:
    """Everything that rebuilding the value relies on."""
    kind, children = form.kind, form.children
    below = [x for child in (*children, form.element) if child for x in _options(child)]
    if kind == "choice":
        _require(bool(children) and all(x.kind != "choice" for x in children), "has a bad choice")
    else:
        _require(all(x.kind != "exit" for x in below), "can return or raise only at its root")
    if kind not in ("dict", "object", "choice"):
        # The values of a dict with staged keys are a list, in which some paths may leave a gap.
        has_gaps = kind in ("list", "run")
        parts = [x for x in (*children, form.element) if x] if has_gaps else below
        _require(all(x.same is not UNBOUND for x in parts), "lacks a value")
    if any(x.kind == "run" for x in below):
        is_plain = kind in ("list", "tuple") and not hasattr(form.meta, "_fields")
        _require(is_plain and len(children) == 1, "has a run that is not all of a list")
    if kind == "range":
        _require(all(_is_a(x, int) for x in children), "has a range without integer bounds")
    elif kind == "exception":
        wanted = (tuple,), (dict,), (BaseException, type(None))
        fits = all(_is_a(x, *classes) for x, classes in zip(children, wanted, strict=True))
        _require(fits, "has an exception without arguments, attributes and a cause")
    elif kind == "exit" and form.meta is not RETURNED:
        _require(_is_a(children[0], BaseException), "raises what is no exception")
    elif form.element is not None:
        columns = [(dtypes.bool_, 2)]
        for leaf in form.element.leaves():
            ragged = [(leaf_dtype(leaf), 1), (dtypes.int64, 2)]
            is_even = Varying not in map(type, leaf.shape)
            columns += [(leaf_dtype(leaf), 1 + len(leaf.shape))] if is_even else ragged
        found = [x.kind == "tensor" and (x.meta, len(x.shape)) for x in children]
        _require(found == columns, "has a run whose columns do not fit its element")
