"""congeal: a dynamic-to-static compiler for Python tensor programs."""

from congeal.runtime.creation import to_tensor, to_variable
from congeal.runtime.tensor import Tensor

__all__ = ["Tensor", "to_tensor", "to_variable"]
