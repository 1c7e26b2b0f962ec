"""`DataFeeder`, which turns a batch of samples into a feed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from congeal.jit.spec import ArgumentError, InputSpec
from congeal.runtime.places import as_place
from congeal.runtime.tensor import Tensor
from congeal.static.executor import as_program, converted
from congeal.static.program import builder_for, feed_in


class DataFeeder:
    """Stacks samples, each with an item for every variable of `feed_list`.

    `program` is where names are looked up, the default main program if it is None.
    """

    def __init__(
        self, feed_list: Sequence[Tensor | str], place: Any = None, program: Any = None
    ) -> None:
        self.place, self._specs = as_place(place), []
        for item in feed_list:
            is_name = isinstance(item, str)
            builder = as_program(program)._builder if is_name else builder_for(item, "a feed")
            self._specs.append(feed_in(builder, item)[1])

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, np.ndarray]:
        """An array for each variable, in its dtype. Flat items take the variable's shape."""
        samples = list(iterable)
        for at, sample in enumerate(samples):
            if len(sample) != len(self._specs):
                names = [spec.name for spec in self._specs]
                raise ArgumentError(f"sample {at} has {len(sample)} items, to be fed to {names}")
        return {
            str(spec.name): _shaped(converted([sample[at] for sample in samples], spec), spec)
            for at, spec in enumerate(self._specs)
        }


def _shaped(batch: np.ndarray, spec: InputSpec) -> np.ndarray:
    shape = spec.shape[1:]
    if -1 in shape:
        return batch
    if len(batch) and math.prod(batch.shape[1:]) != math.prod(shape):
        raise ArgumentError(
            f"a sample of `{spec.name}` has the shape {list(batch.shape[1:])}, "
            f"which cannot be made {list(shape)}"
        )
    return batch.reshape(len(batch), *shape)
