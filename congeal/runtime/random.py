"""The random number generator: a seed and a count of draws, held in an ordinary tensor.

A program reads and writes that tensor like any buffer, so it draws what eager code would.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import dtypes, prims, views
from congeal.runtime.creation import constant, to_tensor
from congeal.runtime.modes import at_once
from congeal.runtime.numbers import as_size, is_staged
from congeal.runtime.places import as_place
from congeal.runtime.tensor import Tensor, wrap

generator_key = wrap(np.array([int.from_bytes(os.urandom(7)), 0], np.int64))
generator_key.name, generator_key._floats = "random_key", True


@at_once
def seed(seed: int) -> None:
    """Restart the random numbers, so that the same draws give the same results."""
    if not is_staged(seed):
        seed = (seed.__index__() + 2**63) % 2**64 - 2**63
    views.assign(generator_key, to_tensor([seed, 0], "int64"))


@at_once
def get_rng_state(device: Any = None) -> list[Tensor]:
    """Where the random numbers stand, for `set_rng_state`. `save` can write it."""
    as_place(device)
    return [views.clone(generator_key)]


@at_once
def set_rng_state(state_list: Sequence[Any], device: Any = None) -> None:
    """Continue the random numbers from a state of `get_rng_state`."""
    as_place(device)
    keys = to_tensor(state_list)
    if keys.dtype != dtypes.int64 or keys.sizes != (1, 2):
        raise ValueError("set_rng_state takes what `get_rng_state` returned")
    views.assign(generator_key, keys[0])


def draw_uniform(shape: Sequence[Any], dtype: dtypes.DType = dtypes.float32) -> Tensor:
    """New numbers in [0, 1), as float32 or float64."""
    numbers = prims.random(generator_key, shape=tuple(map(as_size, shape)), dtype=dtype)
    views.assign(generator_key, generator_key + constant(np.array([0, 1], np.int64)))
    return numbers
