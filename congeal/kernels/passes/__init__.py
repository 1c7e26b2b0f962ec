"""Rewrites that make a Program cheaper and leave its meaning alone."""

# These modules register their rules.
from congeal.kernels.passes import algebra, constants, flags, layouts, updates  # noqa: F401
from congeal.kernels.passes.driver import optimize

__all__ = ["optimize"]
