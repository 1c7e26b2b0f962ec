"""Names for layers and parameters, such as `linear_0.w_0`."""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

_counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def unique_name(prefix: str) -> str:
    """`prefix` and a number that it has not had yet."""
    return f"{prefix}_{next(_counters[prefix])}"


@functools.cache
def snake_case(class_name: str) -> str:
    """`BatchNorm2D` as `batch_norm2d`, and `LSTMCell` as `lstm_cell`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", class_name).lower()
