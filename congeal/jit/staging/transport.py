"""Moves a value through a form: down into the tensors at its leaves, and back up."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, cast

from congeal.jit.staging.forms import (
    DIFFERS,
    Form,
    Varying,
    alternatives,
    atom,
    children_by_key,
    holds_run,
    leaf_dtype,
)
from congeal.jit.staging.joining import Joiner
from congeal.jit.staging.snapshots import as_table
from congeal.jit.staging.structures import put_together
from congeal.jit.staging.values import KEYS, UNBOUND, Choice, Run
from congeal.runtime import dtypes, prims, tensor_list
from congeal.runtime.control import cond, traced, while_loop
from congeal.runtime.creation import scalar
from congeal.runtime.ir import Block, TensorType, Value
from congeal.runtime.numbers import Number, is_staged, number_from, scalar_tensor, select
from congeal.runtime.sizes import fresh_size
from congeal.runtime.state import active_tracer, grad_mode, state
from congeal.runtime.tensor import Tensor
from congeal.runtime.tensor_list import EvenList, RaggedList, TensorList


def flatten(snapshot: Form, form: Form) -> list[Value | None]:
    """A value for each leaf of `form`; None for one in an alternative that this path never has."""
    found: dict[int, Tensor] = {}
    with grad_mode(True):
        _assign(snapshot, form, found)
    value_of = active_tracer().value_of
    return [value_of(found[id(leaf)]) if id(leaf) in found else None for leaf in form.leaves()]


def flatten_fully(snapshot: Form, form: Form) -> list[Value]:
    """As `flatten`, with zeros for the leaves that do not matter."""
    pairs = zip(flatten(snapshot, form), form.leaves(), strict=True)
    return [value or placeholder(leaf_dtype(leaf), leaf.shape) for value, leaf in pairs]


def placeholder(dtype: dtypes.DType, shape: Sequence[Any]) -> Value:
    """Zeros that keep the sizes that are known."""
    return prims.zeros([0 if type(size) is Varying else size for size in shape], dtype)._data


def add_params(form: Form, block: Block) -> list[Value]:
    """Give `block` a parameter for each leaf."""
    symbols: dict[Varying, Any] = {}

    def size_of(size: Any) -> Any:
        return symbols.setdefault(size, fresh_size()) if type(size) is Varying else size

    types = [
        TensorType(leaf_dtype(leaf), tuple(map(size_of, leaf.shape))) for leaf in form.leaves()
    ]
    return list(map(block.add_param, types))


def _assign(snapshot: Form, form: Form, found: dict[int, Tensor]) -> None:
    if form.same is not DIFFERS or id(form) in found:
        return
    if form.kind == "number":
        found[id(form)] = scalar_tensor(snapshot.payload, form.meta)
    elif form.kind == "tensor":
        found[id(form)] = traced(snapshot.payload, snapshot.wants_gradient)
    elif form.kind == "choice":
        positions = {key: position for position, key in enumerate(form.keys or ())}
        present = alternatives(snapshot)
        for key, alternative in present.items():
            _assign(alternative, form.children[positions[key]], found)
        found[id(form.tag)] = scalar_tensor(
            _renumbered(snapshot, [positions[k] for k in present]), int
        )
    elif holds_run(form):
        (run,) = form.children
        parts = [part for column in pack(snapshot.children, run) for part in column.parts]
        found.update(zip(map(id, run.children), parts, strict=True))
    elif form.keys is not None:
        named = children_by_key(as_table(snapshot) if KEYS in form.keys else snapshot)
        for key, child in children_by_key(form).items():
            _assign(named.get(key) or atom(UNBOUND), child, found)
    else:
        for pair in zip(snapshot.children, form.children, strict=True):
            _assign(*pair, found)


def _renumbered(snapshot: Form, positions: list[int]) -> Any:
    if snapshot.tag is None:
        return positions[0]
    tag, result = snapshot.tag.payload, positions[-1]
    if snapshot.payload == positions:
        return tag
    for old, new in zip(snapshot.payload[:-1], positions, strict=False):
        result = select(tag == old, new, result)
    return result


def _empty_columns(element: Form) -> list[TensorList]:
    shapes = [(leaf_dtype(leaf), leaf.shape) for leaf in element.leaves()]
    return [
        tensor_list.empty_list(dtype, [None if type(size) is Varying else size for size in shape])
        for dtype, shape in [(dtypes.bool_, (0,)), *shapes]
    ]


def _extended(columns: list[TensorList], more: Sequence[TensorList]) -> list[TensorList]:
    return [tensor_list.chain(*pair) for pair in zip(columns, more, strict=True)]


def _singleton(item: Form, element: Form) -> list[TensorList]:
    pairs = zip(flatten_fully(item, element), element.leaves(), strict=True)
    tensors = [traced(value, leaf.wants_gradient) for value, leaf in pairs]
    return [EvenList(prims.zeros((1, 0), dtypes.bool_)), *map(tensor_list.list_of, tensors)]


def pack(items: list[Form], run: Form) -> list[TensorList]:
    """The columns of a run of the form `run` that holds the snapshots `items`, runs among them."""
    assert run.element is not None
    columns, session = _empty_columns(run.element), cast(Any, active_tracer())
    session.elements.note_packed(items)
    with grad_mode(True):
        for item in items:
            is_run = item.kind == "run"
            more = _recast(item, run.element) if is_run else _singleton(item, run.element)
            columns = _extended(columns, more)
        return [_with_count(column, columns[0].parts[-1].sizes[0]) for column in columns]


def _with_count(column: TensorList, count: Any) -> TensorList:
    """Control flow can lose the proof that the columns of a run are equally long."""
    *rest, rows = column.parts
    if rows.sizes[0] == count:
        return column
    return column.with_parts([*rest, prims.reshape(rows, shape=(count, *rows.sizes[1:]))])


def _outline(form: Form) -> list[Any]:
    return [
        entry if len(entry) == 2 else (entry[0], entry[1], entry[3]) for entry in form.signature()
    ]


def _recast(snapshot: Form, element: Form) -> list[TensorList]:
    """The columns of a run for a wider form of element."""
    run = snapshot.payload
    nested = any(node.kind == "run" for node in element.nodes())
    if run.element.signature() == element.signature() or (
        not nested and _outline(run.element) == _outline(element)
    ):
        return run.columns
    empty = _empty_columns(element)

    def columns_of(parts: Sequence[Tensor]) -> list[TensorList]:
        rest = iter(parts)
        return [column.with_parts([next(rest) for _ in column.parts]) for column in empty]

    def copy_one(position: Tensor, *parts: Tensor) -> list[Tensor]:
        tensors = [column.get(number_from(position)) for column in run.columns[1:]]
        item = _filled(snapshot.element, dict(zip(run.element.leaves(), tensors, strict=True)))
        columns = _extended(columns_of(parts), _singleton(item, element))
        return [position + 1, *(part for column in columns for part in column.parts)]

    start = [scalar(0, dtypes.int64), *(part for column in empty for part in column.parts)]
    return columns_of(while_loop(lambda position, *_: position < run.length, copy_one, start)[1:])


def _filled(form: Any, tensors: dict[Form, Tensor]) -> Form:
    """The snapshot of a value of `form` that has `tensors` at its leaves."""
    payload = form.payload
    if payload is not None or form.kind == "atom":
        return form
    if form.kind == "number":
        payload = Number(form.meta, tensors[form]) if form in tensors else form.same
    elif form.kind == "tensor":
        payload = active_tracer().value_of(tensors[form])
        return replace(form, payload=payload, shape=payload.shape)
    elif form.kind == "run":
        run = make_run(form.meta or form, [tensors[part] for part in form.children])
        return replace(form, payload=run)
    elif form.kind == "choice":
        payload = list(range(len(form.children)))
    children = [_filled(child, tensors) for child in form.children]
    tag = form.tag and _filled(form.tag, tensors)
    return replace(form, payload=payload, children=children, tag=tag)


def either(flag: Any, a: Form, b: Form, outer: Collection[Block]) -> Form:
    """The snapshot of a copy of the snapshot `a` where `flag` is set, and of `b` elsewhere."""
    form = Joiner(outer, by_value=True)(a, b)
    tensors = cond(
        flag,
        lambda: as_tensors(form, flatten_fully(a, form)),
        lambda: as_tensors(form, flatten_fully(b, form)),
    )
    return _filled(form, dict(zip(form.leaves(), tensors, strict=True)))


def element_builder(run: Run, position: Any) -> Rebuilder:
    """What builds the element at a position that is in range."""
    with grad_mode(True):
        tensors = [column.get(position) for column in run.columns[1:]]
    return Rebuilder(run.element, tensors, within=run)


def as_tensors(form: Form, values: Sequence[Value]) -> list[Tensor]:
    """Tensors over the values that carry a form's leaves."""
    return [traced(v, leaf.wants_gradient) for v, leaf in zip(values, form.leaves(), strict=True)]


def make_run(form: Form, parts: Sequence[Tensor]) -> Run:
    """The run whose columns consist of `parts`."""
    assert form.element is not None
    rest = iter(parts)
    columns: list[TensorList] = [EvenList(next(rest))]
    for leaf in form.element.leaves():
        pattern = tuple(size if type(size) is int else None for size in leaf.shape)
        is_ragged = Varying in map(type, leaf.shape)
        columns.append(
            RaggedList(next(rest), next(rest), pattern) if is_ragged else EvenList(next(rest))
        )
    return Run(form.element, columns)


class Rebuilder:
    """Builds a value of `form` from its leaves. Real tensors give real numbers, lists and strings.

    Args:
        site: the place of the merge, which is blamed if a copy turns out not to do.
        within: a run that the value is an element of.
        resolve: maps an object that the form holds to the one to use in its place.
    """

    def __init__(
        self,
        form: Form,
        tensors: Sequence[Tensor],
        site: Any = None,
        within: Run | None = None,
        resolve: Callable[[Any], Any] | None = None,
        leaves: Sequence[Form] | None = None,
    ) -> None:
        self.form, self.site, self.within, self.resolve = form, site, within, resolve
        self.tensors = dict(zip(map(id, leaves or form.leaves()), tensors, strict=True))
        self.built: dict[int, Any] = {}

    def build(self, form: Form | None = None) -> Any:
        form = form or self.form
        if form.same is not DIFFERS:
            return self.resolve(form.same) if self.resolve else form.same
        if id(form) not in self.built:
            value = self.built[id(form)] = self._make(form)
            aliases = getattr(state.tracer, "aliases", None)
            if aliases is not None and form.origins:
                aliases.link(
                    [value, *form.origins.values(), *[self.within][: self.within is not None]],
                    self.site,
                )
                if form.is_outside:
                    aliases.picks[id(value)] = self.site
        return self.built[id(form)]

    def _make(self, form: Form) -> Any:
        if form.kind == "tensor":
            return self.tensors[id(form)]
        if form.kind == "number":
            tensor = self.tensors[id(form)]
            return Number(form.meta, tensor) if type(tensor._data) is Value else number_from(tensor)
        if form.kind == "choice":
            tag = self.build(form.tag)
            if is_staged(tag):
                return Choice(tag, dict(enumerate(map(self.build, form.children))))
            return self.build(form.children[tag])
        if form.kind == "run":
            return make_run(form, [self.tensors[id(part)] for part in form.children])
        children = list(map(self.build, form.children))
        if holds_run(form) and state.tracer is None:
            children = [self._real_element(children[0], at) for at in range(children[0].length)]
        return put_together(form.kind, form.meta, children, form.keys)

    def _real_element(self, run: Run, position: int) -> Any:
        tensors = [column.get(position) for column in run.columns[1:]]
        return Rebuilder(run.element, tensors, resolve=self.resolve).build()
