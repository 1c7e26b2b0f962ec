"""Choosing the device, and NVIDIA GPUs in `cuda`."""

from congeal.device import cuda
from congeal.runtime.places import get_device, is_compiled_with_cuda, set_device

__all__ = ["cuda", "get_device", "is_compiled_with_cuda", "set_device"]
