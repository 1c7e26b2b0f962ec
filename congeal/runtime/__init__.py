"""Tensors, primitives, the tape, the tracer, and the Program IR with its interpreter."""

# These modules give Tensor its operators and methods.
from congeal.runtime import gradients, indexing, interchange, operators  # noqa: F401
