"""Dynamic mode, under the names that older Paddle code uses."""

from congeal.runtime.creation import to_variable
from congeal.runtime.places import guard

__all__ = ["guard", "to_variable"]
