"""Methods that change a tensor in place, and so its views and its base."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from congeal.ops.arguments import into
from congeal.ops.creation import filled
from congeal.ops.declaration import operation
from congeal.runtime import views
from congeal.runtime.creation import as_tensor, cast
from congeal.runtime.modes import at_once
from congeal.runtime.numbers import require
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor, method

_IN_PLACE = """
abs acos acosh add addmm asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil
clip cos cosh cumprod cumsum divide erf exp expm1 floor floor_divide lerp log log10 log1p log2
masked_fill mod multiply nan_to_num neg pow reciprocal remainder round rsqrt scale sigmoid sin sinh
sqrt square subtract tan tanh trunc index_add put_along_axis scatter tril triu
"""


def add_in_place_forms() -> None:
    """Give Tensor each method `name_`, which writes the result of `name` over the tensor."""
    for name in _IN_PLACE.split():
        _add_in_place_form(getattr(Tensor, name))
    for name in ("cast", "flatten", "reshape", "squeeze", "t", "transpose", "unsqueeze"):
        setattr(Tensor, f"{name}_", functools.partialmethod(_refuse_to_retype, name))


def _refuse_to_retype(x: Tensor, name: str, /, *_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        f"{name}_: a tensor keeps its shape and dtype, on which its views and compiled programs "
        f"rely; write `x = x.{name}(...)`"
    )


def _add_in_place_form(function: Callable[..., Tensor]) -> None:
    @functools.wraps(function)
    def apply(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return into(x, function(x, *args, **kwargs))

    apply.__name__ = apply.__qualname__ = f"{function.__name__}_"
    apply.__doc__ = f"`{function.__name__}`, in place. The shape and the dtype stay as they are."
    method(apply)


def refill(x: Tensor, value: Tensor) -> Tensor:
    """Write values that do not depend on the old ones; so a parameter may be initialised."""
    with grad_mode(state.grad_enabled and not x._local()._root().is_leaf):
        return views.assign(x, value)


@operation
def fill_(x: Tensor, value: Any) -> Tensor:
    """Set every element to one number."""
    return refill(x, filled(x.sizes, value, x.dtype))


@operation
def zero_(x: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(x, 0)


@operation
@at_once
def set_value(x: Tensor, value: Any) -> None:
    """Take the elements of a tensor or an array of the same shape, unseen by gradients."""
    with grad_mode(False):
        new = as_tensor(value, x.dtype)
        message = "set_value: a tensor of shape {} cannot take values of shape {}"
        require(x.shape == new.shape, ValueError, message, x.shape, new.shape)
        views.assign(x, new)


@operation
def copy_(x: Tensor, src: Tensor | np.ndarray, blocking: bool = True) -> Tensor:
    """Take the elements of `src`, cast and broadcast to fit. On the CPU it is done on return."""
    return refill(x, cast(as_tensor(src), x.dtype))
