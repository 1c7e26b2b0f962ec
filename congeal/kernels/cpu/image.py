"""A compiled program as plain data, and the builtins that run one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from congeal.kernels.cpu import linker
from congeal.kernels.cpu.heap import SLOT_WORDS
from congeal.kernels.cpu.host import ProgramHost
from congeal.kernels.cpu.records import Table
from congeal.kernels.cpu.support import support
from congeal.kernels.threads import compile_lock
from congeal.runtime.dtypes import as_dtype

Builtins = list[Callable[..., tuple[np.ndarray, ...]]]  # `run` and `run_in_place`


class Image(NamedTuple):
    """All that running a plan takes. A module is given by the key that the linker has it under."""

    main: str
    kernels: list[str]
    shared: dict[str, str]  # by name, the functions that kernels call
    constants: list[np.ndarray]
    outputs: list[tuple[str, int, int]]  # the dtype, the rank, and the input it goes over or -1
    watched: list[int]
    derived_count: int
    keeps_lock: bool

    @property
    def modules(self) -> list[str]:
        return [*self.shared.values(), *self.kernels, self.main]


class _Table(np.ndarray):
    """The words of `records.Table`; it keeps alive all that they point to."""

    referents: list[Any]
    discard_caches: Callable[[], None]

    def __del__(self) -> None:
        if hasattr(self, "discard_caches"):  # a view of the table has none
            self.discard_caches()


def builtins_of(
    image: Image, host: ProgramHost, diversions: Sequence[Callable[..., Any]] = ()
) -> Builtins:
    """Link the modules, which must be ready. During a profile the builtins call `diversions`."""
    with compile_lock:
        shared = support()
        for name, key in image.shared.items():
            linker.define(name, *linker.link(key, [name]))
        kernels = [linker.link(key, ["kernel"])[0] for key in image.kernels]
        (main,) = linker.link(image.main, ["main"])
    outputs = [(as_dtype(name), rank, over) for name, rank, over in image.outputs]
    referents: list[Any] = [host, image.constants, outputs, diversions]

    def listed(words: Iterable[int]) -> int:
        referents.append(np.array(list(words), np.int64))
        return int(referents[-1].ctypes.data)

    input_types = (
        listed([id(dtype), len(shape), *(n if isinstance(n, int) else -1 for n in shape)])
        for dtype, shape in host.inputs
    )
    output_types = (
        listed([id(dtype), rank, dtype.itemsize, over]) for dtype, rank, over in outputs
    )
    words = {
        Table.MAIN: main,
        Table.HOST: id(host),
        Table.KERNELS: listed(kernels),
        Table.CONSTANTS: listed(array.ctypes.data for array in image.constants),
        Table.INPUT_COUNT: len(host.inputs),
        Table.INPUT_TYPES: listed(input_types),
        Table.OUTPUT_COUNT: len(outputs),
        Table.OUTPUT_TYPES: listed(output_types),
        Table.OUTPUT_WORDS: sum(SLOT_WORDS + rank for _, rank, _ in outputs),
        Table.WATCHED_COUNT: len(image.watched),
        Table.WATCHED: listed(image.watched),
        Table.DERIVED_COUNT: image.derived_count,
        Table.KEEPS_LOCK: image.keeps_lock,
        Table.SPARE_CACHES: 0,
        Table.DIVERSIONS: listed(map(id, diversions)),
    }
    table = np.array([words[word] for word in Table], np.int64).view(_Table)
    table.referents = referents
    table.discard_caches = partial(shared.discard_caches, table.ctypes.data)
    return shared.builtins(table, can_divert=bool(diversions))
