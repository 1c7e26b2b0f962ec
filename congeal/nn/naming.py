"""Names for layers and parameters, such as `linear_0.w_0`."""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator


class Generator:
    """Numbers the uses of each key, and puts `prefix` in front."""

    current: Generator

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self._counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

    def __call__(self, key: str) -> str:
        return f"{self.prefix}{key}_{next(self._counters[key])}"


Generator.current = Generator()


def unique_name(key: str) -> str:
    """`key` and a number that it has not had yet."""
    return Generator.current(key)


@functools.cache
def snake_case(class_name: str) -> str:
    """`BatchNorm2D` as `batch_norm2d`, and `LSTMCell` as `lstm_cell`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", class_name).lower()
