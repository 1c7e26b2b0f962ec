"""Eager code at "p_g_os": a unit is gathered when it is read, in both passes, and soon dropped."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from congeal.distributed.lending import HELD_UNITS, Lender, refuse_write
from congeal.distributed.slices import Unit
from congeal.jit.staging.calls import Inlined
from congeal.jit.staging.values import Direct
from congeal.nn import Layer
from congeal.nn.scanning import leaves
from congeal.runtime import tape
from congeal.runtime.state import state, untraced
from congeal.runtime.tensor import Tensor, versions, wrap


class _Copy(np.ndarray):
    """The memory of a gathered parameter, which tells that an array is a view of one."""

    parameter: Tensor
    unit: Unit
    version: int


class EagerGatherer:
    """Going by reads, and not by calls, also serves a layer that uses the weights of another."""

    def __init__(self, model: Layer, lender: Lender) -> None:
        self.lender = lender
        self._unit_of = {x: unit for unit in lender.units for x in unit.parameters}
        self._held: dict[Unit, dict[Tensor, Any]] = {}
        self._lazy_types = {
            kind: type(kind.__name__, (kind,), {"_data": cached_property(self.array_of)})
            for kind in set(map(type, self._unit_of))
        }
        self._first_serial: int | None = None  # during `forward`: where its part of the tape begins
        self._seen: set[int] = set()
        for layer in model.sublayers(include_self=True):
            if layer.parameters():
                layer.register_forward_post_hook(_AfterLayer(self))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Let the parameters be read in a block."""
        self.drop()
        self.lender.offer(())
        self._first_serial, self._seen = tape.Node(()).serial, set()
        before, version = {x: (type(x), x._data) for x in self._unit_of}, next(versions)
        for x, (kind, _) in before.items():
            x.__class__, x._version = self._lazy_types[kind], version
            del x._data
        try:
            yield
        finally:
            written = [x for x in before if x._version != version]
            for x, (kind, placeholder) in before.items():
                x.__class__, x._data, x._version = kind, placeholder, next(versions)
            self._first_serial = None
            if not state.grad_enabled:  # otherwise `backward` begins with these
                self.drop()
        for x in written:
            refuse_write(x.name)
        self.lender.serve()

    def drop(self) -> None:
        """Forget what has been gathered."""
        self._held.clear()

    def array_of(self, parameter: Tensor) -> Any:
        """The value of a parameter."""
        if (unit := self._unit_of[parameter]) not in self._held:
            for old in list(self._held)[: 1 - HELD_UNITS]:
                for x in self._held.pop(old):
                    if self._first_serial is not None:
                        vars(x).pop("_data", None)
            with untraced():
                self._held[unit] = self._gathered(unit)
        return self._held[unit][parameter]

    def _gathered(self, unit: Unit) -> dict[Tensor, Any]:
        rows = self.lender.fetch(unit)
        if type(rows) is not np.ndarray:  # on a GPU the tape keeps what it has read
            return {x: whole._data for x, whole in unit.wholes(unit.values, wrap(rows)).items()}
        found = {}
        for x, (start, width) in unit.values.spans.items():
            copy = _Copy((len(rows), width), rows.dtype)
            copy[...] = rows[:, start : start + width]
            copy.parameter, copy.unit, copy.version = x, unit, unit.values.storage._version
            found[x] = np.ndarray(unit.shapes[x], rows.dtype, copy)
        return found

    def unburden_tape(self, outputs: Any) -> None:
        """Let the operations behind `outputs` keep only where in a parameter they have read."""
        stack: list[Any] = [x._node for x in leaves(outputs) if isinstance(x, Tensor)]
        while stack and self._first_serial is not None:
            node = stack.pop()
            is_new = isinstance(node, tape.Node) and node.serial > self._first_serial
            if not is_new or node.serial in self._seen:
                continue
            self._seen.add(node.serial)
            stack += (edge[0] for edge in node.edges if edge)
            if type(node) is tape.PrimitiveNode and node.kept is not None:
                for position, (array, seal) in enumerate(node.kept):
                    if (reading := self._reading_of(array)) is not None:
                        node.__class__, node.kept[position] = _Regathering, (reading, seal)

    def _reading_of(self, array: Any) -> _Reading | None:
        copy = array
        while type(copy) is np.ndarray:
            copy = copy.base
        if type(copy) is not _Copy or copy.parameter not in self._unit_of or not array.size:
            return None
        layout = array.dtype, array.shape, array.ctypes.data - copy.ctypes.data, array.strides
        return _Reading(self, copy.parameter, copy.unit, copy.version, *layout)


class _Reading(NamedTuple):
    """A view of a parameter, without its memory."""

    gatherer: EagerGatherer
    parameter: Tensor
    unit: Unit
    version: int
    dtype: Any
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]


class _Regathering(tape.PrimitiveNode):
    def _restored(self, kept: Any, edge: tape.Edge | None) -> Tensor:
        item, seal = kept
        if type(item) is _Reading:
            if item.version != item.unit.values.storage._version:
                seal = [True]  # as for any parameter that a step has changed
            else:
                whole = item.gatherer.array_of(item.parameter)
                item = np.ndarray(item.shape, item.dtype, whole.base, item.offset, item.strides)
        return super()._restored((item, seal), edge)


class _AfterLayer(Inlined):
    """A hook that a trace passes over, whatever the layer's arguments are."""

    def __init__(self, gatherer: EagerGatherer) -> None:
        self.gatherer = gatherer

    def __call__(self, layer: Layer, inputs: Any, outputs: Any) -> None:
        self.gatherer.unburden_tape(outputs)

    def _inlined(self) -> Any:
        return Direct(lambda *_: None)
