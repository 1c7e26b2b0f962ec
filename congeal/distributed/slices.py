"""Parameters cut into one equal, aligned slice for each rank, and fused a few layers at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from congeal.distributed import buckets, calls
from congeal.distributed.fused import Fused, align
from congeal.distributed.placeholders import nans_like
from congeal.distributed.process_group import ProcessGroup
from congeal.nn import Layer
from congeal.nn.layers.normalization import _BatchNorm
from congeal.ops.layout import part
from congeal.runtime import dtypes, gradients, prims, views
from congeal.runtime.memory import CACHE_LINE
from congeal.runtime.placement import beside
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor, versions

UNIT_BYTES = buckets.MEGABYTE  # below this, a message costs more in latency than in bytes


class Unit:
    """Parameters that are stored, gathered and reduced together.

    Every rank has a slice of every parameter, padded with zeros, so all ranks run one program.

    Attributes:
        values: this rank's slices. The `grad` of its storage holds those of the gradients.
        uses: its `grad` is above zero for each parameter that has a gradient on any rank.
    """

    def __init__(self, parameters: list[Tensor], members: ProcessGroup) -> None:
        self.parameters, self.members = parameters, members
        first = parameters[0]
        step = CACHE_LINE // first.dtype.itemsize
        self.widths = {x: max(1, -(-x.size // (members.size * step))) * step for x in parameters}
        self.shapes: dict[Tensor, Any] = {x: x.sizes for x in parameters}
        self.values = Fused({x: self.mine(x, x) for x in parameters})
        self.uses = buckets.to_own(beside(prims.zeros((len(parameters),), first.dtype), first))

    def rows(self, parameter: Tensor, whole: Tensor) -> Tensor:
        """A tensor in the shape of `parameter`, as a row for each rank."""
        shape, line = (self.members.size, self.widths[parameter]), buckets.flat(whole)
        if padding := shape[0] * shape[1] - whole.size:
            line = prims.concat(line, beside(prims.zeros((padding,), whole.dtype), whole), axis=0)
        return prims.reshape(line, shape=shape)

    def mine(self, parameter: Tensor, whole: Tensor) -> Tensor:
        """This rank's row."""
        with grad_mode(False):
            return views.clone(self.rows(parameter, whole)[self.members.rank])

    def wholes(self, fused: Fused, rows: Tensor | None = None) -> dict[Tensor, Tensor]:
        """The tensors that `fused` has slices of. `rows` is all ranks' storage, or is gathered."""
        rows = calls.gathered(self.members, fused.storage).run() if rows is None else rows
        lines = {x: buckets.flat(fused.part_of(rows, x)) for x in fused.spans}
        return {
            x: prims.reshape(part(line, 0, 0, math.prod(self.shapes[x])), shape=self.shapes[x])
            for x, line in lines.items()
        }

    def cut(self) -> None:
        """Make the slices show the parameters."""
        self.values.update({x: self.mine(x, x) for x in self.parameters})

    def add_gradients(self, slices: Tensor, flags: Tensor) -> None:
        """Accumulate this rank's part of a bucket."""
        gradients.accumulate_grad(self.uses, buckets.to_own(flags))
        gradients.accumulate_grad(self.values.storage, slices)
        align(gradients.stored_grad(self.values.storage)[0])  # type: ignore[arg-type]

    def gradients(self) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        """Each parameter whose slice has a gradient, that gradient, and its flag in a program."""
        grad, flags = (gradients.stored_grad(x)[0] for x in (self.values.storage, self.uses))
        if grad is not None and flags is not None:
            for position, x in enumerate(self.parameters):
                if (found := buckets.is_flagged(flags, position)) is not False:
                    yield x, self.values.part_of(grad, x), None if found is True else found

    def clear_gradients(self, set_to_zero: bool) -> None:
        """As `Tensor.clear_gradient`, for the slices."""
        gradients.clear_gradient(self.values.storage, set_to_zero)
        if not set_to_zero:
            gradients.set_grad(self.uses, None)


def _in_units(model: Layer) -> list[list[Tensor]]:
    """Runs of whole layers with `UNIT_BYTES` or more. Frozen parameters send no gradients."""
    units: list[list[Tensor]] = []
    newest: dict[tuple[Any, bool], list[Tensor]] = {}
    seen: set[Tensor] = set()
    for layer in model.sublayers(include_self=True):
        if isinstance(layer, _BatchNorm):  # `forward` writes these, each rank from its own batch
            seen.update((layer._mean, layer._variance))
        for x in layer.parameters(include_sublayers=False):
            if x.dtype not in dtypes.FLOATS or x in seen:
                continue
            if x._base is not None or x._grad_is_shared or x._external:
                raise ValueError(f"{x.name} shares its storage, and cannot be sharded")
            seen.add(x)
            if (kind := (x.dtype, x.stop_gradient)) not in newest:
                units.append(newest.setdefault(kind, []))
            newest[kind].append(x)
        for kind, unit in list(newest.items()):
            if sum(x.size * x.dtype.itemsize for x in unit) >= UNIT_BYTES:
                del newest[kind]
    return units


class Slices:
    """This rank's slices of a model's parameters."""

    def __init__(self, model: Layer, members: ProcessGroup) -> None:
        self.members, self.are_released = members, False
        self.units = [Unit(parameters, members) for parameters in _in_units(model)]
        self.unit_of = {x: unit for unit in self.units for x in unit.parameters}
        self.parameters = list(self.unit_of)

    def release(self) -> None:
        """Leave the parameters their shapes, over NaN."""
        self.are_released = True
        placeholders = nans_like([x._data for x in self.parameters])
        for x, placeholder in zip(self.parameters, placeholders, strict=True):
            x._data, x._version, x._is_released = placeholder, next(versions), True

    @contextmanager
    def all_gathered(self) -> Iterator[None]:
        """Give all released parameters their values for a block, eagerly."""
        before = {x: x._data for x in self.parameters if self.are_released}
        try:
            for unit in self.units if self.are_released else ():
                for x, whole in unit.wholes(unit.values).items():
                    x._data, x._version = whole._data, next(versions)
            yield
        finally:
            for x, placeholder in before.items():
                x._data, x._version = placeholder, next(versions)
