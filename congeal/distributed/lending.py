"""How a rank gets the slices of the others, also when they run other layers than it does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from congeal.distributed.engines import Array
from congeal.distributed.slices import Slices, Unit
from congeal.runtime.errors import StagingError
from congeal.runtime.placement import array_on, device_of
from congeal.runtime.state import state

HELD_UNITS = 2  # a layer may have two, such as frozen weights and trainable ones
_NOTHING = -1


class Lender:
    """Before each gather the ranks say which unit they want, and all take part for each of those.

    A rank that has finished a pass calls `serve`, so that the others can finish theirs.
    """

    def __init__(self, slices: Slices) -> None:
        self.units, self.members = slices.units, slices.members.duplicate()
        self.members.checks = False
        self._newer: dict[Unit, Array] = {}

    def offer(self, units: Sequence[Unit], *arrays: Array) -> None:
        """Lend these, and not the storage: a running program has changed them, but not yet that."""
        self._newer = {
            unit: array_on(array, device_of(unit.values.storage._data))
            for unit, array in zip(units, arrays, strict=True)
        }

    def fetch(self, unit: Unit) -> Array:
        """Every rank's storage of a unit, stacked."""
        mine, found = self.units.index(unit), None
        for wanted in self._wishes(mine):
            if wanted == mine:
                found = self._gather(wanted)
            else:
                self._gather(wanted)
        return found

    def serve(self) -> None:
        """Lend until no rank wants more."""
        while wishes := self._wishes(_NOTHING):
            for wanted in wishes:
                self._gather(wanted)

    def _wishes(self, mine: int) -> list[int]:
        everyone = self.members.all_gather(np.array(mine, np.int32), True).result()
        return sorted(set(everyone.tolist()) - {_NOTHING})

    def _gather(self, position: int) -> Array:
        unit = self.units[position]
        mine = self._newer.get(unit, unit.values.storage._data)
        return self.members.all_gather(mine, True).result()


def refuse_write(parameter_name: str | None) -> None:
    """Raise for a write that would be lost with the gathered copy."""
    problem = f"`forward` writes to {parameter_name}, of which it has only a copy at 'p_g_os'"
    remedy = "make it a buffer, or use the level 'os_g'"
    raise StagingError(problem, remedy) if state.tracer else RuntimeError(f"{problem}; {remedy}")
