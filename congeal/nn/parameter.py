"""Parameters: the tensors that layers own and optimizers change."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from congeal.nn.initializer import Constant, XavierUniform
from congeal.nn.naming import unique_name
from congeal.nn.watching import WatchedDict, declaring
from congeal.runtime import dtypes
from congeal.runtime.creation import to_tensor
from congeal.runtime.modes import refuse_in_trace
from congeal.runtime.placement import array_on
from congeal.runtime.places import Place, as_place
from congeal.runtime.state import grad_mode, state, structure_changed
from congeal.runtime.tensor import Tensor
from congeal.runtime.views import store


def _setting(name: str, doc: str, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    """An attribute that a compiled training step depends on."""

    def store(parameter: Parameter, value: Any) -> None:
        structure_changed()
        setattr(parameter, f"_{name}", convert(value))

    return property(operator.attrgetter(f"_{name}"), store, doc=doc)


class Parameter(Tensor):
    """A tensor that a Layer lists in `parameters()` once it is assigned to an attribute."""

    persistable = True
    _regularizer = None
    _need_clip = True

    regularizer = _setting("regularizer", "The weight decay that replaces the optimizer's.")
    need_clip = _setting("need_clip", "Whether gradient clipping applies.")
    optimize_attr = _setting(
        "optimize_attr", "Its `learning_rate` multiplies the optimizer's.", WatchedDict
    )

    @declaring
    def __init__(self, data: Any = None, requires_grad: bool = True) -> None:
        refuse_in_trace("making a parameter")
        self._data = to_tensor([] if data is None else data)._data
        self._stop_gradient = not requires_grad
        self._optimize_attr = WatchedDict(learning_rate=1.0)
        self.name = unique_name("parameter")

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        twin = Tensor.__deepcopy__(self, memo)  # type: ignore[attr-defined]
        twin.name = unique_name(f"{self.name}_deepcopy")  # optimizers file their state by name
        return twin

    def __repr__(self) -> str:
        text = super().__repr__()
        return text if state.tracer is not None else f"Parameter containing:\n{text}"


@dataclass
class ParamAttr:
    """How a layer makes a parameter, and how optimizers treat it.

    Where a layer takes one, a name or an initializer will do too, and False means no parameter.
    `do_model_average` is only stored on the parameter.
    """

    name: str | None = None
    initializer: Callable[..., Any] | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True


def _as_attr(attr: Any) -> ParamAttr:
    if isinstance(attr, ParamAttr):
        return attr
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, str):
        return ParamAttr(name=attr)
    if hasattr(attr, "coeff"):
        return ParamAttr(regularizer=attr)
    if callable(attr):
        return ParamAttr(initializer=attr)
    raise TypeError(f"expected a ParamAttr, a name, an initializer or a bool, not {attr!r}")


def parameter_over(data: np.ndarray, name: str) -> Parameter:
    """A parameter on the current device that takes ownership of an array."""
    parameter = Parameter()
    parameter._data, parameter.name = array_on(data, as_place(None)), name
    return parameter


@declaring
def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Callable[..., Any] | None = None,
) -> Any:
    """A new parameter, or None if `attr` is False.

    Without an initializer a bias starts at zero, and a weight is `XavierUniform`.
    """
    if attr is False:
        return None
    refuse_in_trace("making a parameter")
    attr, dtype = _as_attr(attr), dtypes.as_dtype(dtype)
    sizes = tuple(map(operator.index, shape))
    if min(sizes, default=0) < 0:
        raise ValueError(f"create_parameter: the shape {list(sizes)} has a negative size")
    prefix = f"{name or unique_name('create_parameter')}.{'b' if is_bias else 'w'}"
    parameter = parameter_over(np.zeros(sizes, dtype), attr.name or unique_name(prefix))
    fallback = Constant() if is_bias or dtype not in dtypes.FLOATS else XavierUniform()
    with grad_mode(False):
        (attr.initializer or default_initializer or fallback)(parameter)
    parameter._stop_gradient = not attr.trainable
    parameter.optimize_attr["learning_rate"] = attr.learning_rate
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    parameter.do_model_average = attr.do_model_average
    return parameter


def convert(tensor: Tensor, dtype: dtypes.DType, place: Place | None) -> None:
    """Convert a tensor and its gradient, keeping the objects that layers and optimizers hold."""
    if tensor.dtype == dtype and (place is None or place == tensor.place):
        return
    refuse_in_trace("changing the dtype or the device of a layer")
    if tensor._grad_is_shared:
        raise ValueError(f"{tensor.name} is fused; convert the layer before fusing its parameters")
    converted = to_tensor(tensor, dtype, place)
    for tie in ("_base", "_path", "_external", "_contiguous", "_follows_base", "_node"):
        vars(tensor).pop(tie, None)
    tensor._data, tensor._floats = converted._data, False
    store(tensor, converted._data)
    tensor._is_pinned = tensor._external = converted._is_pinned
    if tensor._grad is not None:
        tensor._grad = to_tensor(tensor._grad, dtype, place)
    structure_changed()
