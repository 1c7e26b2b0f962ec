"""The counters behind names such as `conv2d_1.w_0`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from congeal.nn.naming import Generator, unique_name

__all__ = ["generate", "guard", "switch"]


def generate(key: str) -> str:
    """`key` and the next number for it: `fc_0`, then `fc_1`."""
    return unique_name(key)


def switch(new_generator: Generator | str | None = None) -> Generator:
    """Count from zero, with a prefix if one is given, or go back to what an earlier call gave."""
    if not isinstance(new_generator, Generator | str | None):
        raise TypeError(f"expected a prefix, or what `switch` returned, not {new_generator!r}")
    if not isinstance(new_generator, Generator):
        new_generator = Generator(new_generator or "")
    before, Generator.current = Generator.current, new_generator
    return before


@contextmanager
def guard(new_generator: Generator | str | None = None) -> Iterator[None]:
    """Count from zero inside the block, so that a model built again gets the same names."""
    before = switch(new_generator)
    try:
        yield
    finally:
        switch(before)
