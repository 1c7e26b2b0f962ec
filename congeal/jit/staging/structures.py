"""Takes Python objects apart into their children, and puts equal ones together again."""

from __future__ import annotations

import enum
import functools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from contextlib import nullcontext
from types import CellType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from congeal.jit.convert import is_converted
from congeal.jit.staging.signals import RAISED_AT, Exit
from congeal.jit.staging.slots import AttributeSlot, CellSlot
from congeal.jit.staging.values import (
    KEYS,
    UNBOUND,
    Hole,
    StagedRange,
    Text,
    has_run,
    is_symbolic,
    join_text,
    make_range,
    make_set,
    members_of,
)
from congeal.runtime import views
from congeal.runtime.ir import Block
from congeal.runtime.numbers import as_size
from congeal.runtime.state import Watched, active_tracer, grad_mode, state
from congeal.runtime.tensor import Step, Tensor

_HEAP_TYPE = 1 << 9
SEQUENCES = ("list", "tuple", "deque")
MUTABLE = ("list", "dict", "object", "cell", "deque", "set", "array")


class Parts(NamedTuple):
    """An object, opened. Two can merge if `kind` and `meta` are equal; `keys` may differ."""

    kind: str
    meta: Any
    children: Sequence[Any]
    keys: tuple[Any, ...] | None = None


@functools.cache
def is_standard(module: str) -> bool:
    """Whether a module comes with Python; a user's file may have the name of one that does."""
    path = getattr(sys.modules.get(module), "__file__", None)
    is_shipped = path is None or path.startswith((sys.base_prefix, sys.base_exec_prefix))
    return module.partition(".")[0] in sys.stdlib_module_names and is_shipped


def is_plain_instance(value: Any) -> bool:
    """Whether all of the object's state is in its attributes."""
    bases = [base for base in type(value).__mro__ if base not in (object, SimpleNamespace)]
    is_own = type(value) is SimpleNamespace or not is_standard(str(type(value).__module__))
    is_python = all(base.__flags__ & _HEAP_TYPE and "__module__" in vars(base) for base in bases)
    return is_own and is_python and not isinstance(value, (enum.Enum, Watched, Tensor))


def attributes(value: Any) -> dict[str, Any]:
    """What an instance holds in its `__dict__` and `__slots__`."""
    found = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if type(member) is MemberDescriptorType:
                found[name] = AttributeSlot(value, name).get()
    return found


def take_apart(value: Any) -> Parts | None:
    """The parts of `value`, or None if it only has an identity."""
    cls = type(value)
    if isinstance(value, (list, tuple)) and not getattr(value, "__dict__", None):
        return Parts("list" if isinstance(value, list) else "tuple", cls, list(value))
    if cls in (dict, OrderedDict, defaultdict, Counter):
        meta = cls, getattr(value, "default_factory", None)
        return Parts("dict", meta, list(value.values()), tuple(value))
    if cls is deque:
        return Parts("deque", value.maxlen, list(value))
    if cls is set:
        return Parts("set", None, (members_of(value),))
    if cls is bytearray:
        return Parts("array", (bytes(value),), ())
    if cls is np.ndarray and not value.dtype.hasobject:
        return Parts("array", (value.tobytes(), value.dtype, value.shape), ())
    if cls in (slice, range, StagedRange):
        return Parts(
            "slice" if cls is slice else "range", None, (value.start, value.stop, value.step)
        )
    if cls is Text:
        layout = tuple(part[1:] if type(part) is Hole else part for part in value.parts)
        return Parts("text", layout, [part.value for part in value.parts if type(part) is Hole])
    if cls is Exit:
        return Parts("exit", value.target, (value.value,))
    if cls is CellType:
        return Parts("cell", None, (CellSlot(value).get(),))
    if cls is MethodType:
        return Parts("method", None, (value.__func__, value.__self__))
    if cls is functools.partial:
        return Parts("partial", None, (value.func, value.args, value.keywords))
    if cls is FunctionType and is_converted(value):
        children = value.__defaults__, value.__kwdefaults__, vars(value), *value.__closure__
        return Parts("function", _Code(value), children)
    if isinstance(value, BaseException):
        state = {name: item for name, item in vars(value).items() if name != RAISED_AT}
        return Parts("exception", cls, (value.args, state, value.__cause__))
    if is_plain_instance(value):
        state = attributes(value)
        return Parts("object", cls, list(state.values()), tuple(state))
    return None


class _Code:
    """The part of a function that cannot hold a traced value."""

    def __init__(self, function: FunctionType) -> None:
        self.code, self.globals = function.__code__, function.__globals__
        self.names = function.__name__, function.__qualname__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self.code is other.code

    def __hash__(self) -> int:
        return id(self.code)


def view_parts(view: Tensor) -> Parts:
    """A view as its base and the sizes along its path, so that it stays a view."""
    sizes: list[Any] = []
    skeleton = []
    for primitive, attrs in view._path:
        fixed = tuple((name, attr) for name, attr in attrs.items() if name in ("perm", "steps"))
        staged = {name: attr for name, attr in attrs.items() if name not in dict(fixed)}
        skeleton.append((primitive, fixed, tuple(staged)))
        sizes += [tuple(map(active_tracer().number_of, attr)) for attr in staged.values()]
    return Parts(
        "view", (tuple(skeleton), view._contiguous, view._follows_base), (view._base, *sizes)
    )


def _make_view(meta: Any, base: Tensor, *sizes: Any) -> Tensor:
    (skeleton, contiguous, follows_base), rest = meta, iter(sizes)
    steps = [
        Step(primitive, dict(fixed) | {name: tuple(map(as_size, next(rest))) for name in names})
        for primitive, fixed, names in skeleton
    ]
    # It may be an alternative that the run does not have, so its ops wait until it is read.
    discarded = nullcontext() if state.tracer is None else state.tracer.inside(Block())
    with grad_mode(follows_base), discarded:
        return views.view(base, *steps, contiguous=contiguous)


def make_hole(value: Any, conversion: str, spec: str) -> str | Hole:
    """A hole, or its text if the value is known."""
    if state.tracer is not None and (
        is_symbolic(value) or type(value) in (list, tuple) and has_run(value)
    ):
        return Hole(value, conversion, spec)
    return format(
        {"s": str, "r": repr, "a": ascii}[conversion](value) if conversion else value, spec
    )


def put_together(kind: str, meta: Any, children: list[Any], keys: Any = None) -> Any:
    """The inverse of `take_apart`. No code of the user's runs."""
    made: Any
    match kind:
        case "tuple":
            return tuple.__new__(meta, children)
        case "list":
            list.extend(made := list.__new__(meta), children)
        case "dict":
            made = defaultdict(meta[1]) if meta[0] is defaultdict else meta[0]()
            is_known = KEYS in keys and state.tracer is None
            for key, value in zip(*children if is_known else (keys, children), strict=True):
                if value is not UNBOUND:
                    made[key] = value
        case "deque":
            return deque(children, meta)
        case "set":
            return make_set(*children)
        case "array":
            made = bytearray(meta[0])
            return np.frombuffer(made, meta[1]).reshape(meta[2]).copy() if meta[1:] else made
        case "slice":
            return slice(*children)
        case "range":
            return make_range(*children)
        case "text":
            rest = iter(children)
            return join_text(
                *(x if isinstance(x, str) else make_hole(next(rest), *x) for x in meta)
            )
        case "exit":
            return Exit(meta, *children)
        case "cell":
            CellSlot(made := CellType()).set(*children)
        case "method":
            return MethodType(*children)
        case "partial":
            return functools.partial(children[0], *children[1], **children[2])
        case "view":
            return _make_view(meta, *children)
        case "function":
            made = FunctionType(
                meta.code, meta.globals, meta.names[0], children[0], tuple(children[3:])
            )
            made.__kwdefaults__, made.__qualname__ = children[1], meta.names[1]
            vars(made).update(children[2])
        case "exception":
            made = meta(*children[0]) if meta.__module__ == "builtins" else meta.__new__(meta)
            made.args, made.__cause__ = children[0], children[2]
            vars(made).update(children[1])
        case _:
            made = meta() if meta is SimpleNamespace else object.__new__(meta)
            for name, child in zip(keys, children, strict=True):
                if child is not UNBOUND:
                    AttributeSlot(made, name).set(child)
    return made
