"""Gradients: `backward`, `grad`, grad mode, hooks, and layers with a gradient of their own."""

from congeal.autograd import tensor_hooks  # noqa: F401  (it gives Tensor its methods)
from congeal.autograd.context import PyLayerContext
from congeal.autograd.functional import backward, grad
from congeal.autograd.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from congeal.autograd.py_layer import PyLayer

__all__ = [
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]
