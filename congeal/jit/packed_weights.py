"""Lets the packed copy of a loaded weight replace it, until something asks for the weight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from congeal.kernels.threads import BYTES_PER_SECOND, compile_lock, map_on_threads
from congeal.nn.parameter import Parameter
from congeal.runtime.memory import CACHE_LINE, mapped_empty
from congeal.runtime.state import structure_changed

if TYPE_CHECKING:
    from congeal.kernels.packing import Packing

_WORTH_PACKING = 1 << 16  # bytes
_WITHOUT_DATA = frozenset({"__class__", "_base", "_stop_gradient", "stop_gradient", "name"})


class _Packed(Parameter):
    """A parameter whose elements are in a kernel's order. Any use makes it a plain one again."""

    def __getattribute__(self, name: str) -> Any:
        if name not in _WITHOUT_DATA:
            _unpack(self)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _unpack(self)
        setattr(self, name, value)


def _fields(weight: Parameter) -> dict[str, Any]:
    fields: dict[str, Any] = object.__getattribute__(weight, "__dict__")
    return fields


def _unpack(weight: Parameter) -> None:
    with compile_lock:
        if type(weight) is _Packed:
            fields = _fields(weight)
            packing, packed = fields["_packed"]
            packing.unpack(packed, plain := mapped_empty(packed.shape, packed.dtype))
            fields["_data"] = plain
            structure_changed()
            object.__setattr__(weight, "__class__", Parameter)
            del fields["_packed"]


def is_packable(weight: Any) -> bool:
    """Whether a weight is large, and its array is nobody else's to write to."""
    if type(weight) is not Parameter or weight._external or weight._base is not None:
        return type(weight) is _Packed
    array = weight._data
    return type(array) is np.ndarray and array.flags.c_contiguous and array.nbytes >= _WORTH_PACKING


def pack(weights: Sequence[Any], packings: Mapping[int, Packing]) -> dict[int, np.ndarray]:
    """The packed arrays, by position. They share a block, and each original goes at once."""
    arrays = {
        at: _fields(weights[at])["_packed"][1]
        for at, packing in packings.items()
        if type(weights[at]) is _Packed and _fields(weights[at])["_packed"][0] == packing
    }
    rooms = {
        at: -(-weights[at]._data.nbytes // CACHE_LINE) * CACHE_LINE
        for at in packings
        if at not in arrays
    }
    block, start = mapped_empty([sum(rooms.values())], np.dtype(np.uint8)), 0
    for at, room in rooms.items():
        shape, dtype = weights[at]._data.shape, weights[at]._data.dtype
        arrays[at], start = np.ndarray(shape, dtype, block, start), start + room

    def replace(at: int) -> None:
        weight = weights[at]
        packings[at].pack(weight._data, arrays[at])
        weight._packed = packings[at], arrays[at]
        weight.__class__ = _Packed
        del _fields(weight)["_data"]

    map_on_threads(replace, {at: room / BYTES_PER_SECOND for at, room in rooms.items()})
    return arrays
