"""Linear algebra."""

from congeal.ops.elimination import cholesky, inv, solve
from congeal.ops.norms import norm

__all__ = ["cholesky", "inv", "norm", "solve"]
