"""Descriptions of inputs."""

from congeal.jit.spec import InputSpec

__all__ = ["InputSpec"]
