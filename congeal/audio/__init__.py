"""Signal processing."""

from congeal.audio import functional

__all__ = ["functional"]
