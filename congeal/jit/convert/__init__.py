"""Rewrites a function's syntax into calls of `staging.rt`, which decide what is a tensor."""

from congeal.jit.convert.function import Unconvertible, convert, converted_source, is_converted

__all__ = ["Unconvertible", "convert", "converted_source", "is_converted"]
