"""Recurrent cells: one step from an input and a state to an output and the next state."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from congeal.nn import functional
from congeal.nn.functional.arguments import check_choice
from congeal.nn.initializer import Constant, Uniform
from congeal.nn.layer import Layer
from congeal.nn.parameter import ParamAttr
from congeal.nn.scanning import leaves
from congeal.nn.watching import callee
from congeal.ops import layout
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import scalar
from congeal.runtime.numbers import as_size
from congeal.runtime.tensor import Tensor

__all__ = ["GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNNCell"]


class RNNCellBase(Layer):
    """The base of cells for `RNN`. A subclass defines `forward` and the property `state_shape`."""

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Constant states for the batch of `batch_ref`, nested as `shape` or `state_shape` is.

        Their dtype is `dtype`, else `state_dtype` if the cell has one, else that of `batch_ref`.
        """
        self._watch()
        sample = leaves(batch_ref)[0]
        shape = callee(getattr)(self, "state_shape") if shape is None else shape
        if dtype is None and hasattr(type(self), "state_dtype"):
            dtype = callee(getattr)(self, "state_dtype")
        elif dtype is None:
            dtype = sample.dtype if sample.dtype in dtypes.FLOATS else dtypes.default_float()
        return _filled(shape, dtype, sample.sizes[batch_dim_idx], init_value)


def _filled(shape: Any, dtype: Any, batch: Any, value: float) -> Any:
    if isinstance(shape, dict):
        return {key: _filled(part, dtype, batch, value) for key, part in shape.items()}
    if all(isinstance(size, int) for size in shape):
        sizes = tuple(map(as_size, shape))
        sizes = sizes[1:] if sizes[:1] == (-1,) else sizes
        return prims.broadcast(scalar(value, dtypes.as_dtype(dtype)), shape=(batch, *sizes))
    kinds = dtype if isinstance(dtype, (list, tuple)) else [dtype] * len(shape)
    return tuple(_filled(part, kind, batch, value) for part, kind in zip(shape, kinds, strict=True))


class GatedCell(RNNCellBase):
    """A cell whose step starts with a linear map of the input, which `RNN` does for all steps.

    A weight whose attr is False is fixed at one, and such a bias at zero.
    """

    _gate_count = 1

    def __init__(
        self, input_size: int, hidden_size: int, attrs: Sequence[Any], output_size: int = 0
    ) -> None:
        super().__init__()
        if hidden_size <= 0:
            raise ValueError(f"hidden_size must be positive, not {hidden_size}")
        self.input_size, self.hidden_size = input_size, hidden_size
        rows = self._gate_count * hidden_size
        shapes = [rows, input_size], [rows, output_size or hidden_size], [rows], [rows]
        self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh = map(self._new, shapes, attrs)

    def _new(self, shape: list[int], attr: Any) -> Any:
        is_bias, bound = len(shape) == 1, 1 / math.sqrt(self.hidden_size)
        if attr is False:
            attr = ParamAttr(initializer=Constant(0.0 if is_bias else 1.0), trainable=False)
        return self.create_parameter(shape, attr, None, is_bias, Uniform(-bound, bound))

    @property
    def state_shape(self) -> Any:
        """The shape of the state, without the batch."""
        return (self.hidden_size,)

    def project(self, inputs: Tensor) -> Tensor:
        """What the inputs, of one step or of many, add to the gates."""
        return inputs @ prims.swap_last(self.weight_ih) + self.bias_ih

    def advance(self, projected: Tensor, *states: Tensor) -> Sequence[Tensor]:
        """The next states, of which the first is also the output."""
        raise NotImplementedError

    def _recur(self, hidden: Tensor) -> Tensor:
        return hidden @ prims.swap_last(self.weight_hh) + self.bias_hh

    def _gates(self, x: Tensor) -> list[Tensor]:
        size = self.hidden_size
        return [layout.part(x, x.ndim - 1, gate * size, size) for gate in range(self._gate_count)]

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        self._watch()
        states = self.get_initial_states(inputs) if states is None else states
        new = self.advance(self.project(inputs), *leaves(states))
        return new[0], new[0] if len(new) == 1 else tuple(new)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(GatedCell):
    """Elman's cell: "tanh" or "relu" of a linear map of the input and the state."""

    def __init__(
        self, input_size: int, hidden_size: int, activation: str = "tanh",
        weight_ih_attr: Any = None, weight_hh_attr: Any = None, bias_ih_attr: Any = None,
        bias_hh_attr: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        check_choice("SimpleRNNCell", "activation", activation, ("tanh", "relu"))
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, attrs)
        self.activation = activation

    def advance(self, projected: Tensor, *states: Tensor) -> Sequence[Tensor]:
        (hidden,) = states
        return [getattr(functional, self.activation)(projected + self._recur(hidden))]


class LSTMCell(GatedCell):
    """Long short-term memory, with the state (hidden, memory).

    The gates are in the order input, forget, candidate, output. `proj_size` narrows `hidden`.
    """

    _gate_count = 4

    def __init__(
        self, input_size: int, hidden_size: int, weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None,
        proj_size: int = 0, name: str | None = None,
    ) -> None:  # fmt: skip
        if proj_size and not 0 < proj_size < hidden_size:
            raise ValueError(f"proj_size must be from 0 to below {hidden_size}, not {proj_size}")
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, attrs, proj_size)
        self.proj_size = proj_size
        if proj_size:
            self.weight_ho = self._new([hidden_size, proj_size], weight_hh_attr)

    @property
    def state_shape(self) -> Any:
        """The shapes of the two states, without the batch."""
        return (self.proj_size or self.hidden_size,), (self.hidden_size,)

    def advance(self, projected: Tensor, *states: Tensor) -> Sequence[Tensor]:
        hidden, memory = states
        admit, keep, candidate, show = self._gates(projected + self._recur(hidden))
        memory = prims.sigmoid(keep) * memory + prims.sigmoid(admit) * prims.tanh(candidate)
        hidden = prims.sigmoid(show) * prims.tanh(memory)
        return [hidden @ self.weight_ho if self.proj_size else hidden, memory]


class GRUCell(GatedCell):
    """A gated recurrent unit, whose gates are in the order reset, update, candidate."""

    _gate_count = 3

    def __init__(
        self, input_size: int, hidden_size: int, weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, attrs)

    def advance(self, projected: Tensor, *states: Tensor) -> Sequence[Tensor]:
        (hidden,) = states
        new, old = self._gates(projected), self._gates(self._recur(hidden))
        reset, update = prims.sigmoid(new[0] + old[0]), prims.sigmoid(new[1] + old[1])
        candidate = prims.tanh(new[2] + reset * old[2])
        return [(hidden - candidate) * update + candidate]
