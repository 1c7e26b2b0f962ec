"""Small helpers that Paddle code expects."""

from congeal.utils import unique_name

__all__ = ["unique_name"]
