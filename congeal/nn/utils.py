"""Tools for the parameters of a model."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from congeal.nn.naming import unique_name
from congeal.nn.parameter import Parameter, parameter_over
from congeal.runtime import views
from congeal.runtime.modes import refuse_in_trace
from congeal.runtime.placement import array_on, device_of
from congeal.runtime.state import grad_mode, structure_changed
from congeal.runtime.tensor import Tensor, wrap

__all__ = ["flatten_dense_tensors"]

_ALIGNMENT = 256  # bytes


def _check_alike(parameters: list[Parameter]) -> None:
    if not parameters or len(set(map(id, parameters))) != len(parameters):
        raise ValueError("flatten_dense_tensors needs one or more parameters, each given once")
    for parameter in parameters:
        if not isinstance(parameter, Parameter):
            raise TypeError(f"only a Parameter can be fused, not a {type(parameter).__name__}")
        if parameter._grad_is_shared or parameter._external:
            raise ValueError(f"{parameter.name} already shares its storage, and cannot be fused")
        for setting in ("dtype", "place", "trainable", "optimize_attr", "regularizer", "need_clip"):
            first, this = getattr(parameters[0], setting), getattr(parameter, setting)
            if first != this:
                raise ValueError(
                    f"fused parameters must have one {setting}, but {parameters[0].name} has "
                    f"{first} and {parameter.name} has {this}"
                )


def _part(whole: Tensor, start: int, like: Tensor) -> Tensor:
    """A view of `whole` with the shape of `like`. No gradient flows from it to `whole`."""
    with grad_mode(False):
        return views.reshape(whole[start : start + like.size], like.sizes)


def flatten_dense_tensors(parameters: Iterable[Parameter]) -> Parameter:
    """One flat parameter whose storage, and gradient, the given parameters share from now on.

    An optimizer step on it updates them all. Each starts at a multiple of 256 bytes. Their
    gradients are never None: clearing one fills it with zeros.
    """
    refuse_in_trace("fusing parameters")
    members = list(parameters)
    _check_alike(members)
    first = members[0]
    unit = _ALIGNMENT // first.dtype.itemsize
    *starts, size = np.cumsum([0, *(-(-member.size // unit) * unit for member in members)]).tolist()
    values, grads = np.zeros(size, first.dtype), np.zeros(size, first.dtype)
    for member, start in zip(members, starts, strict=True):
        values[start : start + member.size] = member.numpy().ravel()
        if member.grad is not None:
            grads[start : start + member.size] = member.grad.numpy().ravel()
    fused = parameter_over(values, unique_name("fused_parameter"))
    fused.trainable, fused.optimize_attr = first.trainable, first.optimize_attr
    fused.regularizer, fused.need_clip = first.regularizer, first.need_clip
    fused._data = array_on(fused._data, device := device_of(first._data))
    fused._grad, fused._grad_is_shared = wrap(array_on(grads, device)), True
    for member, start in zip(members, starts, strict=True):
        part, grad = _part(fused, start, member), _part(fused._grad, start, member)
        member._data, member._base, member._path = part._data, fused, part._path
        member._version, member._follows_base = part._version, False
        member._grad, member._grad_is_shared = grad, True
    structure_changed()
    return fused
