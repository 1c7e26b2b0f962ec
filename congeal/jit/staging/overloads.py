"""Stand-ins for the built-ins that would need the value of something staged."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, MethodDescriptorType
from typing import Any

from congeal import ops
from congeal.jit.staging import access, lists, logic, prelude, staged_math, text
from congeal.jit.staging.cursors import Counting, Cursor, Zipped, backwards, iterate
from congeal.jit.staging.protocols import users_special
from congeal.jit.staging.resolving import check_order, resolved
from congeal.jit.staging.session import current
from congeal.jit.staging.values import (
    UNBOUND,
    Choice,
    StagedRange,
    Text,
    has_run,
    holds_symbolic,
    is_optional,
    is_symbolic,
    join_text,
    list_length,
    make_range,
    range_length,
)
from congeal.runtime import dtypes, views
from congeal.runtime.creation import as_tensor, to_tensor
from congeal.runtime.numbers import (
    convert,
    is_staged,
    kind_of,
    larger,
    number_from,
    require,
    smaller,
)
from congeal.runtime.tensor import Tensor
from congeal.runtime.tensor_list import EvenList

Function = Callable[..., Any]
READING_METHODS = {"keys", "values", "items", "get", "copy", "index", "count", "most_common"}

_FUNCTIONS: dict[Any, Function] = {}
_METHODS: dict[tuple[type, str], Function] = {}


def find(function: Any) -> Function | None:
    """The stand-in for a function, or for a method of a built-in type."""
    owner = function.__self__ if isinstance(function, BuiltinMethodType) else None
    for kind in (list, tuple, dict, str):
        if isinstance(owner, kind) and (kind, function.__name__) in _METHODS:
            return functools.partial(_METHODS[kind, function.__name__], owner)
    if isinstance(function, MethodDescriptorType):
        return lambda owner, *args, **kwargs: _call(function.__get__(owner), *args, **kwargs)
    return _FUNCTIONS.get(id(function))


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return current().callee(function)(*args, **kwargs)


def _for_each_alternative(function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        for at, arg in enumerate(args):
            if type(arg) is Choice:
                return arg.each(lambda x, at=at: call(*args[:at], x, *args[at + 1 :], **kwargs))
        return function(*args, **kwargs)

    return call


def _overloads(*originals: Any, splits: bool = True) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        stand_in = _for_each_alternative(function) if splits else function
        for original in originals:
            if isinstance(original, tuple):
                _METHODS[original] = stand_in
            else:
                _FUNCTIONS[id(original)] = stand_in
        return stand_in

    return register


def _converted(function: Function) -> Function:
    return lambda *args, **kwargs: _call(function, *args, **kwargs)


for _original, _stand_in in {
    print: text.print_,
    getattr: access.get_attribute,
    setattr: access.set_attribute,
    delattr: access.delete_attribute,
    hasattr: access.has_attribute,
    operator.getitem: access.get_item,
    operator.setitem: access.set_item,
    operator.not_: logic.not_,
    operator.truth: logic.truth,
    operator.is_: logic.is_same,
    reversed: backwards,
    itertools.count: lambda start=0, step=1: Counting(start, step),
    format: lambda value, spec="", /: text.formatted(value, "", spec),
    repr: lambda value, /: text.formatted(value, "r"),
    bool: lambda value=False, /: logic.truth(value),
    any: _converted(prelude.any_),
    all: _converted(prelude.all_),
    filter: _converted(prelude.filter_),
    itertools.chain: _converted(prelude.chain),
    functools.reduce: _converted(prelude.reduce),
    (list, "pop"): lists.pop,
    (list, "insert"): lists.insert,
    (list, "reverse"): lists.reverse,
}.items():
    _overloads(_original, splits=False)(_stand_in)


# Numbers and types


def _number_conversion(kind: type) -> None:
    @_overloads(kind)
    def to_number(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and (is_staged(args[0]) or isinstance(args[0], Tensor)):
            return convert(number_from(args[0]) if isinstance(args[0], Tensor) else args[0], kind)
        method = args and users_special(args[0], f"__{kind.__name__}__")
        return method() if method else kind(*args, **kwargs)


def _math_function(original: Function, staged: Function) -> None:
    @_overloads(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if not holds_symbolic([args, kwargs]):
            return original(*args, **kwargs)
        return staged(*map(staged_math.as_number, args), **kwargs)


_number_conversion(int)
_number_conversion(float)
for _original, _stand_in in staged_math.FUNCTIONS.items():
    _math_function(_original, _stand_in)


@_overloads(operator.index)
def _index(value: Any, /) -> Any:
    value = lists.as_index(value)
    return +value if is_staged(value) and value.kind is not float else operator.index(value)


@_overloads(type)
def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and is_symbolic(args[0]):
        return args[0].__class__
    return type(*args, **kwargs)


@_overloads(isinstance, splits=False)
def _is_instance(value: Any, kinds: Any, /) -> Any:
    if type(value) is Choice:
        return current().paths.tag_test(value, lambda alternative: isinstance(alternative, kinds))
    return isinstance(value, kinds)


@_overloads(str)
def _str(*args: Any, **kwargs: Any) -> Any:
    return text.formatted(args[0], "s") if len(args) == 1 and not kwargs else str(*args, **kwargs)


@_overloads((str, "format"))
def _format(template: str, /, *args: Any, **kwargs: Any) -> Any:
    current().guards.expose(*args, *kwargs.values())
    return text.with_holes(lambda: template.format(*args, **kwargs))


@_overloads((str, "join"))
def _join(separator: str, items: Any, /) -> Any:
    def join(pieces: list[Any]) -> Any:
        if Text not in map(type, pieces):
            return separator.join(pieces)
        return join_text(*[x for piece in pieces for x in (separator, piece)][1:])

    return resolved(join, str.join)(to_list(items))


# Iteration


@_overloads(len)
def _length(items: Any, /) -> Any:
    if isinstance(items, Tensor) and items.ndim:
        return items.shape[0]
    if method := users_special(items, "__len__"):
        return method()
    if has_run(items) or type(items) is StagedRange:
        return list_length(items) if has_run(items) else range_length(items)
    if isinstance(items, dict) and any(map(is_optional, items.values())):
        return sum(+logic.contains(items, key) for key in items)
    return len(items)


@_overloads(range)
def _range(*bounds: Any) -> Any:
    bounds = tuple(map(_index, bounds))
    if not any(map(is_staged, bounds)) or len(bounds) > 3:
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    require(step != 0, ValueError, "range() arg 3 must not be zero")
    return make_range(start, stop, step)


def own_iterator(iterator: Any) -> Any:
    """`iterator`, if this trace has made it."""
    return iterate(iterator)


@_overloads(iter, splits=False)
def _iter(items: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(current().callee(items), *sentinel)
    method = users_special(items, "__iter__")
    return method() if method else iterate(items)


@_overloads(next)
def _next(iterator: Any, *default: Any) -> Any:
    session = current()
    if users_special(iterator, "__next__"):
        return _call(prelude.first, _call(prelude.drain, iterator), *default)
    if isinstance(iterator, Cursor):
        return session.branch(iterator.has_next(), iterator.take, lambda: next(iter(()), *default))
    if inspect.isgenerator(iterator) and iterator.gi_code.co_name == "<genexpr>":
        is_new = inspect.getgeneratorstate(iterator) == inspect.GEN_CREATED
        if is_new and not session.existing()(iterator):
            return _call(prelude.first, iterator, *default)
    if isinstance(iterator, Iterator):
        session.advance(own_iterator(iterator))
    return next(iterator, *default)


@_overloads(list, splits=False)
def to_list(items: Any = (), /) -> Any:
    """`list(items)`."""
    if type(items) is Choice:
        return items.each(to_list)
    is_plain = isinstance(items, (list, tuple)) and not users_special(items, "__iter__")
    return list(items) if is_plain else _call(prelude.collect, items)


@_overloads(tuple)
def _tuple(items: Any = (), /) -> Any:
    return items if type(items) is tuple else tuple(to_list(items))


def _in_step(groups: Any, function: Any, native: Function, strict: bool = False) -> Any:
    iterators = list(map(iterate, groups))
    others = [at for at, iterator in enumerate(iterators) if not isinstance(iterator, Cursor)]
    if not others and len(set(map(id, iterators))) == len(iterators):
        return Zipped(iterators, function, strict)  # type: ignore[arg-type]
    if len(others) == 1 and not strict:
        at = others[0]
        return _call(
            prelude.zip_around, iterators[:at], iterators[at], iterators[at + 1 :], function
        )
    return native(*iterators)


@_overloads(zip, splits=False)
def _zip(*groups: Any, strict: bool = False) -> Any:
    return _in_step(groups, None, functools.partial(zip, strict=strict), strict)


@_overloads(map, splits=False)
def _map(function: Any, *groups: Any) -> Any:
    return _in_step(groups, function, functools.partial(map, current().callee(function)))


@_overloads(enumerate, splits=False)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return _zip(Counting(_index(start)), iterable)


def _fold(original: Function, staged: Function) -> None:
    @_overloads(original)
    def fold(items: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Python's own is used on plain numbers, since it may compensate for rounding."""
        if inspect.isgenerator(items) or isinstance(items, Tensor | Cursor):
            return _call(staged, items, *args, **kwargs)
        items = to_list(items)
        is_plain = all(type(x) in (int, float, bool) for x in (*items, *args, *kwargs.values()))
        return (
            original(items, *args, **kwargs) if is_plain else _call(staged, items, *args, **kwargs)
        )


def _extreme(original: Function, pairwise: Function) -> None:
    @_overloads(original)
    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        if isinstance(items, (list, tuple)) and "key" not in kwargs:
            if all(type(x) in (int, float, bool, str) for x in items):
                return original(*args, **kwargs)
            if (
                all(isinstance(x, (int, float)) for x in items)
                and len(set(map(kind_of, items))) == 1
            ):
                return functools.reduce(pairwise, items)
        return _call(prelude.extreme, items, original is max, **kwargs)


_fold(sum, prelude.total)
_fold(math.prod, prelude.product)
_extreme(max, larger)
_extreme(min, smaller)


@_overloads(sorted)
def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = to_list(items)
    keys = items if key is None else to_list(_map(key, items))
    if holds_symbolic(keys):
        return _call(prelude.sort_by_staged_keys, items, keys, reverse)
    current().guards.expose(keys)
    return [items[at] for at in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


# Lists and dicts


@_overloads((list, "append"), splits=False)
def _append(items: list[Any], item: Any, /) -> None:
    lists.touch_contents(items)
    list.append(items, item)


@_overloads((list, "extend"))
def extend(items: list[Any], more: Any, /) -> None:
    """`items.extend(more)`."""
    more = to_list(more)
    lists.touch_contents(items)
    list.extend(items, more)


@_overloads((list, "sort"))
def _sort(items: list[Any], /, **options: Any) -> None:
    ordered = _sorted(items, **options)
    lists.touch_contents(items)
    items[:] = ordered


def _search(kind: type, name: str, staged: Function) -> None:
    @_overloads((kind, name))
    def search(items: Any, *args: Any) -> Any:
        if len(args) == 1 and holds_symbolic([items, args]):
            return _call(staged, items, *args)
        if name == "remove":
            lists.touch_contents(items)
        current().guards.expose(items, args)
        return resolved(getattr(kind, name))(items, *args)


for _kind, _name in itertools.product((list, tuple), ("index", "count")):
    _search(_kind, _name, getattr(prelude, f"{_name}_of"))
_search(list, "remove", prelude.remove)


@_overloads((dict, "get"), splits=False)
def _get(table: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    if is_staged(key):
        return _call(prelude.look_up, table, key, default)
    return logic.choose(
        logic.contains(table, key), lambda: access.get_item(table, key), lambda: default
    )


@_overloads((dict, "setdefault"), splits=False)
def _set_default(table: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    logic.or_(logic.contains(table, key), lambda: access.set_item(table, key, default))
    return access.get_item(table, key)


def _view(name: str) -> None:
    @_overloads((dict, name), splits=False)
    def view(table: dict[Any, Any], /) -> Any:
        check_order(table)
        if not any(map(is_optional, table.values())):
            return getattr(table, name)()
        *known, (last, value) = table.items()
        return value.each(
            lambda x: list(getattr(dict(known + [(last, x)] * (x is not UNBOUND)), name)())
        )


for _name in ("keys", "values", "items"):
    _view(_name)


def _joining(original: Function, is_stack: bool) -> None:
    @_overloads(original)
    def join(x: Any, axis: Any = 0, name: Any = None, **options: Any) -> Any:
        if not has_run(x):
            return resolved(original)(x, axis, name, **options)
        run = lists.as_run(x)
        require(run.length > 0, ValueError, f"{original.__name__}: the list of tensors is empty")
        if run.element.kind != "tensor" or not isinstance(run.columns[-1], EvenList):
            return _call(prelude.join_tensors, [run], axis, is_stack)
        rows = views.clone(run.columns[-1].data)
        if is_stack:
            return views.clone(ops.moveaxis(rows, 0, axis))
        axis = range(rows.ndim - 1)[axis]
        return views.clone(ops.flatten(ops.moveaxis(rows, 0, axis), axis, axis + 1))


_joining(ops.stack, is_stack=True)
_joining(ops.concat, is_stack=False)


@_overloads(to_tensor)
def _to_tensor(data: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if has_run(data):
        rows = to_list(_map(functools.partial(as_tensor, dtype=dtype), data))
        empty = functools.partial(to_tensor, [], dtype or dtypes.default_float())
        data = logic.choose(rows, lambda: _call(ops.stack, rows), empty)
    return resolved(to_tensor)(data, dtype, *args, **kwargs)
