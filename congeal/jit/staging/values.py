"""The values, besides tensors and numbers, that stand for what only the run knows."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from congeal.runtime import prims
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Value
from congeal.runtime.numbers import Number, is_staged, larger, select
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import Tensor
from congeal.runtime.tensor_list import TensorList

if TYPE_CHECKING:
    from congeal.jit.staging.forms import Form


UNBOUND: Any = object()  # what a variable, attribute or key holds on a path that never set it

_PROTOCOLS = "bool len iter hash index int float contains getitem eq ne lt le gt ge mul rmul mod"


class Opaque:
    """Refuses the protocols through which code that is not converted would get a wrong answer."""

    what = remedy = ""

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise StagingError(
            f"this needs to know {self.what}, which depends on a tensor", self.remedy
        )

    def __repr__(self) -> str:
        return active_tracer().describe(self, "r", "")

    def __str__(self) -> str:
        return active_tracer().describe(self, "s", "")

    def __format__(self, spec: str) -> str:
        return active_tracer().describe(self, "", spec)

    def __deepcopy__(self, memo: Any) -> Any:
        self.refuse()


for _name in _PROTOCOLS.split():
    setattr(Opaque, f"__{_name}__", Opaque.refuse)


class Choice(Opaque):
    """One of several values that no single type fits; the staged `tag` says which."""

    what = "which of several values a variable holds"
    remedy = "give the variable one type, dtype and rank on all paths"
    __array_ufunc__ = None

    def __init__(self, tag: Number, alternatives: dict[int, Any]) -> None:
        self.tag, self.alternatives = tag, alternatives

    def each(self, function: Callable[[Any], Any]) -> Any:
        """`function` of whichever value it is."""
        return active_tracer().split(self, function)  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.each(lambda value: getattr(value, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.each(lambda value: active_tracer().callee(value)(*args, **kwargs))


def _forward(name: str, function: Callable[..., Any]) -> None:
    setattr(Choice, f"__{name}__", lambda self, *rest: self.each(lambda x: function(x, *rest)))


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__")
    _forward(_name, _function)
    _forward(f"r{_name}", lambda x, other, function=_function: function(other, x))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "getitem"):
    _forward(_name, getattr(operator, _name))


def for_each(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` with the alternative that the run has in place of each choice in `args`."""
    at = next((at for at, arg in enumerate(args) if type(arg) is Choice), None)
    if at is None:
        return function(*args, **kwargs)
    return args[at].each(lambda x: for_each(function, *args[:at], x, *args[at + 1 :], **kwargs))


class Run(Opaque):
    """Sits in a real list or tuple, in place of a staged number of elements.

    So the list keeps its identity, and `append`, `+` and `[*items]` need no help. There is a column
    for each tensor of `element`, after a first one that only counts.
    """

    what = "the length of a list"
    remedy = "use `stack` or `concat` on the list, or loop over it"

    def __init__(self, element: Form, columns: list[TensorList]) -> None:
        self.element, self.columns = element, columns

    @property
    def length(self) -> Any:
        return self.columns[0].length

    def part(self, start: Any, count: Any, step: int = 1) -> Run:
        return Run(self.element, [column.part(start, count, step) for column in self.columns])


def has_run(items: Any) -> bool:
    """Whether `items` is a list or tuple of staged length."""
    return isinstance(items, (list, tuple, deque)) and Run in map(type, items)


class Direct(NamedTuple):
    """A function of the staging code that takes staged values as they are."""

    function: Callable[..., Any]


class Members(Opaque):
    """Sits alone in a real set whose members depend on tensors."""

    what = "the members of a set, or their order"
    remedy = "use `in`, `len` or `sorted` on the set, or keep a list"
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __init__(self, items: list[Any]) -> None:
        self.items = items


def is_staged_key(key: Any) -> bool:
    """Whether only the run can hash `key`. A tensor is hashed by its identity."""
    if isinstance(key, tuple):
        return any(map(is_staged_key, key))
    if is_dataclass(type(key)) and type(key).__hash__ not in (None, object.__hash__):
        return any(is_staged_key(getattr(key, x.name, None)) for x in fields(key) if x.compare)
    return isinstance(key, (Number, Opaque))


def is_staged_set(value: Any) -> bool:
    """Whether `value` is a set that holds a `Members`."""
    return isinstance(value, set) and len(value) == 1 and type(next(iter(value))) is Members


def members_of(items: Any) -> list[Any]:
    """The members of a set, staged or not."""
    return next(iter(items)).items if is_staged_set(items) else list(items)


def make_set(items: list[Any]) -> set[Any]:
    """The set of these distinct members."""
    return {Members(items)} if any(map(is_staged_key, items)) else set(items)


KEYS, VALUES = "\ue000keys", "\ue000values"  # all that a dict holds once a key is staged


def is_table(value: Any) -> bool:
    """Whether `value` is a dict that has had a staged key."""
    return isinstance(value, dict) and dict.__contains__(value, KEYS)


def has_staged_keys(value: Any) -> bool:
    """Whether `value` is a dict of which only the run knows the keys."""
    return isinstance(value, dict) and (
        is_table(value) or any(map(is_optional, dict.values(value)))
    )


class Hole(NamedTuple):
    """A staged number, a tensor or a list of staged length in a string, with how to format it."""

    value: Any
    conversion: str
    spec: str


class Text(Opaque):
    """A string with holes."""

    what = "the characters of a string"
    remedy = "only print, raise, return or join a string that is made from tensors"

    def __init__(self, parts: list[str | Hole]) -> None:
        self.parts = parts

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str

    def __add__(self, other: Any) -> Any:
        return join_text(self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return join_text(other, self) if isinstance(other, str) else NotImplemented

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and hasattr(str, name):
            self.refuse()
        raise AttributeError(f"'str' object has no attribute {name!r}")


def join_text(*pieces: Any) -> Any:
    """The concatenation of strings, texts and holes; a plain string if there is no hole."""
    if Choice in map(type, pieces):
        return for_each(join_text, *pieces)
    parts: list[Any] = []
    for piece in pieces:
        for part in piece.parts if type(piece) is Text else [piece]:
            if type(part) is not Hole and parts and type(parts[-1]) is not Hole:
                parts[-1] += part
            else:
                parts.append(part)
    return Text(parts) if Hole in map(type, parts) else "".join(parts)


@dataclass(frozen=True, eq=False, repr=False)
class StagedRange(Opaque):
    """A `range` with a staged bound."""

    what = "the bounds of a range"
    remedy = "loop over the range, or use `arange`"

    start: Any
    stop: Any
    step: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range


def make_range(start: Any, stop: Any, step: Any) -> Any:
    """A real range where that is possible."""
    kind = StagedRange if any(map(is_staged, (start, stop, step))) else range
    return kind(start, stop, step)


def range_length(span: Any) -> Any:
    """`len` of a real or staged range."""
    distance = select(span.step > 0, span.stop - span.start, span.start - span.stop)
    stride = abs(span.step)
    return larger(distance if (stride == 1) is True else (distance + stride - 1) // stride, 0)


def is_symbolic(value: Any) -> bool:
    """Whether `value` is a tensor or stands for something that only the run knows."""
    return isinstance(value, (Tensor, Number, Opaque))


def plain_like(value: Any) -> Any:
    """A plain value of the type that a staged number, string or range has; or else `value`."""
    return value.__class__(1) if type(value) in (Number, Text, StagedRange) else value


def as_python(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`. If their types do not fit, the error names the eager ones."""
    try:
        return function(*operands)
    except TypeError:
        examples = list(map(plain_like, operands))
        if any(map(operator.is_not, examples, operands)):
            function(*examples)
        raise


def holds_symbolic(value: Any, depth: int = 4) -> bool:
    """Whether `value` is symbolic, or is a container with something that is."""
    if isinstance(value, (list, tuple, dict, deque, set)) and depth:
        items = value.values() if isinstance(value, dict) else value
        return any(holds_symbolic(item, depth - 1) for item in items)
    return is_symbolic(value)


def is_optional(value: Any) -> bool:
    """Whether some paths have left this variable, attribute or key unset."""
    return type(value) is Choice and any(x is UNBOUND for x in value.alternatives.values())


def list_length(items: Any) -> Any:
    """`len` of a list or tuple that may hold runs."""
    runs = [item.length for item in items if type(item) is Run]
    return sum(runs, len(items) - len(runs))


def as_choice(number: Any) -> Choice | None:
    """A staged bool, or a staged int that is one of a few constants, as a choice between them."""
    if not is_staged(number) or number.kind is float or number.poly is not None:
        return None
    found = {0, 1} if number.kind is bool else _constants(number.tensor._data)
    return Choice(+number, {x: number.kind(x) for x in sorted(found)}) if found else None


def _constants(value: Value) -> set[int]:
    op = value.producer
    if op is None or op.primitive not in (prims.constant, prims.if_, prims.where):
        return set()
    if op.primitive is prims.constant:
        return {op.attrs["value"].item()}
    sources = [arm.results[op.outputs.index(value)] for arm in op.regions] or op.inputs[1:]
    first, second = map(_constants, sources)
    return first | second if first and second else set()
